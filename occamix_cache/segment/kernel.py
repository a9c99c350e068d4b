"""The compiled entry point: one colour conversion, then k-means and connectivity for each grid."""

import numpy as np
from numba import types

from ..jit import entry_point
from .connect import connect
from .grids import Grid
from .kmeans import cluster
from .simd import ALIGNMENT, align
from .tiles import BLOCK_AREA, BLOCK_SIDE, to_tiles

_MOST_SPARE = 32 << 20  # bytes; glibc never keeps a larger allocation


def segment(image: np.ndarray, grids: list[Grid], compactness: float, out: np.ndarray) -> None:
    """Write the superpixels of `image`, (H, W, 3) bytes, to `out`, (len(grids), H, W)."""
    height, width, _ = image.shape
    padded_area = -(-height // BLOCK_SIDE) * -(-width // BLOCK_SIDE) * BLOCK_AREA
    # A label and three colours a pixel. Page faults on fresh memory would slow every call. glibc
    # keeps freed memory up to twice its largest allocation, so this one is made larger than the
    # call's other arrays together. The spare part is never touched.
    needed, spare = 4 * padded_area + ALIGNMENT, min(out.nbytes, _MOST_SPARE) // 4
    memory = np.empty(needed + spare, np.float32)[:needed]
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
