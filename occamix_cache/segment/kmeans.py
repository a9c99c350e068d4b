"""SLIC's k-means over colour and position, a block of tiles at a time. Lanes are pixels here."""

from typing import Any

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, FIELDS, ROW, SUMS, average, seed, transfer
from .grids import Grid
from .rivals import BASE, GROUP, OUTSIDE, TERMS, Metric, find_rivals, keep_near
from .simd import (
    HAS_AVX512,
    aligned,
    filled,
    fma,
    item,
    load,
    lowest_bit,
    magnitude,
    prefetch,
    repeated,
    split,
    store,
    where,
)
from .tiles import (
    ACROSS,
    AREA,
    BLOCK_AREA,
    BLOCK_SIDE,
    BOXES,
    DOWN,
    HALF_TILE,
    SIDE,
    TILES,
    A,
    B,
    L,
    Tiles,
    X,
    Y,
)

ITERATIONS = 10
_CACHE_LINE = 16  # float32s
# The pixels scored at once: as many as the registers hold. Scores along x repeat every row.
_STRIP, _ROWS = (AREA, 2 * SIDE) if HAS_AVX512 else (2 * SIDE, SIDE)
_REPEATS = _STRIP // _ROWS


@compiled
def cluster(tiles: Tiles, grid: Grid, labels: np.ndarray) -> None:
    """Fill `labels`, which is flat (block, tile, pixel), with each pixel's cluster."""
    count = grid.rows * grid.columns
    step = max(grid.step_y, grid.step_x)
    metric = Metric(np.float32(step * step), np.float32(grid.reach_y), np.float32(grid.reach_x))
    sums, centres = aligned(count * SUMS, np.float64), aligned(count * FIELDS, np.float32)
    everyone = aligned(count, np.int32)
    for index in range(count):
        everyone[index] = index
    # Room for the steps to work in, allocated once.
    in_band, in_block = aligned(count, np.int32), aligned(count, np.int32)
    terms, rivals = aligned(count * TERMS, np.float32), aligned(count + TILES, np.uint32)
    before, moved = aligned(BLOCK_AREA, np.int32), aligned(BLOCK_AREA + AREA, np.int32)
    scratch = aligned(TILES * FIELDS, np.float64)

    seed(tiles, grid, labels, sums)
    for iteration in range(1, ITERATIONS):
        average(sums, centres, scratch)
        for row in range(tiles.down):
            band = keep_near(centres, ROW, row * BLOCK_SIDE, grid.reach_y, everyone, in_band)
            for column in range(tiles.across):
                block = row * tiles.across + column
                colours = tiles.colours[block * 3 * BLOCK_AREA :]
                boxes, after = tiles.boxes[block * BOXES :], labels[block * BLOCK_AREA :]
                near = keep_near(centres, COLUMN, column * BLOCK_SIDE, grid.reach_x, band, in_block)
                find_rivals(boxes, after, centres, near, metric, terms, rivals)
                _assign(colours, boxes, centres, near, metric, terms, rivals, before, after)
                if iteration < ITERATIONS - 1:
                    transfer(colours, boxes, before, after, sums, moved, scratch)


@compiled
def _assign(
    colours: np.ndarray,
    boxes: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    metric: Metric,
    terms: np.ndarray,
    rivals: np.ndarray,
    before: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Give each pixel of a block to the centre with the lowest score; on a tie, to the first."""
    for pixel in range(0, BLOCK_AREA, _STRIP):
        tile, place = split(pixel, AREA)
        plane = tile * 3 * AREA + place
        for line in range(0, 3 * _STRIP, _CACHE_LINE):
            prefetch(colours, 3 * (pixel + 2 * AREA) + line)
        lightness = load(colours, plane + L * AREA, _STRIP)
        red_green = load(colours, plane + A * AREA, _STRIP)
        yellow_blue = load(colours, plane + B * AREA, _STRIP)
        winners = load(labels, pixel, _STRIP)
        store(before, pixel, winners)
        best = filled(lightness, np.inf)
        group = 0
        while group * GROUP < near.size:
            waiting = np.int64(item(rivals, group * TILES + tile))
            while waiting:
                index = group * GROUP + lowest_bit(waiting)
                waiting &= waiting - 1
                cluster, at = item(near, index), index * TERMS + tile
                score = load(ACROSS, 0, _ROWS)
                score = fma(score, item(terms, at + X * TILES), item(terms, at + BASE * TILES))
                score = repeated(score, _REPEATS)
                score = fma(load(DOWN, place, _STRIP), item(terms, at + Y * TILES), score)
                score = fma(lightness, item(terms, at + L * TILES), score)
                score = fma(red_green, item(terms, at + A * TILES), score)
                score = fma(yellow_blue, item(terms, at + B * TILES), score)
                if item(terms, at + OUTSIDE * TILES) > -HALF_TILE:
                    reached = _in_window(boxes, pixel, centres, cluster, metric)
                    score = where(reached, score, filled(score, np.inf))
                wins = score < best
                best, winners = where(wins, score, best), where(wins, cluster, winners)
            group += 1
        store(labels, pixel, winners)


@inlined
def _in_window(
    boxes: np.ndarray, pixel: int, centres: np.ndarray, cluster: int, metric: Metric
) -> Any:
    tile, place = split(pixel, AREA)
    y = item(boxes, Y * TILES + tile) - item(centres, cluster * FIELDS + ROW)
    x = item(boxes, X * TILES + tile) - item(centres, cluster * FIELDS + COLUMN)
    in_rows = magnitude(load(DOWN, place, _STRIP) + y) <= metric.reach_y
    return in_rows & (magnitude(load(ACROSS, 0, _STRIP) + x) <= metric.reach_x)
