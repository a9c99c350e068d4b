"""A table of any format, as the reader of tables sees it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from .columns import Column


class HeldImages(Protocol):
    """Each row's image: an encoded file, a decoded image, or None."""

    def __getitem__(self, row: int, /) -> object: ...


class Table:
    """Columns in memory. One without a name of its own goes by its position."""

    def __init__(
        self,
        title: str,
        columns: Mapping[Column, Sequence[object]],
        lines: Sequence[int] | None = None,
    ) -> None:
        self.title, self.names = title, list(columns)
        self.class_names: dict[Column, list[str]] = {}  # in the order of their numbers
        self.images: dict[Column, HeldImages] = {}  # of columns whose cells are only their names
        self.unreadable: dict[str, str] = {}  # by name, why some of its files were left out
        self._columns, self._lines = columns, lines

    def cells(self, column: Column) -> Sequence[object]:
        return self._columns[column]

    def place(self, row: int) -> str:
        """Where a user finds the row."""
        return f"{f'line {self._lines[row]}' if self._lines else f'row {row}'} of {self.title}"
