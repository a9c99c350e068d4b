"""A table of labels, with the images' paths or the images themselves."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import cast

from PIL import Image

from ..errors import OcCaMixError, UnreadableImageError
from ..options import option
from ..pixels import ImageLike, to_rgb
from ..text import first_few, printable
from .base import PhotoFiles, distinct_keys
from .cells import HeldImages, Table
from .classes import number_classes
from .columns import Column, Columns
from .decode import Encoded, PictureFile
from .delimited import read_delimited
from .paths import Finder, as_keys, as_path
from .roles import choose_columns, find_split_column
from .split_files import is_of_split, missing_split, split_files
from .splits import NO_SPLITS

_SUFFIXES = ".csv", ".tsv", ".parquet"


class HeldPhotos(PhotoFiles):
    """Images inside a table, decoded as Hugging Face does: upright, with alpha dropped."""

    on_white = False
    images: HeldImages
    rows: Sequence[int]  # each photograph's in `images`

    def read(self, index: int) -> Image.Image:
        if isinstance(self.images, list) and not isinstance(self._held(index), bytes | None):
            return to_rgb(cast(ImageLike, self._held(index)))
        return super().read(index)

    def file(self, index: int) -> PictureFile:
        name = f"{self.keys[index]} in row {self.rows[index]} of the table"
        try:
            content = self._held(index)
        except OSError as error:
            raise UnreadableImageError(f"Cannot read {printable(name)}: {error}") from error
        return Encoded(name, content if isinstance(content, bytes) else b"")

    def _held(self, index: int) -> object:
        return self.images[self.rows[index]]


def open_table(root: Path, split: str, columns: Columns | None, images: Path | None) -> PhotoFiles:
    files, training_files, has_split = split_files(root, split, _SUFFIXES, "a table")
    finder = Finder(images or files[0].parent)
    table = _read(files, columns, finder)
    image, target = choose_columns(table, columns, finder)

    training_labels: Sequence[object] = ()
    if training_files and target is not None and target not in table.class_names:
        training = _read(training_files, columns, Finder(images or training_files[0].parent))
        training_labels = training.cells(target) if target in training.names else ()

    rows = None
    column = find_split_column(table, (image, target))
    if column is not None and split != NO_SPLITS:
        cells = [as_path(cell) for cell in table.cells(column)]
        found = sorted(set(cells))
        if len(found) > 1 or not has_split:  # a file of one split is read whole
            wanted = {name for name in found if is_of_split(name, split)}
            rows = [row for row, cell in enumerate(cells) if cell in wanted]
            if not rows:
                raise missing_split(root, split, found)
    elif not has_split:
        raise missing_split(root, split, [file.name for file in files])
    photos = to_photos(table, (image, target), finder, rows, training_labels)
    for name, fault in table.unreadable.items():  # one row stands for each such file
        photos.faults[len(photos)] = fault
        photos.keys, photos.targets = [*photos.keys, name], [*photos.targets, -1]
    return photos


def _read(files: list[Path], columns: Columns | None, finder: Finder) -> Table:
    if all(file.suffix.lower() in (".parquet", ".pq") for file in files):
        from .parquet import ParquetTable  # imports pyarrow

        return ParquetTable(files)
    if len(files) > 1:
        raise OcCaMixError(
            f"Expected one table, but found {first_few([file.name for file in files])}. "
            f"Choose one, as in {option('root', str(files[0]))}."
        )
    return read_delimited(files[0], columns, finder)


def to_photos(
    table: Table,
    columns: Columns,
    finder: Finder,
    rows: Sequence[int] | None = None,
    training_labels: Sequence[object] = (),
) -> PhotoFiles:
    """The table's `rows`, or all. A row that cannot be used raises its error when it is read."""
    image, target = columns
    rows = rows or range(len(table.cells(image)))
    if image in table.images:
        photos: PhotoFiles = _held_photos(table, image, finder, rows)
    else:
        photos = _named_photos(table, image, finder, rows)
    if target is None:
        photos.targets, photos.classes = [0] * len(rows), [photos.folder.name]
        return photos

    where = f"the column {target!r} of {table.title}"
    names = table.class_names.get(target)
    labels = number_classes(table.cells(target), where, names=names, training=training_labels)
    photos.targets, photos.classes = [labels.targets[row] for row in rows], labels.classes
    if all(row in labels.faults for row in rows):
        raise OcCaMixError(
            f"Expected labels in {where}, but these rows have none. To read the images alone, "
            f"give {option('columns', (image, None))}."
        )
    for index, row in enumerate(rows):
        if row in labels.faults:
            fault = f"{photos.keys[index]}, on {table.place(row)}, {labels.faults[row]}."
            photos.faults.setdefault(index, fault)
    return photos


def _named_photos(table: Table, image: Column, finder: Finder, rows: Sequence[int]) -> PhotoFiles:
    cells, paths, faults = table.cells(image), [], {}
    for index, row in enumerate(rows):
        found = finder.candidates(cells[row])
        paths.append(found[0])
        if not found[0]:
            faults[index] = f"There is no path on {table.place(row)}."
        elif len(found) > 1:
            faults[index] = f"{cells[row]}, on {table.place(row)}, may be {' or '.join(found)}."
    photos = PhotoFiles(*as_keys(finder.folder, paths), [], [])
    photos.faults = faults
    return photos


def _held_photos(table: Table, image: Column, finder: Finder, rows: Sequence[int]) -> HeldPhotos:
    """Keys are the images' own names, or else those in another column, or else row numbers."""
    cells = table.cells(image)
    if not any(cells):
        others = (table.cells(name) for name in table.names if name not in table.images)
        cells = next((other for other in others if finder.has_suffix(other[0])), cells)
    names = [as_path(cells[row]) or str(row) for row in rows]
    names = [PurePosixPath(name).name if os.path.isabs(name) else name for name in names]
    photos = HeldPhotos(finder.folder, distinct_keys(names, rows.__getitem__), [], [])
    photos.images, photos.rows = table.images[image], rows
    return photos
