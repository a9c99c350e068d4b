"""The rows to show, each with its name, its class and, where it can be found, its photograph."""

import contextlib
import os
import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..adapters.protocols import Columns, MapDataset
from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..options import option
from ..pixels import fingerprint, to_canvas
from ..readers.catalogue import open_source
from ..readers.layout import DatasetNotFoundError
from ..store.reader import CacheReader
from ..text import printable
from .selection import class_name

_MAX_SEARCHED = 2000  # images, where they can only be matched by reading them


class Entry(NamedTuple):
    row: int
    key: str
    label: str  # its class
    photo: np.ndarray | None  # on its canvas


class Gallery:
    """Loads `entries` for `rows`. If any lacks its photograph, `note` says why."""

    def __init__(
        self,
        cache: CacheReader,
        rows: list[int],
        dataset: MapDataset | None = None,
        root: str | os.PathLike[str] | None = None,
        columns: Columns | None = None,
    ) -> None:
        self.cache = cache
        self._samples: Samples | None = None
        folder = root or (cache.source.root if cache.source else None)
        advice = f"Give the folder that holds them as {option('root')}"
        note = ""
        try:
            if dataset is None:
                dataset = open_source(cache.source, root, fingerprints=cache.fingerprints)
            else:
                advice = f"Check that {option('dataset')} is the one that it was built from"
            self._samples = Samples(dataset, columns)
        except DatasetNotFoundError:
            note = f"The maps are shown without photographs, which are not in {folder}. {advice}."
        except (OcCaMixError, OSError) as error:
            note = f"The maps are shown without photographs. {error}"

        self.entries = [self.entry(row) for row in rows]
        missing = sum(entry.photo is None for entry in self.entries)
        if missing and not note:
            note = (
                f"{missing} of these {len(rows)} photographs are gone or have changed since the "
                f"build, so their maps are shown alone. {advice}. {cache.decoder_note()}"
            )
        self.note = printable(note.strip())

    def warn(self) -> None:
        """Pass any note on to the caller of a public function."""
        if self.note:
            warnings.warn(self.note, stacklevel=3)

    def has_preview(self, asked: bool | None, has_model: bool) -> bool:
        """Whether to show mixes. Unless asked, they are shown where there is attention."""
        has_photos = any(entry.photo is not None for entry in self.entries)
        if asked is None and not has_model:
            return has_photos and self.cache.settings.attention is not None
        if asked is not False and not has_photos:
            raise OcCaMixError(f"A preview needs the photographs. {self.note}")
        return asked is not False

    def entry(self, row: int) -> Entry:
        image = self.original(row)
        photo = None if image is None else to_canvas(image, self.cache.canvas(row))
        key, label = self.cache.key(row), class_name(self.cache, row)
        return Entry(row, printable(key), printable(label), photo)

    def original(self, row: int) -> Image.Image | None:
        """The row's photograph at its own size, if one with the row's fingerprint is found."""
        if self._samples is None:
            return None
        wanted = int(self.cache.fingerprints[row])
        for locate in (
            lambda: int(self.cache.positions[row]),
            lambda: self._by_key.get(self.cache.key(row), -1),
            lambda: self._by_fingerprint.get(wanted, -1),
        ):
            index = locate()
            if 0 <= index < len(self._samples):
                with contextlib.suppress(UnreadableImageError):
                    image = self._samples.decode(index)[0]
                    if fingerprint(image) == wanted:
                        return image
        return None

    @cached_property
    def _by_key(self) -> dict[str, int]:
        assert self._samples is not None
        return {self._samples.key(index): index for index in range(len(self._samples))}

    @cached_property
    def _by_fingerprint(self) -> dict[int, int]:
        assert self._samples is not None
        if self._samples.source or len(self._samples) > _MAX_SEARCHED:
            return {}  # its images have names, or are too many to read
        return {fingerprint(image): index for index, image in self._samples.spread(_MAX_SEARCHED)}
