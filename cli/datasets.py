"""How the commands open the dataset that their options name."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import occamix_cache

if TYPE_CHECKING:
    from occamix_cache.readers.base import Photos

CacheFile = Annotated[Path, typer.Argument(metavar="CACHE", help="A file that build wrote.")]
MovedRoot = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the dataset is, if it has moved.")
]
OtherDataset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The dataset, if it is not one that the cache remembers."),
]
OtherSplit = Annotated[str | None, typer.Option(metavar="NAME", help="The split of --dataset.")]


def open_named(
    name: str,
    root: Path | None,
    split: str | None,
    download: bool = False,
    value_range: tuple[float, float] | None = None,
) -> "Photos":
    if ":" in name:
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    return occamix_cache.open_dataset(
        name, root or "data", split or "train", download=download, value_range=value_range
    )
