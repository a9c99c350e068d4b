"""SLIC for a whole batch in a few torch operations, none of which reads a value back.

K-means runs on shrunk images, where each pixel chooses among the centres of the nine seeds around
it. Then each full-size pixel chooses among the labels of the four shrunk pixels around it. Nothing
joins stray pieces to their neighbours, so a superpixel need not be connected.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_ROUNDS = 3
_STEP = 4  # shrunk pixels from one seed to the next
_SEEDS = 0.75  # over q, since scikit-image's SLIC ends with fewer superpixels than it is asked for
_COMPACTNESS = 10
_MEMORY = 400e6  # bytes; a larger batch is segmented in parts
_BYTES = 48  # for each pixel and candidate

# Lab, as a linear function of sRGB values from 0 to 1: a least-squares fit to photographs.
_TO_LAB = (26, 70, 5), (98, -146, 48), (44, 88, -132)


class _Level(NamedTuple):
    """What depends only on the sizes. Pixels are flat."""

    size: tuple[int, int]
    places: Tensor  # (1, 2, pixels), in steps between seeds
    candidates: Tensor  # (1, n, pixels): the seeds, or the shrunk pixels, around each pixel


def batched_slic(rgb: Tensor, span: Tensor, q: int) -> Tensor:
    """`(B, H, W)` int16 labels from 1. `span`, `(3, 1, 1)`, is each channel's black to white."""
    height, width = rgb.shape[2:]
    step = max(1, height * width / (_SEEDS * q)) ** 0.5
    grid = max(1, round(height / step)), max(1, round(width / step))
    shrunk, full, to_lab = _levels((height, width), grid, rgb.device)
    to_lab = to_lab / span.view(3)
    most = int(_MEMORY / _BYTES / max(shrunk.candidates.numel(), full.candidates.numel()))
    parts = rgb.chunk(-(-len(rgb) // max(1, most)))
    labels = [_segment(part, to_lab, shrunk, full, grid[0] * grid[1]) for part in parts]
    return torch.cat(labels).view(-1, height, width).add_(1)


def _segment(rgb: Tensor, to_lab: Tensor, shrunk: _Level, full: _Level, seeds: int) -> Tensor:
    count = len(rgb)
    colours = to_lab @ rgb.flatten(2).float()
    small = F.interpolate(colours.view(rgb.shape), shrunk.size, mode="bilinear", antialias=True)
    # A last row of ones counts each centre's pixels.
    points = F.pad(_points(small.flatten(2), shrunk), (0, 0, 0, 1), value=1)
    around = shrunk.candidates.expand(count, -1, -1)
    labels = around[:, 4:5]
    for _ in range(_ROUNDS):
        sums = points.new_full((count, 6, seeds), 1e-9)
        sums.scatter_add_(2, labels.expand_as(points), points)
        centres = sums[:, :5] / sums[:, 5:]
        labels = _nearest(points[:, :5], centres, around)
    around = labels[:, 0, full.candidates[0]]
    return _nearest(_points(colours, full), centres, around).short()


def _points(colours: Tensor, level: _Level) -> Tensor:
    return torch.cat([colours, level.places.expand(len(colours), -1, -1)], 1)


def _nearest(points: Tensor, centres: Tensor, candidates: Tensor) -> Tensor:
    """The nearest of each pixel's candidates, `(B, 1, pixels)`."""
    shape = *points.shape[:2], *candidates.shape[1:]
    near = centres[:, :, None].expand(*shape[:3], -1).gather(3, candidates[:, None].expand(shape))
    distances = torch.linalg.vector_norm(near.sub_(points[:, :, None]), dim=1)
    return candidates.gather(1, distances.min(1, keepdim=True).indices)


@lru_cache(maxsize=16)
def _levels(
    size: tuple[int, int], grid: tuple[int, int], device: torch.device
) -> tuple[_Level, _Level, Tensor]:
    def level(size: tuple[int, int], coarser: tuple[int, int], reach: list[float]) -> _Level:
        middles = [(torch.arange(extent, device=device) + 0.5) / extent for extent in size]
        places = torch.meshgrid(middles[0] * grid[0], middles[1] * grid[1], indexing="ij")
        rows, columns = (
            torch.stack([at * cells + by for by in reach]).long().clamp(0, cells - 1)
            for at, cells in zip(middles, coarser, strict=True)
        )
        candidates = rows[:, None, :, None] * coarser[1] + columns[:, None]
        flat = 1, -1, size[0] * size[1]
        return _Level(size, torch.stack(places).float().view(flat), candidates.view(flat))

    small = min(size[0], _STEP * grid[0]), min(size[1], _STEP * grid[1])
    to_lab = torch.tensor(_TO_LAB, dtype=torch.float32, device=device) / _COMPACTNESS
    return level(small, grid, [-1, 0, 1]), level(size, small, [-0.5, 0.5]), to_lab
