"""The clusters of k-means: the sums over their pixels, and their centres."""

import numpy as np

from ..jit import compiled, inlined
from .grids import Grid
from .simd import Vector, convert, full, item, load, pack, split, store
from .tiles import AREA, BLOCK_SIDE, FIELDS, SIDE, A, B, L, Tiles, X, Y, box_offset, locate

# A cluster has FIELDS numbers. Its sums hold the five coordinates and COUNT. Its centre holds
# their means, and ROW and COLUMN: the pixel in the middle of its search window.
COUNT = 5
ROW, COLUMN = 5, 6
NOWHERE = -1e6  # a ROW from which no window reaches the image

# Each cluster's sums are spread over banks, so that one update need not wait for the last.
BANKS = 4
SUMS = BANKS * FIELDS


@compiled
def seed(tiles: Tiles, grid: Grid, labels: np.ndarray, sums: np.ndarray) -> None:
    """The first iteration. Seeds start with equal colours, so each takes a rectangle."""
    stride = tiles.across * BLOCK_SIDE
    nearest = np.empty(stride, np.int32)
    for x in range(stride):
        nearest[x] = _nearest_seed(x, grid.left, grid.step_x, grid.columns)
    _clear(sums)
    by_column = np.empty(3 * SIDE, np.float64)

    top = 0
    for row in range(grid.rows):
        bottom = top
        while (
            bottom < tiles.height and _nearest_seed(bottom, grid.top, grid.step_y, grid.rows) == row
        ):
            bottom += 1
        end = tiles.down * BLOCK_SIDE if bottom == tiles.height else bottom  # with any padding
        for left in range(0, stride, SIDE):
            clusters = load(nearest, left, SIDE) + row * grid.columns
            light = a = b = full(SIDE, 0, np.float64)
            for y in range(top, end):
                tile, place = locate(y, left, tiles.across)
                store(labels, tile * AREA + place, clusters)
                if y < bottom:
                    light += _colours(tiles, tile, L, place)
                    a += _colours(tiles, tile, A, place)
                    b += _colours(tiles, tile, B, place)
            store(by_column, 0, light)
            store(by_column, SIDE, a)
            store(by_column, 2 * SIDE, b)
            count = float(bottom - top)
            for x in range(left, min(left + SIDE, tiles.width)):
                at = x - left
                lab = by_column[at], by_column[SIDE + at], by_column[2 * SIDE + at]
                strip = pack((*lab, count * (top + bottom - 1) / 2, count * x, count, 0.0, 0.0))
                at = (row * grid.columns + item(nearest, x)) * SUMS + split(x, BANKS)[1] * FIELDS
                store(sums, at, load(sums, at, FIELDS) + strip)
        top = bottom


@inlined
def _colours(tiles: Tiles, tile: int, channel: int, place: int) -> Vector:
    """One channel of a row of a tile."""
    offsets = load(tiles.colours, (tile * 3 + channel) * AREA + place, SIDE)
    return convert(offsets + item(tiles.boxes, box_offset(tile, channel)), np.float64)


@inlined
def _clear(array: np.ndarray) -> None:
    for at in range(array.size):
        store(array, at, 0)


@inlined
def _nearest_seed(position: int, first: int, step: int, count: int) -> int:
    """A tie goes to the earlier seed."""
    return max(0, min(count - 1, (position - first + (step - 1) // 2) // step))


@compiled
def average(sums: np.ndarray, centres: np.ndarray) -> None:
    """Move each centre to the mean of its pixels. One that has none left claims no more."""
    total = np.empty(FIELDS, np.float64)
    for at in range(0, centres.size, FIELDS):
        banks = load(sums, at * BANKS, FIELDS)
        for bank in range(1, BANKS):
            banks += load(sums, at * BANKS + bank * FIELDS, FIELDS)
        store(total, 0, banks)
        count = item(total, COUNT)
        mean = banks / max(count, 1.0)
        store(total, 0, mean)
        store(centres, at, convert(mean, np.float32))
        store(centres, at + ROW, np.floor(item(total, Y)) if count else NOWHERE)
        store(centres, at + COLUMN, np.floor(item(total, X)))
