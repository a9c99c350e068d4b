"""Segment a view as it comes out of the transform, as the paper does."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from ..pixels import to_rgb
from .trail import is_channels_last

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def guess_normalisation(images: torch.Tensor) -> tuple[Any, Any] | None:
    """The usual mean and std that fit `(B, 3, H, W)` images, if any do."""
    if images.shape[1] != 3 or not images.is_floating_point() or images.min() >= 0:
        return None
    if images.abs().max() <= 1:
        return 0.5, 0.5
    undone = images.movedim(1, -1) * torch.tensor(IMAGENET[1]) + torch.tensor(IMAGENET[0])
    # Random erasing leaves a few values outside the range.
    fits = ((undone > -0.01) & (undone < 1.01)).float().mean() > 0.99
    return IMAGENET if fits else None


def view_pixels(view: Any, normalisation: tuple[Any, Any] | None = None) -> np.ndarray:
    """A view as `(H, W, 3)` bytes, with its mean and std undone.

    Where those are unknown and the values leave 0 to 1, their range is stretched, as SLIC does.
    """
    if isinstance(view, Image.Image):
        return np.asarray(to_rgb(view))
    planes = (
        view.detach().cpu() if torch.is_tensor(view) else torch.tensor(np.ascontiguousarray(view))
    )
    if is_channels_last(view, view.shape):
        planes = planes.permute(2, 0, 1)
    if planes.dtype != torch.uint8:
        values = planes.float().numpy()
        if normalisation:
            mean, std = (np.asarray(part, np.float32).reshape(-1, 1, 1) for part in normalisation)
            values = values * std + mean
            values = values / 255 if mean.max() > 1 else values
        elif (low := values.min()) < 0 or values.max() > 1:
            values = (values - low) / max(values.max() - low, 1e-12)
        planes = torch.from_numpy(np.rint(values.clip(0, 1) * 255).astype(np.uint8))
    return np.asarray(to_rgb(planes))
