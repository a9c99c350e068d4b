"""Decide which column of a table is the image, which the target, and which the split."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import OcCaMixError
from ..options import option
from ..text import first_few, printable
from .base import spread
from .cells import Table
from .classes import is_class
from .columns import Column, Columns, ask_for_columns
from .layout import DatasetNotFoundError, visible
from .paths import Finder
from .splits import role_of, words

_SAMPLED = 64  # rows
_MOST_SEARCHED = 200  # folders, for the advice on where the images are
_TARGET_NAME = re.compile(r"(?i)labels?|target|class|category")
_SPLIT_WORDS = {"split", "set", "subset", "dataset", "partition", "phase", "usage", "stage", "fold"}


def choose_columns(table: Table, given: Columns | None, finder: Finder) -> Columns:
    """The columns that were given, or else the only reading that fits."""
    if not table.names or not table.cells(table.names[0]):
        raise OcCaMixError(f"Expected rows of images in {table.title}, but it has none.")
    if given:
        image, target = _named(table, given[0]), given[1]
        _image_columns(table, [image], finder)
        return image, None if target is None else _named(table, target)

    images = _image_columns(table, table.names, finder)
    split = find_split_column(table, (images[0], None))
    others = [name for name in table.names if name not in (*images, split)]
    if isinstance(images[0], str):  # pandas saves its index with no heading
        others = [name for name in others if name not in (0, "Unnamed: 0")]
    usual = [n for n in others if n in table.class_names or _TARGET_NAME.fullmatch(str(n))]
    fitting = [name for name in others if name in usual or _could_be_classes(table, name)]
    if len(images) == 1 and (not others or (len(fitting) == 1 and fitting in (usual, others))):
        return images[0], fitting[0] if others else None
    raise ask_for_columns(
        f"{table.title} can be read in several ways: its columns are {_listed(table)}.",
        images[0],
        next(iter(usual + fitting + others), None),
    )


def find_split_column(table: Table, taken: Columns) -> Column | None:
    """A column with cells such as `train` and `test`, and no others unless it is named so."""
    for name in table.names:
        if name not in taken and name not in table.images and not _TARGET_NAME.fullmatch(str(name)):
            texts = {cell.strip() for cell in table.cells(name) if isinstance(cell, str)}
            roles = [role_of(text) for text in texts if text]
            if any(roles) and (all(roles) or _SPLIT_WORDS.intersection(words(str(name)))):
                return name
    return None


def _listed(table: Table) -> str:
    return first_few([repr(name) for name in table.names], 12)


def _named(table: Table, wanted: Column) -> Column:
    """The column of that name, or else of that name in another case, or else at that position."""
    for form in str, str.casefold:
        for name in table.names:
            if form(str(name)) == form(str(wanted)):
                return name
    if isinstance(wanted, int) and 0 <= wanted < len(table.names):
        return table.names[wanted]
    raise OcCaMixError(
        f"Expected {option('columns')} to name columns of {table.title} ({_listed(table)}), but "
        f"found {wanted!r}."
    )


def _sample(table: Table, column: Column) -> list[object]:
    cells = table.cells(column)
    return [cells[row] for row in spread(len(cells), _SAMPLED)]


def _could_be_classes(table: Table, column: Column) -> bool:
    """Measurements, lists, sparse remarks and, in a table of some length, identifiers cannot."""
    cells, sample = table.cells(column), _sample(table, column)
    if column in table.images or not all(map(is_class, sample)):
        return False
    if sum(cell in (None, "") for cell in sample) > len(sample) / 2:
        return False
    return len(cells) <= _SAMPLED or len(set(map(str, cells))) < len(cells)


def _image_columns(table: Table, names: list[Column], finder: Finder) -> list[Column]:
    """Those of `names` that hold images, or else those that name files which are there."""
    if held := [name for name in names if name in table.images]:
        return held
    samples = {name: _sample(table, name) for name in names}
    found = {name: len({*filter(finder.finds, sample)}) for name, sample in samples.items()}
    if any(found.values()):  # a label such as 3 may be a file's stem too, but fewer of them are
        return [name for name in names if found[name] > max(found.values()) / 2]

    like_paths = [name for name in names if any(map(finder.has_suffix, samples[name]))]
    examples = [samples[name][0] for name in like_paths or names]
    raise DatasetNotFoundError(
        f"Expected {table.title} to name pictures under {printable(str(finder.folder))}, but found "
        f"none such as {first_few([repr(str(cell)[:80]) for cell in examples], 3)}. "
        + printable(_where_to_look(finder, examples))
    )


def _where_to_look(finder: Finder, examples: list[object]) -> str:
    if not finder.is_option:
        return "Put the images' folder before each path."
    for folder in _folders_near(finder.folder):
        if any(map(Finder(folder).finds, examples)):
            return f"If they are those in {folder.name}, give {option('images', str(folder))}."
    return f"Give the folder that its paths start from with {option('images')}."


def _folders_near(folder: Path) -> Iterator[Path]:
    """Its parent and then those under it, the shallowest and those for training first."""
    yield folder.parent
    found = [folder]
    for at, parent in enumerate(found):
        if at == _MOST_SEARCHED:
            return
        yield parent
        with contextlib.suppress(OSError):
            inner = [Path(entry) for entry in visible(parent) if entry.is_dir()]
            found += sorted(inner, key=lambda path: "train" not in path.name.lower())
