"""Which centres could win a pixel in which of a block's tiles. Each lane is a tile here.

A tile's current centre h is the one that has its middle pixel. Another centre c scores, at pixel p,

    (|p - c|^2 - |p - h|^2) / 2  =  (h - c) . (p - (h + c) / 2),

which is linear in p. So it is a base, at the middle of the tile, plus a slope times p's offset in
each coordinate. Those six terms are worked out here. If the score is positive at every corner of
the tile's bounding box, c loses every pixel to h. Otherwise it is one of the tile's candidates.
"""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, ROW
from .grids import Grid
from .simd import (
    SPARE,
    WORD,
    Vector,
    align_stack,
    aligned,
    bits,
    fma,
    full,
    full_like,
    item,
    load,
    magnitude,
    store,
    transposed,
    where,
)
from .tiles import (
    AREA,
    BLOCK_SIDE,
    BOXES,
    FIELDS,
    HALF_TILE,
    RADII,
    SIDE,
    TILES,
    A,
    B,
    L,
    Tiles,
    X,
    Y,
)
from .windows import span_table

BASE = 5  # a centre's terms are its slopes along L, A, B, Y and X, then this
TERMS = (BASE + 1) * TILES
NO_CENTRE = -1

_MIDDLE_PIXEL = (SIDE + 1) * (SIDE // 2)
_ALL_FIELDS = TILES * FIELDS  # of a block's current centres
_WIDER = 1.001  # than the box, so that a centre which ties at a corner is a candidate


class Candidates(NamedTuple):
    """Those of one block. A centre's index is its place in `near`."""

    near: np.ndarray  # the clusters whose windows meet the block
    current: np.ndarray  # each tile's current centre, or NO_CENTRE if its window cuts the tile
    terms: np.ndarray  # flat (index, term, tile)
    windows: np.ndarray  # flat (index, 2): a bit for each row, then each column, in the window
    by_centre: np.ndarray  # for each index, a bit for each tile where it is a candidate
    by_tile: np.ndarray  # the same transposed, flat (index // WORD, tile): bit `index % WORD`
    row_spans: np.ndarray  # see `span_table`; the same for every block
    column_spans: np.ndarray


@inlined
def empty_candidates(grid: Grid) -> Candidates:
    clusters = grid.rows * grid.columns
    return Candidates(
        aligned(clusters + SPARE, np.int32),
        aligned(TILES, np.int32),
        aligned((clusters + 1) * TERMS, np.float32),
        aligned(2 * clusters, np.uint32),
        aligned(clusters + WORD, np.int16),
        aligned(clusters + TILES, np.int64),
        span_table(grid.reach_y, ROW),
        span_table(grid.reach_x, COLUMN),
    )


@compiled
def find_candidates(
    tiles: Tiles,
    labels: np.ndarray,
    block: int,
    grid: Grid,
    centres: np.ndarray,
    near_count: int,
    found: Candidates,
) -> int:
    """Fill in the rest of `found`, given the first `near_count` centres of `found.near`.

    Return a bit for each tile that is contested. Any other is wholly its current centre's.
    """
    align_stack()
    box = block * BOXES
    middle, radii = _load_coordinates(tiles.boxes, box), _load_coordinates(tiles.boxes, box + RADII)
    top = int(item(tiles.boxes, box + Y * TILES) - HALF_TILE)
    left = int(item(tiles.boxes, box + X * TILES) - HALF_TILE)
    weight = np.float32(max(grid.step_y, grid.step_x) ** 2)  # of squared colour, in squared pixels
    current, slack = _find_current(labels, block, grid, centres, middle, found)

    contested = bits(load(found.current, 0, TILES) < 0)
    for index in range(near_count):
        at = item(found.near, index) * FIELDS
        base = full(TILES, 0, np.float32)
        # Written out, since LLVM leaves a loop of this size rolled, and its vectors in memory.
        light, base = _along(current[L], middle[L], item(centres, at + L), weight, base)
        a, base = _along(current[A], middle[A], item(centres, at + A), weight, base)
        b, base = _along(current[B], middle[B], item(centres, at + B), weight, base)
        y, base = _along(current[Y], middle[Y], item(centres, at + Y), 1, base)
        x, base = _along(current[X], middle[X], item(centres, at + X), 1, base)
        terms = light, a, b, y, x, base
        spread = slack  # the most that the score can fall below its base within the box
        for axis in range(X + 1):
            spread = fma(magnitude(terms[axis]), radii[axis] * _WIDER, spread)
        for term in range(BASE + 1):
            store(found.terms, index * TERMS + term * TILES, terms[term])

        rows = item(found.row_spans, int(item(centres, at + ROW)) - top + grid.reach_y)
        columns = item(found.column_spans, int(item(centres, at + COLUMN)) - left + grid.reach_x)
        store(found.windows, 2 * index, rows)  # the low 32 bits
        store(found.windows, 2 * index + 1, columns)
        could_win = bits(base < spread) & (rows & columns) >> BLOCK_SIDE
        store(found.by_centre, index, could_win)
        contested |= could_win

    store(found.by_centre, near_count, full(WORD, 0, np.int16))
    for word in range(-(-near_count // WORD)):
        masks = load(found.by_centre, word * WORD, WORD)
        for tile in range(TILES - 1, -1, -1):  # doubling brings each bit to the sign in turn
            store(found.by_tile, word * TILES + tile, bits(masks < 0))
            masks += masks
    return contested


@inlined
def _along(
    current: Vector, middle: Vector, centre: float, weight: float, base: Vector
) -> tuple[Vector, Vector]:
    """The slope along one coordinate, and `base` plus that coordinate's part of it."""
    gap = current - centre
    slope = gap * weight
    return slope, fma(slope, fma(gap, 0.5, middle - current), base)


@inlined
def _find_current(
    labels: np.ndarray,
    block: int,
    grid: Grid,
    centres: np.ndarray,
    middle: tuple[Vector, ...],
    found: Candidates,
) -> tuple[tuple[Vector, ...], Vector]:
    """Fill `found.current`. Return the centres' coordinates, and the slack in ruling others out.

    The slack is 0, so a current centre, which scores 0, is not its own tile's candidate. But where
    its window cuts the tile the slack is infinite: it rules nothing out, and is a candidate too.
    """
    table = found.terms  # not yet in use
    for tile in range(TILES):
        cluster = item(labels, (block * TILES + tile) * AREA + _MIDDLE_PIXEL)
        store(found.current, tile, cluster)
        store(table, tile * FIELDS, load(centres, cluster * FIELDS, FIELDS))
    store(table, 0, transposed(load(table, 0, _ALL_FIELDS), FIELDS))
    far_y = magnitude(load(table, ROW * TILES, TILES) - middle[Y]) + HALF_TILE
    far_x = magnitude(load(table, COLUMN * TILES, TILES) - middle[X]) + HALF_TILE
    covers = (far_y <= grid.reach_y) & (far_x <= grid.reach_x)
    clusters = load(found.current, 0, TILES)
    store(found.current, 0, where(covers, clusters, full_like(clusters, NO_CENTRE)))
    return _load_coordinates(table, 0), where(covers, 0, full_like(far_y, np.inf))


@inlined
def _load_coordinates(table: np.ndarray, at: int) -> tuple[Vector, ...]:
    """Five vectors, from a table that is flat (coordinate, tile)."""
    return (
        load(table, at, TILES),
        load(table, at + TILES, TILES),
        load(table, at + 2 * TILES, TILES),
        load(table, at + 3 * TILES, TILES),
        load(table, at + 4 * TILES, TILES),
    )
