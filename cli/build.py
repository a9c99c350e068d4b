"""occamix-cache build"""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Literal, cast

import typer
from typer import Option

import occamix_cache

from .datasets import open_named
from .numbers import parse_numbers

_NAMES = "cub, dogs, cifar100, cifar100-224, voc2005, folder, sample, or package.module:factory."
_SEGMENTERS = (
    "slic (the default), felzenszwalb, quickshift, watershed, sam, another SAM 2 model, or "
    "package.module:function."
)


def build(
    dataset: Annotated[str, Option(metavar="NAME", help=_NAMES)],
    root: Annotated[Path, Option(metavar="DIR", help="The dataset's folder or its parent.")] = Path(
        "data"
    ),
    split: Annotated[str, Option(metavar="NAME", help="The split to segment.")] = "train",
    download: Annotated[
        bool, Option("--download", help="Fetch the dataset if it is missing.")
    ] = False,
    value_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The values of deep pixels that become black and white."),
    ] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Default: NAME.h5.")] = None,
    segmenter: Annotated[str | None, Option(metavar="NAME", help=_SEGMENTERS)] = None,
    masks: Annotated[
        Path | None,
        Option(metavar="DIR", help="Store ready-made PNG masks, laid out as export writes them."),
    ] = None,
    attention: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Store the attention of a timm or Transformers model, such as "
            "facebook/dinov2-small, or of package.module:function.",
        ),
    ] = None,
    q_range: Annotated[
        tuple[int, int] | None,
        Option(
            metavar="MIN MAX",
            help="Superpixels in a training view. Default: the paper's, or 30 100.",
        ),
    ] = None,
    q_values: Annotated[
        str | None, Option(metavar="Q,Q,...", help="Store exactly these values instead.")
    ] = None,
    levels: Annotated[
        str | None, Option(metavar="N|all", help="The most maps to store per image. Default: 8.")
    ] = None,
    size: Annotated[
        int | None,
        Option(metavar="PX", help="The canvas's mean side. Default: the images' own, up to 256."),
    ] = None,
    aspect: Annotated[
        str | None,
        Option(
            metavar="keep|square",
            help="The canvas's shape. Default: the paper's, or each image's own proportions.",
        ),
    ] = None,
    min_crop: Annotated[
        float | None,
        Option(
            metavar="AREA",
            help="The smallest share of an image in a view. Default: the paper's, or 0.08.",
        ),
    ] = None,
    compactness: Annotated[
        float | None, Option(metavar="X", help="Higher gives squarer superpixels. Default: 10.")
    ] = None,
    backend: Annotated[
        str | None, Option(metavar="numba|skimage", help="Which SLIC to run. Default: numba.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Default: every core allowed.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster.")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Only the first N images.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate size and time only.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing file.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Drop the maps of images that are not in the dataset.")
    ] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="List unreadable images and go on.")
    ] = False,
) -> None:
    """Segment a dataset into a cache. Run it again to resume or update.

    An existing cache keeps its settings for all that is not given.

    \b
    Examples:
      occamix-cache build --dataset cub --download
      occamix-cache build --dataset folder --root photos --q-range 30 100
      occamix-cache build --dataset my_project.data:train_set --output train.h5
      occamix-cache build --dataset cub --segmenter sam --attention facebook/dinov2-small
    """
    most = int(levels) if levels and levels.isdecimal() else levels
    output = output or _default_output(dataset, split)
    if value_range is None and not overwrite:
        value_range = _stored_value_range(output)
    if ":" in f"{segmenter}{attention}":
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        report = occamix_cache.build_cache(
            open_named(dataset, root, split, download, value_range),
            output,
            segmenter=segmenter,
            masks=masks,
            attention=attention,
            q_range=q_range,
            q_values=None if q_values is None else parse_numbers("--q-values", [q_values]),
            levels=cast("int | Literal['all'] | None", most),  # build_cache checks these two
            aspect=cast("Literal['keep', 'square'] | None", aspect),
            size=size,
            min_crop=min_crop,
            compactness=compactness,
            backend=backend,
            workers=workers,
            scheduler=scheduler,
            limit=limit,
            dry_run=dry_run,
            overwrite=overwrite,
            prune=prune,
            skip_unreadable=skip_unreadable,
            wait=False,
        )
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept, and the same command carries on.", file=sys.stderr)
        raise typer.Exit(130) from None
    print(report)
    if not dry_run:
        top_n = occamix_cache.PRESETS.get(dataset, occamix_cache.PRESETS["cub"]).top_n
        choice = 'attention="cache"' if attention else f"top_n={top_n}"
        scale = f", value_range={value_range}" if value_range else ""
        print(f"""
Train with it:
  from occamix_cache import OcCaMix, SuperpixelDataset, collate, open_dataset
  photos = open_dataset({dataset!r}, root={str(root)!r}, split={split!r}{scale})
  train = SuperpixelDataset(photos, {str(report.path)!r}, transform=transform)
  loader = DataLoader(train, batch_size=8, shuffle=True, num_workers=4, collate_fn=collate)
  mix = OcCaMix(model, {choice})  # images, targets = mix(batch)""")


def _stored_value_range(output: Path) -> tuple[float, float] | None:
    with (
        contextlib.suppress(occamix_cache.OcCaMixError, OSError),  # the build will explain
        occamix_cache.SuperpixelCache(output) as cache,
    ):
        if cache.source and cache.source.value_range:
            low, high = cache.source.value_range
            return low, high
    return None


def _default_output(dataset: str, split: str) -> Path:
    name = dataset.rpartition(":")[2] + ("" if split == "train" else f"-{split}")
    return Path(re.sub(r"[^\w.-]", "_", name) + ".h5")
