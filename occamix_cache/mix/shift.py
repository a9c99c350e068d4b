"""Move and shrink pasted parts, so that they hide little of the image's own object."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .devices import full_precision, send

_CANDIDATES = 8  # offsets tried for each image
_REACH = 0.35  # the largest offset, as a share of the image's side
_KEEPING = 2  # the worth of keeping the parts in the frame, against the attention that they hide
_SCORED_SIDE = 32  # pixels along a side at which offsets are scored
_SCALES = 0.55, 0.7, 0.85, 1.0
_MOST_HIDDEN = 0.1  # of an image's attention, by parts that fit


def candidate_offsets(draw: Callable[[int, int], Tensor], masks: Tensor) -> Tensor:
    """Random offsets `(n, 2)` that suit the masks, from a source of uniform numbers."""
    reach = _REACH * torch.tensor(masks.shape[1:], device="cpu")
    return send(((2 * draw(_CANDIDATES, 2) - 1) * reach).round().long(), masks.device)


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


def choose_places(masks: Tensor, attention: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Each mask's offset and scale: the largest scale at which it fits, or else the smallest.

    `attention` has the masks' shape.
    """
    step = max(1, min(masks.shape[1:]) // _SCORED_SIDE)
    count, tried = len(masks), len(_SCALES)
    masks, attention = (part[:, ::step, ::step].repeat(tried, 1, 1) for part in (masks, attention))
    scales = send(torch.tensor(_SCALES, device="cpu"), masks.device)
    shrunk = shifted(masks, candidates.new_zeros(len(masks), 2), scales.repeat_interleave(count))
    offsets = choose_offsets(shrunk, attention, candidates.div(step, rounding_mode="trunc"))
    hidden = (shifted(shrunk, offsets) * attention).sum((1, 2)) / attention.sum((1, 2))
    fits = hidden.view(tried, count).T < _MOST_HIDDEN
    largest = (fits * torch.arange(tried, device=masks.device)).amax(1)
    offsets = offsets.view(tried, count, 2)[largest, torch.arange(count, device=masks.device)]
    return offsets * step, scales[largest]


def shifted(planes: Tensor, offsets: Tensor, scales: Tensor | None = None) -> Tensor:
    """`(B, ..., H, W)`, each scaled about its centre, then moved down and right by its offset.

    Each pixel takes the nearest value, or zero where the plane has moved away.
    """
    height, width = planes.shape[-2:]
    framed = F.pad(planes, (1, 1, 1, 1))  # whatever lies outside reads this frame of zeros
    rows, columns = _sources(planes, offsets, scales)
    if scales is not None:
        rows, columns = rows.round().long(), columns.round().long()
    rows, columns = (rows + 1).clamp_(0, height + 1), (columns + 1).clamp_(0, width + 1)
    pixels = columns.add(rows, alpha=width + 2).view(len(planes), *[1] * (planes.ndim - 3), -1)
    return framed.flatten(-2).gather(-1, pixels.expand(*planes.shape[:-2], -1)).view(planes.shape)


def shifted_smoothly(planes: Tensor, offsets: Tensor, scales: Tensor) -> Tensor:
    """As `shifted`, for floats: values are interpolated, and the border is repeated outwards."""
    size, dtype = planes.shape[-2:], torch.promote_types(planes.dtype, torch.float32)
    rows, columns = (
        (sources * (2 / max(1, extent - 1)) - 1).clamp_(-1, 1).to(dtype)
        for sources, extent in zip(_sources(planes, offsets, scales), size, strict=True)
    )
    grid = torch.stack(torch.broadcast_tensors(columns, rows), -1)
    moved = F.grid_sample(
        planes.reshape(len(planes), -1, *size).to(dtype), grid, align_corners=True
    )
    return moved.view(planes.shape).to(planes.dtype)


def _sources(planes: Tensor, offsets: Tensor, scales: Tensor | None) -> tuple[Tensor, Tensor]:
    """Where each row and column comes from: `(B, H, 1)` and `(B, 1, W)`."""
    height, width = planes.shape[-2:]
    sources = torch.arange(max(height, width), device=planes.device) - offsets[:, :, None]
    rows, columns = sources[:, 0, :height, None], sources[:, 1, None, :width]
    if scales is None:
        return rows, columns
    y, x, scales = (height - 1) / 2, (width - 1) / 2, scales[:, None, None]
    return (rows - y) / scales + y, (columns - x) / scales + x
