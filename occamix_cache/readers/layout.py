"""Find a dataset as it lies under a root, and read its lists."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import OcCaMixError
from ..options import option
from ..text import first_few, printable

_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_DEEPEST = 4


class DatasetNotFoundError(OcCaMixError):
    """Nothing under the root looks like the dataset."""


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries in name order, without hidden ones and what desktops leave behind."""
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def places(root: Path, *hints: str) -> Iterator[Path]:
    """`root`, then the folders under it whose names contain a hint, the shallowest first."""
    level = [root] if root.is_dir() else []
    for _ in range(_DEEPEST + 1):
        yield from level
        level = [
            Path(entry)
            for folder in level
            for entry in visible(folder)
            if any(hint in entry.name.lower() for hint in (*hints, "archive")) and entry.is_dir()
        ]


def not_found(what: str, root: Path) -> DatasetNotFoundError:
    if root.is_dir():
        names = [entry.name for entry in visible(root)]
        found = f"found only {first_few(names)}" if names else "it is empty"
    else:
        found = "that is not a folder" if root.exists() else "there is no such folder"
    return DatasetNotFoundError(
        f"Expected {what} under {printable(str(root))}, but {found}. "
        f"Set {option('root')} to the dataset's folder."
    )


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise OcCaMixError(
            f"Expected a UTF-8 list at {path}, but could not read it: {error}. "
            "Restore it from the dataset's archive."
        ) from error
    if not any(map(str.strip, lines)):
        raise OcCaMixError(
            f"Expected a list at {path}, but it is empty. Restore it from the dataset's archive."
        )
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def bad_line(path: Path, number: int, line: str, expected: str) -> OcCaMixError:
    return OcCaMixError(
        f"Expected {expected} on line {number} of {path}, but found {line[:80]!r}. "
        "Correct the line, or restore the file from the dataset's archive."
    )
