"""The model's training pass over a mixed batch, which gives the logits of its cells too."""

import contextlib
import gc
from collections.abc import Callable
from functools import cached_property

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ..errors import OcCaMixError
from .anatomy import Anatomy
from .frozen import tensors_in, unwrap
from .layers import FeatureLayers, single_cell_error, token_layout
from .passes import CellPass
from .trace import OpaqueModelError, logits_in

Model = Callable[[Tensor], object]
_BY_IMAGE = 'With by="image" the loss is plain cross-entropy, and needs no cells.'


class TrainingPass:
    """Calls the model once, with gradients, for its logits and those of its cells."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy
        self._skips_hooks = False

    # Inside a compiled training step the model is compiled, and the handling of hooks is not.
    @torch.compiler.disable(recursive=False)
    def __call__(
        self, model: Model | None, images: Tensor, targets: Tensor, classes: int, with_cells: bool
    ) -> tuple[Tensor, Tensor | None]:
        model, cells = self._outermost(model), None
        if with_cells:
            cells = self._cell_pass(model, images, targets)
        forward = self.anatomy.model.forward
        stack = _enter(cells)
        try:
            output = model(images) if forward is None else forward(images, targets)
        finally:
            _leave(stack)
        if cells is not None and cells.logits is None and not self._skips_hooks:
            # Code that was compiled earlier skips new hooks. It is compiled again, once, if a
            # torch function mode is active, and the pass is such a mode.
            self._skips_hooks = True
            return self(model, images, targets, classes, with_cells)
        return _logits(output, len(images), classes), _cell_logits(cells, images)

    @torch.compiler.disable
    def _outermost(self, model: Model | None) -> Model:
        return self._shared_model if model is None else model

    @cached_property
    def _shared_model(self) -> nn.Module:
        """DDP averages gradients only if its wrapper is called, so find any that we lack."""
        model = self.anatomy.model.wrapped
        is_distributed = dist.is_available() and dist.is_initialized()
        if is_distributed and not any(map(_is_ddp, model.modules())):
            for wrapper in filter(_is_ddp, gc.get_objects()):
                if unwrap(wrapper) is self.anatomy.model.module:
                    return wrapper
        return model

    @torch.compiler.disable
    def _cell_pass(self, model: Model, images: Tensor, targets: Tensor) -> CellPass:
        if isinstance(model, DataParallel) and len(model.device_ids) > 1:
            raise OcCaMixError(
                f"DataParallel hides the model's cells. Use DistributedDataParallel. {_BY_IMAGE}"
            )
        layers = self._layers(images, targets)
        if self._skips_hooks:
            layers = layers._replace(through_functions=True)
        return CellPass(self.anatomy.model.module, layers, images)

    def _layers(self, images: Tensor, targets: Tensor) -> FeatureLayers:
        try:
            layers = self.anatomy.layers(images, targets)
        except OpaqueModelError as error:
            raise OcCaMixError(f"Expected a map of cells, but {error}. {_BY_IMAGE}") from None
        if not layers.classifiers:
            raise OcCaMixError(
                f"Expected a head that can classify each cell of {layers.features!r}: a pooling or "
                f"a class token, and then linear layers. This model has another. {_BY_IMAGE}"
            )
        if not layers.cells_match:
            raise OcCaMixError(
                f"Expected only a pooling and layers between {layers.features!r} and the logits, "
                "but the model's own code changes the values there, as a temperature or "
                f"F.normalize does, so its cells' logits would be wrong. {_BY_IMAGE}"
            )
        return layers


def _is_ddp(value: object) -> bool:
    return issubclass(type(value), DistributedDataParallel)  # isinstance would wake lazy proxies


@torch.compiler.disable
def _enter(cells: CellPass | None) -> contextlib.ExitStack:
    stack = contextlib.ExitStack()
    if cells is not None:
        stack.enter_context(cells.hooked())
    return stack


@torch.compiler.disable
def _leave(stack: contextlib.ExitStack) -> None:
    stack.close()


@torch.compiler.disable
def _logits(output: object, count: int, classes: int) -> Tensor:
    logits = logits_in(output, count)
    found = tensors_in(output) if logits is None else [logits]
    fitting = [tensor for tensor in found if tensor.shape == (count, classes)]
    if len(fitting) != 1:
        raise OcCaMixError(
            f"Expected the model to give one tensor of logits {count, classes}, but found "
            f"{[tuple(tensor.shape) for tensor in found]}. Check num_classes=, or give forward=, a "
            "function of (images, targets) that returns only the logits."
        )
    return fitting[0]


@torch.compiler.disable
def _cell_logits(cells: CellPass | None, images: Tensor) -> Tensor | None:
    if cells is None:
        return None
    if cells.logits is None:
        raise OcCaMixError(
            f"Expected {cells.layers.features!r} and {cells.layers.classifiers[0]!r} to run in the "
            f"training pass, but they did not. Give model= a wrapper of the mixer's own. "
            + _BY_IMAGE
        )
    layout, features = cells.layers.token_layout, cells.features
    if layout and features is not None and layout != token_layout(features.shape[1], cells.patches):
        raise OcCaMixError(
            f"Expected a token for each cell in {cells.layers.features!r}, but found only "
            f"{features.shape[1]} in training. Turn patch dropout off. {_BY_IMAGE}"
        )
    if cells.logits.shape[1:3] == (1, 1):
        raise single_cell_error(images.shape[2:])
    if cells.cut_off:
        raise OcCaMixError(
            f"Expected gradients to reach {cells.layers.features!r}, but it ran without them. "
            f"Checkpoint it with use_reentrant=False. {_BY_IMAGE}"
        )
    return cells.logits
