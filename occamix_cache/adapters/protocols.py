"""The types at the boundary with a user's dataset."""

from typing import Protocol, TypeAlias

from ..follow.steps import Transform as Transform

Column: TypeAlias = str | int
Columns: TypeAlias = tuple[Column, Column | None]  # a row's image, and its target if it has one


class MapDataset(Protocol):
    """Rows by number: a torch or Hugging Face dataset, or a list."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...
