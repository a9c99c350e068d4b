"""Mixers that take superpixels at random (Hammoudi et al. 2023)."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Unpack

import torch
from torch import Tensor, nn

from ..validation import whole_number
from . import devices, regions
from .details import Details
from .mixer import Mixer, MixerOptions


class SuperpixelGridMix(Mixer):
    """Paste `top_n` of the partner's superpixels, drawn at random.

    For a fixed q, give the dataset `q_range=(q, q)`.

    Args:
        model: Tells the number of classes, where `num_classes` is not given.
        top_n: How many superpixels are drawn.
        p: The chance that a batch is mixed.
        **options: `q_range`, `num_classes`, `label_smoothing`, `generator`, `features`,
            `classifier` and `forward`, as `Mixer` explains them.

    Example:
        >>> superpixels = torch.tensor([[1, 2], [3, 4]]).expand(2, 2, 2)
        >>> mix = SuperpixelGridMix(top_n=1, num_classes=2, p=1)
        >>> mix((torch.rand(2, 3, 2, 2), torch.tensor([0, 1]), superpixels))[1]
        tensor([[0.7500, 0.2500],
                [0.2500, 0.7500]])
    """

    _checks: ClassVar[dict[str, Callable[..., object]]] = {**Mixer._checks, "top_n": whole_number}

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        top_n: int,
        p: float = 0.5,
        **options: Unpack[MixerOptions],
    ) -> None:
        super().__init__(model, p=p, **options)
        self.top_n = top_n

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, None]:
        assert superpixels is not None
        labels = superpixels.flatten(1)
        names, areas, _ = regions.tabulate(labels)
        total = labels.shape[1]
        barred = ~regions.is_foreground(names, areas, total) if self.needs_partners else names == 0
        barred = barred | (areas == 0)
        # The lots are drawn on the device, from a seed that is drawn on the CPU.
        generator = torch.Generator("cpu" if images.is_meta else images.device)
        generator.manual_seed(int(self.draw(1).item() * 2**24))
        lots = torch.rand(areas.shape, generator=generator, device=images.device)
        drawn = lots.masked_fill_(barred, -1).topk(min(self.top_n, areas.shape[1])).indices
        chosen = names.masked_fill(barred, regions.NONE).gather(1, drawn)
        if self.needs_partners:
            chosen = regions.bounded(chosen, areas.gather(1, drawn), total)
        return regions.among(labels, chosen).view_as(superpixels), None

    def _settings(self) -> dict[str, object]:
        return {"top_n": self.top_n, **super()._settings()}


class SuperpixelGridMean(SuperpixelGridMix):
    """Fill `top_n` random superpixels with their mean colour. It needs no labels, and changes none.

    Args:
        model: With it or `num_classes`, targets come back soft. Otherwise they come back as given.
        top_n: How many superpixels are filled.
        p: The chance that a batch is mixed.
        **options: `q_range`, `num_classes`, `label_smoothing`, `generator`, `features`,
            `classifier` and `forward`, as `Mixer` explains them.

    Example:
        >>> images, superpixels = torch.tensor([[[[0.0, 1.0]]]]), torch.tensor([[[1, 1]]])
        >>> SuperpixelGridMean(top_n=1, p=1)((images, torch.tensor([-1]), superpixels))[0]
        tensor([[[[0.5000, 0.5000]]]])
    """

    needs_partners = False

    def _pixels(self, details: Details, superpixels: Tensor | None) -> Tensor:
        assert superpixels is not None
        images, (_, areas, columns) = details.images, regions.tabulate(superpixels.flatten(1))
        colours = images.flatten(2).float()
        columns = columns[:, None].expand_as(colours)
        sums = colours.new_zeros((*colours.shape[:2], areas.shape[1]))
        means = sums.scatter_add_(2, columns, colours) / areas[:, None].clamp(min=1)
        return means.gather(2, columns).view(images.shape).to(images.dtype)


class SuperpixelGridCut(SuperpixelGridMix):
    """Fill `top_n` random superpixels with black. It needs no labels, and changes none.

    Args:
        model: With it or `num_classes`, targets come back soft. Otherwise they come back as given.
        top_n: How many superpixels are filled.
        mean: That of the transform's `Normalize`, which moves black away from zero.
        std: Likewise.
        p: The chance that a batch is mixed.
        **options: `q_range`, `num_classes`, `label_smoothing`, `generator`, `features`,
            `classifier` and `forward`, as `Mixer` explains them.

    Example:
        >>> batch = torch.ones(1, 1, 1, 2), torch.tensor([-1]), torch.tensor([[[1, 1]]])
        >>> SuperpixelGridCut(top_n=1, p=1, mean=[0.5], std=[0.25])(batch)[0]
        tensor([[[[-2., -2.]]]])
    """

    needs_partners = False

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        top_n: int,
        p: float = 0.5,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        **options: Unpack[MixerOptions],
    ) -> None:
        super().__init__(model, top_n=top_n, p=p, **options)
        self._black = (-torch.tensor(mean) / torch.tensor(std))[:, None, None]

    def _pixels(self, details: Details, superpixels: Tensor | None) -> Tensor:
        return devices.send(self._black, details.images.device).to(details.images.dtype)
