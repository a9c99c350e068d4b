"""Draw what a loader or a mixer gives, to check a pipeline by eye."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..data.live import view_pixels
from ..errors import OcCaMixError
from ..mix.mixer import Details
from .draw import IMAGENET_MEAN, IMAGENET_STD, enlarged, highlighted, with_borders, with_heat
from .layout import Panel, Strip, lay_out


def draw_batch(
    batch: Any,
    details: Details | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    max_images: int = 8,
) -> Image.Image:
    """Draw a `Batch`, the result of `mix.details`, or one and then the other, a sample a column.

    `mean` and `std` undo the transform's `Normalize`. Without them, ImageNet's are undone if the
    values fit those, and any other range is stretched.
    """
    if isinstance(batch, Details):
        batch, details = None, batch
    elif not isinstance(batch, tuple | list) or len(batch) != 4:
        raise OcCaMixError(
            f"Expected a Batch or the result of mix.details, but found {type(batch).__name__}."
        )
    if (mean is None) != (std is None):
        raise OcCaMixError("Expected both mean and std, or neither.")

    def photos(images: torch.Tensor) -> list[np.ndarray]:
        images = images[:max_images].detach().cpu()
        normalisation = _guess_normalisation(images) if mean is None else (mean, std)
        return [view_pixels(image, normalisation) for image in images]

    strips, inputs = [], []
    if batch is not None:
        inputs, (maps, q) = photos(batch[0]), (part.cpu().numpy() for part in batch[2:])
        panels = [Panel(with_borders(p, maps[i]), f"{i}: q = {q[i]}") for i, p in enumerate(inputs)]
        strips.append(Strip("Inputs and their superpixels", panels))
    if details is not None:
        strips += _mixing(details, inputs, photos(details.images))
    return lay_out(strips)


def _mixing(details: Details, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> list[Strip]:
    masks, pasted, partners = (part.cpu().numpy() for part in details[2:5])
    strips = []
    if details.attention is not None:
        maps = details.attention.float().cpu().numpy()
        grounds = inputs or [np.zeros_like(photo) for photo in outputs]
        heat = [Panel(with_heat(photo, maps[i]), f"{i}") for i, photo in enumerate(grounds)]
        strips.append(Strip("Attention on each input", heat))
    taken = [
        Panel(with_borders(highlighted(photo, masks[i]), masks[i]), f"{i} takes from {partners[i]}")
        for i, photo in enumerate(outputs)
    ]
    mixed = [Panel(enlarged(p), f"{i}: pasted = {pasted[i]:.2f}") for i, p in enumerate(outputs)]
    return [*strips, Strip("What was pasted", taken), Strip("What the model sees", mixed)]


def _guess_normalisation(images: torch.Tensor) -> tuple[Any, Any] | None:
    if images.shape[1] != 3 or not images.is_floating_point() or images.min() >= 0:
        return None
    if images.abs().max() <= 1:
        return 0.5, 0.5
    undone = images.movedim(1, -1) * torch.tensor(IMAGENET_STD) + torch.tensor(IMAGENET_MEAN)
    # Random erasing leaves a few values outside the range.
    fits = ((undone > -0.01) & (undone < 1.01)).float().mean() > 0.99
    return (IMAGENET_MEAN, IMAGENET_STD) if fits else None
