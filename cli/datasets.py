"""How the commands open the dataset that their options name."""

import csv
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import occamix_cache

if TYPE_CHECKING:
    from occamix_cache.readers.base import Photos
    from occamix_cache.readers.columns import Columns

CacheFile = Annotated[Path, typer.Argument(metavar="CACHE", help="A file that build wrote.")]
MovedRoot = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Where the dataset is, if it has moved.")
]
OtherDataset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The dataset, if it is not one that the cache remembers."),
]
OtherSplit = Annotated[str | None, typer.Option(metavar="NAME", help="The split of --dataset.")]
ColumnNames = Annotated[
    str | None,
    typer.Option(
        metavar="IMAGE,TARGET",
        help="A table's columns, the extensions in shards, or the fields of a factory's rows. "
        "IMAGE alone reads no labels.",
    ),
]
ImageFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where a table's paths start. Default: its own folder."),
]


def parse_columns(text: str | None) -> "Columns | None":
    """A number stands for a position. A name with a comma in it is quoted, as in CSV."""
    if text is None:
        return None
    names = [name.strip() for name in next(csv.reader([text]), []) if name.strip()]
    if len(names) not in (1, 2):
        raise occamix_cache.OcCaMixError(
            f"Expected --columns IMAGE,TARGET or --columns IMAGE, but found {text!r}."
        )
    image, *target = (int(name) if name.isdecimal() else name for name in names)
    return image, target[0] if target else None


def row_columns(name: str | None, columns: str | None) -> "Columns | None":
    """The columns if they are a factory's. A built-in reader applies them as it opens."""
    return parse_columns(columns) if name and ":" in name else None


def open_named(
    name: str,
    root: Path | None,
    split: str | None,
    download: bool = False,
    value_range: tuple[float, float] | None = None,
    *,
    columns: str | None = None,
    images: Path | None = None,
) -> "Photos":
    if ":" in name:
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    return occamix_cache.open_dataset(
        name,
        root or "data",
        split or "train",
        download=download,
        value_range=value_range,
        columns=None if ":" in name else parse_columns(columns),
        images=images,
    )
