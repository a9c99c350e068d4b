"""Count and look up the superpixels of a batch. Labels are flat here: `(B, pixels)`.

On the CPU a label indexes a table. An accelerator cannot tell us the highest label without a
wait, so there labels are sorted and searched.
"""

from functools import lru_cache

import torch
from torch import Tensor

from . import devices

NONE = -1  # in a list of chosen labels, a place that chooses nothing
_LARGEST = 0.5  # of the image: a larger segment is background
_MOST_PASTED = 0.75  # of the image, for mixers that take a number of superpixels
_SAMPLED_SIDE = 56  # areas are measured on about this many rows of pixels


@lru_cache(maxsize=16)
def sampled_pixels(size: torch.Size, device: torch.device) -> Tensor:
    """The flat indices of a regular sample of an image's pixels."""
    step = max(1, min(size) // _SAMPLED_SIDE)
    return torch.arange(size.numel(), device=device).view(size)[::step, ::step].flatten()


def is_foreground(labels: Tensor, areas: Tensor, total: int) -> Tensor:
    """Background is label 0, and any segment that covers more than half of the `total` pixels."""
    return labels.logical_and(areas <= _LARGEST * total)


def foreground(superpixels: Tensor) -> Tensor:
    """`is_foreground` for each pixel of `(B, H, W)` maps."""
    pixels = sampled_pixels(superpixels.shape[1:], superpixels.device)
    sample = superpixels.flatten(1).index_select(1, pixels)
    median = sample.sort().values[:, len(pixels) // 2, None]  # no other can cover more than half
    fits = is_foreground(median, (sample == median).sum(1, keepdim=True), len(pixels))
    return superpixels.logical_and(superpixels != median.masked_fill(fits, 0)[:, None])


def bounded(chosen: Tensor, areas: Tensor, total: int) -> Tensor:
    """`chosen`, with NONE for background and for all that would take the sum of areas too high."""
    counted = is_foreground(chosen, areas, total)
    fits = (areas * counted).cumsum(1) <= _MOST_PASTED * total
    return chosen.where(counted & fits, NONE)


def tabulate(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A table with a column for each superpixel, and maybe spare columns of no area.

    Gives the columns' labels, their areas in pixels, and the column of each pixel.
    """
    width = int(labels.max()) + 1 if devices.can_read(labels) else None
    if width is not None and width <= labels.shape[1]:
        names, columns = torch.arange(width).expand(len(labels), -1), labels.long()
    else:
        names = labels.sort().values
        columns = torch.searchsorted(names, labels)
    areas = torch.zeros(names.shape, device=labels.device).scatter_(1, columns, 1, reduce="add")
    return names, areas, columns


def among(labels: Tensor, chosen: Tensor) -> Tensor:
    """Whether each of `labels` is in the same row of `chosen`, `(B, n)`."""
    if devices.can_read(labels):
        # The last column takes NONE.
        table = torch.zeros(len(labels), int(labels.max()) + 2, dtype=torch.bool)
        table[torch.arange(len(labels))[:, None], chosen.long()] = True
        return table.gather(1, labels.long())
    ordered = chosen.sort().values
    places = torch.searchsorted(ordered, labels).clamp_(max=chosen.shape[1] - 1)
    return ordered.gather(1, places) == labels


def occurrences(labels: Tensor, others: Tensor) -> Tensor:
    """How often each of `labels`, `(rows, n)`, occurs in the same row of `others`, `(rows, m)`."""
    width = int(max(labels.max(), others.max())) + 1 if devices.can_read(labels) else None
    if width is not None and width <= 4 * others.shape[1]:
        table = torch.zeros(len(labels), width).scatter_(1, others.long(), 1, reduce="add")
        return table.gather(1, labels.long())
    ordered = others.sort().values
    ends = torch.searchsorted(ordered, labels, right=True, out_int32=True)
    return ends.sub_(torch.searchsorted(ordered, labels, out_int32=True)).float()
