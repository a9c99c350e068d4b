"""Mixers that paste what a model attends to."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, Unpack

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from . import regions
from .anatomy import Anatomy
from .attention import ModelAttention, stored_attention
from .functional import cell_labels, check_overlap, choose_superpixels, top_cells
from .mixer import Mixer, MixerOptions, State
from .shift import candidate_offsets, choose_offsets

_FAST_DIVISOR = 16  # with `fast`, one image in this many goes through the model
_MOMENTUM = 0.1  # a batch's weight in the running mean of attention


class OcCaMix(Mixer):
    """Paste onto each image the superpixels of a partner that the model attends to.

    The defaults are the method of Sun and Dornaika (2024). `Mixer` explains batches and targets.

    Args:
        model: The model in training. For its attention it is run once more, frozen.
        top_n: How many cells of the attention map each choose a superpixel. Default: as many as
            paste about a fifth of the image, which is 4 of 4x4, 9 of 7x7 and 13 of 14x14.
        p: The chance that a batch is mixed.
        fast: Run the model on a sixteenth of the batch. The other images get the running mean
            of those maps: where the model usually looks.
        shift: Move the pasted parts to where they hide little of what the model attends to.
        overlap: A cell chooses by "pixels" inside it, or by the "share" of a superpixel inside it.
        attention: In place of the model's own: "cache" for that stored with the superpixels, a
            `ModelAttention`, or any function from images `(B, C, H, W)` to maps `(B, h, w)`.
        **options: `q_range`, `num_classes`, `label_smoothing`, `generator`, `features`,
            `classifier` and `forward`, as `Mixer` explains them.

    Example:
        >>> from torchvision import models, transforms as T
        >>> from occamix_cache import SuperpixelDataset, collate, open_dataset
        >>> view = T.Compose([T.RandomResizedCrop(96), T.ToTensor()])
        >>> photos = open_dataset("sample")
        >>> train = SuperpixelDataset(photos, None, transform=view, q_range=(15, 50))
        >>> mix = OcCaMix(models.resnet18(num_classes=10), p=1)
        >>> images, targets = mix(collate([train[0], train[1]]))
        >>> images.shape, targets.shape
        (torch.Size([2, 3, 96, 96]), torch.Size([2, 10]))
    """

    _checks: ClassVar[dict[str, Callable[..., object]]] = {
        **Mixer._checks,
        "top_n": lambda name, value: None if value is None else whole_number(name, value),
        "overlap": check_overlap,
    }

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        top_n: int | None = None,
        p: float = 0.5,
        fast: bool = False,
        shift: bool = False,
        overlap: Literal["pixels", "share"] = "pixels",
        attention: Callable[[Tensor], Tensor] | Literal["cache"] | None = None,
        **options: Unpack[MixerOptions],
    ) -> None:
        super().__init__(model, p=p, **options)
        self.top_n, self.fast, self.shift, self.overlap = top_n, fast, shift, overlap
        if attention is None:
            if model is None or self._anatomy is None:
                raise OcCaMixError(f"{type(self).__name__} needs the model, or else attention=.")
            attention = ModelAttention(model)
            attention.anatomy = self._anatomy  # one trace serves the attention and the loss
        elif attention == "cache":
            if fast:
                raise OcCaMixError('attention="cache" runs no model, so leave out fast=True.')
            self.needs_superpixels = self._reads_attention = True
        elif not callable(attention):
            raise OcCaMixError(
                f'Expected attention= to be "cache" or a function, but found {attention!r:.60}.'
            )
        self.attention = attention
        self._mean_attention: Tensor | None = None

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if self.attention == "cache":
            assert superpixels is not None
            attention = stored_attention(superpixels)
        else:
            attention = (self._attend_to_few if self.fast else self._attend)(images, targets)
        return self._parts(attention, superpixels, images.shape[2:]), attention

    def state_dict(self) -> State:
        mean = {} if self._mean_attention is None else {"mean_attention": self._mean_attention}
        return {**super().state_dict(), **mean}

    def load_state_dict(self, state: Mapping[str, Tensor | float | bool]) -> None:
        super().load_state_dict(state)
        mean = state.get("mean_attention")
        self._mean_attention = None if mean is None else torch.as_tensor(mean)

    def _parts(self, attention: Tensor, superpixels: Tensor | None, size: torch.Size) -> Tensor:
        assert superpixels is not None
        chosen = choose_superpixels(attention, superpixels, self.top_n, self.overlap)
        labels = superpixels.flatten(1)
        sample = labels.index_select(1, regions.sampled_pixels(size, labels.device))
        is_repeat = (chosen[:, :, None] == chosen[:, None]).tril_(-1).any(2)
        areas = regions.occurrences(chosen, sample)
        chosen = regions.bounded(chosen.masked_fill(is_repeat, 0), areas, sample.shape[1])
        return regions.among(labels, chosen).view_as(superpixels)

    def _places(self, masks: Tensor, attention: Tensor | None) -> tuple[Tensor | None, None]:
        if not self.shift or attention is None:
            return None, None
        return choose_offsets(masks, attention, candidate_offsets(self.draw, masks)), None

    def _attend_to_few(self, images: Tensor, targets: Tensor) -> Tensor:
        """The first images' own attention, and for the others the running mean of such maps."""
        few = max(1, len(images) // _FAST_DIVISOR)
        maps = self._attend(images[:few], targets[:few]).float()
        mean, earlier = maps.nan_to_num(0, 0, 0).mean(0), self._mean_attention
        if earlier is not None and earlier.shape == mean.shape:
            mean = earlier.to(mean.device).lerp(mean, _MOMENTUM)
        self._mean_attention = mean
        return torch.cat([maps, mean.expand(len(images) - few, -1, -1)])

    def _attend(self, images: Tensor, targets: Tensor) -> Tensor:
        assert callable(self.attention)
        if isinstance(self.attention, ModelAttention):
            return self.attention(images, targets)
        with torch.no_grad():
            maps = self.attention(images)
        if not isinstance(maps, Tensor) or maps.ndim != 3:
            raise OcCaMixError(
                f"Expected attention= to give maps (B, h, w), but found "
                f"{getattr(maps, 'shape', type(maps))}. For a classifier's attention, give "
                "attention=ModelAttention(network)."
            )
        return maps

    def _anatomies(self) -> list[Anatomy]:
        others = [self.attention.anatomy] if isinstance(self.attention, ModelAttention) else []
        return super()._anatomies() + others

    def _settings(self) -> dict[str, object]:
        own = {name: getattr(self, name) for name in ("top_n", "fast", "shift")}
        return {**own, **super()._settings(), "attention": self.attention}


class AttentiveCutMix(OcCaMix):
    """OcCaMix with the attention's square cells in place of superpixels, so it needs no cache.

    Walawalkar et al. (2020) take attention from a separate pretrained network:
    `AttentiveCutMix(model, top_n=6, attention=ModelAttention(pretrained))`.

    It takes the arguments of `OcCaMix`, and a batch needs only images and targets. Without `top_n`
    it pastes 9 cells in every 49.

    Example:
        >>> import torchvision
        >>> mix = AttentiveCutMix(torchvision.models.resnet18(num_classes=2), top_n=1, p=1)
        >>> mix((torch.rand(2, 3, 64, 64), torch.tensor([0, 1])))[1]
        tensor([[0.7500, 0.2500],
                [0.2500, 0.7500]])
    """

    needs_superpixels = False

    def _parts(self, attention: Tensor, superpixels: Tensor | None, size: torch.Size) -> Tensor:
        top_n = self.top_n or max(1, round(attention.shape[1:].numel() * 9 / 49))
        chosen = torch.zeros_like(attention, dtype=torch.bool).flatten(1)
        chosen.scatter_(1, top_cells(attention, top_n), True)
        return chosen[:, cell_labels(attention, *size) - 1]
