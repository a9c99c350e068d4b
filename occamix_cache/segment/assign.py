"""Give each pixel of a block to its nearest centre. Each lane is a pixel here."""

import numpy as np

from ..jit import compiled, inlined
from .candidates import BASE, NO_CENTRE, TERMS, Candidates
from .moves import TILE_ROWS, Moves
from .simd import (
    HAS_AVX512,
    WORD,
    Vector,
    aligned,
    bits,
    fma,
    full,
    full_like,
    item,
    load,
    lowest_bit,
    opaque,
    repeated,
    split,
    store,
    where,
)
from .tiles import AREA, BLOCK_AREA, HALF_TILE, SIDE, TILES, TILES_ACROSS, Tiles, X, Y

# AVX-512's registers hold a tile's colours, best scores and labels. Smaller ones hold only the
# scores and labels, of half a tile.
_COLOURS_IN_REGISTERS = HAS_AVX512
_LANES = AREA if _COLOURS_IN_REGISTERS else AREA // 2
_ROWS = _LANES // SIDE
_ACROSS = 256 * AREA  # where the second part of `offset_table` starts
_TINY = np.finfo(np.float32).tiny


@compiled
def offset_table() -> np.ndarray:
    """Pixels' offsets from the middle of a tile, with NaN outside a window so that they never win.

    It is looked up by a byte, with a bit for each of the tile's rows (or columns) in the window:
    first (byte, pixel) for the offsets down, then (byte, column) for the offsets across.
    """
    table = aligned(256 * (AREA + SIDE), np.float32)
    for first in range(SIDE):
        for last in range(first, SIDE):
            byte = (2 << last) - (1 << first)
            for line in range(SIDE):
                offset = line - HALF_TILE if first <= line <= last else np.nan
                store(table, byte * AREA + line * SIDE, full(SIDE, offset, np.float32))
                store(table, _ACROSS + byte * SIDE + line, offset)
    return table


@compiled
def assign(
    tiles: Tiles,
    labels: np.ndarray,
    block: int,
    stale_tiles: int,
    found: Candidates,
    near_count: int,
    offsets: np.ndarray,
    moves: Moves,
) -> None:
    """Label the tiles whose bits are set in `stale_tiles`, and note the changes in `moves`.

    The lowest score wins, and on a tie the earlier cluster. A pixel in no window keeps its label.
    """
    store(moves.changed, 0, full(TILE_ROWS, 0, np.uint8))
    while stale_tiles:
        tile = lowest_bit(stale_tiles)
        stale_tiles &= stale_tiles - 1
        for place in range(0, AREA, _LANES):
            pixel = tile * AREA + place
            winners = load(labels, block * BLOCK_AREA + pixel, _LANES)
            best = full(_LANES, np.inf, np.float32)
            word = 0
            while word * WORD < near_count:
                mask = item(found.by_tile, word * TILES + tile)
                while mask:
                    index = word * WORD + lowest_bit(mask)
                    mask &= mask - 1
                    score = _score(tiles, block, tile, place, found, index, offsets)
                    wins = score < best
                    best = where(wins, score, best)
                    winners = where(wins, item(found.near, index), winners)
                word += 1

            current = item(found.current, tile)
            if current != NO_CENTRE:  # it scores 0, which only an earlier cluster may equal
                to_beat = where(winners < current, _TINY, full_like(best, 0))
                winners = where(best < to_beat, winners, full_like(winners, current))

            old = load(labels, block * BLOCK_AREA + pixel, _LANES)
            store(labels, block * BLOCK_AREA + pixel, winners)
            store(moves.old_labels, pixel, old)
            changed = bits(winners != old) & item(tiles.inside, block * TILES + tile) >> place
            for row in range(_ROWS):
                store(moves.changed, pixel // SIDE + row, changed >> row * SIDE)


@inlined
def _score(
    tiles: Tiles,
    block: int,
    tile: int,
    place: int,
    found: Candidates,
    index: int,
    offsets: np.ndarray,
) -> Vector:
    """One candidate's score at the pixels of a tile from `place` on."""
    tile_y, tile_x = split(tile, TILES_ACROSS)
    rows = item(found.windows, 2 * index) >> tile_y * SIDE & 255
    columns = item(found.windows, 2 * index + 1) >> tile_x * SIDE & 255
    down = load(offsets, rows * AREA + place, _LANES)
    across = repeated(load(offsets, _ACROSS + columns * SIDE, SIDE), _ROWS)

    terms, at = found.terms, index * TERMS + tile
    score = fma(across, item(terms, at + X * TILES), item(terms, at + BASE * TILES))
    score = fma(down, item(terms, at + Y * TILES), score)
    colours = (block * TILES + tile) * 3 * AREA + place
    if not _COLOURS_IN_REGISTERS:
        colours = opaque(colours)  # or LLVM loads them ahead of the loop, only to spill them
    for channel in range(3):
        slope = item(terms, at + channel * TILES)
        score = fma(load(tiles.colours, colours + channel * AREA, _LANES), slope, score)
    return score
