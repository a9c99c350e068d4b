"""Turn a view back into the bytes that SLIC segments and that pictures show."""

import numpy as np
import torch
from PIL import Image

from ..follow.recorder import Normalisation
from ..pixels import ImageLike, as_planes, finite_range, to_bytes, to_rgb

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NARROWEST = 25  # of 255: a smaller range of values would lose its detail in bytes


def guess_normalisation(images: torch.Tensor) -> Normalisation | None:
    """The usual mean and std that fit `(B, 3, H, W)` images, if any do. It is for pictures only."""
    if images.shape[1] != 3 or not images.is_floating_point() or images.min() >= 0:
        return None
    if images.abs().max() <= 1:
        return 0.5, 0.5
    undone = images.movedim(1, -1) * torch.tensor(_IMAGENET[1]) + torch.tensor(_IMAGENET[0])
    # Random erasing leaves a few values outside the range.
    fits = ((undone > -0.01) & (undone < 1.01)).float().mean() > 0.99
    return _IMAGENET if fits else None


def view_pixels(view: ImageLike, normalisation: Normalisation | None = None) -> np.ndarray:
    """A view of any numeric type as `(H, W, 3)` bytes, with its mean and std undone.

    Floats that then lie in 0 to 1 are scaled by 255. Other values are stretched, as SLIC does.
    """
    if isinstance(view, Image.Image) or not _is_float(view):
        return np.asarray(to_rgb(view))
    planes = as_planes(view)
    mean, std = (np.asarray(part, np.float32).reshape(-1, 1, 1) for part in normalisation or (0, 1))
    if len(mean) > 1 and len(mean) != len(planes):  # a later step changed the channels
        return view_pixels(view)
    values = planes * (255 * std)
    values += 255 * mean + 0.5  # so that dropping the fraction rounds
    values = values[:3] if len(values) > 2 else values[:1]

    sparse = values[:, :: 1 + values.shape[1] // 32, :: 1 + values.shape[2] // 32]
    low, high = finite_range(sparse)
    # Noise that was added after normalisation may leave the range, and is clipped.
    inside = np.count_nonzero((sparse >= 0) & (sparse < 256)) / sparse.size
    if inside < (0.8 if normalisation else 1) or high - low < _NARROWEST:
        values = to_bytes(values, finite_range(values))
    else:
        np.clip(values, 0, 255, out=values)
    pixels = np.empty((*values.shape[1:], 3), np.uint8)
    with np.errstate(invalid="ignore"):  # NaN
        for channel in range(3):
            pixels[..., channel] = values[channel % len(values)].astype(np.uint8, copy=False)
    return pixels


def _is_float(view: np.ndarray | torch.Tensor) -> bool:
    return view.is_floating_point() if isinstance(view, torch.Tensor) else view.dtype.kind == "f"
