"""A model's attention, and the number of its classes."""

from torch import Tensor, nn

from ..errors import OcCaMixError
from .class_token import NoClassTokenError
from .frozen import Forward, FrozenModel, first_twice
from .layers import FeatureLayers, Method, find_classifier, find_layers, single_cell_error, width_of
from .maps import AttentionPass
from .targets import class_numbers
from .trace import logits_in, trace

Layer = str | nn.Module | None


class ModelAttention:
    """Where a classifier looks: a function from images `(B, C, H, W)` to maps `(B, h, w)`.

    The first call traces the model, and from then on `repr` names the kind of map that it gets:
    class activation maps where the head is a pooling and linear layers, the class token's attention
    in a ViT, and otherwise the norm of the features in each cell.

    Args:
        model: The classifier. Its weights, buffers and modes are left as they are.
        features: The layer that gives the feature map, or its name. Default: found.
        classifier: The linear layer that gives the logits, or its name. Default: found.
        true_class: Use only the map of each image's own class, not the maximum over all. Call it
            with the targets too.
        forward: `forward(images, targets)` runs a model that takes more than images.

    Example:
        >>> import torch, torchvision
        >>> attend = ModelAttention(torchvision.models.resnet18())
        >>> attend(torch.rand(2, 3, 96, 96)).shape
        torch.Size([2, 3, 3])
        >>> attend
        ModelAttention(ResNet: class activation maps of 'layer4' through 'fc')
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        features: Layer = None,
        classifier: Layer = None,
        true_class: bool = False,
        forward: Forward | None = None,
    ) -> None:
        self._model, self._true_class = FrozenModel(model, forward), true_class
        self._features = layer_name(self._model, "features", features)
        self._classifier = layer_name(self._model, "classifier", classifier)
        self._layers: FeatureLayers | None = None

    def __call__(self, images: Tensor, targets: Tensor | None = None) -> Tensor:
        classes = None
        if self._true_class:
            if targets is None:
                raise OcCaMixError("Attention from the true class needs the targets too.")
            classes = class_numbers(targets)
        self._layers = self._layers or self._trace(images, targets)
        maps = AttentionPass(self._model, self._layers, images, classes).run(targets)
        if maps.shape[1:] == (1, 1):
            raise single_cell_error(images.shape[2:])
        return maps

    def _trace(self, images: Tensor, targets: Tensor | None) -> FeatureLayers:
        calls = trace(self._model, images, targets)
        classifier = find_classifier(calls, self._classifier)
        layers = find_layers(
            calls, images.shape[2:], self._features, classifier, self._classifier is not None
        )
        try:  # a head may refuse cells in place of images, and attention layers may be hidden
            trial = AttentionPass(self._model, layers, first_twice(images), None)
            trial.run(None if targets is None else first_twice(targets))
        except (RuntimeError, NoClassTokenError):
            layers = FeatureLayers(Method.FEATURE_NORM, *layers[1:4])
        if self._true_class and layers.method is not Method.CLASS_ACTIVATION:
            raise OcCaMixError(
                f"This model gets {layers.method.value}, which does not depend on the class. "
                "Leave out true_class=."
            )
        return layers

    def __repr__(self) -> str:
        found = "not traced until the first batch"
        if layers := self._layers:
            found = f"{layers.method.value} of {layers.features!r}"
            found += f" through {layers.classifiers[0]!r}" if layers.classifiers else ""
        return f"ModelAttention({type(self._model.module).__name__}: {found})"


def layer_name(model: FrozenModel, option: str, layer: Layer) -> str | None:
    if layer is None:
        return None
    for name, module in model.module.named_modules():
        if name and (name == layer or module is layer):
            return name
    children = ", ".join(name for name, _ in model.module.named_children())
    raise OcCaMixError(
        f"Expected {option}= to be a layer of the model, such as one of {children}, "
        f"but found {layer!r}."
    )


def count_classes(
    model: FrozenModel, images: Tensor, targets: Tensor, classifier: str | None
) -> int:
    """The width of the logits or, where the model has several outputs, of its classifier."""
    if (logits := logits_in(model.probe(images, targets))) is not None:
        return logits.shape[1]
    if found := find_classifier(trace(model, images, targets), classifier):
        return width_of(found)
    raise OcCaMixError("Expected the model to give logits (B, classes). Give num_classes=.")
