"""Turn the labels of a table or of shards into class numbers."""

import re
import unicodedata
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

from ..errors import OcCaMixError
from ..limits import MAX_CLASS_NUMBER
from ..options import option
from ..text import first_few, printable
from .splits import NO_SPLITS

_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")
# A whole number as pandas writes it beside an empty cell, or a spreadsheet in scientific form.
_DECORATED = re.compile(r"-?\d+[.,]00?|\d(\.\d+)?E\+0\d")
_FRACTION = re.compile(r"-?\d*[.,]\d+(e-?\d+)?")
_MOST_STRAYS = 2  # among class numbers, so few other texts are not classes but such as "n/a"


class Labels(NamedTuple):
    targets: list[int]
    classes: list[str]
    faults: dict[int, str]  # what is wrong with each row that has no class, whose target is -1


def is_class(cell: object) -> bool:
    """Whether a cell could name a class: it is no fraction, list or image."""
    if not (cell is None or isinstance(cell, str | Real)):
        return False
    return not _FRACTION.fullmatch(_as_text(cell))


def number_classes(
    cells: Sequence[object],
    where: str,
    *,
    names: Sequence[str] | None = None,
    training: Sequence[object] = (),
) -> Labels:
    """Whole numbers stay as they are. Names are numbered in order, as folders are.

    Args:
        cells: Each row's label. None or an empty text means that it has none.
        where: Says where the cells are from, in a message.
        names: The class names that came with the labels, in the order of their numbers.
        training: The training split's labels, which decide the numbers.
    """
    texts = _as_texts(cells, where)
    found = set(texts) - {""}
    known = set(_as_texts(training, where)) - {""} if names is None else set()
    if known.isdisjoint(found):  # there is no training split, or it is another dataset's
        known = found
    whole = {text: int(text) for text in known | found if _WHOLE.fullmatch(text)}
    strays = (known | found) - whole.keys()
    if names is not None:
        classes = list(names)
        are_names = any(isinstance(cell, str) for cell in cells)
        numbers = {_as_text(name if are_names else n): n for n, name in enumerate(names)}
    elif (
        len(strays) <= min(_MOST_STRAYS, len(whole) // 2)
        and max(whole.values(), default=0) <= MAX_CLASS_NUMBER
    ):
        numbers = whole
        classes = [str(number) for number in range(max(whole.values(), default=-1) + 1)]
    else:
        classes = sorted(known)
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := sorted(found.difference(classes)):
            raise OcCaMixError(
                f"Expected the training split's classes in {printable(where)}, but found "
                f"{first_few(unknown)}. Correct their names. To read it as a dataset of its own, "
                f"with other class numbers, give it as {option('root')} with "
                f"{option('split', NO_SPLITS)}."
            )
    faults = {
        row: f"has the label {text!r}, which is not a class number" if text else "has no label"
        for row, text in enumerate(texts)
        if text not in numbers
    }
    return Labels([numbers.get(text, -1) for text in texts], classes, faults)


def _as_texts(cells: Sequence[object], where: str) -> list[str]:
    try:
        distinct = list(dict.fromkeys(cells))
    except TypeError:  # lists or dicts, which are refused below
        distinct = list(cells)
    for cell in distinct:
        if not is_class(cell):
            raise OcCaMixError(
                f"Expected class names or whole numbers in {printable(where)}, but found "
                f"{printable(str(cell)[:60])}. With {option('columns')}, name another target, "
                "or none."
            )
    texts = {cell: _as_text(cell) for cell in distinct}
    return [texts[cell] for cell in cells]


def _as_text(cell: object) -> str:
    if cell is None or cell != cell:  # NaN is how pandas holds an empty cell
        return ""
    # Labels that look alike are one class, whatever their spaces and however accents are stored.
    text = " ".join(unicodedata.normalize("NFC", str(cell)).split())
    if _DECORATED.fullmatch(text) and (number := float(text.replace(",", "."))).is_integer():
        return str(int(number))
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text
