"""Give each pixel of a block to its nearest centre. Lanes are pixels here."""

from typing import Any

import numpy as np

from ..jit import compiled, inlined
from .centres import COLUMN, FIELDS, ROW
from .rivals import BASE, GROUP, OUTSIDE, TERMS, Metric, read_fields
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
    store,
    where,
)
from .tiles import ACROSS, AREA, DOWN, HALF_TILE, SIDE, TILES, A, B, L, X, Y

_CACHE_LINE = 16  # float32s
# AVX-512's registers hold a whole tile from its first rival to its last. Smaller ones take a strip
# of it at a time, and its best scores and labels wait in memory.
_IN_REGISTERS = HAS_AVX512
_STRIP, _ROWS = (AREA, 2 * SIDE) if _IN_REGISTERS else (2 * SIDE, SIDE)
_REPEATS = _STRIP // _ROWS  # scores along x repeat every row
_UNSCORED = AREA


@compiled
def room_for_scores() -> np.ndarray:
    """A tile's best scores, and at `_UNSCORED` the infinities that its first rival reads.

    Were they read from one fixed place, LLVM would use masked stores, which are slow on AMD.
    """
    scores = aligned(_UNSCORED + AREA, np.float32)
    for at in range(scores.size):
        store(scores, at, np.inf)
    return scores


@compiled
def assign(
    colours: np.ndarray,
    boxes: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    metric: Metric,
    terms: np.ndarray,
    rivals: np.ndarray,
    scores: np.ndarray,
    before: np.ndarray,
    labels: np.ndarray,
) -> None:
    """The lowest score wins, and on a tie the first centre. `before` gets the old labels."""
    for tile in range(TILES):
        start = tile * AREA
        for line in range(0, 3 * AREA, _CACHE_LINE):
            prefetch(colours, 3 * (start + 2 * AREA) + line)
        winners = load(labels, start, _STRIP)
        store(before, start, load(labels, start, AREA))
        best, so_far = filled(load(scores, 0, _STRIP), np.inf), _UNSCORED
        group = 0
        while group * GROUP < near.size:
            waiting = np.int64(item(rivals, group * TILES + tile))
            while waiting:
                index = group * GROUP + lowest_bit(waiting)
                waiting &= waiting - 1
                cluster, own = item(near, index), read_fields(terms, index * TERMS + tile, TILES)
                spatial = repeated(fma(load(ACROSS, 0, _ROWS), own[X], own[BASE]), _REPEATS)
                spatial = fma(load(DOWN, 0, _STRIP), own[Y], spatial)
                for place in range(0, AREA, _STRIP):
                    score = _with_colour(spatial, colours, 3 * start + place, own)
                    if own[OUTSIDE] > -HALF_TILE:
                        reached = _in_window(boxes, tile, place, centres, cluster, metric)
                        score = where(reached, score, filled(score, np.inf))
                    if not _IN_REGISTERS:
                        best = load(scores, so_far + place, _STRIP)
                        winners = load(labels, start + place, _STRIP)
                    wins = score < best
                    best, winners = where(wins, score, best), where(wins, cluster, winners)
                    if not _IN_REGISTERS:
                        store(scores, place, best)
                        store(labels, start + place, winners)
                    spatial += own[Y] * np.float32(_STRIP // SIDE)
                so_far = 0
            group += 1
        if _IN_REGISTERS:
            store(labels, start, winners)


@inlined
def _with_colour(score: Any, colours: np.ndarray, at: int, terms: Any) -> Any:
    score = fma(load(colours, at + L * AREA, _STRIP), terms[L], score)
    score = fma(load(colours, at + A * AREA, _STRIP), terms[A], score)
    return fma(load(colours, at + B * AREA, _STRIP), terms[B], score)


@inlined
def _in_window(
    boxes: np.ndarray, tile: int, place: int, centres: np.ndarray, cluster: int, metric: Metric
) -> Any:
    y = item(boxes, Y * TILES + tile) - item(centres, cluster * FIELDS + ROW)
    x = item(boxes, X * TILES + tile) - item(centres, cluster * FIELDS + COLUMN)
    in_rows = magnitude(load(DOWN, place, _STRIP) + y) <= metric.reach_y
    return in_rows & (magnitude(load(ACROSS, 0, _STRIP) + x) <= metric.reach_x)
