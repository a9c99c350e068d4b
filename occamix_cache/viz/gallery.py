"""The rows to show, each with its name, its class and, where it can be found, its photograph."""

import contextlib
import os
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import fingerprint, to_canvas
from ..readers.catalogue import open_source
from ..store.reader import CacheReader
from ..text import printable

_MOST_SEARCHED = 2000  # images, where they can only be matched by reading them


class Entry(NamedTuple):
    row: int
    key: str
    label: str  # its class
    photo: np.ndarray | None  # on the canvas


class Gallery(NamedTuple):
    entries: list[Entry]
    note: str  # why photographs are missing


def load_gallery(
    cache: CacheReader, rows: list[int], dataset: Any, root: str | os.PathLike[str] | None
) -> Gallery:
    finder, note = None, ""
    try:
        finder = _Finder(
            cache, Samples(open_source(cache.source, root) if dataset is None else dataset)
        )
    except (OcCaMixError, OSError) as error:
        note = f"The maps are shown without photographs. {error}"

    entries = []
    for row in rows:
        target, key = int(cache.targets[row]), cache.key(row)
        label = cache.classes[target] if 0 <= target < len(cache.classes) else f"class {target}"
        photo = finder.photo(row, key) if finder else None
        entries.append(Entry(row, printable(key), printable(label) if target >= 0 else "", photo))
    if finder and (missing := sum(entry.photo is None for entry in entries)):
        note = (
            f"{missing} of these {len(rows)} photographs are not shown: they are gone, or have "
            "changed since the build."
        )
    return Gallery(entries, printable(note))


class _Finder:
    """Gives a row's photograph only if its fingerprint is the row's."""

    def __init__(self, cache: CacheReader, samples: Samples) -> None:
        self.cache, self.samples = cache, samples

    def photo(self, row: int, key: str) -> np.ndarray | None:
        wanted = int(self.cache.fingerprints[row])
        for locate in (
            lambda: int(self.cache.positions[row]),
            lambda: self._by_key.get(key),
            lambda: self._by_fingerprint.get(wanted),
        ):
            if (index := locate()) is not None and index < len(self.samples):
                with contextlib.suppress(UnreadableImageError):
                    if fingerprint(image := self.samples.decode(index)[0]) == wanted:
                        return to_canvas(image, (self.cache.size, self.cache.size))
        return None

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {self.samples.key(index): index for index in range(len(self.samples))}

    @cached_property
    def _by_fingerprint(self) -> dict[int, int]:
        if self.samples.source or len(self.samples) > _MOST_SEARCHED:
            return {}  # its images have names, or are too many to read
        return {fingerprint(image): index for index, image in self.samples.spread(_MOST_SEARCHED)}
