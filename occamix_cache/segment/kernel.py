"""The compiled entry point: one colour conversion, then k-means and connectivity for each grid."""

import numpy as np
from numba import types

from ..jit import entry_point
from .connect import connect
from .grids import Grid
from .kmeans import cluster
from .simd import aligned
from .tiles import BLOCK_AREA, to_tiles


def _segment(image: np.ndarray, grids: np.ndarray, compactness: float, out: np.ndarray) -> None:
    tiles = to_tiles(image, compactness)
    labels = aligned(tiles.down * tiles.across * BLOCK_AREA, np.int32)
    for level in range(len(grids)):
        row = grids[level]
        grid = Grid(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])
        cluster(tiles, grid, labels)
        connect(tiles, labels, grid.rows * grid.columns, out[level])


_IMAGE = types.Array(types.uint8, 3, "C", readonly=True)
segment = entry_point(
    _segment,
    [(_IMAGE, types.int64[:, ::1], types.float64, types.int16[:, :, ::1])],
    "the SLIC kernel",
)
