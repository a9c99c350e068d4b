"""Turn clusters into connected superpixels, numbered and merged as scikit-image does it.

Its rule: in reading order, search each region breadth first, stopping at three times the mean
size. A region under half the mean size joins the last earlier region that its search met. Any
other takes the next number. So only regions that are too large or too small need a search.
"""

import numpy as np

from ..jit import compiled, inlined
from .regions import BORDER, Regions, find_regions
from .simd import WORD, convert, full, item, load, select, store
from .tiles import AREA, SIDE, Tiles, locate

_LANES = 32
_NONE = -1
_LAST = np.iinfo(np.int32).max  # later than any region


@compiled
def connect(tiles: Tiles, labels: np.ndarray, clusters: int, out: np.ndarray) -> None:
    """Write the superpixels of `labels`, as `cluster` leaves them, to `out`, (H, W)."""
    height, width = tiles.height, tiles.width
    stride = width + 1
    end = (height + 1) * stride
    mean_size = height * width / clusters
    smallest, largest = int(0.5 * mean_size), int(3 * mean_size)

    raster = _to_raster(tiles, labels, stride)
    regions = find_regions(raster, stride, end)
    if _cut_large(raster, stride, regions, largest, clusters):
        regions = find_regions(raster, stride, end)
    neighbours = _find_neighbours(raster, stride, regions, smallest)

    numbers, number = np.empty(regions.sizes.size, np.int16), 1
    for region in range(numbers.size):
        neighbour = item(neighbours, region)
        merged = item(numbers, max(neighbour, 0))
        store(numbers, region, select(neighbour == _NONE, number, merged))
        is_border = item(raster, item(regions.starts, region)) == BORDER
        number += (item(regions.sizes, region) >= smallest) & ~is_border
    _paint(raster, regions, numbers)
    for y in range(height):
        for x in range(width):
            store(out, y * width + x, item(raster, (y + 1) * stride + x))


@compiled
def _to_raster(tiles: Tiles, labels: np.ndarray, stride: int) -> np.ndarray:
    """The clusters in reading order and from 1, inside a border."""
    end = (tiles.height + 1) * stride
    raster = np.empty(end + stride + 2 * WORD, np.int16)
    for y in range(tiles.height):
        for x in range(0, tiles.width, SIDE):
            tile, place = locate(y, x, tiles.across)
            clusters = convert(load(labels, tile * AREA + place, SIDE), np.int16)
            store(raster, (y + 1) * stride + x, clusters + 1)
    _draw_border(raster, stride, end, BORDER)
    return raster


@inlined
def _draw_border(raster: np.ndarray, stride: int, end: int, value: int) -> None:
    for pixel in range(stride):
        store(raster, pixel, value)
    for pixel in range(2 * stride - 1, end, stride):
        store(raster, pixel, value)
    for pixel in range(end, raster.size):
        store(raster, pixel, value)


@compiled
def _cut_large(
    raster: np.ndarray, stride: int, regions: Regions, largest: int, clusters: int
) -> bool:
    """Cut regions of over `largest` pixels into pieces, and return whether there were any.

    Pieces get negative values: a new one if they are full, and otherwise minus their cluster.
    """
    size = 0
    for region in range(regions.sizes.size):  # Numba's `ndarray.max` would import SciPy on loading
        size = max(size, item(regions.sizes, region))
    if size <= largest:
        return False
    queue, unused = np.empty(largest, np.int32), clusters + 1
    for run in range(regions.of_run.size):
        if item(regions.sizes, item(regions.of_run, run)) <= largest:
            continue
        for start in range(item(regions.run_starts, run), item(regions.run_starts, run + 1)):
            cluster = item(raster, start)
            if cluster < 0:
                continue
            store(raster, start, -cluster)
            store(queue, 0, start)
            visited, size = 0, 1
            while visited < size < largest:
                for pixel in _around(item(queue, visited), stride):
                    if item(raster, pixel) == cluster and size < largest:
                        store(raster, pixel, -cluster)
                        store(queue, size, pixel)
                        size += 1
                visited += 1
            if size == largest:
                for index in range(size):
                    store(raster, item(queue, index), -unused)
                unused += 1
    return True


@compiled
def _find_neighbours(
    raster: np.ndarray, stride: int, regions: Regions, smallest: int
) -> np.ndarray:
    """For each region of under `smallest` pixels, the earlier region that it joins, or _NONE.

    All are searched at once, in one queue. That keeps each one's order, and one long loop costs far
    less than many short ones.
    """
    count = regions.sizes.size
    # Each pixel holds twice its region, plus 1 once it is in the queue.
    marks, doubled = np.empty(raster.size, np.int32), np.empty(count, np.int32)
    neighbours = np.empty(count, np.int32)
    for region in range(count):
        store(doubled, region, 2 * region)
        store(neighbours, region, _NONE)
    _paint(marks, regions, doubled)
    _draw_border(marks, stride, item(regions.run_starts, regions.of_run.size) + 1, _LAST)

    queue, visited, size = np.empty(raster.size, np.int32), 0, 0
    for region in range(count):
        start = item(regions.starts, region)
        store(queue, size, start)
        store(marks, start, item(marks, start) | 1)
        size += (item(regions.sizes, region) < smallest) & (item(raster, start) != BORDER)
    while visited < size:
        pixel = item(queue, visited)
        visited += 1
        unqueued, earlier = item(marks, pixel) - 1, _NONE
        pixels = _around(pixel, stride)
        # All four are read first, so that no load waits on one of the stores below.
        around = (
            item(marks, pixels[0]),
            item(marks, pixels[1]),
            item(marks, pixels[2]),
            item(marks, pixels[3]),
        )
        for side in range(4):
            mark = around[side]
            joins = mark == unqueued
            store(marks, pixels[side], mark + joins)
            store(queue, size, pixels[side])
            size += joins
            earlier = select(mark < unqueued, mark >> 1, earlier)
        region = unqueued >> 1
        store(neighbours, region, select(earlier == _NONE, item(neighbours, region), earlier))
    return neighbours


@inlined
def _around(pixel: int, stride: int) -> tuple[int, int, int, int]:
    """In scikit-image's order: right, left, below, above."""
    return pixel + 1, pixel - 1, pixel + stride, pixel - stride


@compiled
def _paint(raster: np.ndarray, regions: Regions, values: np.ndarray) -> None:
    """Give each pixel its region's value. A run overshoots its end, and the next covers that."""
    for run in range(regions.of_run.size):
        pixel, end = item(regions.run_starts, run), item(regions.run_starts, run + 1)
        value = full(_LANES, item(values, item(regions.of_run, run)), raster.dtype)
        store(raster, pixel, value)
        while pixel + _LANES < end:
            pixel += _LANES
            store(raster, pixel, value)
