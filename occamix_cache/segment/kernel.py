"""The compiled entry point: one colour conversion, then k-means and connectivity for each grid."""

import numpy as np
from numba import types

from ..jit import entry_point
from .connect import connect
from .grids import Grid
from .kmeans import cluster
from .simd import ALIGNMENT, align
from .tiles import BLOCK_AREA, BLOCK_SIDE, to_tiles


def segment(image: np.ndarray, grids: list[Grid], compactness: float, out: np.ndarray) -> None:
    """Write the superpixels of `image`, (H, W, 3) bytes, to `out`, (len(grids), H, W)."""
    height, width, _ = image.shape
    padded_area = -(-height // BLOCK_SIDE) * -(-width // BLOCK_SIDE) * BLOCK_AREA
    # A label and three colours a pixel. As one NumPy array they cost far fewer page faults than as
    # two of Numba's: malloc keeps one large block for the next call, and NumPy asks for huge pages.
    memory = np.empty(4 * padded_area + ALIGNMENT, np.float32)
    _compiled_segment(image, np.array(grids, np.int64), compactness, memory, out)


def _segment(
    image: np.ndarray, grids: np.ndarray, compactness: float, memory: np.ndarray, out: np.ndarray
) -> None:
    memory = align(memory)
    labels, colours = memory[: memory.size // 4].view(np.int32), memory[memory.size // 4 :]
    tiles = to_tiles(image, compactness, colours)
    for level in range(len(grids)):
        row = grids[level]
        grid = Grid(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])
        cluster(tiles, grid, labels)
        connect(tiles, labels, grid.rows * grid.columns, out[level])


_IMAGE = types.Array(types.uint8, 3, "C", readonly=True)
_compiled_segment = entry_point(
    _segment,
    [(_IMAGE, types.int64[:, ::1], types.float64, types.float32[::1], types.int16[:, :, ::1])],
    "the SLIC kernel",
)
