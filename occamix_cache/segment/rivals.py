"""Which centres could win a pixel in which of a block's tiles. Lanes are tiles here.

For a pixel at offset p from its tile's middle m, the squared distance to a centre c is
|m - c|^2 + 2 p . (m - c) + |p|^2. The last part is the same for every centre, so what is left, the
centre's score, is linear in p. Its terms are worked out here, once for each centre and tile.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, FIELDS, ROW
from .simd import filled, fma, item, load, magnitude, store, where
from .tiles import AREA, BLOCK_SIDE, HALF_TILE, RADII, SIDE, TILES, A, B, L, X, Y

# A centre's terms are flat (term, tile): the slope along each coordinate, the score at the
# middle, and how far the middle lies outside the centre's window (negative inside).
BASE, OUTSIDE = 5, 6
TERMS = FIELDS * TILES
GROUP = 32  # centres whose verdicts on a tile are the bits of one integer

_MIDDLE_PIXEL = (SIDE + 1) * (SIDE // 2)
_ROUNDING = np.float32(1e-3)  # relative and absolute; far above float32's error


class Metric(NamedTuple):
    colour_weight: np.float32  # of squared colour against squared pixels
    reach_y: np.float32
    reach_x: np.float32


@inlined
def keep_near(
    centres: np.ndarray, field: int, start: int, reach: int, ids: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Those of `ids` whose window meets the block that starts at `start`, along ROW or COLUMN."""
    low, high = np.float32(start - reach), np.float32(start + BLOCK_SIDE - 1 + reach)
    count = 0
    for index in range(ids.size):
        cluster = item(ids, index)
        middle = item(centres, cluster * FIELDS + field)
        store(kept, count, cluster)
        count += (low <= middle) & (middle <= high)
    return kept[:count]


@compiled
def find_rivals(
    boxes: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    metric: Metric,
    terms: np.ndarray,
    rivals: np.ndarray,
) -> None:
    """Fill `terms` for each centre in `near`, and `rivals`, flat (group, tile), with verdicts.

    A tile's holder is the centre that had its middle pixel. Another is ruled out when its score
    is worse than the holder's even at the corner of the tile's box that favours it most.
    """
    for tile in range(TILES):
        holder = item(labels, tile * AREA + _MIDDLE_PIXEL) * FIELDS
        for field in range(COLUMN + 1):
            store(terms, field * TILES + tile, item(centres, holder + field))
    held = _measure(boxes, _holders(terms), metric)
    bound = fma(held[BASE], _ROUNDING, held[BASE]) + _ROUNDING
    # A holder that does not reach all of its tile rules nobody out.
    bound = where(held[OUTSIDE] <= -HALF_TILE, bound, filled(bound, np.inf))

    for group in range(-(-near.size // GROUP)):
        verdicts = filled(load(rivals, 0, TILES), 0)
        for index in range(group * GROUP, min((group + 1) * GROUP, near.size)):
            own = _measure(boxes, read_fields(centres, item(near, index) * FIELDS, 1), metric)
            lowest = own[BASE]
            for coordinate in range(X + 1):
                gain = magnitude(own[coordinate] - held[coordinate])
                lowest = fma(gain * -1, load(boxes, RADII + coordinate * TILES, TILES), lowest)
            for term in range(OUTSIDE + 1):
                store(terms, index * TERMS + term * TILES, own[term])
            could_win = (own[OUTSIDE] <= HALF_TILE) & (lowest < bound)
            verdicts = where(could_win, verdicts | 1 << index - group * GROUP, verdicts)
        store(rivals, group * TILES, verdicts)


@inlined
def _measure(boxes: np.ndarray, centre: Any, metric: Metric) -> Any:
    """A centre's terms in every tile."""
    ys, xs = load(boxes, Y * TILES, TILES), load(boxes, X * TILES, TILES)
    dy, dx = ys - centre[Y], xs - centre[X]
    dl = load(boxes, L * TILES, TILES) - centre[L]
    da = load(boxes, A * TILES, TILES) - centre[A]
    db = load(boxes, B * TILES, TILES) - centre[B]
    base = fma(fma(dl, dl, fma(da, da, db * db)), metric.colour_weight, fma(dy, dy, dx * dx))
    past_y = magnitude(ys - centre[ROW]) - metric.reach_y
    past_x = magnitude(xs - centre[COLUMN]) - metric.reach_x
    outside = where(past_y < past_x, past_x, past_y)
    twice = metric.colour_weight + metric.colour_weight
    return dl * twice, da * twice, db * twice, dy + dy, dx + dx, base, outside


@inlined
def read_fields(table: np.ndarray, at: int, step: int) -> Any:
    """The seven numbers of a centre, or of its terms in a tile, which lie `step` apart."""
    colour = item(table, at + L * step), item(table, at + A * step), item(table, at + B * step)
    place = item(table, at + Y * step), item(table, at + X * step)
    return (*colour, *place, item(table, at + (X + 1) * step), item(table, at + (X + 2) * step))


@inlined
def _holders(table: np.ndarray) -> Any:
    return (
        load(table, L * TILES, TILES),
        load(table, A * TILES, TILES),
        load(table, B * TILES, TILES),
        load(table, Y * TILES, TILES),
        load(table, X * TILES, TILES),
        load(table, ROW * TILES, TILES),
        load(table, COLUMN * TILES, TILES),
    )
