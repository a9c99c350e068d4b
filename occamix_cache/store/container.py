"""A cache's HDF5 file: its header, its tables, and why a read of it failed."""

import contextlib
import errno
import json
import weakref
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

import deflate
import h5py
import numpy as np

from ..errors import DamagedCacheError, OcCaMixError
from ..options import option
from ..source import Source
from ..text import first_few
from .file import SharedFile
from .format import FORMAT_VERSION, Settings

READ_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, deflate.DeflateError)
_HDF5_SIGNATURE = b"\x89HDF"
_METADATA_CACHE = 4 << 20  # bytes on disk; in memory it takes a few times more


class Container:
    def __init__(self, path: Path, file: SharedFile) -> None:
        self.path, self.file = path, file
        closing = contextlib.ExitStack()
        closing.callback(file.close)
        self.close = weakref.finalize(self, closing.close)
        try:
            with self.reading("its header"):
                self._read_header(closing)
        except BaseException:
            self.close()
            raise

    def _read_header(self, closing: contextlib.ExitStack) -> None:
        if not self.file.read_at(0, 8).startswith(_HDF5_SIGNATURE):
            raise self._not_a_cache("a file that is not HDF5")
        self._hdf5 = closing.enter_context(h5py.File(self.file, "r"))
        self.version = self._checked_version()
        self.labels: h5py.Dataset = self._hdf5["labels"]

        about = json.loads(self._hdf5.attrs["settings"])
        about.update(q_values=tuple(about["q_values"]), q_range=tuple(about["q_range"]))
        names = {field.name for field in fields(Settings)}
        self.settings = Settings(**{name: about[name] for name in names & set(about)})
        self.source = Source(**about["source"]) if about["source"] else None
        self.versions: dict[str, str] = about["versions"]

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

    def table(self, name: str, rows: int | slice | tuple[()] = ()) -> np.ndarray:
        with self.reading(f"its table of {name}"):
            return self._hdf5[name][rows]

    def check_tables(self) -> None:
        with self.reading("its list of tables"):
            names = set(self._hdf5) - {"labels"}
        for name in names:
            self.table(name)

    @contextlib.contextmanager
    def reading(self, part: str) -> Iterator[None]:
        """Around a read through HDF5, whose checksums cannot tell one cache from another."""
        try:
            yield
            self.check_unchanged()
        except OcCaMixError:
            raise
        except READ_ERRORS as error:
            raise self.explain(
                error,
                f"{self.path} is damaged or cut short in {part} ({error}). "
                f"Copy it again, or rebuild it with {option('overwrite', True)}.",
            ) from error

    def check_unchanged(self) -> None:
        if self.file.was_written_to():
            raise ValueError("the file has changed")

    def explain(self, error: Exception, damage: str) -> OcCaMixError:
        """The error for a failed read. `damage` is the message if nothing else accounts for it."""
        if not self.close.alive:
            return OcCaMixError(f"{self.path} has been closed. Open it again.")
        try:
            if self.file.was_written_to():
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
