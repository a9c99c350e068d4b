"""Find the files that a table's cells name."""

import contextlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .decode import picture_suffixes


class Finder:
    """Paths start from `folder` or the current one, and may have backslashes or no extension."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or Path.cwd()
        self.is_option = folder is not None  # whether the user can give another folder
        self._suffixes = tuple(picture_suffixes())
        self._listings: dict[str, dict[str, list[str]]] = {}

    def has_suffix(self, cell: object) -> bool:
        return as_path(cell).lower().endswith(self._suffixes)

    def candidates(self, cell: object) -> list[str]:
        """The paths that a cell may mean. Several files may differ only in their extension."""
        path = as_path(cell)
        if not path or path.lower().endswith(self._suffixes):
            return [path]
        parent, slash, stem = path.rpartition("/")
        parent += slash
        return [parent + name for name in self._by_stem(parent).get(stem, [stem])]

    def finds(self, cell: object) -> bool:
        return os.path.isfile(self.folder / self.candidates(cell)[0])

    def _by_stem(self, parent: str) -> dict[str, list[str]]:
        if parent not in self._listings:
            names: dict[str, list[str]] = defaultdict(list)
            self._listings[parent] = names
            with contextlib.suppress(OSError, ValueError):  # the cell may be any text
                for name in sorted(os.listdir(self.folder / parent)):
                    if name.lower().endswith(self._suffixes):
                        names[name.rpartition(".")[0]].append(name)
        return self._listings[parent]


def as_path(cell: object) -> str:
    """Empty for a cell that cannot be a path. A whole number may be a file's stem."""
    if isinstance(cell, str | os.PathLike) or type(cell) is int:
        return str(cell).strip().replace("\\", "/")
    return ""


def as_keys(folder: Path, paths: Sequence[str]) -> tuple[Path, list[str]]:
    """A folder that holds all of the files, and their paths under it."""
    keys = [posixpath.normpath(path) if "./" in path or "//" in path else path for path in paths]
    if not any(key.startswith("../") or os.path.isabs(key) for key in keys):
        return folder, keys
    whole = [key and os.path.normpath(os.path.join(folder, key)) for key in keys]
    try:
        top = os.path.commonpath(list({os.path.dirname(path) for path in whole if path}))
    except ValueError:  # on Windows, they are on different drives
        return folder, keys
    return Path(top), [path[len(top) :].replace(os.sep, "/").lstrip("/") for path in whole]
