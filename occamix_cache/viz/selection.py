"""Which rows and levels to show, and what to say when those asked for are not there."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import TypeAlias, TypeVar, cast

import numpy as np

from ..adapters.samples import spread
from ..errors import OcCaMixError
from ..options import option
from ..store.reader import CacheReader
from ..text import first_few
from ..validation import whole_number

Numbers: TypeAlias = int | Iterable[int] | None
Names: TypeAlias = str | Iterable[str] | None
_Value = TypeVar("_Value", int, str)

_FEWEST_ONE_IN = 10  # of a spread's rows are those with the fewest superpixels


def as_list(values: _Value | Iterable[_Value] | None) -> list[_Value]:
    if values is None:
        return []
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [cast(_Value, values)]


def choose_rows(cache: CacheReader, index: Numbers, key: Names, max_images: int) -> list[int]:
    """The rows asked for, or else `max_images` from all over the cache."""
    max_images = whole_number(option("max_images"), max_images)
    rows = [whole_number(option("index"), row, 0, len(cache) - 1) for row in as_list(index)]
    rows += [row for name in as_list(key) for row in _find_rows(cache, str(name), max_images)]
    return list(dict.fromkeys(rows)) or _spread_with_fewest(cache, max_images)


def _spread_with_fewest(cache: CacheReader, count: int) -> list[int]:
    """Evenly spaced rows. Those with the fewest superpixels replace their nearest neighbours."""
    even = spread(len(cache), count)
    fewest = np.argsort(cache.counts.sum(axis=1), kind="stable")[: len(even) // _FEWEST_ONE_IN]
    replaceable = np.setdiff1d(even, fewest)
    for row in np.setdiff1d(fewest, even):
        replaceable = np.delete(replaceable, np.abs(replaceable - row).argmin())
    return np.union1d(replaceable, fewest).tolist()


def _find_rows(cache: CacheReader, name: str, max_images: int) -> list[int]:
    """Rows by key, path or file name; or else a spread of a class, or of those with these words."""
    if rows := _rows_at_path(cache.keys, name.replace("\\", "/")):
        return rows
    in_class = np.isin(cache.targets, [n for n, label in enumerate(cache.classes) if label == name])
    if rows := np.flatnonzero(in_class).tolist() or _rows_with_words(cache, _words(name)):
        return [rows[at] for at in spread(len(rows), max_images)]
    some = [cache.keys[row] for row in spread(len(cache), 2000)]
    close = difflib.get_close_matches(name, some + cache.classes[:2000], 3, 0)
    raise OcCaMixError(
        f"No image or class in {cache.path.name} is named {name!r}. The nearest names are "
        f"{first_few(close, 3)}."
    )


def _rows_at_path(keys: list[str], path: str) -> list[int]:
    file_name = path.rpartition("/")[2]
    similar = {row: key.replace("\\", "/") for row, key in enumerate(keys) if file_name in key}
    if whole := [row for row, key in similar.items() if f"/{path}".endswith(f"/{key}")]:
        longest = max(len(similar[row]) for row in whole)
        return [row for row in whole if len(similar[row]) == longest]
    return [
        row
        for row, key in similar.items()
        if key.endswith(f"/{path}") or PurePosixPath(key).stem == path
    ]


def _rows_with_words(cache: CacheReader, wanted: list[str]) -> list[int]:
    texts = (
        " ".join(_words(f"{key} {class_name(cache, row)}")) for row, key in enumerate(cache.keys)
    )
    return [row for row, text in enumerate(texts) if wanted and all(w in text for w in wanted)]


def _words(text: str) -> list[str]:
    """Runs of letters and digits in lower case, as the page's search has them."""
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower())


def class_name(cache: CacheReader, row: int) -> str:
    """Empty for a row without a target."""
    if (target := int(cache.targets[row])) < 0:
        return ""
    return cache.classes[target] if target < len(cache.classes) else f"class {target}"


def choose_levels(cache: CacheReader, q: Numbers, max_levels: int | None = None) -> list[int]:
    """The stored levels nearest to `q`, or else a spread of `max_levels`."""
    stored = cache.q_values
    for value in as_list(q):
        if not stored[0] <= whole_number(option("q"), value) <= stored[-1]:
            raise OcCaMixError(
                f"Expected {option('q')} from {stored[0]} to {stored[-1]}, but found {value}. "
                f"{cache.path.name} stores q = {first_few(stored, 40)}."
            )
    levels = [stored.index(n) if n in stored else cache.level_for(n)[0] for n in as_list(q)]
    return list(dict.fromkeys(levels)) or spread(len(stored), max_levels or len(stored))
