"""The layout in which k-means reads an image: 8x8 tiles, in blocks of 4x4 tiles.

A tile's pixels fill one 64-lane vector, and a block's tiles fill one 16-lane vector. Blocks, the
tiles of a block and the pixels of a tile all run in reading order. Each tile has a bounding box
in the five coordinates, and colours are stored as offsets from its middle.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .colour import linear_light, to_lab
from .simd import aligned, item, load, split, store, where

SIDE = 8
AREA = SIDE * SIDE
TILES_ACROSS = 4
TILES = TILES_ACROSS * TILES_ACROSS
BLOCK_SIDE = TILES_ACROSS * SIDE
BLOCK_AREA = BLOCK_SIDE * BLOCK_SIDE

L, A, B, Y, X = range(5)  # a pixel's coordinates
RADII = 5 * TILES  # a block's boxes: the middles by (coordinate, tile), then the half-widths
BOXES = 2 * RADII

HALF_TILE = np.float32((SIDE - 1) / 2)
# Each pixel's offset from the middle of its tile.
DOWN, ACROSS = np.indices((SIDE, SIDE), np.float32).reshape(2, AREA) - HALF_TILE


class Tiles(NamedTuple):
    colours: np.ndarray  # flat (block, tile, channel, pixel); NaN outside the image
    boxes: np.ndarray  # flat (block, BOXES)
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
    block, tile = split(tile, TILES)
    return block * BOXES + coordinate * TILES + tile


@compiled
def to_tiles(image: np.ndarray, compactness: float) -> Tiles:
    """Stretch the image to its full range, convert it to Lab and divide by `compactness`."""
    height, width, _ = image.shape
    down, across = -(-height // BLOCK_SIDE), -(-width // BLOCK_SIDE)
    colours = aligned(down * across * 3 * BLOCK_AREA, np.float32)
    linear = linear_light(image)
    stride = across * BLOCK_SIDE
    rgb = aligned(3 * stride, np.float64)
    lab = aligned(3 * stride, np.float32)
    for y in range(down * BLOCK_SIDE):
        inside = width if y < height else 0
        for x in range(inside):
            for channel in range(3):
                value = item(image, (y * width + x) * 3 + channel)
                store(rgb, channel * stride + x, item(linear, value))
        to_lab(rgb, lab, inside, stride, 1 / compactness)
        for channel in range(3):
            for x in range(inside, stride):
                store(lab, channel * stride + x, np.nan)
            for x in range(0, stride, SIDE):
                tile, place = locate(y, x, across)
                pixels = load(lab, channel * stride + x, SIDE)
                store(colours, (tile * 3 + channel) * AREA + place, pixels)
    return Tiles(colours, _box_and_centre(colours, down, across), height, width, down, across)


@compiled
def _box_and_centre(colours: np.ndarray, down: int, across: int) -> np.ndarray:
    boxes = aligned(down * across * BOXES, np.float32)
    ends = aligned(2 * SIDE, np.float32)
    for top in range(0, down * BLOCK_SIDE, SIDE):
        for left in range(0, across * BLOCK_SIDE, SIDE):
            tile, _ = locate(top, left, across)
            for channel in range(3):
                plane = (tile * 3 + channel) * AREA
                low, high = _range(colours, plane, ends)
                middle = _store_range(boxes, box_offset(tile, channel), low, high)
                store(colours, plane, load(colours, plane, AREA) - middle)
            _store_range(boxes, box_offset(tile, Y), top, top + SIDE - 1)
            _store_range(boxes, box_offset(tile, X), left, left + SIDE - 1)
    return boxes


@inlined
def _store_range(boxes: np.ndarray, at: int, low: float, high: float) -> Any:
    store(boxes, at, (low + high) / 2)
    store(boxes, at + RADII, (high - low) / 2)
    return item(boxes, at)


@inlined
def _range(colours: np.ndarray, plane: int, ends: np.ndarray) -> tuple[float, float]:
    # NaN never compares less, and if any of a tile is in the image then its first pixel is.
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
