"""Keep the clusters' sums up to date, by visiting only the pixels that changed cluster."""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .centres import BANKS, COUNT, SUMS
from .simd import (
    SPARE,
    WORD,
    aligned,
    append_byte,
    append_set_bits,
    bits,
    convert,
    item,
    load,
    pack,
    split,
    store,
)
from .tiles import ACROSS, AREA, BLOCK_AREA, DOWN, FIELDS, SIDE, TILES, A, B, L, Tiles, X, Y

TILE_ROWS = TILES * SIDE  # in a block

# What a pixel adds to its cluster's sums, apart from its colour and its tile's middle.
_PLACES = np.zeros((AREA, FIELDS), np.float32)
_PLACES[:, Y], _PLACES[:, X], _PLACES[:, COUNT] = DOWN, ACROSS, 1


class Moves(NamedTuple):
    """The pixels of one block that changed cluster. `assign` writes the first two arrays."""

    changed: np.ndarray  # flat (tile, row): a byte with a bit for each pixel that changed
    old_labels: np.ndarray  # flat (tile, pixel)
    rows: np.ndarray  # a list of the bytes of `changed` that are not 0
    pixels: np.ndarray  # a list of the pixels that changed


@inlined
def empty_moves() -> Moves:
    return Moves(
        aligned(TILE_ROWS, np.uint8),
        aligned(BLOCK_AREA, np.int32),
        aligned(TILE_ROWS + SPARE, np.int32),
        aligned(BLOCK_AREA + SPARE, np.int32),
    )


@compiled
def update_sums(
    tiles: Tiles, labels: np.ndarray, block: int, moves: Moves, sums: np.ndarray
) -> None:
    """Take each pixel that changed out of its old cluster's sums, and add it to its new one's."""
    zero = np.float32(0)
    for index in range(_list_pixels(moves)):
        pixel = item(moves.pixels, index)
        tile, place = split(pixel, AREA)
        colour = _colour(tiles, block * TILES + tile, place)
        offset = pack((*colour, zero, zero, zero, zero, zero))
        offset += load(_PLACES, place * FIELDS, FIELDS)
        share = convert(
            offset + load(tiles.middles, (block * TILES + tile) * FIELDS, FIELDS), np.float64
        )
        bank = split(index, BANKS)[1] * FIELDS
        old = item(moves.old_labels, pixel) * SUMS + bank
        new = item(labels, block * BLOCK_AREA + pixel) * SUMS + bank
        store(sums, old, load(sums, old, FIELDS) - share)
        store(sums, new, load(sums, new, FIELDS) + share)


@inlined
def _colour(tiles: Tiles, tile: int, place: int) -> tuple[float, float, float]:
    table, at = tiles.colours, tile * 3 * AREA + place
    return item(table, at + L * AREA), item(table, at + A * AREA), item(table, at + B * AREA)


@inlined
def _list_pixels(moves: Moves) -> int:
    """Few rows of a tile have any change, so those rows are listed first."""
    row_count = count = 0
    for first in range(0, TILE_ROWS, WORD):
        changed = bits(load(moves.changed, first, WORD) != 0)
        row_count = append_set_bits(moves.rows, row_count, changed, first)
    for index in range(row_count):
        row = item(moves.rows, index)
        count = append_byte(moves.pixels, count, np.int64(item(moves.changed, row)), row * SIDE)
    return count
