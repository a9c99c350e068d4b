"""The 4-connected regions of a flat raster, found from its runs of equal pixels."""

from typing import NamedTuple

import numpy as np

from ..jit import compiled, inlined
from .simd import SPARE, WORD, append_set_bits, bits, count_bits, item, load, select, split, store

BORDER = 0  # the value all round the image, with one such pixel between each row and the next


class Regions(NamedTuple):
    """Runs and regions are numbered in reading order. Each run of the border is a region too."""

    run_starts: np.ndarray  # run i is the pixels from run_starts[i] up to run_starts[i + 1]
    of_run: np.ndarray  # each run's region
    starts: np.ndarray  # each region's first pixel
    sizes: np.ndarray  # in pixels


@compiled
def find_regions(raster: np.ndarray, stride: int, end: int) -> Regions:
    """The image's rows lie from `stride` up to `end`. Two words of border must follow them."""
    # Mark, a bit to a pixel, where each run starts, and where it first lies under an equal run.
    words = end // WORD + 1
    edges, contacts = np.empty(words, np.int64), np.empty(words, np.int64)
    runs_before = np.empty(words, np.int32)
    run_count = contact_count = 0
    for word in range(words):
        at = stride + word * WORD
        here = load(raster, at, WORD)
        edge = bits(here != load(raster, at - 1, WORD))
        touching = bits(here != BORDER) & ~bits(here != load(raster, at - stride, WORD))
        contact = touching & (edge | ~touching << 1 | 1)
        store(edges, word, edge)
        store(contacts, word, contact)
        store(runs_before, word, run_count)
        run_count += count_bits(edge)
        contact_count += count_bits(contact)

    # The last run is the closing border, which only marks where the one before it ends.
    parents = np.empty(run_count - 1, np.int32)
    _join_runs(parents, edges, runs_before, _set_bits(contacts, contact_count, 0), stride)
    return _number_regions(parents, _set_bits(edges, run_count, stride))


@compiled
def _set_bits(words: np.ndarray, total: int, base: int) -> np.ndarray:
    """`base` plus the position of each of the `total` set bits."""
    positions, count = np.empty(total + SPARE, np.int32), 0
    for word in range(words.size):
        count = append_set_bits(positions, count, item(words, word), base + word * WORD)
    return positions[:total]


@compiled
def _join_runs(
    parents: np.ndarray,
    edges: np.ndarray,
    runs_before: np.ndarray,
    contacts: np.ndarray,
    stride: int,
) -> None:
    """Make `parents` a union-find forest, with each region's first run as its root.

    Most runs touch only one run above, and just take its parent. The others need a union.
    """
    for run in range(parents.size):
        store(parents, run, run)
    unions, count = np.empty(2 * contacts.size + 2, np.int32), 0
    last_run = last_parent = -1
    for index in range(contacts.size):
        pixel = item(contacts, index)
        run = _run_at(edges, runs_before, pixel)
        parent = item(parents, _run_at(edges, runs_before, pixel - stride))
        store(parents, run, parent)
        store(unions, count, parent)
        store(unions, count + 1, last_parent)
        count += 2 * ((run == last_run) & (parent != last_parent))
        last_run, last_parent = run, parent
    for index in range(0, count, 2):
        one, other = _root(parents, item(unions, index)), _root(parents, item(unions, index + 1))
        store(parents, max(one, other), min(one, other))


@compiled
def _number_regions(parents: np.ndarray, run_starts: np.ndarray) -> Regions:
    of_run = parents  # replaced in order, so a run's parent already holds its region
    starts, sizes = np.empty(parents.size + 1, np.int32), np.zeros(parents.size, np.int32)
    count = 0
    for run in range(parents.size):
        start, parent = item(run_starts, run), item(parents, run)
        region = select(parent == run, count, item(of_run, parent))
        store(of_run, run, region)
        store(sizes, region, item(sizes, region) + item(run_starts, run + 1) - start)
        store(starts, count, start)
        count += parent == run
    return Regions(run_starts, of_run, starts[:count], sizes[:count])


@inlined
def _run_at(edges: np.ndarray, runs_before: np.ndarray, pixel: int) -> int:
    """`pixel` counts from the image's first."""
    word, bit = split(pixel, WORD)
    return item(runs_before, word) + count_bits(item(edges, word) << WORD - 1 - bit) - 1


@inlined
def _root(parents: np.ndarray, run: int) -> int:
    while item(parents, run) != run:
        store(parents, run, item(parents, item(parents, run)))
        run = item(parents, run)
    return run
