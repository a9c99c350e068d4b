"""A tree of folders with pictures in it, listed once and only as far as it is looked at."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from .decode import picture_suffixes
from .layout import visible

# Nobody takes these for pictures, so they are not reported as passed over.
_COMPANIONS = {
    *(".txt", ".md", ".csv", ".tsv", ".parquet", ".json", ".jsonl", ".xml", ".yaml", ".yml"),
    *(".html", ".db", ".ini", ".log", ".py", ".ipynb", ".h5", ".zip", ".tar", ".gz", ".tgz"),
    ".mat",
}


class Folder:
    def __init__(self, path: Path, suffixes: set[str] | None = None) -> None:
        self.path, self.name = path, path.name
        self._suffixes = suffixes or picture_suffixes()

    @cached_property
    def _listing(self) -> tuple[list["str | Folder"], list[str]]:
        """Pictures and folders in name order, and the files that Pillow cannot read."""
        entries: list[str | Folder] = []
        unknown = []
        for entry in visible(self.path):
            if entry.is_dir():
                if not self._leads_back(entry):
                    entries.append(Folder(Path(entry), self._suffixes))
            elif (suffix := os.path.splitext(entry.name)[1].lower()) in self._suffixes:
                entries.append(entry.name)
            elif suffix not in _COMPANIONS and entry.name not in ("LICENSE", "README"):
                unknown.append(entry.name)
        return entries, unknown

    def _leads_back(self, entry: os.DirEntry[str]) -> bool:
        if not entry.is_symlink():
            return False
        target = Path(entry).resolve()
        return any(above.resolve().is_relative_to(target) for above in Path(entry).parents)

    @cached_property
    def all_folders(self) -> list["Folder"]:
        return [entry for entry in self._listing[0] if isinstance(entry, Folder)]

    @cached_property
    def folders(self) -> dict[str, "Folder"]:
        """By name, the subfolders that hold pictures at any depth."""
        return {folder.name: folder for folder in self.all_folders if any(folder.pictures())}

    @property
    def loose(self) -> list[str]:
        """The pictures that are directly in this folder."""
        return [entry for entry in self._listing[0] if isinstance(entry, str)]

    @property
    def broken_links(self) -> list[str]:
        """The links directly in this folder that lead nowhere, and may have led to a folder."""
        return [name for name in self._listing[1] if not os.path.exists(self.path / name)]

    def pictures(self, prefix: str = "") -> Iterator[str]:
        """The paths of the pictures at any depth."""
        for entry in self._listing[0]:
            if isinstance(entry, str):
                yield prefix + entry
            else:
                yield from entry.pictures(f"{prefix}{entry.name}/")

    def unknown_files(self, prefix: str = "") -> Iterator[str]:
        """The paths of the files at any depth that may be pictures, but that Pillow cannot read."""
        yield from (prefix + name for name in self._listing[1])
        for folder in self.all_folders:
            yield from folder.unknown_files(f"{prefix}{folder.name}/")
