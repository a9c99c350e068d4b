"""Mixers that paste what a model attends to."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from .attention import Layer, ModelAttention
from .core import Mixer
from .functional import cell_labels, check_overlap, select_superpixels


class OcCaMix(Mixer):
    """Paste onto each image the superpixels of a partner that the model attends to.

    Args:
        model: The model in training. It is run once, frozen, for each batch that is mixed.
        top_n: How many cells of the attention map each choose a superpixel.
        overlap: A cell chooses by "pixels" inside it, or by the "share" of a superpixel inside it.
        features, classifier: The model's layers or their names, where they are not found.
        attention: In place of the model's own: a `ModelAttention`, or any function from images
            `(B, C, H, W)` to maps `(B, h, w)`.

    The other arguments are those of `Mixer`.
    """

    def __init__(
        self,
        model: nn.Module | None,
        *,
        top_n: int,
        p: float = 0.5,
        overlap: str = "pixels",
        features: Layer = None,
        classifier: Layer = None,
        attention: Callable[..., Tensor] | None = None,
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
        )
        check_overlap(overlap)
        self.top_n, self.overlap = whole_number("top_n", top_n), overlap
        if attention is None:
            attention = ModelAttention(model, features=features, classifier=classifier)  # type: ignore[arg-type]
        elif features is not None or classifier is not None or not callable(attention):
            raise OcCaMixError(
                "Give either features= and classifier=, or a function as attention=."
            )
        self.attention = attention

    def select(self, images: Tensor, targets: Tensor, superpixels: Any) -> tuple[Tensor, Tensor]:
        attention = self._attend(images, targets)
        if superpixels is None:
            superpixels = cell_labels(attention, *images.shape[2:]).expand(len(images), -1, -1)
        masks = select_superpixels(attention, superpixels, self.top_n, overlap=self.overlap)
        return masks, attention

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


class AttentiveCutMix(OcCaMix):
    """OcCaMix with the attention's square cells in place of superpixels, so it needs no cache.

    Walawalkar et al. (2020) take attention from a separate pretrained network:
    `AttentiveCutMix(model, top_n=6, attention=ModelAttention(pretrained))`.
    """

    needs_superpixels = False
