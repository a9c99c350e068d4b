"""The clusters of k-means: the sums over their pixels, and their centres."""

import numpy as np

from ..jit import compiled, inlined
from .grids import Grid
from .simd import convert, item, load, pack, store
from .tiles import AREA, BLOCK_SIDE, SIDE, Tiles, X, Y, box_offset, locate

# A cluster has FIELDS numbers. Its sums hold the five coordinates and COUNT. Its centre holds
# their means, and ROW and COLUMN: the pixel in the middle of its search window.
FIELDS = 8
COUNT = 5
ROW, COLUMN = 5, 6
NOWHERE = -1e6  # a ROW from which no window reaches the image

# Each cluster's sums are spread over banks, so that one update need not wait for the last.
BANKS = 4
SUMS = BANKS * FIELDS


@compiled
def seed(tiles: Tiles, grid: Grid, labels: np.ndarray, sums: np.ndarray) -> None:
    """The first iteration. Seeds start with equal colours, so each takes a rectangle.

    Colours are summed down each column first, and join the sums where a row of rectangles ends.
    """
    stride = tiles.across * BLOCK_SIDE
    nearest = np.empty(stride, np.int32)
    for x in range(stride):
        nearest[x] = _nearest_seed(x, grid.left, grid.step_x, grid.columns)
    by_column = np.empty(3 * stride, np.float64)
    _clear(by_column)
    _clear(sums)

    top = 0
    for y in range(tiles.down * BLOCK_SIDE):
        row = _nearest_seed(y, grid.top, grid.step_y, grid.rows)
        for x in range(0, stride, SIDE):
            tile, place = locate(y, x, tiles.across)
            store(labels, tile * AREA + place, load(nearest, x, SIDE) + row * grid.columns)
            for channel in range(3):
                colours = load(tiles.colours, (tile * 3 + channel) * AREA + place, SIDE)
                colours += item(tiles.boxes, box_offset(tile, channel))
                at = channel * stride + x
                store(by_column, at, load(by_column, at, SIDE) + convert(colours, np.float64))
        row_ends = _nearest_seed(y + 1, grid.top, grid.step_y, grid.rows) != row
        if row_ends or y == tiles.height - 1:
            count = y + 1.0 - top
            for x in range(tiles.width):
                lab = by_column[x], by_column[stride + x], by_column[2 * stride + x]
                strip = pack((*lab, count * (top + y) / 2, count * x, count, 0.0, 0.0))
                at = (row * grid.columns + nearest[x]) * SUMS + x % BANKS * FIELDS
                store(sums, at, load(sums, at, FIELDS) + strip)
            _clear(by_column)
            top = y + 1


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
