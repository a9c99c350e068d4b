"""The superpixels of a view: served from the cache where it fits, or segmented live."""

import math
from importlib import import_module

import numpy as np

from ..errors import CacheMissError, DamagedCacheError
from ..follow.geometry import Footprint, Geometry, Size
from ..follow.run import Followed
from ..labels import ranked, served_numbers
from ..segment import slic
from ..segment.levels import canvas_q
from ..segmenters.classic import CLASSIC
from ..segmenters.function import numbered
from ..store.format import MASKS, SLIC, attention_on
from ..store.reader import CacheReader
from ..text import printable
from .live import view_pixels
from .tally import Tally

MAX_STRETCH = 1.75  # of a superpixel, from the canvas to the view
_FARTHEST = 4 / 3  # times the finest or coarsest stored q that a view may need
_COARSEST = 1.4  # a view's side over the canvas's, past which borders show steps
_POOR_SHARE = 0.05  # of views that must fit a cache poorly before that is warned of
_ONE_LABEL = np.ones((1, 1), np.uint8)
_POOR_FIT = "poor fit"
_SAMPLED = 48, 48  # the points at which segments' attention is measured


class Miss(Exception):
    """Its arguments are the cause, which is warned of once, and a message."""


class Server:
    """Gives views their maps, and counts the hits and misses."""

    def __init__(self, cache: CacheReader | None, q_range: tuple[int, int]) -> None:
        self.cache, self.q_range = cache, q_range
        self.tally = Tally()
        self.views = self._poor_views = 0  # in this process
        if cache is None:  # load the kernel now, so that forked workers need not
            import_module("..segment.kernel", __package__)
        else:
            cache.prepare()

    def served(
        self, cache: CacheReader, row: int | None, size: Size, geometry: Geometry, q: int
    ) -> np.ndarray:
        if row is None:
            raise Miss("absent", f"it is not in {cache.path.name}. Build again to add new images.")
        footprint, canvas = geometry.footprint(), cache.canvas(row)
        if not footprint.area > 1e-6:
            raise Miss("degenerate", "its view shows almost none of it. Check the transform.")
        # Only SLIC promises round superpixels, and about q of them.
        is_slic = cache.settings.segmenter == SLIC
        if is_slic and footprint.stretch(canvas) > MAX_STRETCH:
            raise Miss(_POOR_FIT, self._stretched(cache, footprint, canvas, size))
        wanted = canvas_q(q, footprint.area, geometry.padded)
        level, mismatch = cache.level_for(wanted, row)
        is_beyond = not cache.q_values[0] <= wanted <= cache.q_values[-1]
        if is_slic and is_beyond and mismatch > _FARTHEST:
            raise Miss(
                _POOR_FIT,
                f"q={q} in a view of {footprint.area:.0%} of it needs a level near {wanted}, but "
                f"{cache.path.name} holds {cache.q_values[0]} to {cache.q_values[-1]}. "
                + self._rebuild(cache),
            )
        if math.prod(geometry.size) > _COARSEST**2 * math.prod(canvas) * max(footprint.area, 1):
            self.warn(
                _POOR_FIT,
                f"Views of {geometry.size[0]}x{geometry.size[1]} pixels are served from a canvas "
                f"of {canvas[0]}x{canvas[1]}, so their superpixels have stepped borders. "
                + self._rebuild(cache),
            )
        try:
            stored = cache.read(row, level, narrow=True)
            labels = geometry.look_up(stored)
            if cache.settings.attention:
                attention = attention_on(_SAMPLED, cache.attention(row))
                return served_numbers(stored, attention).take(labels)
        except DamagedCacheError as error:
            raise Miss("damaged", str(error)) from error
        return labels

    def _stretched(self, cache: CacheReader, footprint: Footprint, canvas: Size, size: Size) -> str:
        found = (
            f"superpixels from {cache.path.name} would be {footprint.stretch(canvas):.1f} times as "
            "long as they are wide in its view. "
        )
        if min(footprint.stretch(size), footprint.stretch((1, 1))) <= MAX_STRETCH:
            return found + self._rebuild(cache)
        return found + "No canvas fits that. Stretch images less, or resize the files beforehand."

    def _rebuild(self, cache: CacheReader) -> str:
        settings = cache.settings
        kept = "" if settings.compactness == 10 else f", compactness={settings.compactness:g}"
        if settings.segmenter != SLIC:
            kept += (
                ", masks=masks"
                if settings.segmenter == MASKS
                else _again("segmenter", settings.segmenter)
            )
        if settings.attention:
            kept += _again("attention", settings.attention)
        return (
            f"To fit the cache to the transform, call build_cache(dataset, {str(cache.path)!r}, "
            f"transform=transform, q_range={self.q_range}{kept}, overwrite=True)."
        )

    def warn(self, cause: str, message: str) -> None:
        if cause == _POOR_FIT:  # a rare extreme view is no reason to build again
            self._poor_views += 1
            if self._poor_views < max(min(self.views, 3), _POOR_SHARE * self.views):
                return
        self.tally.warn_once(cause, message)

    def require_live(self, row: int | None, geometry: Geometry, miss: str) -> None:
        """Raise for a miss whose map could only be of another kind than the cache's."""
        assert self.cache is not None
        settings = self.cache.settings
        if settings.segmenter not in (SLIC, *CLASSIC):
            raise CacheMissError(
                f"{miss} Its maps are from {printable(settings.segmenter)}, which is not run live."
            )
        if settings.attention and (row is None or geometry.unsupported):
            raise CacheMissError(f"{miss} Stored attention cannot be given for such a view.")

    def segmented(self, followed: Followed, q: int, row: int | None = None) -> np.ndarray:
        """The view's map from the cache's own segmenter, ranked by the row's attention if any."""
        view, geometry, normalisation = followed
        cache, pixels = self.cache, view_pixels(view, normalisation)
        if cache is None:
            labels = slic(pixels, q)
        elif cache.settings.segmenter == SLIC:
            labels = slic(pixels, q, compactness=cache.settings.compactness)
        else:
            labels = numbered(CLASSIC[cache.settings.segmenter](pixels, q))
        if geometry.padded and not geometry.unsupported:  # padding is 0, as in a served view
            labels *= geometry.look_up(_ONE_LABEL)
        if cache is None or not cache.settings.attention:
            return labels
        assert row is not None
        attention = geometry.look_up(attention_on(cache.canvas(row), cache.attention(row)))
        labels = ranked(labels, attention)
        return served_numbers(labels, attention).take(labels)


def _again(parameter: str, name: str) -> str:
    """An argument that gives a build what the cache records as `name`."""
    return f", {parameter}={parameter if ':' in name else repr(name)}"
