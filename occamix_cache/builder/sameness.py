"""A name does not say whether a user's function or model has changed, so its results are tried."""

import contextlib
from collections.abc import Callable
from itertools import chain

import numpy as np

from ..errors import DamagedCacheError, OcCaMixError
from ..options import option
from ..pixels import size_of
from ..store.format import FORMAT_VERSION, Maps, unpack
from ..store.reader import CacheReader
from ..text import printable
from .mapper import Item, Mapper
from .parts import Parts

_TRIED = 2  # images
# Another device rounds differently.
_SAME_BORDERS = 0.95  # of those in either map
_SAME_ATTENTION = 8  # of 255


def check_same_results(
    mapper: Mapper, count: int, existing: CacheReader | None, parts: Parts, *, overwrite: bool
) -> None:
    """Refuse finished work that they no longer reproduce; or, to `overwrite`, delete it."""
    makers = mapper.makers
    if makers.segmenter is None and makers.attention is None:
        return
    stores = [(parts.folder.parent, parts.inputs, lambda at: next(parts.read(np.array([at]))))]
    if existing:
        stores.append((existing.path, existing.index.inputs, existing.maps))
    for path, inputs, read in stores:
        changed = _changed_maker(mapper, count, inputs, read) if len(inputs) else None
        if changed and overwrite and path == parts.folder.parent:
            parts.discard()
        elif changed:
            raise OcCaMixError(
                f"The {printable(changed)} no longer gives the results that are in {path}. Choose "
                f"another {option('path')}, or add {option('overwrite', True)} to start again."
            )


def _changed_maker(
    mapper: Mapper, count: int, inputs: np.ndarray, read: Callable[[int], Maps]
) -> str | None:
    tried = 0
    # An interrupted build has only the first images.
    for item in chain(mapper.spread(1, 1), mapper.spread(32, count)):
        places = np.flatnonzero(inputs == np.uint64(item.hash))
        if not len(places) or (tried and item.position == 0):
            continue
        with contextlib.suppress(DamagedCacheError):
            stored, fresh = read(int(places[0])), mapper.maps(item)
            differing = _differing(mapper, item, stored, fresh)
            # One that differs from itself is random, and cannot be judged.
            if differing and not _differing(mapper, item, fresh, mapper.maps(item)):
                return differing
        tried += 1
        if tried == _TRIED:
            break
    return None


def _differing(mapper: Mapper, item: Item, first: Maps, second: Maps) -> str | None:
    settings = mapper.settings
    grids = [np.frombuffer(maps.attention, np.uint8).astype(int) for maps in (first, second)]
    if np.abs(grids[0] - grids[1]).max(initial=0) > _SAME_ATTENTION:
        return f"attention {settings.attention}"
    canvas, parts = settings.canvas(size_of(item.image)), len(first.chunks) // len(first.counts)
    for start in range(0, len(first.chunks), parts):
        one, other = (
            _borders(unpack(maps.chunks[start : start + parts], canvas, settings, FORMAT_VERSION))
            for maps in (first, second)
        )
        if (one & other).sum() < _SAME_BORDERS * (one | other).sum():
            return f"segmenter {settings.segmenter}"
    return None


def _borders(labels: np.ndarray) -> np.ndarray:
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    return np.concatenate([across.ravel(), down.ravel(), labels.ravel() == 0])
