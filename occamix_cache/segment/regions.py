"""The 4-connected regions of a flat raster, found from its runs of equal pixels."""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .simd import append_set_bits, bits, count_bits, item, load, split, store

WORD = 64  # pixels compared at once


class Regions(NamedTuple):
    """Runs are numbered in reading order, and a region is known by its first run."""

    starts: np.ndarray  # run i is the pixels from starts[i] up to starts[i + 1]
    following: np.ndarray  # the next run of the same region, or 0
    sizes: np.ndarray  # a region's pixels at its first run, and 0 at its other runs
    firsts: np.ndarray  # the first run of the run's region


@compiled
def find_regions(raster: np.ndarray, stride: int, end: int) -> Regions:
    """Rows lie from `stride` up to `end`, each closed by a wall pixel, with walls all round."""
    words = end // WORD + 1
    edges, runs_before = np.empty(words, np.int64), np.empty(words, np.int32)
    starts, joins = np.empty(end + 2 * WORD, np.int32), np.empty(end + 2 * WORD, np.int32)
    run_count = join_count = 0
    for word in range(words):
        at = stride + word * WORD
        here, above = load(raster, at, WORD), load(raster, at - stride, WORD)
        edges[word], runs_before[word] = bits(here != load(raster, at - 1, WORD)), run_count
        run_count = append_set_bits(starts, run_count, edges[word], at)
        # Where a run first lies under an equal one. Walls are 0, and pixels are negative.
        touching = bits(here < 0) & ~bits(here != above)
        join_count = append_set_bits(
            joins, join_count, touching & (edges[word] | ~touching << 1 | 1), at
        )
    run_count -= 1  # the last run is the closing wall

    firsts = np.empty(run_count, np.int32)
    for run in range(run_count):
        store(firsts, run, run)
    for index in range(join_count):
        pixel = item(joins, index) - stride
        lower = _first_run(firsts, _run_at(edges, runs_before, pixel))
        upper = _first_run(firsts, _run_at(edges, runs_before, pixel - stride))
        store(firsts, max(lower, upper), min(lower, upper))

    following, sizes = np.empty(run_count, np.int32), np.empty(run_count, np.int32)
    for run in range(run_count):
        first = item(firsts, item(firsts, run))  # earlier runs already name their first
        store(firsts, run, first)
        store(sizes, run, 0)
        store(sizes, first, item(sizes, first) + item(starts, run + 1) - item(starts, run))
        store(following, run, 0)
        store(following, run, item(following, first))
        store(following, first, run if run != first else 0)
    return Regions(starts, following, sizes, firsts)


@inlined
def _run_at(edges: np.ndarray, runs_before: np.ndarray, pixel: int) -> int:
    word, bit = split(pixel, WORD)
    return item(runs_before, word) + count_bits(item(edges, word) << WORD - 1 - bit) - 1


@inlined
def _first_run(parents: np.ndarray, run: int) -> int:
    """The root in a union-find forest. Two steps nearly always reach it, without a branch."""
    root = item(parents, item(parents, run))
    while item(parents, root) != root:
        store(parents, root, item(parents, item(parents, root)))
        root = item(parents, root)
    store(parents, run, root)
    return root
