"""Which centres could win a pixel in which tiles. Most cannot, and are never measured."""

from typing import Any

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, FIELDS, ROW
from .simd import append_set_bits, bits, filled, fma, item, load, magnitude, store, where
from .tiles import AREA, BLOCK_SIDE, SIDE, TILES, A, B, L, X, Y

HALF_TILE = np.float32((SIDE - 1) / 2)
_MIDDLE_PIXEL = (SIDE + 1) * (SIDE // 2)
_ROUNDING = np.float32(1e-5)  # of the distances compared, far above float32's error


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
def list_contests(boxes, labels, centres, near, metric, holders, contests, terms):
    weight, reach_y, reach_x = metric
    for tile in range(TILES):
        holder = item(labels, tile * AREA + _MIDDLE_PIXEL) * FIELDS
        for field in range(COLUMN + 1):
            store(holders, field * TILES + tile, item(centres, holder + field))
    ys, xs = load(boxes, 2 * Y * TILES, TILES), load(boxes, 2 * X * TILES, TILES)
    own = _offsets(
        boxes,
        (
            load(holders, L * TILES, TILES),
            load(holders, A * TILES, TILES),
            load(holders, B * TILES, TILES),
            load(holders, Y * TILES, TILES),
            load(holders, X * TILES, TILES),
        ),
    )
    covers = (magnitude(ys - load(holders, ROW * TILES, TILES)) <= reach_y - HALF_TILE) & (
        magnitude(xs - load(holders, COLUMN * TILES, TILES)) <= reach_x - HALF_TILE
    )
    bound = _squared(own, weight)
    bound = where(covers, fma(bound, _ROUNDING, bound) + np.float32(1e-3), filled(bound, np.inf))
    widths = (
        load(boxes, 1 * TILES, TILES) * -weight,
        load(boxes, 3 * TILES, TILES) * -weight,
        load(boxes, 5 * TILES, TILES) * -weight,
        np.float32(1 - SIDE),
        np.float32(1 - SIDE),
    )
    for first in range(0, near.size, 32):
        found = filled(load(contests, 0, TILES), 0)
        for index in range(first, min(first + 32, near.size)):
            at = item(near, index) * FIELDS
            rival = _offsets(
                boxes,
                (
                    item(centres, at + L),
                    item(centres, at + A),
                    item(centres, at + B),
                    item(centres, at + Y),
                    item(centres, at + X),
                ),
            )
            score = _squared(rival, weight)
            t = index * FIELDS * TILES
            store(terms, t + 5 * TILES, score)
            store(terms, t + L * TILES, rival[L] * (weight + weight))
            store(terms, t + A * TILES, rival[A] * (weight + weight))
            store(terms, t + B * TILES, rival[B] * (weight + weight))
            store(terms, t + Y * TILES, rival[Y])
            store(terms, t + X * TILES, rival[X])
            score = fma(magnitude(rival[L] - own[L]), widths[L], score)
            score = fma(magnitude(rival[A] - own[A]), widths[A], score)
            score = fma(magnitude(rival[B] - own[B]), widths[B], score)
            score = fma(magnitude(rival[Y] - own[Y]), widths[Y], score)
            score = fma(magnitude(rival[X] - own[X]), widths[X], score)
            ey, ex = (
                magnitude(ys - item(centres, at + ROW)) - reach_y,
                magnitude(xs - item(centres, at + COLUMN)) - reach_x,
            )
            excess = where(ey < ex, ex, ey)
            store(terms, t + 6 * TILES, excess)
            found = where(
                (excess <= HALF_TILE) & (score < bound), found | 1 << index - first, found
            )
        store(contests, first >> 1, found)


@inlined
def _offsets(boxes, c):
    return (
        load(boxes, 0, TILES) - c[0],
        load(boxes, 2 * TILES, TILES) - c[1],
        load(boxes, 4 * TILES, TILES) - c[2],
        load(boxes, 6 * TILES, TILES) - c[3],
        load(boxes, 8 * TILES, TILES) - c[4],
    )


@inlined
def _squared(o, weight):
    return fma(fma(o[L], o[L], fma(o[A], o[A], o[B] * o[B])), weight, fma(o[Y], o[Y], o[X] * o[X]))
