"""CutMix with a blob of superpixels in place of the box."""

from functools import lru_cache
from typing import Unpack

import torch
from torch import Tensor, nn

from . import devices, regions
from .mixer import Mixer, MixerOptions


class SuperpixelCutMix(Mixer):
    """Paste onto each image a blob of a partner's superpixels. It needs no attention.

    Each image draws a point and a share of its area, both uniform, and gives away the superpixels
    nearest the point until they cover about that share. To train from scratch, take
    `mix.loss(batch)`. `Mixer` explains batches and targets.

    Args:
        model: The model in training. `loss` runs it, and it tells the number of classes.
        p: The chance that a batch is mixed.
        **options: `q_range`, `num_classes`, `label_smoothing`, `generator`, `features`,
            `classifier` and `forward`, as `Mixer` explains them.

    Example:
        >>> import torchvision
        >>> mix = SuperpixelCutMix(torchvision.models.resnet18(num_classes=10))
        >>> images, targets = torch.rand(2, 3, 64, 64), torch.tensor([3, 7])
        >>> mix(images, targets)[1].shape
        torch.Size([2, 10])
        >>> mix.loss((images, targets)).backward()
    """

    def __init__(
        self, model: nn.Module | None = None, *, p: float = 1.0, **options: Unpack[MixerOptions]
    ) -> None:
        super().__init__(model, p=p, **options)

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, None]:
        assert superpixels is not None
        draws = devices.send(self.draw(3, len(images), 1), images.device)
        return blobs(superpixels, *draws), None


def blobs(superpixels: Tensor, down: Tensor, across: Tensor, shares: Tensor) -> Tensor:
    """`(B, H, W)` bool. The point's place and the share are each `(B, 1)`, from 0 to 1.

    Superpixels are taken in order of their pixels' mean squared distance from the point, for as
    long as the area before one, plus half its own, is under the share.
    """
    size, labels = superpixels.shape[1:], superpixels.flatten(1)
    pixels = regions.sampled_pixels(size, labels.device)
    names, areas, columns = regions.tabulate(labels.index_select(1, pixels))
    # Each pixel's squared distance from the point. A term that all share leaves the order as it is.
    y, x, from_corner = _places(size, labels.device)
    squares = from_corner.addcmul(y, down, value=-2 * size[0]).addcmul_(
        x, across, value=-2 * size[1]
    )
    order = areas.scatter_add(1, columns, squares).div_(areas).argsort()

    areas = areas.mul_(regions.is_foreground(names, areas, len(pixels))).gather(1, order)
    middles = areas.cumsum(1).sub_(areas, alpha=0.5).sub_(shares, alpha=len(pixels))
    is_left = middles.mul_(areas) >= 0  # past the share, or of no area
    chosen = names.gather(1, order).masked_fill_(is_left, regions.NONE)
    return regions.among(labels, chosen).view_as(superpixels)


@lru_cache(maxsize=16)
def _places(size: torch.Size, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The middles of the sampled pixels, and their squared distances from the top left corner."""
    pixels = regions.sampled_pixels(size, device)
    y, x = (pixels // size[1]).float() + 0.5, (pixels % size[1]).float() + 0.5
    return y, x, y * y + x * x
