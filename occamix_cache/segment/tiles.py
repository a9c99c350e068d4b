"""The layout in which k-means reads an image: 8x8 tiles, in blocks of 4x4 tiles.

A tile's pixels fill one 64-lane vector, and a block's tiles fill one 16-lane vector. Blocks, the
tiles of a block and the pixels of a tile all run in reading order. Each tile has a bounding box
in the five coordinates, and colours are stored as offsets from its middle.

The last row and column are repeated to fill whole blocks. That padding is given labels like any
other pixel, but is never counted in a cluster's sums.
"""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .colour import linear_light, to_lab
from .simd import aligned, bits, full, item, load, split, store, where

SIDE = 8
AREA = SIDE * SIDE
TILES_ACROSS = 4
TILES = TILES_ACROSS * TILES_ACROSS
BLOCK_SIDE = TILES_ACROSS * SIDE
BLOCK_AREA = BLOCK_SIDE * BLOCK_SIDE

L, A, B, Y, X = range(5)  # a pixel's coordinates
FIELDS = 8  # the lanes of a vector that holds those, with room for a cluster's other numbers
RADII = 5 * TILES  # a block's boxes: the middles by (coordinate, tile), then the half-widths
BOXES = 2 * RADII

HALF_TILE = np.float32((SIDE - 1) / 2)
# Each pixel's offset from the middle of its tile.
DOWN, ACROSS = np.indices((SIDE, SIDE), np.float32).reshape(2, AREA) - HALF_TILE


class Tiles(NamedTuple):
    colours: np.ndarray  # flat (block, tile, channel, pixel)
    boxes: np.ndarray  # flat (block, BOXES)
    middles: np.ndarray  # the boxes' middles again, flat (block, tile, FIELDS), padded with 0
    inside: np.ndarray  # flat (block, tile): a bit for each pixel that is not padding
    height: int
    width: int
    down: int  # in blocks
    across: int


@inlined
def locate(y: int, x: int, across: int) -> tuple[int, int]:
    """A pixel's tile, counted through all blocks, and its place in the tile."""
    (block_y, y), (block_x, x) = split(y, BLOCK_SIDE), split(x, BLOCK_SIDE)
    (tile_y, y), (tile_x, x) = split(y, SIDE), split(x, SIDE)
    return (block_y * across + block_x) * TILES + tile_y * TILES_ACROSS + tile_x, y * SIDE + x


@inlined
def box_offset(tile: int, coordinate: int) -> int:
    """Where in `boxes` a tile's middle is."""
    block, tile = split(tile, TILES)
    return block * BOXES + coordinate * TILES + tile


@compiled
def to_tiles(image: np.ndarray, compactness: float, colours: np.ndarray) -> Tiles:
    """Stretch the image to its full range, convert it to Lab and divide by `compactness`."""
    height, width, _ = image.shape
    down, across = -(-height // BLOCK_SIDE), -(-width // BLOCK_SIDE)
    linear = linear_light(image)
    stride = across * BLOCK_SIDE
    rgb, lab = aligned(3 * stride, np.float64), aligned(6 * stride, np.float32)
    for y in range(down * BLOCK_SIDE):
        if y < height:
            for x in range(width):
                for channel in range(3):
                    value = item(image, (y * width + x) * 3 + channel)
                    store(rgb, channel * stride + x, item(linear, value))
            for plane in range(0, 3 * stride, stride):
                for x in range(width, stride):
                    store(rgb, plane + x, item(rgb, plane + width - 1))
            to_lab(rgb, lab, stride, 1 / compactness)
        for x in range(0, stride, SIDE):
            tile, place = locate(y, x, across)
            for channel in range(3):
                pixels = load(lab, channel * stride + x, SIDE)
                store(colours, (tile * 3 + channel) * AREA + place, pixels)

    boxes = aligned(down * across * BOXES, np.float32)
    middles = aligned(down * across * TILES * FIELDS, np.float32)
    inside = aligned(down * across * TILES, np.int64)
    tiles = Tiles(colours, boxes, middles, inside, height, width, down, across)
    _measure_tiles(tiles)
    return tiles


@compiled
def _measure_tiles(tiles: Tiles) -> None:
    """Fill in the rest of `tiles`, and make each colour an offset from the middle of its box."""
    ends = aligned(2 * SIDE, np.float32)
    for top in range(0, tiles.down * BLOCK_SIDE, SIDE):
        for left in range(0, tiles.across * BLOCK_SIDE, SIDE):
            tile, _ = locate(top, left, tiles.across)
            for channel in range(3):
                plane = (tile * 3 + channel) * AREA
                low, high = _range(tiles.colours, plane, ends)
                middle = _store_range(tiles.boxes, box_offset(tile, channel), low, high)
                store(tiles.colours, plane, load(tiles.colours, plane, AREA) - middle)
            y = _store_range(tiles.boxes, box_offset(tile, Y), top, top + SIDE - 1)
            x = _store_range(tiles.boxes, box_offset(tile, X), left, left + SIDE - 1)
            store(tiles.middles, tile * FIELDS, full(FIELDS, 0, np.float32))
            for axis in range(X + 1):
                middle = item(tiles.boxes, box_offset(tile, axis))
                store(tiles.middles, tile * FIELDS + axis, middle)
            in_rows = bits(load(DOWN, 0, AREA) + y < tiles.height)
            store(tiles.inside, tile, in_rows & bits(load(ACROSS, 0, AREA) + x < tiles.width))


@inlined
def _store_range(boxes: np.ndarray, at: int, low: float, high: float) -> float:
    """Store a middle and a half-width, and return the middle."""
    store(boxes, at, (low + high) / 2)
    store(boxes, at + RADII, (high - low) / 2)
    return item(boxes, at)


@inlined
def _range(colours: np.ndarray, plane: int, ends: np.ndarray) -> tuple[float, float]:
    lows = highs = load(colours, plane, SIDE)
    for y in range(1, SIDE):
        row = load(colours, plane + y * SIDE, SIDE)
        lows, highs = where(row < lows, row, lows), where(highs < row, row, highs)
    store(ends, 0, lows)
    store(ends, SIDE, highs)
    low, high = ends[0], ends[SIDE]
    for x in range(1, SIDE):
        low = ends[x] if ends[x] < low else low
        high = ends[SIDE + x] if high < ends[SIDE + x] else high
    return low, high
