"""Take a DataFrame, or a list of rows with paths, as a dataset."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

from PIL import Image

from .base import Photos
from .cells import Table
from .columns import Column, Columns, checked_columns
from .paths import Finder
from .roles import choose_columns
from .table import to_photos

if TYPE_CHECKING:
    from pandas import DataFrame


def as_photos(dataset: object, columns: Columns | None = None) -> Photos | None:
    """The rows of a DataFrame, an Arrow table or a list with files; None for any other dataset.

    Relative paths start from the current folder. The rows are copied, but not the images.
    """
    kinds = {f"{k.__module__.partition('.')[0]}.{k.__name__}" for k in type(dataset).__mro__}
    columns = checked_columns(columns)
    if "pandas.DataFrame" in kinds:
        table = _from_pandas(cast("DataFrame", dataset))
    elif "pyarrow.Table" in kinds:
        table = _as_table("the table", dataset.to_pydict())  # type: ignore[attr-defined]
    elif isinstance(dataset, list | tuple) and dataset and _names_file(dataset[0], columns):
        rows = [_fields(row) for row in dataset]
        table = _as_table("the list", {name: [row.get(name) for row in rows] for name in rows[0]})
        if columns is None and table.names == [0, 1] and _is_file(rows[0][0]):
            columns = 0, 1
    else:
        return None
    finder = Finder(None)
    image, target = choose_columns(table, columns, finder)
    photos = to_photos(table, (image, target), finder)
    if target is None:  # as for any other dataset of images alone
        photos.targets, photos.classes = [-1] * len(photos), []
    return photos


def _fields(row: object) -> Mapping[Column, object]:
    if hasattr(row, "_asdict"):
        return row._asdict()
    if isinstance(row, Mapping):
        return row
    return dict(enumerate(row if isinstance(row, tuple | list) else [row]))


def _is_file(cell: object) -> bool:
    is_struct = isinstance(cell, Mapping) and cell.keys() == {"bytes", "path"}  # Hugging Face's
    return is_struct or isinstance(cell, str | os.PathLike | bytes)


def _is_decoded(cell: object) -> bool:
    return isinstance(cell, Image.Image) or len(getattr(cell, "shape", ())) > 1


def _names_file(row: object, columns: Columns | None) -> bool:
    fields = _fields(row)
    if columns and columns[0] in fields:
        return _is_file(fields[columns[0]])
    return any(map(_is_file, fields.values())) and not any(map(_is_decoded, fields.values()))


def _from_pandas(frame: "DataFrame") -> Table:
    columns, class_names = {}, {}
    for position, (name, cells) in enumerate(frame.items()):
        name = name if isinstance(name, str) and name not in columns else position
        if cells.dtype == "category" and cells.cat.categories.inferred_type == "string":
            class_names[name] = cells.cat.categories.tolist()
        columns[name] = cells.astype(object).where(cells.notna(), None).tolist()
    table = _as_table("the DataFrame", columns)
    table.class_names = class_names
    return table


def _as_table(title: str, columns: Mapping[Column, Sequence[object]]) -> Table:
    """Sets apart the columns that hold images, and leaves their names as the cells."""
    plain: dict[Column, Sequence[object]] = {}
    images: dict[Column, Sequence[object]] = {}
    for name, cells in columns.items():
        first = next((cell for cell in cells if cell is not None), None)
        if isinstance(first, Mapping) and _is_file(first):
            structs = [cell if isinstance(cell, Mapping) else {} for cell in cells]
            plain[name] = [struct.get("path") for struct in structs]
            if first["bytes"]:
                images[name] = [struct.get("bytes") for struct in structs]
        elif isinstance(first, bytes) or _is_decoded(first):
            plain[name], images[name] = [None] * len(cells), list(cells)
        else:  # NumPy's and torch's numbers become Python's
            plain[name] = [c.item() if getattr(c, "shape", None) == () else c for c in cells]  # type: ignore[attr-defined]
    table = Table(title, plain)
    table.images.update(images)
    return table
