"""occamix-cache verify"""

import typer

import occamix_cache

from .datasets import CacheFile, MovedRoot, OtherDataset, OtherSplit, open_named


def verify(
    cache: CacheFile, root: MovedRoot = None, dataset: OtherDataset = None, split: OtherSplit = None
) -> None:
    """Check every map, and exit with 1 if any is damaged.

    With --root or --dataset, also count how many of the dataset's images are covered, and
    exit with 1 if none is.

    \b
    Example:
      occamix-cache verify cub.h5 --root data
    """
    from occamix_cache.store.reader import as_cache  # not at the top, to keep --help quick

    opened = as_cache(cache)
    photos = None
    if dataset:
        photos = open_named(dataset, root, split)
    elif root:
        photos = occamix_cache.open_source(opened.source, root, fingerprints=opened.fingerprints)
    result = occamix_cache.verify_cache(opened, photos)
    print(result)
    raise typer.Exit(0 if result.ok else 1)
