"""occamix-cache verify"""

import typer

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


def verify(
    cache: CacheFile,
    root: MovedRoot = None,
    dataset: OtherDataset = None,
    split: OtherSplit = None,
    columns: ColumnNames = None,
    images: ImageFolder = None,
) -> None:
    """Check every map, and exit with 1 if any is damaged.

    With --root or --dataset, also count how many of the dataset's images are covered, and
    exit with 1 if none is.

    \b
    Example:
      occamix-cache verify cub.h5 --root data
    """
    photos = open_named(dataset, root, split, columns=columns, images=images) if dataset else None
    result = occamix_cache.verify_cache(
        cache, photos, root=root, columns=row_columns(dataset, columns)
    )
    print(result)
    raise typer.Exit(0 if result.ok else 1)
