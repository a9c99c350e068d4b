"""Which rows and levels to show, and what to say when those asked for are not there."""

import difflib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from ..adapters.samples import spread
from ..errors import OcCaMixError
from ..store.reader import CacheReader
from ..text import first_few
from ..validation import whole_number


def listed(values: Any) -> list[Any]:
    """One value or several, as a list."""
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def choose_rows(cache: CacheReader, index: Any, key: Any, most: int) -> list[int]:
    name = f"a row of {cache.path.name}"
    rows = [whole_number(name, row, 0, len(cache) - 1) for row in listed(index)]
    rows += [row for wanted in listed(key) for row in _rows_named(cache, wanted)]
    return list(dict.fromkeys(rows)) or spread(len(cache), whole_number("--max-images", most))


def _rows_named(cache: CacheReader, wanted: str) -> list[int]:
    """The row with this key, or else those with this file name, with or without its extension."""
    similar = {row: key for row, key in enumerate(cache.keys) if wanted in key}
    rows = [row for row, key in similar.items() if key == wanted] or [
        row
        for row, key in similar.items()
        if key.endswith(f"/{wanted}") or PurePosixPath(key).stem == wanted
    ]
    if not rows:
        some = [cache.keys[row] for row in spread(len(cache), 2000)]
        close = list(similar.values()) or difflib.get_close_matches(wanted, some, 3, 0)
        raise OcCaMixError(
            f"No image in {cache.path.name} is named {wanted!r}. Its {len(cache):,} keys include "
            f"{first_few(close, 3)}."
        )
    return rows


def choose_levels(cache: CacheReader, q: Any, most: int | None) -> list[int]:
    """The nearest levels to values of q within the stored range; by default a spread of `most`."""
    stored = cache.q_values
    for value in listed(q):
        if not stored[0] <= whole_number("q", value) <= stored[-1]:
            raise OcCaMixError(
                f"Expected q from {stored[0]} to {stored[-1]}, but found {value}. "
                f"{cache.path.name} stores q = {first_few(stored, 40)}."
            )
    levels = [cache.level_for(value)[0] for value in listed(q)]
    return list(dict.fromkeys(levels)) or spread(len(stored), most or len(stored))
