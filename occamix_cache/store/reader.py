"""Read a cache."""

import contextlib
import json
import os
import weakref
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import deflate
import h5py
import numpy as np

from ..errors import DamagedCacheError, OcCaMixError
from ..pixels import fingerprint
from ..segment.levels import nearest_level
from ..source import Source
from ..text import first_few
from ..validation import whole_number
from .chunks import Chunks
from .format import FORMAT_VERSION, Index, Maps, Settings, decode_names, unpack
from .handle import Handle

_HDF5_SIGNATURE = b"\x89HDF"
_METADATA_CACHE = 4 << 20  # bytes on disk; in memory it takes a few times more
_READ_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, deflate.DeflateError)


class SuperpixelCache:
    """A cache, open for reading. It can be pickled, and shared with loader workers.

    It goes on reading the file that it opened, even after a build has replaced that file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.is_file():
            nearby = sorted(other.name for other in self.path.parent.glob("*.h5"))
            found = "a folder" if self.path.is_dir() else "no such file"
            raise OcCaMixError(
                f"Expected a cache at {self.path}, but found {found}. Make one with "
                "`occamix-cache build`"
                + (f", or name one of {first_few(nearby)}." if nearby else ".")
            )
        self._open(os.open(self.path, os.O_RDONLY))

    def _open(self, descriptor: int) -> None:
        self._handle = Handle(descriptor)
        closing = contextlib.ExitStack()
        closing.callback(self._handle.close)
        self._close = weakref.finalize(self, closing.close)
        if not os.pread(descriptor, 8, 0).startswith(_HDF5_SIGNATURE):
            raise self._not_a_cache("a file that is not HDF5")
        with self._checksums("its header"):
            self._file = closing.enter_context(h5py.File(self._handle, "r"))
            self._check_version()
            about = json.loads(self._file.attrs["settings"])
            labels = self._file["labels"]
            self._chunks, self._dtype = Chunks(labels, self._handle), labels.dtype
            closing.callback(self._chunks.forget)
        about.update(q_values=tuple(about["q_values"]), q_range=tuple(about["q_range"]))
        self.settings = Settings(**{field.name: about[field.name] for field in fields(Settings)})
        self.source = Source(**about["source"]) if about["source"] else None
        self.versions: dict[str, str] = about["versions"]
        self.fingerprints = self._table("fingerprints")
        self._levels: dict[int, tuple[int, float]] = {}

        config = self._file.id.get_mdc_config()
        config.max_size = _METADATA_CACHE
        self._file.id.set_mdc_config(config)

    def _check_version(self) -> None:
        if "format_version" not in self._file.attrs:
            raise self._not_a_cache(f"an HDF5 file of {first_few(list(self._file)) or 'nothing'}")
        if (found := self._file.attrs["format_version"]) != FORMAT_VERSION:
            raise OcCaMixError(
                f"Expected format version {FORMAT_VERSION} in {self.path}, but found version "
                f"{found}, from a newer release. Upgrade occamix-cache to read it."
            )

    def _not_a_cache(self, found: str) -> OcCaMixError:
        return OcCaMixError(
            f"Expected a superpixel cache at {self.path}, but found {found}. "
            "Name a file that `occamix-cache build` wrote."
        )

    @contextlib.contextmanager
    def _checksums(self, part: str) -> Iterator[None]:
        try:
            yield
        except OcCaMixError:
            raise
        except _READ_ERRORS as error:
            raise DamagedCacheError(
                f"{self.path} is damaged or cut short in {part} ({error}). "
                "Copy it again, or rebuild it with --overwrite."
            ) from error

    def _table(self, name: str, rows: Any = ()) -> np.ndarray:
        with self._checksums(f"its table of {name}"):
            return self._file[name][rows]

    @property
    def q_range(self) -> tuple[int, int]:
        """The range of q that the build was asked for."""
        return self.settings.q_range

    @property
    def q_values(self) -> tuple[int, ...]:
        """The q of each stored level."""
        return self.settings.q_values

    @property
    def size(self) -> int:
        """The side of the square canvas, in pixels."""
        return self.settings.size

    @property
    def file_size(self) -> int:
        return self._handle.size

    @cached_property
    def keys(self) -> list[str]:
        """Each row's name."""
        return decode_names(self._table("keys"))

    @cached_property
    def classes(self) -> list[str]:
        return decode_names(self._table("classes"))

    @cached_property
    def targets(self) -> np.ndarray:
        """Each row's class number, or -1."""
        return self._table("targets")

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's index in the dataset that it was built from."""
        return self._table("positions")

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of superpixels in each map, `(rows, levels)`."""
        return self._table("counts")

    @property
    def index(self) -> Index:
        return Index(self.fingerprints, self.keys, self.targets, self.positions)

    def key(self, row: int) -> str:
        """One row's name, without reading them all."""
        return decode_names(self._table("keys", slice(row, row + 1)))[0]

    def __len__(self) -> int:
        return len(self.fingerprints)

    @cached_property
    def _lookup(self) -> tuple[memoryview, memoryview]:
        known, rows = np.unique(self.fingerprints, return_index=True)
        return known.data, rows.data  # one item at a time, these are quicker than arrays

    def find(self, image: Any) -> int | None:
        """The first row that has exactly this image's RGB pixels, or None."""
        known, rows = self._lookup
        wanted = fingerprint(image)
        at = bisect_left(known, wanted)
        return rows[at] if at < len(known) and known[at] == wanted else None

    def level_for(self, q: int) -> tuple[int, float]:
        """The stored level nearest to q, and how many times too fine or too coarse it is."""
        if q not in self._levels:
            self._levels[q] = nearest_level(self.size, self.q_values, whole_number("q", q))
        return self._levels[q]

    def labels(self, row: int, q: int) -> np.ndarray:
        """The row's stored map nearest to q: `(size, size)` labels from 1."""
        row = whole_number("the row", row, 0, len(self) - 1)
        return self.read(row, self.level_for(q)[0])[1]

    def read(self, row: int, level: int) -> tuple[bytes, np.ndarray]:
        """A map as stored and as labels. Raises `DamagedCacheError` if it fails its checksum."""
        try:
            chunk = self._chunks.read(row, level)
            return chunk, unpack(chunk, self.settings.size, self._dtype)
        except _READ_ERRORS as error:
            if not self._close.alive:
                raise OcCaMixError(f"{self.path} has been closed. Open it again.") from None
            raise DamagedCacheError(
                f"Row {row} of {self.path} is damaged. Run its build command again to repair it."
            ) from error

    def prepare(self) -> None:
        """Spend a moment now to make each later read quicker, in workers too."""
        self._chunks.list_addresses()

    def maps(self, row: int) -> Maps:
        """All of a row's maps as stored, each checked."""
        chunks = [self.read(row, level)[0] for level in range(len(self.q_values))]
        return Maps(chunks, self.counts[row])

    def damaged_rows(self) -> list[int]:
        """Check every map. Raises `DamagedCacheError` if a table is damaged."""
        with self._checksums("its list of tables"):
            names = set(self._file) - {"labels"}
        for name in names:
            self._table(name)
        damaged = []
        for row in range(len(self)):
            try:
                self.maps(row)
            except DamagedCacheError:
                damaged.append(row)
        return damaged

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Path, Any, Any]:
        """A worker being spawned gets this very file. Any other copy opens the path afresh."""
        ticket = self._handle.ticket()
        return self.path, ticket, self._chunks.addresses if ticket else None

    def __setstate__(self, state: tuple[Path, Any, Any]) -> None:
        self.path, ticket, addresses = state
        self._open(ticket.detach() if ticket else os.open(self.path, os.O_RDONLY))
        self._chunks.addresses = addresses

    def __repr__(self) -> str:
        levels = f"{len(self.q_values)} levels from q={self.q_values[0]} to {self.q_values[-1]}"
        return f"<SuperpixelCache {self.path.name}: {len(self)} images, {self.size} px, {levels}>"

    def _repr_html_(self) -> str:
        from ..viz.notebook import cache_html  # only a notebook calls this

        return cache_html(self)


CacheLike = SuperpixelCache | str | os.PathLike[str]


def as_cache(cache: CacheLike) -> SuperpixelCache:
    return cache if isinstance(cache, SuperpixelCache) else SuperpixelCache(cache)
