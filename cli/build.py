"""occamix-cache build"""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer
from typer import Option

import occamix_cache

from .datasets import ColumnNames, ImageFolder, open_named, parse_columns, row_columns
from .numbers import parse_numbers

if TYPE_CHECKING:
    from occamix_cache.source import Source

_NAMES = (
    "cub, dogs, cifar100, cifar100-224, voc2005, folder, table, shards, sample, or "
    "package.module:factory."
)
_ROOT = "The dataset's folder or its parent. For a table or shards, also a file or a pattern."
_SEGMENTERS = (
    "slic (the default), felzenszwalb, quickshift, watershed, sam, another SAM 2 model, or "
    "package.module:function."
)


def build(
    dataset: Annotated[str, Option(metavar="NAME", help=_NAMES)],
    root: Annotated[Path, Option(metavar="PATH", help=_ROOT)] = Path("data"),
    split: Annotated[str, Option(metavar="NAME", help="The split to segment.")] = "train",
    columns: ColumnNames = None,
    images: ImageFolder = None,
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
      occamix-cache build --dataset table --root labels.csv --columns id,breed --images train
      occamix-cache build --dataset my_project.data:train_set --output train.h5
      occamix-cache build --dataset cub --segmenter sam --attention facebook/dinov2-small
    """
    most = int(levels) if levels and levels.isdecimal() else levels
    output = output or _default_output(dataset, split)
    stored = None if overwrite else _stored_source(output)
    if stored and stored.value_range and value_range is None:
        value_range = stored.value_range[0], stored.value_range[1]
    if stored and (stored.name, stored.root) == (dataset, os.path.abspath(root.expanduser())):
        if stored.columns and columns is None:
            columns = ",".join(f'"{name}"' for name in stored.columns if name is not None)
        if stored.images and images is None:
            images = Path(stored.images)
    if ":" in f"{segmenter}{attention}":
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    try:
        report = occamix_cache.build_cache(
            open_named(dataset, root, split, download, value_range, columns=columns, images=images),
            output,
            columns=row_columns(dataset, columns),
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
        mixer, choice = ("ObjectCutMix", "") if attention else ("OcCaMix", f", top_n={top_n}")
        reading = {"value_range": value_range, "images": images and str(images)}
        fields = f", columns={parse_columns(columns)}" if columns else ""
        given = "".join(f", {name}={value!r}" for name, value in reading.items() if value)
        given, fields = (given, fields) if ":" in dataset else (given + fields, "")
        print(f"""
Train with it:
  from occamix_cache import {mixer}, SuperpixelDataset, collate, open_dataset
  photos = open_dataset({dataset!r}, root={str(root)!r}, split={split!r}{given})
  train = SuperpixelDataset(photos, {str(report.path)!r}, transform=transform{fields})
  loader = DataLoader(train, batch_size=8, shuffle=True, num_workers=4, collate_fn=collate)
  mix = {mixer}(model{choice})  # images, targets = mix(batch)""")


def _stored_source(output: Path) -> "Source | None":
    with (
        contextlib.suppress(occamix_cache.OcCaMixError, OSError),  # the build will explain
        occamix_cache.SuperpixelCache(output) as cache,
    ):
        return cache.source
    return None


def _default_output(dataset: str, split: str) -> Path:
    name = dataset.rpartition(":")[2] + ("" if split == "train" else f"-{split}")
    return Path(re.sub(r"[^\w.-]", "_", name) + ".h5")
