"""A model's attention, from one frozen forward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from .anatomy import HOW, Anatomy, first_tensor, study
from .cells import cell_features
from .class_token import ClassTokenAttention
from .frozen import frozen, unwrap
from .functional import attention_map

Layer = str | nn.Module | None


class ModelAttention:
    """Where a classifier looks: a function from images `(B, C, H, W)` to maps `(B, h, w)`.

    Args:
        model: The classifier. Its weights, buffers and modes are left as they are.
        features: The layer that gives the feature map, or its name. Default: found.
        classifier: The last linear layer, or its name. Default: found.
        true_class: Use only the map of each image's own class, not the maximum over all.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        features: Layer = None,
        classifier: Layer = None,
        true_class: bool = False,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise OcCaMixError(f"Expected a torch module as the model, but found {model!r}.")
        self.model, self.true_class = unwrap(model), true_class
        self._known = self._name("features", features), self._name("classifier", classifier)
        self._anatomies: dict[torch.Size, Anatomy] = {}

    def _name(self, option: str, layer: Layer) -> str | None:
        if layer is None:
            return None
        for name, module in self.model.named_modules():
            if name and (name == layer or module is layer):
                return name
        children = ", ".join(name for name, _ in self.model.named_children())
        raise OcCaMixError(
            f"Expected {option}= to be a layer of the model, such as one of {children}, "
            f"but found {layer!r}."
        )

    def __call__(self, images: Tensor, targets: Tensor | None = None) -> Tensor:
        with frozen(self.model):
            size = images.shape[2:]
            if size not in self._anatomies:
                self._anatomies[size] = study(self.model, images[:1], *self._known)
            anatomy = self._anatomies[size]
            if anatomy.prefix:
                return self._class_token(images, anatomy)
            features = cell_features(self.model, images, anatomy)
            classifier: Any = self.model.get_submodule(anatomy.classifier)
            weight = classifier.weight.flatten(1)
            with _full_precision(images):
                if not self.true_class:
                    return attention_map(features, weight)
                if targets is None:
                    raise OcCaMixError("Attention from the true class needs the targets too.")
                own = weight[targets if targets.ndim == 1 else targets.argmax(1)]
                return torch.einsum("bchw,bc->bhw", features.float(), own.float())

    def _class_token(self, images: Tensor, anatomy: Anatomy) -> Tensor:
        if self.true_class:
            raise OcCaMixError(
                "A class token's attention does not depend on the class. Leave out true_class."
            )
        with ClassTokenAttention(anatomy.prefix + anatomy.grid[0] * anatomy.grid[1]) as watcher:
            self.model.forward(images)
        if not watcher.layers:
            raise OcCaMixError(f"Found a class token in the model, but no attention layer. {HOW}")
        return watcher.map(anatomy.grid)


def count_classes(model: nn.Module, images: Tensor) -> int:
    """The width of the model's output, from a frozen pass over one image."""
    model = unwrap(model)
    with frozen(model):
        logits = first_tensor(model.forward(images[:1]))
    if logits is None or logits.ndim != 2:
        raise OcCaMixError("Expected the model to give logits (B, classes). Give num_classes=.")
    return logits.shape[1]


def _full_precision(images: Tensor) -> Any:
    """In half precision many cells would tie."""
    return torch.autocast("cpu" if images.is_meta else images.device.type, enabled=False)
