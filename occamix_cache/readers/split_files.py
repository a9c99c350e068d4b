"""Find the tables or shards of a split, by their names."""

import glob
import re
from pathlib import Path
from typing import NamedTuple

from ..errors import MissingSplitError, OcCaMixError
from ..options import option
from ..text import first_few, printable
from .layout import DatasetNotFoundError, not_found, visible
from .splits import NO_SPLITS, family, hinted_role, role_of

_DEEPEST = 3  # folders under the root
_NUMBERS = re.compile(r"[0-9a-f]{16,}|\d+")  # Hugging Face ends some names with a hash


class SplitFiles(NamedTuple):
    files: list[Path]
    training: list[Path]  # which number the classes; empty if they are `files`, or unknown
    has_split: bool  # False if no name gives the split, so that only a column can


def files_at(root: Path) -> list[Path]:
    """The file of that name, or else those that match it as a pattern."""
    paths = [root] if root.exists() else sorted(map(Path, glob.glob(str(root))))
    return [path for path in paths if path.is_file()]


def split_files(root: Path, split: str, suffixes: tuple[str, ...], what: str) -> SplitFiles:
    """`root` is a file, a pattern or a folder. A file's other splits are named as it is."""
    if root.is_dir():
        home, given = root, []
        related = _shallowest(root, suffixes)
        if not related:
            raise not_found(f"{what} ({', '.join(suffixes)})", root)
    else:
        given = files_at(root)
        if not given:
            raise DatasetNotFoundError(
                f"Expected {what} at {printable(str(root))}, but there is no such file. Set "
                f"{option('root')} to a file, its folder, or a pattern with a * in it."
            )
        home = given[0].parent
        beside = (Path(entry) for entry in visible(home) if entry.is_file())
        related = [path for path in beside if _family(path) == _family(given[0])]
    if split == NO_SPLITS:
        return SplitFiles(given or related, [], True)

    names = {path: path.relative_to(home).as_posix() for path in related}
    training = [path for path, name in names.items() if is_of_split(name, "train")]
    if given and (split == "train" or is_of_split(given[0].name, split)):
        files = given
    else:
        files = [path for path, name in names.items() if is_of_split(name, split)]
    if not files and not given and any(map(hinted_role, names.values())):
        raise missing_split(root, split, list(names.values()))
    has_split = bool(files) or split == "train"
    files = files or given or related
    if not given:
        _check_one_series(root, [names[path] for path in files])
    is_one_series = len({_series(names[path]) for path in training}) == 1
    return SplitFiles(files, training if is_one_series and training != files else [], has_split)


def is_of_split(name: str, split: str) -> bool:
    """Whether a name such as `data/val-001.tar` is of that split, or one of the same role."""
    if split.isalpha() and role_of(split):
        roles = filter(None, map(hinted_role, reversed(name.split("/"))))
        return next(roles, None) == role_of(split)
    return bool(re.search(rf"(?<![a-z]){re.escape(split.lower())}(?![a-z])", name.lower()))


def missing_split(root: Path, split: str, found: list[str]) -> MissingSplitError:
    return MissingSplitError(
        f"Expected the split {split!r} in {printable(str(root))}, but found only "
        f"{first_few(found)}. Name another with {option('split')}, or give one file as "
        f"{option('root')} with {option('split', NO_SPLITS)} to read all of it."
    )


def _shallowest(root: Path, suffixes: tuple[str, ...]) -> list[Path]:
    level = [root]
    for _ in range(_DEEPEST + 1):
        entries = [entry for folder in level for entry in visible(folder)]
        files = [Path(e) for e in entries if e.name.lower().endswith(suffixes) and not e.is_dir()]
        if files:
            return files
        level = [Path(entry) for entry in entries if entry.is_dir()]
    return []


def _family(path: Path) -> tuple[str, ...]:
    return family(_NUMBERS.sub("", path.name))


def _series(name: str) -> str:
    """A pattern that is the same for the numbered files of one split."""
    series = _NUMBERS.sub("*", name)
    if series == name and not hinted_role(name):  # such as a file for each class
        return re.sub(r"[^/]+(?=\.\w+$)", "*", name)
    return series


def _check_one_series(root: Path, names: list[str]) -> None:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_series(name), []).append(name)
    if len(groups) > 1:
        choices = [group[0] if len(group) == 1 else series for series, group in groups.items()]
        raise OcCaMixError(
            f"{printable(str(root))} can be read in several ways: it has {first_few(choices)}. "
            f"Give one file or a pattern, as in {option('root', str(root / choices[0]))}."
        )
