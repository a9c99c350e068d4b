"""Move pasted parts to where they hide little of the image's own object."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import full_precision

CANDIDATES = 8  # offsets tried for each image
REACH = 0.35  # the largest offset, as a share of the image's side
_KEEPING = 2  # the worth of keeping the parts in the frame, against the attention that they hide
_SCORED_SIDE = 32  # pixels along a side at which offsets are scored


def choose_offsets(masks: Tensor, attention: Tensor, candidates: Tensor) -> Tensor:
    """For each mask, the best of `candidates`, `(n, 2)`, given the attention that it would hide."""
    step = max(1, min(masks.shape[1:]) // _SCORED_SIDE)
    masks = masks[:, ::step, ::step]
    above = attention.float() - attention.amin((1, 2), keepdim=True) + 1e-6
    with full_precision(above):
        density = F.interpolate(above[:, None], masks.shape[1:], mode="bilinear")[:, 0]
    density /= density.mean((1, 2), keepdim=True)

    each = candidates.div(step, rounding_mode="trunc").repeat_interleave(len(masks), 0)
    moved = shifted(masks.repeat(len(candidates), 1, 1), each).unflatten(0, (len(candidates), -1))
    areas = moved.sum((2, 3))
    hidden = (moved * density).sum((2, 3)) / (areas + 1)
    kept = areas / (masks.sum((1, 2)) + 1)
    return candidates[hidden.sub_(kept, alpha=_KEEPING).argmin(0)]


def shifted(planes: Tensor, offsets: Tensor) -> Tensor:
    """`(B, ..., H, W)`, each moved down and right by its offset, with zeros where it moved away."""
    height, width = planes.shape[-2:]
    framed = F.pad(planes, (1, 1, 1, 1))  # whatever lies outside reads this frame of zeros
    sources = torch.arange(1, max(height, width) + 1, device=planes.device) - offsets[:, :, None]
    rows = sources[:, 0, :height, None].clamp(0, height + 1)
    columns = sources[:, 1, None, :width].clamp(0, width + 1)
    pixels = columns.add(rows, alpha=width + 2).view(len(planes), *[1] * (planes.ndim - 3), -1)
    return framed.flatten(-2).gather(-1, pixels.expand(*planes.shape[:-2], -1)).view(planes.shape)
