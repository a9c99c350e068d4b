"""SLIC's k-means over colour and position, a block of tiles at a time."""

import numpy as np

from ..jit import compiled
from .assign import assign, room_for_scores
from .centres import CHANGES, COLUMN, FIELDS, MOVED, ROW, SUMS, average, seed, transfer
from .grids import Grid
from .rivals import TERMS, Metric, find_rivals, keep_near
from .simd import aligned
from .tiles import BLOCK_AREA, BLOCK_SIDE, BOXES, TILES, Tiles

ITERATIONS = 10


@compiled
def cluster(tiles: Tiles, grid: Grid, labels: np.ndarray) -> None:
    """Fill `labels`, which is flat (block, tile, pixel), with each pixel's cluster."""
    count = grid.rows * grid.columns
    step = max(grid.step_y, grid.step_x)
    metric = Metric(np.float32(step * step), np.float32(grid.reach_y), np.float32(grid.reach_x))
    sums, centres = aligned(count * SUMS, np.float64), aligned(count * FIELDS, np.float32)
    everyone = aligned(count, np.int32)
    for index in range(count):
        everyone[index] = index
    # Room for the steps to work in, allocated once.
    in_band, in_block = aligned(count, np.int32), aligned(count, np.int32)
    terms, rivals = aligned(count * TERMS, np.float32), aligned(count + TILES, np.uint32)
    before, moved = aligned(BLOCK_AREA, np.int32), aligned(MOVED, np.int32)
    changes, scores = aligned(CHANGES, np.uint8), room_for_scores()
    scratch = aligned(TILES * FIELDS, np.float64)

    seed(tiles, grid, labels, sums)
    for iteration in range(1, ITERATIONS):
        average(sums, centres, scratch)
        for row in range(tiles.down):
            band = keep_near(centres, ROW, row * BLOCK_SIDE, grid.reach_y, everyone, in_band)
            for column in range(tiles.across):
                block = row * tiles.across + column
                colours = tiles.colours[block * 3 * BLOCK_AREA :]
                boxes, after = tiles.boxes[block * BOXES :], labels[block * BLOCK_AREA :]
                near = keep_near(centres, COLUMN, column * BLOCK_SIDE, grid.reach_x, band, in_block)
                find_rivals(boxes, after, centres, near, metric, terms, rivals)
                assign(colours, boxes, centres, near, metric, terms, rivals, scores, before, after)
                if iteration < ITERATIONS - 1:
                    transfer(colours, boxes, before, after, sums, changes, moved, scratch)
