"""occamix-cache export"""

from pathlib import Path
from typing import Annotated

from typer import Option

import occamix_cache

from .datasets import (
    CacheFile,
    ColumnNames,
    ImageFolder,
    MovedRoot,
    OtherDataset,
    OtherSplit,
    open_named,
    row_columns,
)


def export(
    cache: CacheFile,
    output: Annotated[Path, Option(metavar="DIR", help="The folder to write in.")],
    q: Annotated[
        int | None,
        Option("--q", metavar="Q", help="Superpixels an image, if the cache has several levels."),
    ] = None,
    root: MovedRoot = None,
    dataset: OtherDataset = None,
    split: OtherSplit = None,
    columns: ColumnNames = None,
    images: ImageFolder = None,
    workers: Annotated[int | None, Option(metavar="N", help="Default: every core allowed.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the maps of an earlier export.")
    ] = False,
) -> None:
    """Write each image's map as a 16-bit PNG, at the photograph's own size.

    The photographs are read only for a cache in format 1, which does not record their sizes.

    \b
    Example:
      occamix-cache export cub.h5 --q 50 --output maps
    """
    photos = open_named(dataset, root, split, columns=columns, images=images) if dataset else None
    report = occamix_cache.export_maps(
        cache,
        output,
        q=q,
        root=root,
        dataset=photos,
        columns=row_columns(dataset, columns),
        workers=workers,
        overwrite=overwrite,
    )
    print(report)
