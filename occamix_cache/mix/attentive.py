"""Mixers that paste what a model attends to."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..validation import whole_number
from .attention import Layer, ModelAttention
from .frozen import Forward
from .functional import cell_labels, check_overlap, select_superpixels
from .mixer import Mixer


class OcCaMix(Mixer):
    """Paste onto each image the superpixels of a partner that the model attends to."""

    def __init__(
        self,
        model: nn.Module | None,
        *,
        top_n: int | None = None,
        p: float = 0.5,
        overlap: str = "pixels",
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
        self.overlap = overlap
        if attention is None:
            if model is None:
                raise OcCaMixError(f"{type(self).__name__} needs the model, or else attention=.")
            attention = ModelAttention(
                model, features=features, classifier=classifier, forward=forward
            )
        elif features is not None or not callable(attention):
            raise OcCaMixError("Give either features=, or a function as attention=.")
        self.attention = attention

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        attention = self._attend(images, targets)
        top_n = self.top_n
        if superpixels is None:
            superpixels = cell_labels(attention, *images.shape[2:]).expand(len(images), -1, -1)
            top_n = top_n or max(1, round(attention.shape[1:].numel() * 9 / 49))
        return select_superpixels(attention, superpixels, top_n, overlap=self.overlap), attention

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
        return {"top_n": self.top_n, **super()._settings(), "attention": self.attention}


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
