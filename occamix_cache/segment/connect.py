"""Turn clusters into connected superpixels, numbered and merged as scikit-image does it.

Its rule: in reading order, flood each region breadth first, stopping at three times the mean
size. A region under half the mean size joins the last numbered neighbour that its flood met.
Only those two kinds depend on the flood's order, so the others are painted a run at a time.

The work is done in one raster: 0 is a wall, -1 - cluster is not yet numbered, the rest is done.
"""

import numpy as np

from ..jit import compiled, inlined
from .regions import WORD, Regions, find_regions
from .simd import item, load, narrow, select, store, where
from .tiles import AREA, SIDE, Tiles, locate

_BRUSH = 32
_BRISTLES = np.arange(_BRUSH, dtype=np.int16)


@compiled
def connect(tiles: Tiles, labels: np.ndarray, seeds: int, out: np.ndarray) -> None:
    """Write the superpixels of `labels`, as `cluster` leaves them, to `out`, (H, W)."""
    height, width = tiles.height, tiles.width
    stride = width + 1
    raster = _to_raster(tiles, labels, stride)
    regions = find_regions(raster, stride, (height + 1) * stride)
    mean_size = height * width / seeds
    smallest, largest = int(0.5 * mean_size), int(3 * mean_size)
    queue = np.empty(largest + 4, np.int32)

    number = 1
    for run in range(regions.sizes.size):
        start = item(regions.starts, run)
        size = item(regions.sizes, item(regions.firsts, run))
        if size > largest:  # floods cut it into pieces, which may start anywhere in it
            for pixel in range(start, item(regions.starts, run + 1)):
                if item(raster, pixel) < 0:
                    number = _flood(raster, stride, pixel, number, smallest, largest, queue)
        elif item(raster, start) < 0:
            if size < smallest:
                _flood(raster, stride, start, number, smallest, largest, queue)
            else:
                _paint(raster, regions, run, number)
                number += 1

    for y in range(height):
        for x in range(width):
            store(out, y * width + x, item(raster, (y + 1) * stride + x))


@compiled
def _to_raster(tiles: Tiles, labels: np.ndarray, stride: int) -> np.ndarray:
    end = (tiles.height + 1) * stride
    raster = np.empty(end + stride + 2 * WORD, np.int16)
    for y in range(tiles.height):
        for x in range(0, tiles.width, SIDE):
            tile, place = locate(y, x, tiles.across)
            clusters = narrow(load(labels, tile * AREA + place, SIDE))
            store(raster, (y + 1) * stride + x, clusters * -1 - 1)
        store(raster, (y + 2) * stride - 1, 0)
    for pixel in range(stride):
        store(raster, pixel, 0)
    for pixel in range(end, raster.size):
        store(raster, pixel, 0)
    return raster


@inlined
def _paint(raster: np.ndarray, regions: Regions, run: int, number: int) -> None:
    while True:
        pixel, end = item(regions.starts, run), item(regions.starts, run + 1)
        while pixel < end:
            inside = load(_BRISTLES, 0, _BRUSH) < end - pixel
            store(raster, pixel, where(inside, number, load(raster, pixel, _BRUSH)))
            pixel += _BRUSH
        run = item(regions.following, run)
        if not run:
            return


@compiled
def _flood(
    raster: np.ndarray,
    stride: int,
    start: int,
    number: int,
    smallest: int,
    largest: int,
    queue: np.ndarray,
) -> int:
    """Number or merge the piece that starts at `start`; return the next number to give."""
    cluster, neighbour = item(raster, start), number
    store(raster, start, number)
    store(queue, 0, start)
    steps = 1, -1, stride, -stride
    visited, size = 0, 1
    while visited < size < largest:
        centre = item(queue, visited)
        visited += 1
        for side in range(4):
            pixel = centre + steps[side]
            value = item(raster, pixel)
            joins = value == cluster
            store(raster, pixel, select(joins, number, value))
            store(queue, size, pixel)
            size += joins
            neighbour = select((value > 0) & (value != number), value, neighbour)
    for index in range(largest, size):  # the last step may have taken too many
        store(raster, item(queue, index), cluster)
    if size >= smallest:
        return number + 1
    for index in range(size):
        store(raster, item(queue, index), neighbour)
    return number
