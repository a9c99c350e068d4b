"""A build from start to finish."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import joblib
import numpy as np

from ..adapters.protocols import Columns, MapDataset, Transform
from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..options import option
from ..segment.levels import Aspect
from ..store.file import Stamp
from ..store.format import Index
from ..store.reader import CacheReader
from ..text import printable
from ..validation import whole_number
from . import space
from .assemble import assemble
from .collapse import collapse_note
from .existing import check_same_build, check_shares_images, is_current, open_existing, with_rows
from .lock import build_lock
from .parts import Parts
from .pool import Runner, open_pool
from .progress import progress_bar
from .report import BuildReport
from .settings import Options, choose_settings, refuse_random
from .worker import ROW, Job

_READ_ONLY = errno.EACCES, errno.EPERM, errno.EROFS


def build_cache(
    dataset: MapDataset,
    path: str | os.PathLike[str],
    *,
    transform: Transform | None = None,
    columns: Columns | None = None,
    q_range: tuple[int, int] | None = None,
    q_values: Iterable[int] | None = None,
    levels: int | Literal["all"] | None = None,
    size: int | None = None,
    aspect: Aspect | None = None,
    min_crop: float | None = None,
    compactness: float | None = None,
    backend: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    prune: bool = False,
    skip_unreadable: bool = False,
    wait: bool = True,
    progress: bool = True,
) -> BuildReport:
    """Segment a dataset with SLIC into a cache, or resume, update or repair that cache.

    Only images that have no maps yet are segmented, and no finished map is dropped unless
    `overwrite` or `prune` asks for it. Every rank of a training script may call this: one builds
    while the others wait. A setting that is not given comes from the existing cache, or else from
    the transform, or else from the dataset's preset.

    Args:
        dataset: Any map-style dataset of images, `(image, target)` pairs or dicts.
        path: The HDF5 file to write. Unfinished work waits beside it, in `PATH.parts/`.
        transform: The training transform. Its views are sampled to choose `aspect`, `size` and
            `min_crop`; it is never applied to what is stored. Default: the dataset's own.
        columns: The keys or positions of a row's image and target, such as `("img", "label")`.
        q_range: The fewest and the most superpixels wanted in a training view. Default: the
            preset's, or `(30, 100)`.
        q_values: Store exactly these values of q, in place of `q_range`, `levels` and `min_crop`.
        levels: The most maps to store for each image, or "all" distinct ones. Default: 16.
        size: Each image is segmented on a canvas of about `size` by `size` pixels. Default: the
            images' own size, up to 256.
        aspect: "keep" gives each canvas its image's proportions. "square" squashes the image,
            which suits a transform that does so too. Default: the preset's, or "keep".
        min_crop: The smallest share of an image's area that a view shows. Smaller crops need
            finer levels. Default: the preset's, or 0.08.
        compactness: SLIC's balance of position against colour; higher gives squarer superpixels.
            Default: 10.
        backend: "numba", the default, or "skimage" to run scikit-image itself.
        workers: The number of processes. Default: every core that this process may use.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        limit: Use only the dataset's first so many images.
        dry_run: Only estimate the size and time of a whole build, from a sample.
        overwrite: Replace any file at `path`, and take no setting or map from it.
        prune: Drop the maps of images that are not in `dataset`, and other builds' unfinished work.
        skip_unreadable: List the images that cannot be decoded and go on, and do not stop at one.
        wait: Wait for another build of `path` to end. If False, raise instead.
        progress: Show progress on stderr.

    Returns:
        A `BuildReport`, which prints as a summary and can stand for the path.

    Example:
        >>> from occamix_cache import build_cache, open_dataset
        >>> photos = open_dataset("sample")
        >>> build_cache(photos, "sample.h5", size=32, workers=1, progress=False).segmented
        10
        >>> build_cache(photos, "sample.h5", workers=1, progress=False).up_to_date
        True
    """
    started = time.perf_counter()
    output, samples = _checked_output(path), Samples(dataset, columns)
    given = Options(q_range, q_values, levels, size, aspect, min_crop, compactness, backend)
    count = len(samples)
    if limit is not None:
        count = min(count, whole_number(option("limit"), limit))
    if workers in (None, -1):
        workers = joblib.cpu_count()
    workers = min(count, whole_number(option("workers"), workers))

    with _disk_errors(output), contextlib.ExitStack() as stack:
        writable = not dry_run
        if writable:
            before = _stamp(output)
            writable = _take_lock(stack, output, wait, progress, must_write=overwrite)
        existing = None if overwrite else _open(stack, output, strict=not dry_run)
        settings, planned = choose_settings(
            samples, given, existing.settings if existing else None, transform
        )
        if overwrite and writable and _stamp(output) != before:
            # Another rank has replaced the file while this one waited, perhaps just as wanted.
            fresh = _open(stack, output, strict=False)
            if fresh and (fresh.settings, fresh.source) == (settings, samples.source):
                existing, prune = fresh, True
        report = BuildReport(Path(path), settings, samples.source, count, 0, 0, planned=planned)
        report = replace(report, passed_over=samples.passed_over)
        if dry_run:
            refuse_random(samples, count)
            estimate = space.estimate(samples, settings, count, workers)
            return replace(report, bytes=estimate.bytes, seconds=estimate.seconds, dry_run=True)
        if existing:
            check_same_build(existing, settings, samples.source)

        parts = Parts(output, settings)
        if writable:
            stack.callback(parts.tidy)
            parts.begin()
        # Workers start now, and are ready by the time that this process has made its checks.
        load_kernel = existing is None and settings.backend == "numba"
        with open_pool(workers, scheduler if writable else None, load_kernel=load_kernel) as run:
            refuse_random(samples, count)
            intact = _intact_rows(existing)
            reusable = existing.fingerprints[intact] if existing else np.empty(0, np.uint64)
            if writable:
                new = max(0, count - len(intact))
                space.require_space_to_start(output, samples, settings, count, new, parts.bytes)
            known = np.sort(np.concatenate([reusable, parts.fingerprints]))
            folder = parts.folder if writable else None
            job = Job(samples, count, settings, known, folder, skip_unreadable)
            index, skipped = _segment(job, run, progress)

        report = _store(report, output, job, index, parts, existing, intact, prune, progress)
        if writable and (prune or overwrite):
            parts.remove_all()
        elif writable:
            parts.tidy()
            if parts.folder.parent.exists():
                report.notes.append(
                    f"{parts.folder.parent} keeps the work of an unfinished build of other "
                    f"images or settings; {option('prune', True)} deletes it."
                )
        seconds = time.perf_counter() - started
        return replace(report, bytes=output.stat().st_size, seconds=seconds, skipped=skipped)


def _segment(job: Job, run: Runner, progress: bool) -> tuple[Index, list[str]]:
    """Segment every image that lacks maps; return the rows, and what was skipped."""
    rows = np.empty(job.count, ROW)
    skipped: dict[int, str] = {}
    try:
        with progress_bar("Segmenting", progress, total=job.count) as bar:
            for done in run(job):
                rows[done.indices.start : done.indices.stop] = done.rows
                skipped |= done.skipped
                bar.update(len(done.indices))
    except UnreadableImageError as error:
        raise UnreadableImageError(
            f"{error}\nRepair or remove it, or add {option('skip_unreadable', True)}. "
            "Finished work is kept."
        ) from error
    if len(skipped) == job.count:
        raise OcCaMixError(f"None of the dataset's images can be read. The first: {skipped[0]}")
    positions = np.delete(np.arange(job.count), list(skipped))
    keys = [job.samples.key(position) for position in positions.tolist()]
    fingerprints, targets, sizes = (rows[name][positions] for name in ROW.names or ())
    index = Index(fingerprints, keys, targets, positions, sizes)
    return index, [skipped[position] for position in sorted(skipped)]


def _store(
    report: BuildReport,
    output: Path,
    job: Job,
    index: Index,
    parts: Parts,
    existing: CacheReader | None,
    intact: np.ndarray,
    prune: bool,
    progress: bool,
) -> BuildReport:
    """Write the cache, unless the existing one will do, and complete the report."""
    source, classes, images = job.samples.source, job.samples.classes, len(index.keys)
    segmented = len(np.setdiff1d(index.fingerprints, job.known))
    report = replace(report, segmented=segmented, reused=images - segmented)
    if existing:
        has_left = np.isin(existing.fingerprints, index.fingerprints, invert=True)
        left = int(has_left.sum())
        if job.folder is None:  # it has every image, and any other difference must stay
            is_good = not (prune and left)
        else:
            is_good = len(intact) == len(existing) and not (prune and left)
            is_good = is_good and is_current(existing, index, source, classes)
        if is_good:
            parts.remove_stored(existing.fingerprints)
            return replace(report, images=len(existing), extra=left, updated=True, up_to_date=True)
        if job.folder is None:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        check_shares_images(existing, index)
        kept = intact[:0] if prune else intact[has_left[intact]]
        index = with_rows(index, classes, existing, kept)
        report = replace(report, extra=len(kept), removed=left - len(kept), updated=True)

    assemble(output, job, index, parts, existing, intact, progress)
    parts.remove_stored(index.fingerprints)
    with CacheReader(output) as cache:
        note = collapse_note(cache, job.samples)
    return replace(report, images=len(index.keys), notes=[note] if note else [])


def _checked_output(path: str | os.PathLike[str]) -> Path:
    try:
        output = Path(path).expanduser().resolve()
        is_folder = output.is_dir()
        if os.path.lexists(output):
            output.stat()  # fails on a loop of links
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise OcCaMixError(
            f"Expected {option('path')} to name a file, but {printable(str(path))} cannot: {error}"
        ) from error
    if is_folder:
        raise OcCaMixError(f"Expected a file name for the cache, but {output} is a folder.")
    return output


def _stamp(output: Path) -> Stamp | None:
    return Stamp.of(output) if output.exists() else None


def _take_lock(
    stack: contextlib.ExitStack, output: Path, wait: bool, progress: bool, *, must_write: bool
) -> bool:
    """Hold the build's lock until `stack` ends. False if there is a cache that can only be read."""
    told = not progress or sys.stderr is None

    def on_busy() -> None:
        nonlocal told
        if not wait:
            raise OcCaMixError(
                f"Another build of {output} is running. "
                f"Wait for it, or choose another {option('path')}."
            )
        if not told:
            print(f"Waiting for another build of {printable(str(output))}...", file=sys.stderr)
            told = True

    try:
        stack.enter_context(build_lock(output, on_busy))
    except OSError as error:
        if error.errno not in _READ_ONLY or must_write or not output.exists():
            raise
        return False
    return True


def _open(stack: contextlib.ExitStack, output: Path, *, strict: bool) -> CacheReader | None:
    """The cache at the output. Unless `strict`, any other file there counts as none."""
    try:
        existing = open_existing(output)
    except OcCaMixError:
        if strict:
            raise
        return None
    return stack.enter_context(existing) if existing else None


def _intact_rows(cache: CacheReader | None) -> np.ndarray:
    return np.delete(np.arange(len(cache)), cache.damaged_rows()) if cache else np.arange(0)


@contextlib.contextmanager
def _disk_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OcCaMixError(
            f"Cannot write in {output.parent}: {reason}. "
            "Finished work is kept, and once that is put right the same build carries on."
        ) from error
