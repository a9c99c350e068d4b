"""Mixers that paste what a model attends to."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from .attention import Layer, ModelAttention
from .frozen import Forward
from .functional import cell_labels, check_overlap, overlay, select_superpixels, take
from .mixer import Mixer
from .shift import CANDIDATES, REACH, choose_offsets, shifted

_FAST_DIVISOR = 16  # with `fast`, one image in this many goes through the model
_MOMENTUM = 0.1  # a batch's weight in the running mean of attention


class OcCaMix(Mixer):
    """Paste onto each image the superpixels of a partner that the model attends to.

    `images, soft_targets = mix(batch)` changes no input. The defaults are the method of Sun and
    Dornaika (2024), and `fast` and `shift` depart from it.

    A batch is a `Batch`, or a tuple or dict of its images `(B, C, H, W)`, targets and superpixels
    `(B, H, W)`. Targets are class numbers `(B,)` or `(B, 1)`, probabilities or multi-hot rows
    `(B, classes)`, or 0 to 1 for a model with one logit. They come back as `(B, classes)` floats.

    Args:
        model: The model in training. It is run once, frozen, for each batch that is mixed.
        top_n: How many cells of the attention map each choose a superpixel. Default: as many as
            paste about a fifth of the image, which is 4 of 4x4, 9 of 7x7 and 13 of 14x14.
        p: The chance that a batch is mixed.
        fast: Run the model on a sixteenth of the batch. The other images get the running mean
            of those maps: where the model usually looks.
        shift: Move the pasted parts to where they hide little of what the model attends to.
        overlap: A cell chooses by "pixels" inside it, or by the "share" of a superpixel inside it.
        features: The layer that gives the feature map, or its name. Default: found.
        classifier: The layer that gives the logits, or its name. Default: found.
        forward: `forward(images, targets)` runs a model that takes more than images.
        attention: In place of the model's own: a `ModelAttention`, or any function from images
            `(B, C, H, W)` to maps `(B, h, w)`.
        num_classes: The width of the soft targets. Default: that of the model's logits.
        label_smoothing: As in `cross_entropy`, applied to the soft targets.
        generator: A CPU generator for every draw. Default: torch's global one.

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

    def __init__(
        self,
        model: nn.Module | None,
        *,
        top_n: int | None = None,
        p: float = 0.5,
        fast: bool = False,
        shift: bool = False,
        overlap: Literal["pixels", "share"] = "pixels",
        features: Layer = None,
        classifier: Layer = None,
        forward: Forward | None = None,
        attention: Callable[[Tensor], Tensor] | None = None,
        num_classes: int | None = None,
        label_smoothing: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(
            model,
            p=p,
            num_classes=num_classes,
            label_smoothing=label_smoothing,
            generator=generator,
            classifier=classifier,
            forward=forward,
        )
        check_overlap(overlap)
        self.top_n = None if top_n is None else whole_number("top_n", top_n)
        self.fast, self.shift, self.overlap = fast, shift, overlap
        if attention is None:
            if model is None:
                raise OcCaMixError(f"{type(self).__name__} needs the model, or else attention=.")
            attention = ModelAttention(
                model, features=features, classifier=classifier, forward=forward
            )
        elif features is not None or not callable(attention):
            raise OcCaMixError("Give either features=, or a function as attention=.")
        self.attention = attention
        self._mean_attention: Tensor | None = None

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        attention = (self._attend_to_few if self.fast else self._attend)(images, targets)
        top_n = self.top_n
        if superpixels is None:
            superpixels = cell_labels(attention, *images.shape[2:]).expand(len(images), -1, -1)
            top_n = top_n or max(1, round(attention.shape[1:].numel() * 9 / 49))
        return select_superpixels(attention, superpixels, top_n, overlap=self.overlap), attention

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None, partners: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if not self.shift:
            return super().mix(images, targets, superpixels, partners)
        given, attention = self.select(images, targets, superpixels)
        masks = given.index_select(0, partners)
        reach = REACH * torch.tensor(images.shape[2:], device="cpu")
        candidates = ((2 * self.draw(CANDIDATES, 2) - 1) * reach).round().long()
        offsets = choose_offsets(masks, attention, candidates.to(masks.device, non_blocking=True))
        masks, pixels = shifted(masks, offsets), shifted(take(images, partners), offsets)
        return overlay(images, masks, pixels), masks, attention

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
