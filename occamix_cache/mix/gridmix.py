"""Mixers that take superpixels at random (Hammoudi et al. 2023)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..validation import whole_number
from .core import Mixer
from .functional import label_areas, label_bound, to_masks


class SuperpixelGridMix(Mixer):
    """Paste `top_n` of the partner's superpixels, drawn at random; all, if it has no more.

    The other arguments are those of `Mixer`. For a fixed q, give the dataset `q_range=(q, q)`.
    """

    def __init__(self, model: nn.Module | None = None, *, top_n: int, **options: Any) -> None:
        super().__init__(model, **options)
        self.top_n = whole_number("top_n", top_n)

    def select(self, images: Tensor, targets: Tensor, superpixels: Tensor) -> tuple[Tensor, None]:
        present = label_areas(superpixels) > 0
        present[:, 0] = False
        # The lots are drawn on the device, from a seed that is drawn on the CPU.
        generator = torch.Generator("cpu" if images.is_meta else images.device)
        generator.manual_seed(int(self.draw(1).item() * 2**24))
        lots = torch.rand(present.shape, generator=generator, device=images.device) + present
        drawn = lots.topk(min(self.top_n, lots.shape[1])).indices
        return to_masks(torch.zeros_like(present).scatter_(1, drawn, True), superpixels), None


class _Fill(SuperpixelGridMix):
    needs_partners = False

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: Tensor, partners: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        masks, _ = self.select(images, targets, superpixels)
        fill = self.fill(images, superpixels).to(images.dtype)
        return torch.where(masks[:, None], fill, images, out=torch.empty_like(images)), masks, None

    def fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        raise NotImplementedError


class SuperpixelGridMean(_Fill):
    """Fill `top_n` random superpixels with their mean colour. The label stays."""

    def fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        colours = images.flatten(2).float()
        labels = superpixels.flatten(1).long()[:, None].expand_as(colours)
        sums = colours.new_zeros((*colours.shape[:2], label_bound(superpixels)))
        means = sums.scatter_add_(2, labels, colours) / label_areas(superpixels)[:, None]
        return means.gather(2, labels).view(images.shape)


class SuperpixelGridCut(_Fill):
    """Fill `top_n` random superpixels with black. The label stays.

    `mean` and `std` are those of the transform's `Normalize`, which moves black away from zero.
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        top_n: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        **options: Any,
    ) -> None:
        super().__init__(model, top_n=top_n, **options)
        self.black = (-torch.tensor(mean) / torch.tensor(std))[:, None, None]

    def fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        return self.black.to(images.device, non_blocking=True)
