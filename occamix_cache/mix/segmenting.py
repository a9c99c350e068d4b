"""Superpixels for a batch that came without them, from images that may have been normalised."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..segment import slic
from . import devices
from .batched_slic import batched_slic

_SMALL = 64  # pixels along a side
_SAMPLED_SIDE = 32  # a channel's range is measured on about this many rows of each image


def is_small(images: Tensor) -> bool:
    return max(images.shape[-2:]) <= _SMALL


def default_q_range(images: Tensor) -> tuple[int, int]:
    """The paper's ranges for CIFAR-100 and for CUB."""
    return (15, 50) if is_small(images) else (30, 100)


@torch.no_grad()
def segment(images: Tensor, q_values: Sequence[int]) -> Tensor:
    """`(B, H, W)` int16 labels from 1. On an accelerator the first q serves the whole batch."""
    rgb = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    with devices.full_precision(images):
        low, span = _channel_ranges(rgb)
        if not devices.can_read(images):
            return batched_slic(rgb, span, q_values[0])
        labels = np.empty((len(rgb), *rgb.shape[2:]), np.int16)
        pixels = torch.empty((*rgb.shape[2:], 3), dtype=torch.uint8)
        scale = 255 / span
        offset, planes = 0.5 - low * scale, pixels.permute(2, 0, 1)
        for image, q, out in zip(rgb, q_values, labels, strict=True):
            planes.copy_(torch.addcmul(offset, image, scale).nan_to_num_().clamp_(0, 255))
            out[:] = slic(pixels.numpy(), q)
    return torch.from_numpy(labels)


def _channel_ranges(rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's black, and the distance to its white, `(3, 1, 1)`.

    Nearly every batch of photographs has both, so this undoes whatever normalised them.
    """
    if rgb.dtype == torch.uint8:
        black = rgb.new_zeros((3, 1, 1), dtype=torch.float32)
        return black, black + 255
    step = max(1, min(rgb.shape[2:]) // _SAMPLED_SIDE)
    sample = rgb[..., ::step, ::step].float().nan_to_num(0, 0, 0)
    low, high = sample.amin((0, 2, 3))[:, None, None], sample.amax((0, 2, 3))[:, None, None]
    return low, (high - low).clamp_(min=1e-12)
