"""A build from start to finish."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import joblib
import numpy as np
from filelock import FileLock, Timeout

from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..store.format import Index
from ..store.reader import SuperpixelCache
from ..validation import whole_number
from . import pool, space
from .assemble import assemble
from .earlier import check_same_build, check_shares_images, is_current, open_earlier
from .parts import Parts
from .report import BuildReport, progress_bar
from .settings import choose_settings, refuse_random
from .worker import Job


def build_cache(
    dataset: Any,
    path: str | os.PathLike[str],
    *,
    q_range: tuple[int, int] | None = None,
    q_values: Iterable[int] | None = None,
    levels: int | Literal["all"] | None = None,
    size: int | None = None,
    min_crop: float | None = None,
    compactness: float = 10,
    backend: str = "numba",
    workers: int | None = None,
    scheduler: str | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> BuildReport:
    """Segment a map-style dataset into a cache, or resume or update that cache.

    The options are those of `occamix-cache build`. The dataset's transform is not run.
    """
    started = time.perf_counter()
    output = Path(path).expanduser().resolve()
    if output.is_dir():
        raise OcCaMixError(f"Expected a file name for the cache, but {output} is a folder.")
    samples = Samples(dataset)
    count = len(samples) if limit is None else min(len(samples), whole_number("--limit", limit))
    workers = joblib.cpu_count() if workers in (None, -1) else whole_number("--workers", workers)

    with contextlib.ExitStack() as stack:
        if not dry_run:
            stack.enter_context(_only_build_of(output))
        earlier = None if overwrite or dry_run else open_earlier(output)
        if earlier:
            stack.enter_context(earlier)
        settings = choose_settings(
            samples,
            earlier.size if earlier else None,
            q_range=q_range,
            q_values=q_values,
            levels=levels,
            size=size,
            min_crop=min_crop,
            compactness=compactness,
            backend=backend,
        )
        if earlier:
            check_same_build(earlier, settings, samples.source, limit)
        refuse_random(samples, count)
        about = Path(path), settings, samples.source
        if dry_run:
            estimate = space.estimate(samples, settings, count, workers)
            return BuildReport(*about, count, *estimate, dry_run=True)

        parts = Parts(output, settings)
        stack.callback(parts.keep_only_blocks)
        with _disk_errors(output):
            parts.begin()
            intact = _intact_rows(earlier)
            reusable = earlier.fingerprints[intact] if earlier else np.empty(0, np.uint64)
            new = max(0, count - len(intact))
            space.require_space_to_start(output, samples, settings, count, new, parts.bytes)
            known = np.sort(np.concatenate([reusable, parts.fingerprints]))
            job = Job(samples, settings, known, parts.folder, skip_unreadable)
            index, skipped = _segment(job, count, workers, scheduler, progress)

            whole = earlier is not None and len(intact) == len(earlier)
            if earlier and whole and is_current(earlier, index, samples.source, samples.classes):
                parts.remove(other_settings_too=False)
            else:
                if earlier:
                    check_shares_images(earlier, index)
                assemble(output, job, index, parts, earlier, intact, progress)
                parts.remove(other_settings_too=True)

        return BuildReport(
            *about,
            images=len(index.fingerprints),
            bytes=output.stat().st_size,
            seconds=time.perf_counter() - started,
            segmented=_count_absent(index.fingerprints, known),
            removed=_count_absent(earlier.fingerprints, index.fingerprints) if earlier else 0,
            skipped=skipped,
            updated=earlier is not None,
        )


def _segment(
    job: Job, count: int, workers: int, scheduler: str | None, progress: bool
) -> tuple[Index, list[str]]:
    """Segment every image that lacks maps; return the rows, and what was skipped."""
    fingerprints, targets = np.empty(count, np.uint64), np.empty(count, np.int64)
    skipped: dict[int, str] = {}
    try:
        with progress_bar("Segmenting", progress, total=count) as bar:
            for done in pool.run(job, count, workers, scheduler):
                rows = slice(done.indices.start, done.indices.stop)
                fingerprints[rows], targets[rows] = done.fingerprints, done.targets
                skipped |= done.skipped
                bar.update(len(done.indices))
    except UnreadableImageError as error:
        raise UnreadableImageError(
            f"{error}\nRepair or remove it, or add --skip-unreadable. Finished work is kept."
        ) from error
    if len(skipped) == count:
        raise OcCaMixError(f"None of the dataset's images can be read. The first: {skipped[0]}")
    positions = np.delete(np.arange(count), list(skipped))
    keys = [job.samples.key(position) for position in positions.tolist()]
    index = Index(fingerprints[positions], keys, targets[positions], positions)
    return index, [skipped[position] for position in sorted(skipped)]


def _intact_rows(cache: SuperpixelCache | None) -> np.ndarray:
    return np.delete(np.arange(len(cache)), cache.damaged_rows()) if cache else np.arange(0)


def _count_absent(fingerprints: np.ndarray, others: np.ndarray) -> int:
    return int(np.isin(fingerprints, others, invert=True).sum())


@contextlib.contextmanager
def _only_build_of(output: Path) -> Iterator[None]:
    lock = FileLock(output.with_name(f".{output.name}.lock"), blocking=False)
    with _disk_errors(output):
        try:
            lock.acquire()
        except Timeout:
            raise OcCaMixError(
                f"Another build of {output} is running. Wait for it, or choose another --output."
            ) from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


@contextlib.contextmanager
def _disk_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OcCaMixError(
            f"Cannot write in {output.parent}: {reason}. "
            "Finished work is kept, and once that is put right the same command carries on."
        ) from error
