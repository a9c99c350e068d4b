"""What a traced pass shows of a model. It is traced again when its head has been replaced."""

import contextlib

from torch import Tensor, nn

from ..errors import OcCaMixError
from .class_token import NoClassTokenError
from .frozen import FrozenModel, first_twice
from .layers import FeatureLayers, Method, find_classifier, find_layers, width_of
from .passes import AttentionPass, CellPass
from .trace import OpaqueModelError, Trace, logits_in, trace

Layer = str | nn.Module | None


class Anatomy:
    def __init__(self, model: FrozenModel, features: Layer, classifier: Layer) -> None:
        self.model = model
        self._features = _layer_name(model.module, "features", features)
        self._classifier = _layer_name(model.module, "classifier", classifier)
        self.counted: int | None = None
        self.traced: FeatureLayers | None = None
        self._head: dict[str, object] = {}  # the state of each of the last layers when traced

    def classes(self, images: Tensor, targets: Tensor) -> int:
        """The width of the logits or, where the model has several outputs, of its classifier."""
        self._forget_if_replaced()
        if self.counted is None:
            try:
                self.counted = self._count_classes(images, targets)
            except OcCaMixError:
                if images.is_floating_point():
                    raise
                # Bytes may be mixed first and converted later. The width does not depend on that.
                self.counted = self._count_classes(images.float(), targets)
        return self.counted

    def layers(self, images: Tensor, targets: Tensor | None) -> FeatureLayers:
        self._forget_if_replaced()
        if self.traced is None:
            self.traced = self._find_layers(images, targets)
        return self.traced

    def _count_classes(self, images: Tensor, targets: Tensor) -> int:
        try:
            calls = self._trace(images, targets)
        except OpaqueModelError:
            calls = Trace([], logits_in(self.model.probe(images, targets)), [])
        if calls.logits is not None:
            return calls.logits.shape[1]
        classifier = find_classifier(calls, self._classifier)
        if classifier is None:
            raise OcCaMixError("Expected the model to give logits (B, classes). Give num_classes=.")
        return width_of(classifier)

    def _find_layers(self, images: Tensor, targets: Tensor | None) -> FeatureLayers:
        calls = self._trace(images, targets)
        classifier = find_classifier(calls, self._classifier)
        named = self._classifier is not None
        layers = find_layers(calls, images.shape[2:], self._features, classifier, named)

        # Try them: a head may refuse cells in place of images, and attention layers may be hidden.
        images, targets = first_twice(images), None if targets is None else first_twice(targets)
        if layers.classifiers:
            try:
                cells = CellPass(self.model.module, layers, images)
                layers = layers._replace(cells_match=cells.matches(self.model, images, targets))
            except RuntimeError:
                method = Method.FEATURE_NORM if layers.method is Method.CLASS_ACTIVATION else None
                layers = FeatureLayers(method or layers.method, *layers[1:4])
        trial = AttentionPass(self.model, layers, images, None)
        try:
            trial.run(targets)
        except NoClassTokenError:
            layers = layers._replace(method=Method.FEATURE_NORM)
        return layers._replace(through_functions=trial.saw_functions)

    def _trace(self, images: Tensor, targets: Tensor | None) -> Trace:
        self.model.check_thread()
        calls = trace(self.model, images, targets)
        self._head = {call.name: self._state_of(call.name) for call in calls.last_layers}
        return calls

    def _state_of(self, name: str) -> object:
        with contextlib.suppress(AttributeError):
            layer = self.model.module.get_submodule(name)
            return layer, getattr(getattr(layer, "weight", None), "shape", None)
        return None

    def _forget_if_replaced(self) -> None:
        if any(self._state_of(name) != state for name, state in self._head.items()):
            self.counted, self.traced, self._head = None, None, {}


def _layer_name(model: nn.Module, option: str, layer: Layer) -> str | None:
    if layer is None:
        return None
    for name, module in model.named_modules():
        if name and (name == layer or module is layer):
            return name
    children = ", ".join(name for name, _ in model.named_children())
    raise OcCaMixError(
        f"Expected {option}= to be a layer of the model, such as one of {children}, "
        f"but found {layer!r}."
    )
