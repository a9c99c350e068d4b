"""Put the rows in order into a new file, and only then give it the output's name."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..errors import OcCaMixError
from ..store.file import replace
from ..store.format import Index, Maps
from ..store.reader import CacheReader
from ..store.writer import write_cache
from . import space
from .parts import Parts
from .progress import progress_bar
from .worker import Job


def assemble(
    output: Path,
    job: Job,
    index: Index,
    parts: Parts,
    existing: CacheReader | None,
    intact: np.ndarray,
    progress: bool,
) -> None:
    """Each row comes from the `intact` rows of the existing cache, or else from the blocks."""
    parts.scan()
    old = existing.index.inputs[intact] if existing else np.empty(0, np.uint64)
    available, firsts = np.unique(np.concatenate([old, parts.inputs]), return_index=True)
    if not np.isin(index.inputs, available).all():
        raise OcCaMixError(f"Some finished work is gone from {parts.folder}. Run the build again.")
    origins = firsts[available.searchsorted(index.inputs)]
    from_blocks = origins[origins >= len(old)] - len(old)

    new = len(from_blocks)
    needed = existing.file_size * (len(origins) - new) / len(existing) if existing else 0
    needed += parts.bytes * new / max(1, len(parts.inputs))
    space.require_space(output, needed + space.overhead(job.mapper.settings, new))

    def rows() -> Iterator[Maps]:
        new_maps, old_rows = parts.read(from_blocks), intact.tolist()
        for origin in progress_bar("Writing", progress, origins.tolist(), delay=2):
            if existing is not None and origin < len(old):
                yield existing.maps(old_rows[origin])
            else:
                yield next(new_maps)

    draft = parts.folder / f"cache-{uuid.uuid4().hex}.tmp"
    samples = job.mapper.samples
    write_cache(draft, job.mapper.settings, samples.source, samples.classes, index, rows())
    if output.exists():
        draft.chmod(output.stat().st_mode)
    if existing:
        existing.close()  # Windows replaces a file in one step only if it is closed
    replace(draft, output)
