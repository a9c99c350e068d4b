"""Read a cache."""

import contextlib
import errno
import json
import os
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Self

import deflate
import h5py
import numpy as np

from ..errors import DamagedCacheError, OcCaMixError
from ..limits import MAX_SOURCE_PIXELS
from ..options import option
from ..pixels import ImageLike, fingerprint
from ..segment.levels import Aspect, Shape, nearest_level
from ..source import Source
from ..text import first_few
from ..validation import whole_number
from .chunks import Chunks
from .file import Duplicate, SharedFile, Stamp
from .format import (
    CHECKSUM_BYTES,
    FORMAT_VERSION,
    Index,
    Maps,
    Settings,
    chunk_count,
    decode_names,
    is_sound,
    join,
    unpack,
    with_checksum,
)
from .versions import compare_decoders

# Listing an address takes about a microsecond, and saves some twenty of h5py's on every read.
MOST_LISTED = 800_000
_MOST_LISTED_TO_CHECK = 16_000_000  # at 16 bytes each
_HDF5_SIGNATURE = b"\x89HDF"
_METADATA_CACHE = 4 << 20  # bytes on disk; in memory it takes a few times more
_READ_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, deflate.DeflateError)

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
        self._file = file
        closing = contextlib.ExitStack()
        closing.callback(file.close)
        self._close = weakref.finalize(self, closing.close)
        try:
            self._read_header(closing)
        except BaseException:
            self.close()
            raise

    def _read_header(self, closing: contextlib.ExitStack) -> None:
        with self._reading("its header"):
            if not self._file.read_at(0, 8).startswith(_HDF5_SIGNATURE):
                raise self._not_a_cache("a file that is not HDF5")
            self._hdf5 = closing.enter_context(h5py.File(self._file, "r"))
            self.format_version = self._checked_version()
            about = json.loads(self._hdf5.attrs["settings"])
            labels = self._hdf5["labels"]
            self._chunks, self._dtype = Chunks(labels, self._file), labels.dtype
            closing.callback(self._chunks.release)
        about.update(q_values=tuple(about["q_values"]), q_range=tuple(about["q_range"]))
        names = {field.name for field in fields(Settings)}
        self.settings = Settings(**{name: about[name] for name in names & set(about)})
        self.source = Source(**about["source"]) if about["source"] else None
        self.versions: dict[str, str] = about["versions"]

        self.fingerprints = self._table("fingerprints")
        # One item at a time, memoryviews are quicker than arrays.
        self._fingerprints = self.fingerprints.data
        self._canvases = self._table("canvases").data if self.aspect == "keep" else None

        config = self._hdf5.id.get_mdc_config()
        config.max_size = _METADATA_CACHE
        self._hdf5.id.set_mdc_config(config)

    def _checked_version(self) -> int:
        if "format_version" not in self._hdf5.attrs:
            raise self._not_a_cache(f"an HDF5 file of {first_few(list(self._hdf5)) or 'nothing'}")
        if (found := self._hdf5.attrs["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise OcCaMixError(
                f"Expected a format version up to {FORMAT_VERSION} in {self.path}, but found "
                f"version {found}, from a newer release. Upgrade occamix-cache to read it."
            )
        return int(found)

    def _not_a_cache(self, found: str) -> OcCaMixError:
        return OcCaMixError(
            f"Expected a superpixel cache at {self.path}, but found {found}. "
            "Name a file that `occamix-cache build` or build_cache wrote."
        )

    @contextlib.contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        """Around a read through HDF5, whose checksums cannot tell one cache from another."""
        try:
            yield
            self._check_unchanged()
        except OcCaMixError:
            raise
        except _READ_ERRORS as error:
            raise self._explain(
                error,
                f"{self.path} is damaged or cut short in {part} ({error}). "
                f"Copy it again, or rebuild it with {option('overwrite', True)}.",
            ) from error

    def _check_unchanged(self) -> None:
        if self._file.was_written_to():
            raise ValueError("the file has changed")

    def _explain(self, error: Exception, damage: str) -> OcCaMixError:
        """The error for a failed read. `damage` is the message if nothing else accounts for it."""
        if not self._close.alive:
            return OcCaMixError(f"{self.path} has been closed. Open it again.")
        try:
            if self._file.was_written_to():
                return DamagedCacheError(
                    f"{self.path} was written to while it was open. Open it again. To change a "
                    "cache that is in use, build into it, or copy beside it and rename the copy."
                )
        except OSError as failure:
            error = failure
        if getattr(error, "errno", None) == errno.ESTALE:
            return DamagedCacheError(
                f"{self.path} was replaced or removed from another machine while it was open "
                "(stale file handle). Open it again, or train from a copy on a local disk."
            )
        return DamagedCacheError(damage)

    def _table(self, name: str, rows: slice | tuple[()] = ()) -> np.ndarray:
        with self._reading(f"its table of {name}"):
            return self._hdf5[name][rows]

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
        return self._file.stamp.size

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
        return Index(self.fingerprints, self.keys, self.targets, self.positions, self.image_sizes)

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
        """The row's level nearest to q, and how many times too fine or too coarse it is."""
        return nearest_level(self.canvas(row), self.settings.q_values, q)

    def labels(self, row: int | str, q: int, size: Sequence[int] | None = None) -> np.ndarray:
        """The map nearest to q of a row or a key, on its canvas or at `size`, (height, width)."""
        if isinstance(row, str):
            if row not in self._by_key:
                raise OcCaMixError(
                    f"Expected a key of {self.path.name}, such as {self.key(0)!r}, but found "
                    f"{row!r}. They are listed in its `keys`."
                )
            row = self._by_key[row]
        row = whole_number("the row", row, 0, len(self) - 1)
        labels = self.read(row, self.level_for(whole_number("q", q), row)[0])
        return labels if size is None else _resized(labels, size)

    def read(self, row: int, level: int) -> np.ndarray:
        """A map, in the shape of the row's canvas. Raises `DamagedCacheError`."""
        size, canvas = self.settings.size, self.canvas(row)
        try:
            if canvas == (size, size):
                return unpack(self._stream(row, level, 0, False), size, self._dtype)
            tall, parts = canvas[0] > canvas[1], range(chunk_count(canvas, size))
            streams = (self._stream(row, level, part, tall) for part in parts)
            return join([unpack(stream, size, self._dtype) for stream in streams], canvas)
        except _READ_ERRORS as error:
            raise self._row_error(error, row) from error

    def _stream(self, row: int, level: int, part: int, tall: bool) -> bytes:
        """A chunk's zlib stream, once it is known to be this row's and this level's."""
        chunk = self._chunks.read(row, level, part, tall)
        if self.format_version == 1:  # its chunks do not say whose they are
            if not self._chunks.memory:
                self._check_unchanged()
            return chunk
        if not is_sound(chunk, self._fingerprints[row] ^ self.settings.chunk_seed(level, part)):
            raise ValueError("the checksum differs")
        return chunk[:-CHECKSUM_BYTES]

    def _row_error(self, error: Exception, row: int) -> OcCaMixError:
        return self._explain(
            error, f"Row {row} of {self.path} is damaged. Run its build again to repair it."
        )

    def prepare(self) -> None:
        """Spend a moment now to make each later read quicker, unless that would be a long wait."""
        self._chunks.list_addresses(MOST_LISTED)

    def _row_chunks(self, row: int) -> list[bytes]:
        height, width = canvas = self.canvas(row)
        return self._chunks.read_row(row, chunk_count(canvas, self.settings.size), height > width)

    def maps(self, row: int) -> Maps:
        """A row as the current format stores it, to be copied. `damaged_rows` checks rows."""
        try:
            chunks = self._row_chunks(row)
            if not self._chunks.memory:
                self._check_unchanged()
        except _READ_ERRORS as error:
            raise self._row_error(error, row) from error
        if self.format_version == 1:
            chunks = list(map(with_checksum, chunks, self._seeds(row, chunks)))
        return Maps(chunks, self.counts[row].tolist())

    def _seeds(self, row: int, chunks: list[bytes]) -> Iterator[int]:
        seeds = self.settings.chunk_seeds[len(chunks) // len(self.settings.q_values)]
        return map(self._fingerprints[row].__xor__, seeds)

    def _is_intact(self, row: int) -> bool:
        try:
            chunks = self._row_chunks(row)
            if self.format_version > 1:
                return all(map(is_sound, chunks, self._seeds(row, chunks)))
            for chunk in chunks:
                unpack(chunk, self.size, self._dtype)  # checks zlib's own checksum
        except _READ_ERRORS:
            return False
        return True

    def damaged_rows(self) -> list[int]:
        """Check every map. Raises `DamagedCacheError` if a table is damaged."""
        self._chunks.list_addresses(_MOST_LISTED_TO_CHECK)
        damaged = [row for row in range(len(self)) if not self._is_intact(row)]
        # Last, so that a file that changed or went stale meanwhile is not reported as damaged rows.
        with self._reading("its list of tables"):
            names = set(self._hdf5) - {"labels"}
        for name in names:
            self._table(name)
        return damaged

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> _State:
        """A worker being spawned gets this very file. Any other copy opens the path afresh."""
        duplicate = self._file.duplicate_for_spawn()
        return self.path, duplicate, self._file.stamp, self._chunks.addresses

    def __setstate__(self, state: _State) -> None:
        self.path, duplicate, stamp, addresses = state
        self._open(SharedFile(self.path, duplicate))
        if self._file.stamp == stamp:
            self._chunks.addresses = addresses


def _resized(labels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Each new pixel takes the label under its centre."""
    if np.shape(size) != (2,):
        raise OcCaMixError(f"Expected size as (height, width), but found {size!r}.")
    new = tuple(whole_number("each side of size", side) for side in size)
    if new == labels.shape:
        return labels
    if new[0] * new[1] > MAX_SOURCE_PIXELS:
        raise OcCaMixError(
            f"Expected a size of at most {MAX_SOURCE_PIXELS:,} pixels, but found {size!r}."
        )
    rows, columns = (
        (2 * np.arange(side) + 1) * old // (2 * side)
        for side, old in zip(new, labels.shape, strict=True)
    )
    return labels.take(columns, axis=1).take(rows, axis=0)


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
