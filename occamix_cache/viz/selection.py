"""Which rows and levels to show, and what to say when those asked for are not there."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar, cast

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


class _Name(NamedTuple):
    key: str
    label: str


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
    wanted = as_list(key)
    names = _all_names(cache) if wanted else []
    for name in wanted:
        matches = _find_rows(cache, names, str(name))
        rows += [matches[at] for at in spread(len(matches), max_images)]
    return list(dict.fromkeys(rows)) or _spread_with_fewest(cache, max_images)


def _spread_with_fewest(cache: CacheReader, count: int) -> list[int]:
    """Evenly spaced rows. Those with the fewest superpixels replace their nearest neighbours."""
    even = spread(len(cache), count)
    fewest = np.argsort(cache.counts.sum(axis=1), kind="stable")[: len(even) // _FEWEST_ONE_IN]
    replaceable = np.setdiff1d(even, fewest)
    for row in np.setdiff1d(fewest, even):
        replaceable = np.delete(replaceable, np.abs(replaceable - row).argmin())
    return np.union1d(replaceable, fewest).tolist()


def _all_names(cache: CacheReader) -> list[_Name]:
    return [_Name(_fold(key), _fold(class_name(cache, row))) for row, key in enumerate(cache.keys)]


def _find_rows(cache: CacheReader, names: list[_Name], name: str) -> list[int]:
    """The rows that match by the most exact rule that any row meets."""
    for rule in _rules(_fold(name)):
        rows = [row for row, own in enumerate(names) if rule(own)]
        if rows:
            return rows
    some = [cache.keys[row] for row in spread(len(cache), 2000)]
    close = difflib.get_close_matches(name, some + cache.classes[:2000], 3, 0)
    raise OcCaMixError(
        f"No image or class in {cache.path.name} is named {name!r}. The nearest names are "
        f"{first_few(close, 3)}."
    )


def _rules(path: str) -> Iterator[Callable[[_Name], bool]]:
    """The ways to match a name, the most exact first. viewer.search.js has the same."""
    parts, wanted, extension = path.split("/"), _words(path), _extension(path)
    for tail in ("/".join(parts[at:]) for at in range(len(parts))):
        yield partial(_has_key, tail)
    yield lambda name: name.key.endswith(f"/{path}")
    yield lambda name: name.label == path != ""
    yield lambda name: f"/{name.key}".endswith(f"/{path}{_extension(name.key)}")
    if wanted:
        yield lambda name: set(wanted) <= set(_words(f"{name.key} {name.label}"))
        # Not for a whole file name, or ant_2.jpg would find ant_120.jpg.
        yield (
            lambda name: (
                not (extension and name.key.endswith(extension))
                and all(word in f"{name.key} {name.label}" for word in wanted)
            )
        )


def _has_key(key: str, name: _Name) -> bool:
    return name.key == key


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\\", "/")


def _words(text: str) -> list[str]:
    """Runs of letters and digits."""
    return re.findall(r"[^\W_]+", text)


def _extension(path: str) -> str:
    return "".join(re.findall(r"\.[^./]*$", path))


def class_name(cache: CacheReader, row: int) -> str:
    """Empty for a row without a target."""
    target = int(cache.targets[row])
    if target < 0:
        return ""
    return cache.classes[target] if target < len(cache.classes) else f"class {target}"


def choose_levels(cache: CacheReader, q: Numbers, max_levels: int | None = None) -> list[int]:
    """The stored levels nearest to `q`, or else a spread of `max_levels`."""
    stored = cache.q_values
    if as_list(q) and not cache.settings.takes_q:
        raise OcCaMixError(
            f"{cache.path.name} has one map for each image, from {cache.settings.segmenter}, and "
            f"no q. Leave out {option('q')}."
        )
    for value in as_list(q):
        if not stored[0] <= whole_number(option("q"), value) <= stored[-1]:
            raise OcCaMixError(
                f"Expected {option('q')} from {stored[0]} to {stored[-1]}, but found {value}. "
                f"{cache.path.name} stores q = {first_few(stored, 40)}."
            )
    levels = [int(np.abs(np.subtract(stored, value)).argmin()) for value in as_list(q)]
    return list(dict.fromkeys(levels)) or spread(len(stored), max_levels or len(stored))


def at_q(cache: CacheReader, q: int, text: str) -> str:
    """A caption, led by its q if the cache's segmenter has one."""
    return f"q = {q}: {text}" if cache.settings.takes_q else text


def choose_view_q(cache: CacheReader, q: Numbers) -> list[int]:
    """The values of q at which to mix: `q`, or else the training range's ends and middle."""
    if not cache.settings.takes_q:
        return [cache.q_range[0]]
    values = as_list(q) or np.linspace(*cache.q_range, 3).round()
    return list(dict.fromkeys(map(int, values)))
