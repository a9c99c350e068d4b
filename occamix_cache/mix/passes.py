"""One pass of a model with hooks on its layers, for its attention or for the logits of its cells.

A cell is one place of the feature map. Both passes hand the cells to the model's head as if each
were a pooled image, so that the model's own code carries them to the classifier.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from .class_token import ClassTokenAttention
from .devices import full_precision
from .frozen import FrozenModel, tensors_in
from .functional import attention_map
from .layers import FeatureLayers, Method, token_grid, weight_of
from .trace import FunctionWatcher

Inputs = tuple[Tensor, ...]
_TOLERANCE = 0.05  # of the logits' norm, for half precision


class _Pass(FunctionWatcher):
    def __init__(self, model: nn.Module, layers: FeatureLayers, images: Tensor) -> None:
        super().__init__()
        self.model, self.layers, self.count = model, layers, len(images)
        self.patches = tuple(images.shape[2:])
        self.features: Tensor | None = None  # the feature map, as far as the model has taken it
        self.saw_functions = False

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        layers, layer = self.layers, self.model.get_submodule
        with contextlib.ExitStack() as stack:
            hold = stack.enter_context
            hold(layer(layers.features).register_forward_hook(self._after_features))
            if layers.embedding:
                hold(layer(layers.embedding).register_forward_hook(self._after_embedding))
            for name in layers.classifiers[1:]:
                hold(layer(name).register_forward_pre_hook(self._drop_cells))
            self._hook_head(stack)
            if layers.through_functions:
                hold(self)
            yield

    def _hook_head(self, stack: contextlib.ExitStack) -> None:
        raise NotImplementedError

    def watch(
        self, func: object, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        """Follow the feature map through calls that are no layer's, such as `F.relu`."""
        if self.features is None or not args or args[0] is not self.features:
            return
        if getattr(func, "__name__", "").strip("_") == "pow":  # the start of GeM pooling
            return
        if isinstance(result, Tensor) and result.shape == self.features.shape:
            self.saw_functions |= result is not self.features
            self.features = result

    def cells(self) -> Tensor:
        """The feature map as `(B, h, w, C)`."""
        assert self.features is not None
        if self.features.ndim == 4:
            return self.features.movedim(1, -1) if self.layers.channels_first else self.features
        grid = token_grid(self.features.shape[1], self.patches)
        return self.features[:, -math.prod(grid) :].unflatten(1, grid)

    def _after_embedding(self, module: nn.Module, inputs: object, output: Tensor) -> None:
        self.patches = tuple(output.shape[2:])

    def _after_features(self, module: nn.Module, inputs: object, output: object) -> None:
        self.features, self.saw_functions = tensors_in(output)[0], False

    def _append_cells(self, module: nn.Module, inputs: Inputs) -> Inputs:
        """After the head's row for each image, a row for each cell."""
        if self.features is None:
            return inputs
        cells, shape = self.cells().flatten(0, 2), self.layers.head_shape
        if cells.shape[1] < math.prod(shape):
            cells = cells.repeat(1, 2)
        pooled = inputs[0].reshape(self.count, *shape)
        return torch.cat([pooled, cells.reshape(-1, *shape).to(pooled.dtype)]), *inputs[1:]

    def _drop_cells(self, module: nn.Module, inputs: Inputs) -> Inputs:
        return inputs[0][: self.count] if inputs[0].ndim > 1 else inputs[0], *inputs[1:]

    def _on_grid(self, rows: Tensor) -> Tensor:
        """A layer's input or output as `(B, h, w, width)`, without the rows of whole images."""
        if self.layers.head is None:  # the classifier runs before the pooling
            return rows.movedim(1, -1)
        return rows[self.count :].reshape(*self.cells().shape[:3], -1)


class AttentionPass(_Pass):
    """A frozen pass. With `classes`, `(B,)`, only each image's own class counts."""

    attention: Tensor

    def __init__(
        self, model: FrozenModel, layers: FeatureLayers, images: Tensor, classes: Tensor | None
    ) -> None:
        if layers.method is not Method.CLASS_ACTIVATION:
            layers = layers._replace(classifiers=(), head=None)
        super().__init__(model.module, layers, images)
        self.frozen, self.images, self.classes = model, images, classes

    def run(self, targets: Tensor | None) -> Tensor:
        """`(B, h, w)`."""
        method, class_token = self.layers.method, ClassTokenAttention()
        with self.hooked(), class_token if method is Method.CLASS_TOKEN else contextlib.ExitStack():
            self.frozen(self.images, targets)
        if method is Method.CLASS_ACTIVATION:
            return self.attention
        assert self.features is not None
        if method is Method.CLASS_TOKEN:
            return class_token.map(self.features.shape[1], self.cells().shape[1:3])
        return self.cells().float().norm(dim=-1)

    def _hook_head(self, stack: contextlib.ExitStack) -> None:
        layers, layer, hold = self.layers, self.model.get_submodule, stack.enter_context
        if layers.head:
            hold(layer(layers.head).register_forward_pre_hook(self._append_cells))
        for name in layers.classifiers[:1]:
            hold(layer(name).register_forward_pre_hook(self._before_classifier))

    def _before_classifier(self, module: nn.Module, inputs: Inputs) -> Inputs:
        """The weight is read here because under FSDP it is whole only during the pass."""
        features, weight = self._on_grid(inputs[0]).movedim(-1, 1), weight_of(module)
        with full_precision(features):  # in half precision many cells would tie
            if self.classes is None:
                self.attention = attention_map(features, weight)
            else:
                own = weight[self.classes].float()
                self.attention = torch.einsum("bchw,bc->bhw", features.float(), own)
        return self._drop_cells(module, inputs)


class CellPass(_Pass):
    """While `hooked`, a pass of the model also leaves the `logits` of its cells, `(B, h, w, K)`.

    The model's own output and its batch norms' statistics are as without the hooks.
    """

    def __init__(self, model: nn.Module, layers: FeatureLayers, images: Tensor) -> None:
        super().__init__(model, layers, images)
        self.logits: Tensor | None = None
        self.cut_off = False  # whether gradients reach the pooled features and not the cells
        self._set_aside: Tensor | None = None

    def _hook_head(self, stack: contextlib.ExitStack) -> None:
        layers, layer, hold = self.layers, self.model.get_submodule, stack.enter_context
        if layers.head:
            hold(layer(layers.head).register_forward_pre_hook(self._before_head))
        for name in layers.batch_norms:
            hold(layer(name).register_forward_pre_hook(self._before_batch_norm))
            hold(layer(name).register_forward_hook(self._after_batch_norm))
        hold(layer(layers.classifiers[0]).register_forward_hook(self._after_classifier))

    def matches(self, model: FrozenModel, images: Tensor, targets: Tensor | None) -> bool:
        """Whether the model, given a map of one cell throughout, gives that cell's logits.

        It does not if its own code scales the pooled features or the logits, which cells skip.
        """
        layers, layer = self.layers, self.model.get_submodule
        firsts: list[Tensor] = []
        with (
            layer(layers.features).register_forward_hook(self._repeat_last_cell),
            self.hooked(),
            layer(layers.classifiers[0]).register_forward_hook(lambda *got: firsts.append(got[2])),
        ):
            outputs = tensors_in(model(images, targets))
        if self.logits is None or self.logits.is_meta:
            return True
        if len(layers.classifiers) > 1:  # a distilled model's output is a mean of several
            outputs += firsts
        cell = self.logits[:, -1, -1].float()
        # Some models give probabilities when evaluated.
        forms = cell, cell.log_softmax(1), cell.softmax(1), cell.sigmoid()
        return any(
            not (output.flatten() - form.flatten()).norm() > _TOLERANCE * form.norm()
            for output in outputs
            for form in forms
            if output.numel() == cell.numel()
        )

    def _repeat_last_cell(self, module: nn.Module, inputs: object, output: object) -> None:
        cells = tensors_in(output)[0]
        cells = cells.movedim(1, -1) if self.layers.channels_first else cells
        cells.copy_((cells[:, -1:, -1:] if cells.ndim == 4 else cells[:, -1:]).clone())

    def _before_head(self, module: nn.Module, inputs: Inputs) -> Inputs:
        if self.features is not None:
            self.cut_off = inputs[0].requires_grad and not self.features.requires_grad
        return self._append_cells(module, inputs)

    def _before_batch_norm(self, module: nn.Module, inputs: Inputs) -> Inputs:
        self._set_aside = inputs[0][self.count :]
        return self._drop_cells(module, inputs)

    def _after_batch_norm(self, module: nn.Module, inputs: Inputs, output: Tensor) -> Tensor:
        """Cells are normalised apart, as they vary far more than the pooled features do."""
        tracks = module.track_running_stats
        object.__setattr__(module, "track_running_stats", False)
        try:
            return torch.cat([output, module.forward(self._set_aside)])
        finally:
            object.__setattr__(module, "track_running_stats", tracks)

    def _after_classifier(self, module: nn.Module, inputs: Inputs, output: Tensor) -> Tensor:
        if self.features is None:
            return output
        self.logits = self._on_grid(output)
        # A copy, so that a later step in place does not change the cells' logits.
        return output[: self.count].clone() if self.layers.head else output
