"""Segment a view as it comes out of the transform, as the paper does."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from ..pixels import to_rgb
from .trail import is_channels_last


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
