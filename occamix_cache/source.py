"""Where a cache's images came from."""

from typing import NamedTuple


class Source(NamedTuple):
    """The arguments of `open_dataset`, which a cache remembers."""

    name: str
    root: str
    split: str
