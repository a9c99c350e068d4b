"""Search windows. A centre claims only pixels within `reach` of its ROW and of its COLUMN."""

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, NOWHERE, ROW
from .grids import Grid
from .simd import WORD, append_set_bits, bits, item, load, store
from .tiles import BLOCK_SIDE, FIELDS, SIDE, TILES_ACROSS, Tiles, locate

_TOP_TILES, _LEFT_TILES = 0b0000_0000_0000_1111, 0b0001_0001_0001_0001


@compiled
def index_windows(centres: np.ndarray, field: int, reach: int, blocks: int) -> np.ndarray:
    """For each row (or column) of blocks, the centres whose windows meet it, a bit to each.

    `field` is ROW or COLUMN, and `blocks` is how many there are along it.
    """
    count = centres.size // FIELDS
    words = -(-count // WORD)
    middles = np.empty(words * WORD, np.float32)
    for cluster in range(count):
        store(middles, cluster, item(centres, cluster * FIELDS + field))
    for cluster in range(count, middles.size):
        store(middles, cluster, NOWHERE)
    sets = np.empty((blocks, words), np.int64)
    for block in range(blocks):
        low, high = block * BLOCK_SIDE - reach, (block + 1) * BLOCK_SIDE + reach
        for word in range(words):
            some = load(middles, word * WORD, WORD)
            store(sets, block * words + word, bits(some < high) & ~bits(some < low))
    return sets


@inlined
def list_near(
    by_row: np.ndarray, row: int, by_column: np.ndarray, column: int, near: np.ndarray
) -> int:
    """List in `near`, in order, the centres whose windows meet a block. Return their number."""
    count, words = 0, by_row.shape[1]
    for word in range(words):
        both = item(by_row, row * words + word) & item(by_column, column * words + word)
        if both:
            count = append_set_bits(near, count, both, word * WORD)
    return count


@compiled
def span_table(reach: int, field: int) -> np.ndarray:
    """What a window covers of a block along ROW or COLUMN, for each place where the two meet.

    It is looked up by `reach` plus the window's middle, counted from the block's first pixel. The
    low 32 bits of an entry are the block's rows (or columns), and the next 16 are its tiles.
    """
    table = np.empty(BLOCK_SIDE + 2 * reach, np.int64)
    for end in range(table.size):
        first, last = max(end - 2 * reach, 0), min(end, BLOCK_SIDE - 1)
        tiles = 0
        for line in range(first // SIDE, last // SIDE + 1):
            tiles |= _TOP_TILES << line * TILES_ACROSS if field == ROW else _LEFT_TILES << line
        store(table, end, (2 << last) - (1 << first) | tiles << BLOCK_SIDE)
    return table


@compiled
def mark_stale(
    tiles: Tiles, grid: Grid, previous: np.ndarray, centres: np.ndarray, stale: np.ndarray
) -> bool:
    """Mark the tiles in which a label could change. Return whether any centre moved.

    Those are the tiles under the old or new window of a centre that moved.
    """
    moved = 0
    for at in range(0, centres.size, FIELDS):
        moved += _differs(previous, centres, at)
    nearly_all = 4 * moved > centres.size // FIELDS  # so marking would cost more than it saves
    for tile in range(stale.size):
        store(stale, tile, nearly_all & (item(tiles.inside, tile) != 0))
    if not nearly_all:
        for at in range(0, centres.size, FIELDS):
            if _differs(previous, centres, at):
                _mark_window(tiles, grid, previous, at, stale)
                _mark_window(tiles, grid, centres, at, stale)
    return moved > 0


@inlined
def _differs(previous: np.ndarray, centres: np.ndarray, at: int) -> bool:
    return bits(load(previous, at, FIELDS) != load(centres, at, FIELDS)) != 0


@compiled
def _mark_window(tiles: Tiles, grid: Grid, centres: np.ndarray, at: int, stale: np.ndarray) -> None:
    row, column = int(item(centres, at + ROW)), int(item(centres, at + COLUMN))
    top, bottom = max(row - grid.reach_y, 0), min(row + grid.reach_y, tiles.height - 1)
    left, right = max(column - grid.reach_x, 0), min(column + grid.reach_x, tiles.width - 1)
    for y in range(top // SIDE, bottom // SIDE + 1):
        for x in range(left // SIDE, right // SIDE + 1):
            store(stale, locate(y * SIDE, x * SIDE, tiles.across)[0], True)
