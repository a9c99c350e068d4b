"""The clusters of k-means: the sums over their pixels, and their centres."""

import numpy as np

from ..jit import compiled, inlined
from .grids import Grid
from .simd import (
    append_byte,
    append_set_bits,
    bits,
    item,
    load,
    pack,
    split,
    store,
    store_bits,
    widen,
)
from .tiles import (
    ACROSS,
    AREA,
    BLOCK_AREA,
    BLOCK_SIDE,
    DOWN,
    SIDE,
    TILES,
    Tiles,
    X,
    Y,
    box_offset,
    locate,
)

# A cluster has FIELDS numbers. Its sums hold the five coordinates and COUNT. Its centre holds
# their means, and ROW and COLUMN: the pixel in the middle of its search window.
FIELDS = 8
COUNT = 5
ROW, COLUMN = 5, 6
NOWHERE = -1e6  # a ROW from which no window reaches the image

# Each cluster's sums are spread over banks, so that one update need not wait for the last.
BANKS = 4
SUMS = BANKS * FIELDS

# The room that `transfer` needs: a byte for each row of a tile, and its lists of pixels and rows.
CHANGES = TILES * SIDE
_ROWS_AT = BLOCK_AREA + SIDE
MOVED = _ROWS_AT + CHANGES + SIDE

_PLACES = np.zeros((AREA, FIELDS), np.float32)
_PLACES[:, Y], _PLACES[:, X], _PLACES[:, COUNT] = DOWN, ACROSS, 1


@compiled
def seed(tiles: Tiles, grid: Grid, labels: np.ndarray, sums: np.ndarray) -> None:
    """The first iteration. Seeds start with equal colours, so each takes a rectangle."""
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
                colours = widen(load(tiles.colours, (tile * 3 + channel) * AREA + place, SIDE))
                colours += item(tiles.boxes, box_offset(tile, channel))
                at = channel * stride + x
                store(by_column, at, load(by_column, at, SIDE) + colours)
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
def average(sums: np.ndarray, centres: np.ndarray, total: np.ndarray) -> None:
    """Move each centre to the mean of its pixels. One that has none left claims no more."""
    for at in range(0, centres.size, FIELDS):
        banks = load(sums, at * BANKS, FIELDS)
        for bank in range(1, BANKS):
            banks += load(sums, at * BANKS + bank * FIELDS, FIELDS)
        store(total, 0, banks)
        count = total[COUNT]
        store(total, 0, banks / max(count, 1.0))
        for field in range(COUNT):
            store(centres, at + field, total[field])
        store(centres, at + ROW, np.floor(total[Y]) if count else NOWHERE)
        store(centres, at + COLUMN, np.floor(total[X]))


@compiled
def transfer(
    colours: np.ndarray,
    boxes: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    sums: np.ndarray,
    changes: np.ndarray,
    moved: np.ndarray,
    middles: np.ndarray,
) -> None:
    """Update the sums for those of a block's pixels that changed cluster."""
    count = _list_moved(before, after, changes, moved)
    for tile in range(TILES):
        for field in range(FIELDS):
            middle = item(boxes, field * TILES + tile) if field < COUNT else 0.0
            store(middles, tile * FIELDS + field, middle)

    zero = np.float32(0)
    for index in range(count):
        pixel = item(moved, index)
        tile, place = split(pixel, AREA)
        at = tile * 3 * AREA + place
        lab = item(colours, at), item(colours, at + AREA), item(colours, at + 2 * AREA)
        offset = pack((*lab, zero, zero, zero, zero, zero)) + load(_PLACES, place * FIELDS, FIELDS)
        share = widen(offset) + load(middles, tile * FIELDS, FIELDS)
        bank = split(index, BANKS)[1] * FIELDS
        source, target = item(before, pixel) * SUMS + bank, item(after, pixel) * SUMS + bank
        store(sums, source, load(sums, source, FIELDS) - share)
        store(sums, target, load(sums, target, FIELDS) + share)


@inlined
def _list_moved(
    before: np.ndarray, after: np.ndarray, changes: np.ndarray, moved: np.ndarray
) -> int:
    """Few rows of eight pixels have any change, so those are listed first, in `moved`'s end."""
    for tile in range(TILES):
        changed = load(before, tile * AREA, AREA) != load(after, tile * AREA, AREA)
        store_bits(changes, tile * SIDE, changed)
    end = _ROWS_AT
    for first in range(0, CHANGES, 64):
        end = append_set_bits(moved, end, bits(load(changes, first, 64) != 0), first)
    count = 0
    for index in range(_ROWS_AT, end):
        row = item(moved, index)
        count = append_byte(moved, count, np.int64(item(changes, row)), row * SIDE)
    return count
