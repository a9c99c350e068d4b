"""The three kinds of attention, each from one frozen pass with hooks on the model's layers."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .class_token import ClassTokenAttention
from .frozen import FrozenModel, tensors_in
from .functional import attention_map
from .layers import FeatureLayers, Method, token_grid, weight_of
from .trace import FunctionWatcher


class AttentionPass(FunctionWatcher):
    """One pass over `images`. With `classes`, `(B,)`, only each image's own class counts."""

    features: Tensor  # the feature map, as far as the model has taken it
    attention: Tensor

    def __init__(
        self, model: FrozenModel, layers: FeatureLayers, images: Tensor, classes: Tensor | None
    ) -> None:
        super().__init__()
        self.model, self.layers, self.images, self.classes = model, layers, images, classes
        self.patches = tuple(images.shape[2:])
        self.stack = contextlib.ExitStack()

    def run(self, targets: Tensor | None) -> Tensor:
        """`(B, h, w)`."""
        layers, layer, hold = self.layers, self.model.module.get_submodule, self.stack.enter_context
        with self.stack:
            hold(layer(layers.features).register_forward_hook(self._after_features))
            if layers.embedding:
                hold(layer(layers.embedding).register_forward_hook(self._after_embedding))
            if layers.head:
                hold(layer(layers.head).register_forward_pre_hook(self._before_head))
            for name in layers.classifiers[:1]:
                hold(layer(name).register_forward_pre_hook(self._before_classifier))
            for name in layers.classifiers:
                hold(layer(name).register_forward_pre_hook(self._restore_batch))
            class_token = ClassTokenAttention()
            if layers.method is Method.CLASS_TOKEN:
                hold(class_token)
            self.model(self.images, targets)

        if layers.method is Method.CLASS_ACTIVATION:
            return self.attention
        if layers.method is Method.CLASS_TOKEN:
            return class_token.map(self.features.shape[1], self._cells().shape[1:3])
        return self._cells().float().norm(dim=-1)

    def watch(
        self, func: object, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        """Follow the feature map through calls that are no layer's, such as `F.relu`."""
        follows = args and args[0] is self.features
        if follows and isinstance(result, Tensor) and result.shape == self.features.shape:
            self.features = result

    def _cells(self) -> Tensor:
        """The feature map as `(B, h, w, C)`."""
        if self.features.ndim == 4:
            return self.features.movedim(1, -1) if self.layers.channels_first else self.features
        grid = token_grid(self.features.shape[1], self.patches)
        return self.features[:, -math.prod(grid) :].unflatten(1, grid)

    def _after_embedding(self, module: nn.Module, inputs: object, output: Tensor) -> None:
        self.patches = tuple(output.shape[2:])

    def _after_features(self, module: nn.Module, inputs: object, output: object) -> None:
        self.features = tensors_in(output)[0]
        self.stack.enter_context(self)

    def _before_head(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Put each cell in the place of a pooled image, so that the model's own head carries it."""
        return self._cells().reshape(-1, *self.layers.head_shape), *inputs[1:]

    def _before_classifier(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """The weight is read here because under FSDP it is whole only during the pass."""
        features = inputs[0]
        if self.layers.head:
            features = features.reshape(*self._cells().shape[:3], -1).movedim(-1, 1)
        weight, device = weight_of(module), "cpu" if features.is_meta else features.device.type
        with torch.autocast(device, enabled=False):  # in half precision many cells would tie
            if self.classes is None:
                self.attention = attention_map(features, weight)
            else:
                own = weight[self.classes].float()
                self.attention = torch.einsum("bchw,bc->bhw", features.float(), own)

    def _restore_batch(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The rest of the pass gets the shapes that it expects."""
        return inputs[0][: len(self.images)], *inputs[1:]
