"""Put the rows in order into a new file, and only then give it the output's name."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import OcCaMixError
from ..store.format import Index, Maps
from ..store.reader import SuperpixelCache
from ..store.writer import write_cache
from . import space
from .parts import Parts
from .report import progress_bar
from .worker import Job


def assemble(
    output: Path,
    job: Job,
    index: Index,
    parts: Parts,
    earlier: SuperpixelCache | None,
    intact: np.ndarray,
    progress: bool,
) -> None:
    """Each row comes from the `intact` rows of the earlier cache, or else from the blocks."""
    parts.scan()
    blocks, count = parts.reader(), len(index.keys)
    old = earlier.fingerprints[intact] if earlier else np.empty(0, np.uint64)
    available, firsts = np.unique(np.concatenate([old, parts.fingerprints]), return_index=True)
    if not np.isin(index.fingerprints, available).all():
        raise OcCaMixError(f"Some finished work is gone from {parts.folder}. Run the build again.")
    origins = firsts[available.searchsorted(index.fingerprints)]

    reused = int(np.count_nonzero(origins < len(old)))
    needed = earlier.file_size * reused / len(earlier) if earlier else 0
    needed += parts.bytes * (count - reused) / max(1, len(parts.fingerprints))
    space.require_space(output, needed + space.overhead(job.settings, count - reused))

    def rows() -> Iterator[Maps]:
        shown = progress_bar("Writing", progress, iterable=origins, delay=2)
        for origin in map(int, shown):
            if earlier and origin < len(old):
                yield earlier.maps(int(intact[origin]))
            else:
                yield blocks.maps(origin - len(old))

    draft = parts.folder / f"cache-{uuid.uuid4().hex}.tmp"
    write_cache(draft, job.settings, job.samples.source, job.samples.classes, index, rows())
    if output.exists():
        draft.chmod(output.stat().st_mode)
    os.replace(draft, output)
