"""`build_cache`: from a user's options to a build."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import joblib

from ..adapters.protocols import Columns, MapDataset, Transform
from ..adapters.samples import Samples
from ..options import option
from ..segment.levels import Aspect
from ..segmenters.function import Segmenter
from ..validation import whole_number
from . import space
from .build import Build
from .existing import check_same_build, open_existing
from .makers import Attention, Makers, choose_makers
from .mapper import Mapper
from .output import checked_output, disk_errors, locked, stamp_of
from .report import BuildReport
from .settings import Options, choose_settings, refuse_random

_MOST_WITH_A_NETWORK = 4  # workers by default, as each loads a copy of it


def build_cache(
    dataset: MapDataset,
    path: str | os.PathLike[str],
    *,
    transform: Transform | None = None,
    columns: Columns | None = None,
    segmenter: str | Segmenter | None = None,
    masks: str | os.PathLike[str] | None = None,
    attention: str | Attention | None = None,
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
    """Segment a dataset into a cache, or resume, update or repair that cache.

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
        segmenter: "slic", the default; scikit-image's "felzenszwalb", "quickshift" or "watershed";
            "sam" or another SAM 2 model's name; or a function from `(H, W, 3)` bytes and q to
            integer labels, negative for background. A function that takes no q gives one level.
        masks: In place of a segmenter, a folder of PNGs laid out as `export_maps` writes them.
            0 is background.
        attention: Store attention for `ObjectCutMix` or `OcCaMix`, from a timm or Transformers
            model, its name, or a function from RGB images `(B, 3, 224, 224)` of 0 to 1 to maps
            `(B, h, w)`.
        q_range: The fewest and the most superpixels wanted in a training view. Default: the
            preset's, or `(30, 100)`.
        q_values: Store exactly these values of q, in place of `q_range`, `levels` and `min_crop`.
        levels: The most maps to store for each image, or "all" distinct ones. Default: 8.
        size: Each image is segmented on a canvas of about `size` by `size` pixels. Default: the
            images' own size, up to 256.
        aspect: "keep" gives each canvas its image's proportions. "square" squashes the image,
            which suits a transform that does so too. Default: the preset's, or "keep".
        min_crop: The smallest share of an image's area that a view shows. Smaller crops need
            finer levels. Default: the preset's, or 0.08.
        compactness: SLIC's balance of position against colour; higher gives squarer superpixels.
            Default: 10.
        backend: "numba", the default, or "skimage" to run scikit-image itself.
        workers: The number of processes. Default: one for each core allowed, and at most 4 with
            attention or SAM.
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
    output, samples = checked_output(path), Samples(dataset, columns)
    given = Options(q_range, q_values, levels, size, aspect, min_crop, compactness, backend)
    count = len(samples)
    if limit is not None:
        count = min(count, whole_number(option("limit"), limit))
    if workers not in (None, -1):
        workers = whole_number(option("workers"), workers)

    with disk_errors(output), contextlib.ExitStack() as stack:
        before = stamp_of(output)
        lock = locked(output, wait=wait, progress=progress, must_write=overwrite)
        writable = not dry_run and stack.enter_context(lock)
        existing = None if overwrite else open_existing(output, stack, strict=not dry_run)
        stored = existing.settings if existing else None
        makers = choose_makers(segmenter, masks, attention, stored)
        settings, planned = choose_settings(samples, given, makers, stored, transform)
        mapper, workers = Mapper(samples, settings, makers), _worker_count(workers, count, makers)
        if overwrite and writable and stamp_of(output) != before:
            # Another rank has replaced the file while this one waited, perhaps just as wanted.
            fresh = open_existing(output, stack, strict=False)
            if fresh and (fresh.settings, fresh.source) == (settings, samples.source):
                existing = fresh

        if dry_run:
            refuse_random(samples, count)
            estimate = space.estimate(mapper, count, workers)
            report = BuildReport(output, settings, samples.source, count, *estimate, dry_run=True)
        else:
            if existing:
                check_same_build(existing, settings, samples.source)
            build = Build(
                output,
                mapper,
                existing,
                writable=writable,
                overwrite=overwrite,
                prune=prune,
                skip_unreadable=skip_unreadable,
                progress=progress,
            )
            report = build.run(count, workers, scheduler)
            report = replace(report, seconds=time.perf_counter() - started)
    return replace(report, path=Path(path), planned=planned, passed_over=samples.passed_over)


def _worker_count(given: int | None, images: int, makers: Makers) -> int:
    if given is None and makers.runs_a_network:
        given = min(joblib.cpu_count(), _MOST_WITH_A_NETWORK)
    return min(images, joblib.cpu_count() if given is None or given == -1 else given)
