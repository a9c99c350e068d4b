"""The canvas that an image is segmented on, the values of q stored, and which serves a view."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Literal

import numpy as np

from ..limits import MAX_Q
from .grids import seed_grid

Aspect = Literal["keep", "square"]
Shape = tuple[int, int]  # height, width

LONGEST_SIDE = 4  # times `size`, which holds a 16:1 panorama at full resolution

# A view's border cuts superpixels in two, which adds about this many rows and columns of them.
_CUT_BY_BORDER = 0.75
# Padding cuts them too, whereas live SLIC would merge slivers of it into its neighbours.
_CUT_BY_PADDING = 0.18


def canvas_for(image: Shape, size: int, aspect: Aspect) -> Shape:
    """The shape that an image is resized to before SLIC. It has about `size` squared pixels."""
    if aspect == "square":
        return size, size
    height, width = image
    own_size = math.sqrt(height * width)
    scale = 1 if abs(own_size - size) < 1 else size / own_size  # spare it a needless blur
    scale = min(scale, LONGEST_SIDE * size / max(image))
    return round(height * scale) or 1, round(width * scale) or 1


def canvas_q(q: int, area: float, padded: bool = False) -> int:
    """The q on the canvas that looks like `q` in a view covering `area` times the canvas."""
    side = math.sqrt(q) - _CUT_BY_BORDER * max(1 - area, 0) - _CUT_BY_PADDING * padded
    return round(side * side / area) or 1


def plan_levels(
    size: int, q_range: tuple[int, int], min_crop: float, most: int | None
) -> tuple[int, ...]:
    """At most `most` values of q, even in log q, with no seed grid twice; None keeps every grid.

    The range is widened for views from `min_crop` up to `2 - min_crop` times the canvas: crops
    need finer maps, and padding or an expanding rotation needs coarser ones.
    """
    low = canvas_q(q_range[0], 2 - min_crop)
    high = min(MAX_Q, max(q_range[1], canvas_q(q_range[1], max(min_crop, 1e-9))))
    if most == 1:
        return (round(math.sqrt(q_range[0] * q_range[1])),)
    chosen = _one_for_each_grid(size, range(low, high + 1))
    if most is not None and len(chosen) > most:
        chosen = _one_for_each_grid(size, [round(q) for q in np.geomspace(low, high, most)])
    return (low, *chosen[1:-1], high) if len(chosen) > 1 else tuple(chosen)


def _one_for_each_grid(size: int, q_values: Sequence[int]) -> list[int]:
    groups = [list(group) for _, group in groupby(q_values, lambda q: seed_grid(size, size, q))]
    return [group[len(group) // 2] for group in groups]


@lru_cache(maxsize=16384)
def nearest_level(canvas: Shape, q_values: tuple[int, ...], q: int) -> tuple[int, float]:
    """The level for `q`, and how many times too fine or too coarse it is.

    A level with the seed grid of `q` is the very map that `q` gives, so it comes first. Grids get
    finer as q grows, so only the two levels around `q` can have it.
    """
    above = bisect_left(q_values, q)
    around = range(max(above - 1, 0), min(above + 1, len(q_values)))
    nearest_first = sorted(around, key=lambda level: abs(math.log(q_values[level] / q)))
    grid = seed_grid(*canvas, q)
    for level in nearest_first:
        if seed_grid(*canvas, q_values[level]) == grid:
            return level, 1.0
    stored = q_values[nearest_first[0]]
    return nearest_first[0], max(q / stored, stored / q)


def most_labels(size: int, q: int) -> int:
    """No square map has more superpixels than this, since each is at least half the mean size."""
    grid = seed_grid(size, size, q)
    return size * size // max(1, int(0.5 * size * size / (grid.rows * grid.columns))) + 1
