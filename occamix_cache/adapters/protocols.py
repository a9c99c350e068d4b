"""The types at the boundary with a user's dataset."""

from typing import Protocol

from ..follow.steps import Transform as Transform
from ..readers.columns import Columns as Columns


class MapDataset(Protocol):
    """Rows by number: a torch or Hugging Face dataset, or a list."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...
