"""What a long job shows while it runs."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(
    doing: str,
    shown: bool,
    iterable: Iterable[Item] | None = None,
    *,
    total: int | None = None,
    delay: float = 0,
) -> "tqdm[Item]":
    """In a batch job's log, where every update stays, it updates seldom."""
    shown = shown and sys.stderr is not None  # None if the stream was closed
    is_live = shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    every = 0.1 if is_live else 30
    return tqdm(
        iterable, doing, total, unit="image", disable=not shown, mininterval=every, delay=delay
    )
