"""SLIC's k-means over colour and position, a block of tiles at a time.

The squared distance from a pixel to a centre is `dy^2 + dx^2 + step^2 * (dL^2 + da^2 + db^2)`,
where `step` is the seed grid's longer step, and the colours are already divided by the compactness.
"""

import numpy as np

from ..jit import compiled
from .assign import assign, offset_table
from .candidates import empty_candidates, find_candidates
from .centres import COLUMN, NOWHERE, ROW, SUMS, average, seed
from .grids import Grid
from .moves import empty_moves, update_sums
from .simd import aligned, bits, item, load, store
from .tiles import FIELDS, TILES, Tiles
from .windows import index_windows, list_near, mark_stale

ITERATIONS = 10


@compiled
def cluster(tiles: Tiles, grid: Grid, labels: np.ndarray) -> None:
    """Fill `labels`, which is flat (block, tile, pixel), with each pixel's cluster, from 0."""
    clusters, blocks = grid.rows * grid.columns, tiles.down * tiles.across
    sums = aligned(clusters * SUMS, np.float64)
    centres = aligned(clusters * FIELDS, np.float32)
    previous = aligned(clusters * FIELDS, np.float32)
    centres[:] = NOWHERE  # so that all count as moved in the second iteration
    stale = aligned(blocks * TILES, np.uint8)
    mixed = aligned(blocks, np.int64)  # a bit for each tile that may hold several clusters
    mixed[:] = -1
    candidates, moves, offsets = empty_candidates(grid), empty_moves(), offset_table()

    seed(tiles, grid, labels, sums)  # the first iteration
    for iteration in range(1, ITERATIONS):
        previous, centres = centres, previous
        average(sums, centres)
        if not mark_stale(tiles, grid, previous, centres, stale):
            break
        by_row = index_windows(centres, ROW, grid.reach_y, tiles.down)
        by_column = index_windows(centres, COLUMN, grid.reach_x, tiles.across)
        for block in range(blocks):
            stale_tiles = bits(load(stale, block * TILES, TILES) != 0)
            if stale_tiles:
                row, column = divmod(block, tiles.across)
                near = list_near(by_row, row, by_column, column, candidates.near)
                contested = find_candidates(tiles, labels, block, grid, centres, near, candidates)
                # A tile that was wholly one centre's, and is still not contested, stays as it is.
                stale_tiles &= contested | item(mixed, block)
                store(mixed, block, contested | item(mixed, block) & ~stale_tiles)
                assign(tiles, labels, block, stale_tiles, candidates, near, offsets, moves)
                if iteration < ITERATIONS - 1:
                    update_sums(tiles, labels, block, moves, sums)
