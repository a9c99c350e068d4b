"""Find a cache's rows and levels, and read their maps."""

import os
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import OcCaMixError
from ..labels import resized
from ..limits import MAX_SOURCE_PIXELS
from ..pixels import ImageLike, fingerprint
from ..segment.levels import Aspect, Shape, nearest_level
from ..text import first_few
from ..validation import whole_number
from .chunks import Chunks
from .container import READ_ERRORS, Container
from .file import Duplicate, SharedFile, Stamp
from .format import (
    FORMAT_VERSION,
    MASKS,
    SLIC,
    Index,
    Maps,
    decode_names,
    pack,
    unpack,
    unpack_low_bytes,
)
from .versions import compare_decoders

# Listing an address takes about a microsecond, and saves some twenty of h5py's on every read.
MOST_LISTED = 800_000
_MOST_LISTED_TO_CHECK = 16_000_000  # at 16 bytes each

_State = tuple[Path, Duplicate | None, Stamp, "array[int] | None"]


class CacheReader:
    """A cache, open for reading. It can be pickled, and shared with loader workers.

    It goes on reading the file that it opened, even after a build has replaced that file. If the
    file itself is written to, each read gives either the right map or `DamagedCacheError`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()
        if not os.path.isfile(self.path):
            nearby = sorted(other.name for other in self.path.parent.glob("*.h5"))
            found = "a folder" if os.path.isdir(self.path) else "no such file"
            raise OcCaMixError(
                f"Expected a cache at {self.path}, but found {found}. Make one with "
                "`occamix-cache build` or build_cache"
                + (f", or name one of {first_few(nearby)}." if nearby else ".")
            )
        self._open(SharedFile(self.path))

    def _open(self, file: SharedFile) -> None:
        self._container = container = Container(self.path, file)
        self.format_version, self.settings = container.version, container.settings
        self.source, self.versions = container.source, container.versions
        self._table, self._chunks = container.table, Chunks(container)
        self.fingerprints = self._table("fingerprints")
        # One item at a time, memoryviews are quicker than arrays.
        self._fingerprints = self.fingerprints.data
        self._canvases = self._table("canvases").data if self.aspect == "keep" else None
        is_shuffled = self.format_version >= 3 and self.settings.dtype.itemsize == 2
        # A ready-made mask's labels can exceed its count.
        self._can_narrow = is_shuffled and self.settings.segmenter != MASKS

    @property
    def q_range(self) -> tuple[int, int]:
        return self.settings.q_range

    @property
    def q_values(self) -> tuple[int, ...]:
        return self.settings.q_values

    @property
    def size(self) -> int:
        return self.settings.size

    @property
    def aspect(self) -> Aspect:
        return self.settings.aspect

    @property
    def file_size(self) -> int:
        return self._container.file.stamp.size

    @cached_property
    def keys(self) -> list[str]:
        return decode_names(self._table("keys"))

    @cached_property
    def classes(self) -> list[str]:
        return decode_names(self._table("classes"))

    @cached_property
    def targets(self) -> np.ndarray:
        return self._table("targets")

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's index in the dataset that it was built from, or -1 if it has left it."""
        return self._table("positions")

    @cached_property
    def counts(self) -> np.ndarray:
        return self._table("counts")

    @cached_property
    def image_sizes(self) -> np.ndarray:
        """Each image's own height and width, `(rows, 2)`; 0 where format 1 did not record them."""
        if self.format_version == 1:
            return np.zeros((len(self), 2), np.uint32)
        return self._table("image_sizes")

    @property
    def index(self) -> Index:
        tables = self.targets, self.positions, self.image_sizes, self.mask_hashes
        return Index(self.fingerprints, self.keys, *tables)

    @cached_property
    def mask_hashes(self) -> np.ndarray:
        if self.settings.segmenter == MASKS:
            return self._table("mask_hashes")
        return np.zeros_like(self.fingerprints)

    def attention(self, row: int) -> np.ndarray:
        """The row's grid of attention, as bytes over the whole image."""
        if not self.settings.attention:
            raise OcCaMixError(f"{self.path.name} has no attention. Build it with attention=.")
        return self._attention[whole_number("the row", row, 0, len(self) - 1)].copy()

    @cached_property
    def _attention(self) -> np.ndarray:
        return self._table("attention") if self.settings.attention else np.empty(0, np.uint8)

    def key(self, row: int) -> str:
        """One row's name, without reading them all."""
        return decode_names(self._table("keys", slice(row, row + 1)))[0]

    def image_size(self, row: int) -> Shape | None:
        """The height and width of the row's photograph, if the cache records them."""
        height, width = self.image_sizes[row].tolist()
        return (height, width) if height else None

    def canvas(self, row: int) -> Shape:
        """The height and width of the row's maps."""
        if self._canvases is None:
            return self.settings.size, self.settings.size
        return self._canvases[row, 0], self._canvases[row, 1]

    def decoder_note(self) -> str:
        """A sentence if the cache was built with another JPEG decoder; otherwise ""."""
        return compare_decoders(self.versions)

    def __len__(self) -> int:
        return len(self.fingerprints)

    @cached_property
    def _by_fingerprint(self) -> tuple[memoryview, memoryview]:
        known, rows = np.unique(self.fingerprints, return_index=True)
        return known.data, rows.data

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {key: row for row, key in reversed(list(enumerate(self.keys)))}

    def find(self, image: ImageLike) -> int | None:
        """The first row that has exactly this image's pixels, or None."""
        known, rows = self._by_fingerprint
        wanted = fingerprint(image)
        at = bisect_left(known, wanted)
        return rows[at] if at < len(known) and known[at] == wanted else None

    def level_for(self, q: int, row: int = 0) -> tuple[int, float]:
        """The row's level nearest to q, and how many times too fine or too coarse it is.

        Only SLIC is known to follow q, so other segmenters' levels go by their counts.
        """
        if self.settings.segmenter == SLIC:
            return nearest_level(self.canvas(row), self.settings.q_values, q)
        ratios = [max(q / (count or 1), count / q) for count in self.counts[row].tolist()]
        return ratios.index(min(ratios)), min(ratios)

    def level_named(self, q: int | None, row: int) -> int:
        """The level that a user means by q: the one built with it, or else the nearest."""
        if q is None and len(self.q_values) == 1:
            return 0
        q = whole_number("q", q)
        return self.q_values.index(q) if q in self.q_values else self.level_for(q, row)[0]

    def labels(
        self, row: int | str, q: int | None = None, size: Sequence[int] | None = None
    ) -> np.ndarray:
        """The map nearest to q of a row or a key, on its canvas or at `size`, (height, width)."""
        if isinstance(row, str):
            if row not in self._by_key:
                raise OcCaMixError(
                    f"Expected a key of {self.path.name}, such as {self.key(0)!r}, but found "
                    f"{row!r}. They are listed in its `keys`."
                )
            row = self._by_key[row]
        row = whole_number("the row", row, 0, len(self) - 1)
        labels = self.read(row, self.level_named(q, row))
        return labels if size is None else resized(labels, _checked_size(size))

    def read(self, row: int, level: int, *, narrow: bool = False) -> np.ndarray:
        """A map, in the shape of the row's canvas. Raises `DamagedCacheError`.

        With `narrow`, one with no label over 255 may come as read-only bytes, which is quicker.
        """
        canvas = self.canvas(row)
        narrow = narrow and self._can_narrow and self.counts[row, level] <= 255
        try:
            chunks = self._chunks.read(row, level, canvas, self._fingerprints[row])
            if narrow:
                return unpack_low_bytes(chunks, canvas, self.size)
            return unpack(chunks, canvas, self.settings, self.format_version)
        except READ_ERRORS as error:
            raise self._row_error(error, row) from error

    def _row_error(self, error: Exception, row: int) -> OcCaMixError:
        return self._container.explain(
            error, f"Row {row} of {self.path} is damaged. Run its build again to repair it."
        )

    def prepare(self) -> None:
        """Spend a moment now to make each later read quicker, unless that would be a long wait."""
        self._chunks.list_addresses(MOST_LISTED)
        _ = self.counts, self._attention  # once, for all the workers that are forked later

    def _row_chunks(self, row: int) -> list[bytes]:
        place, levels = (self.canvas(row), self._fingerprints[row]), range(len(self.q_values))
        return [chunk for level in levels for chunk in self._chunks.read(row, level, *place)]

    def maps(self, row: int) -> Maps:
        """A row as the current format stores it, to be copied."""
        if self.format_version < FORMAT_VERSION:
            labels = np.stack([self.read(row, level) for level in range(len(self.q_values))])
            return pack(labels, self._fingerprints[row], self.settings)
        attention = self.attention(row).tobytes() if self.settings.attention else b""
        try:
            return Maps(self._row_chunks(row), self.counts[row].tolist(), attention)
        except READ_ERRORS as error:
            raise self._row_error(error, row) from error

    def _is_intact(self, row: int) -> bool:
        try:
            chunks = self._row_chunks(row)
            if self.format_version == 1:  # which has only zlib's own checksums
                for chunk in chunks:
                    unpack([chunk], self.canvas(row), self.settings, 1)
        except READ_ERRORS:
            return False
        return True

    def damaged_rows(self) -> list[int]:
        """Check every map. Raises `DamagedCacheError` if a table is damaged."""
        self._chunks.list_addresses(_MOST_LISTED_TO_CHECK)
        damaged = [row for row in range(len(self)) if not self._is_intact(row)]
        # Last, so that a file that changed or went stale meanwhile is not reported as damaged rows.
        self._container.check_tables()
        return damaged

    def close(self) -> None:
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> _State:
        """A worker being spawned gets this very file. Any other copy opens the path afresh."""
        duplicate = self._container.file.duplicate_for_spawn()
        return self.path, duplicate, self._container.file.stamp, self._chunks.addresses

    def __setstate__(self, state: _State) -> None:
        self.path, duplicate, stamp, addresses = state
        self._open(SharedFile(self.path, duplicate))
        if self._container.file.stamp == stamp:
            self._chunks.addresses = addresses


def _checked_size(size: Sequence[int]) -> Shape:
    if np.shape(size) != (2,):
        raise OcCaMixError(f"Expected size as (height, width), but found {size!r}.")
    height, width = (whole_number("each side of size", side) for side in size)
    if height * width > MAX_SOURCE_PIXELS:
        raise OcCaMixError(
            f"Expected a size of at most {MAX_SOURCE_PIXELS:,} pixels, but found {size!r}."
        )
    return height, width


class OpenCache:
    """The base of the public `SuperpixelCache`, by which the layers below it reach its reader."""

    _reader: CacheReader


CacheLike = OpenCache | CacheReader | str | os.PathLike[str]


def as_cache(cache: CacheLike) -> CacheReader:
    if isinstance(cache, OpenCache):
        return cache._reader
    if isinstance(cache, CacheReader):
        return cache
    if not isinstance(cache, str | os.PathLike):
        raise OcCaMixError(
            f"Expected a SuperpixelCache or the path of one, but found {type(cache).__name__}."
        )
    return CacheReader(cache)
