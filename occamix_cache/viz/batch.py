"""Draw what a loader or a mixer gives, to check a pipeline by eye."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from ..data.live import guess_normalisation, view_pixels
from ..errors import OcCaMixError
from ..mix.details import Details
from ..mix.inputs import BatchLike, unpack
from ..validation import whole_number
from .draw import dim_outside, to_panel, with_borders, with_heat
from .layout import Panel, Strip, lay_out


def draw_batch(
    batch: BatchLike | Details,
    details: Details | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    max_images: int = 8,
) -> Image.Image:
    """Draw what a loader gives, what a mixer makes of it, or both: a sample a column.

    Args:
        batch: Any batch that a mixer takes. Or the result of `mix.details`, to draw that alone.
        details: The result of `mix.details(batch)`.
        mean: As given to `Normalize`, which is undone. Without it and `std`, the usual values are
            undone where they fit, and any other range is stretched.
        std: Likewise.
        max_images: How many samples are drawn, from the first.

    Returns:
        An RGB Pillow image.

    Example:
        >>> import occamix_cache as oc
        >>> from torchvision.transforms import Compose, Resize, ToTensor
        >>> photos = oc.open_dataset("sample")
        >>> report = oc.build_cache(photos, "small.h5", size=64, progress=False)
        >>> transform = Compose([Resize((64, 64)), ToTensor()])
        >>> train = oc.SuperpixelDataset(photos, "small.h5", transform=transform)
        >>> oc.draw_batch(oc.collate([train[0], train[1]])).save("batch.png")
    """
    if (mean is None) != (std is None):
        raise OcCaMixError("Expected both mean and std, or neither.")
    max_images = whole_number("max_images", max_images)

    def photos(images: Tensor) -> list[np.ndarray]:
        images = images[:max_images].detach().cpu()
        normalisation = guess_normalisation(images) if mean is None or std is None else (mean, std)
        return [view_pixels(image, normalisation) for image in images]

    strips, inputs = [], []
    if isinstance(batch, Details):
        details = batch
    else:
        images, _, maps = unpack(batch, with_maps=True)
        inputs = photos(images)
        strips.append(_input_strip(batch, inputs, maps))
    if details is not None:
        strips += _mixing(details, inputs, photos(details.images))
    return lay_out(strips)


def _input_strip(batch: BatchLike, photos: list[np.ndarray], maps: Tensor | None) -> Strip:
    if maps is None:
        return Strip("Inputs", [Panel(to_panel(photo), f"{i}") for i, photo in enumerate(photos)])
    q = batch.get("q") if isinstance(batch, Mapping) else batch[3] if len(batch) > 3 else None
    panels = [
        Panel(
            with_borders(photo, maps[i].cpu().numpy()), f"{i}" if q is None else f"{i}: q = {q[i]}"
        )
        for i, photo in enumerate(photos)
    ]
    return Strip("Inputs and their superpixels", panels)


def _mixing(details: Details, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> list[Strip]:
    parts = details.masks > 0, details.pasted, details.partners
    masks, pasted, partners = (part.cpu().numpy() for part in parts)
    strips = []
    if details.attention is not None:
        maps = details.attention.float().cpu().numpy()
        backgrounds = inputs or [np.zeros_like(photo) for photo in outputs]
        heat = [Panel(with_heat(photo, maps[i]), f"{i}") for i, photo in enumerate(backgrounds)]
        strips.append(Strip("Attention on each input", heat))
    taken = [
        Panel(with_borders(dim_outside(photo, masks[i]), masks[i]), f"{i} takes from {partners[i]}")
        for i, photo in enumerate(outputs)
    ]
    mixed = [Panel(to_panel(p), f"{i}: pasted = {pasted[i]:.2f}") for i, p in enumerate(outputs)]
    return [*strips, Strip("What was pasted", taken), Strip("What the model sees", mixed)]
