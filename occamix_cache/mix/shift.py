"""Move pasted parts to where they hide little of the image's own object."""

import torch
import torch.nn.functional as F
from torch import Tensor

CANDIDATES = 8  # offsets tried for each image
REACH = 0.35  # the largest offset, as a share of the image's side
_KEEPING = 2  # the worth of keeping the parts in the frame, against the attention that they hide
_SCORED_SIDE = 32  # pixels along a side at which offsets are scored


def choose_offsets(masks: Tensor, attention: Tensor, candidates: Tensor) -> Tensor:
    """For each mask, the best of `candidates`, `(n, 2)`, given the attention that it would hide."""
    step = max(1, min(masks.shape[1:]) // _SCORED_SIDE)
    masks = masks[:, ::step, ::step]
    above = attention.float() - attention.amin((1, 2), keepdim=True) + 1e-6
    density = F.interpolate(above[:, None], masks.shape[1:], mode="bilinear")[:, 0]
    density /= density.mean((1, 2), keepdim=True)

    each = candidates.div(step, rounding_mode="trunc").repeat_interleave(len(masks), 0)
    moved = shifted(masks.repeat(len(candidates), 1, 1), each).unflatten(0, (len(candidates), -1))
    areas = moved.sum((2, 3))
    hidden = (moved * density).sum((2, 3)) / (areas + 1)
    kept = areas / (masks.sum((1, 2)) + 1)
    return candidates[(hidden - _KEEPING * kept).argmin(0)]


def shifted(planes: Tensor, offsets: Tensor) -> Tensor:
    """`(B, ..., H, W)`, each moved down and right by its offset.

    A mask is false where it has moved away. Pixels repeat their border there.
    """
    for axis, offset in zip((-2, -1), offsets.T, strict=True):
        extent = planes.shape[axis]
        shape = [len(planes), *[1] * (planes.ndim - 1)]
        shape[axis] = extent
        source = (torch.arange(extent, device=planes.device) - offset[:, None]).view(shape)
        inside = source.clamp(0, extent - 1)
        planes = planes.gather(axis, inside.expand_as(planes))
        if planes.dtype == torch.bool:
            planes = planes & (inside == source)
    return planes
