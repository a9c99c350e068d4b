"""Mixers that take superpixels at random (Hammoudi et al. 2023)."""

from collections.abc import Sequence
from typing import Unpack

import torch
from torch import Tensor, nn

from ..validation import whole_number
from . import functional
from .mixer import Mixer, MixerOptions


class SuperpixelGridMix(Mixer):
    """Paste `top_n` of the partner's superpixels, drawn at random; all, if it has no more.

    For a fixed q, give the dataset `q_range=(q, q)`.

    Args:
        model: Tells the number of classes, where `num_classes` is not given.
        top_n: How many superpixels are drawn.
        **options: `p`, `num_classes`, `label_smoothing`, `generator`, `classifier` and `forward`,
            as `Mixer` explains them.

    Example:
        >>> superpixels = torch.tensor([[1, 2], [3, 4]]).expand(2, 2, 2)
        >>> mix = SuperpixelGridMix(top_n=1, num_classes=2, p=1)
        >>> mix((torch.rand(2, 3, 2, 2), torch.tensor([0, 1]), superpixels))[1]
        tensor([[0.7500, 0.2500],
                [0.2500, 0.7500]])
    """

    def __init__(
        self, model: nn.Module | None = None, *, top_n: int, **options: Unpack[MixerOptions]
    ) -> None:
        super().__init__(model, **options)
        self.top_n = whole_number("top_n", top_n)

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, None]:
        assert superpixels is not None
        labels, bound = _compact(superpixels)
        present = labels.new_zeros((len(labels), bound), dtype=torch.bool).scatter_(1, labels, True)
        present[:, 0] = False
        # The lots are drawn on the device, from a seed that is drawn on the CPU.
        generator = torch.Generator("cpu" if images.is_meta else images.device)
        generator.manual_seed(int(self.draw(1).item() * 2**24))
        lots = torch.rand(present.shape, generator=generator, device=images.device) + present
        drawn = torch.zeros_like(present).scatter_(1, lots.topk(min(self.top_n, bound))[1], True)
        return (drawn & present).gather(1, labels).view_as(superpixels), None

    def _settings(self) -> dict[str, object]:
        return {"top_n": self.top_n, **super()._settings()}


class _Fill(SuperpixelGridMix):
    needs_partners = False

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None, partners: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        assert superpixels is not None
        masks, _ = self.select(images, targets, superpixels)
        fill = self._fill(images, superpixels).to(images.dtype)
        return functional.overlay(images, masks, fill), masks, None

    def _fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        raise NotImplementedError


class SuperpixelGridMean(_Fill):
    """Fill `top_n` random superpixels with their mean colour. It needs no labels, and changes none.

    Args:
        model: With it or `num_classes`, targets come back soft. Otherwise they come back as given.
        top_n: How many superpixels are filled.
        **options: `p`, `num_classes`, `label_smoothing`, `generator`, `classifier` and `forward`,
            as `Mixer` explains them.

    Example:
        >>> images, superpixels = torch.tensor([[[[0.0, 1.0]]]]), torch.tensor([[[1, 1]]])
        >>> SuperpixelGridMean(top_n=1, p=1)((images, torch.tensor([-1]), superpixels))[0]
        tensor([[[[0.5000, 0.5000]]]])
    """

    def _fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        colours, (labels, bound) = images.flatten(2).float(), _compact(superpixels)
        labels = labels[:, None].expand_as(colours)
        means = colours.new_zeros((*colours.shape[:2], bound))
        means.scatter_reduce_(2, labels, colours, "mean", include_self=False)
        return means.gather(2, labels).view(images.shape)


class SuperpixelGridCut(_Fill):
    """Fill `top_n` random superpixels with black. It needs no labels, and changes none.

    Args:
        model: With it or `num_classes`, targets come back soft. Otherwise they come back as given.
        top_n: How many superpixels are filled.
        mean: That of the transform's `Normalize`, which moves black away from zero.
        std: Likewise.
        **options: `p`, `num_classes`, `label_smoothing`, `generator`, `classifier` and `forward`,
            as `Mixer` explains them.

    Example:
        >>> batch = torch.ones(1, 1, 1, 2), torch.tensor([-1]), torch.tensor([[[1, 1]]])
        >>> SuperpixelGridCut(top_n=1, p=1, mean=[0.5], std=[0.25])(batch)[0]
        tensor([[[[-2., -2.]]]])
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        top_n: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        **options: Unpack[MixerOptions],
    ) -> None:
        super().__init__(model, top_n=top_n, **options)
        self._black = (-torch.tensor(mean) / torch.tensor(std))[:, None, None]

    def _fill(self, images: Tensor, superpixels: Tensor) -> Tensor:
        return self._black.to(images.device, non_blocking=True)


def _compact(superpixels: Tensor) -> tuple[Tensor, int]:
    """Flat labels that index a small table, and its width. Padding stays 0."""
    labels = superpixels.flatten(1)
    if functional.can_read(labels):
        return labels.long(), int(labels.max()) + 1
    # Number each label by the place where it starts in sorted order.
    places = torch.searchsorted(labels.sort().values, labels.contiguous())
    return places.add_(labels > 0), labels.shape[1] + 1
