"""Find a model's feature map and classifier by watching the shapes in one forward pass.

The classifier is the last linear layer to run. The feature map is the last output before it that
still has a place for each part of the image.
"""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..errors import OcCaMixError

HOW = (
    "Name the layers, as in OcCaMix(model, top_n=9, features='layer4', classifier='fc'), or give "
    "attention=, a function from images (B, C, H, W) to maps (B, h, w)."
)
_MOST_PREFIX_TOKENS = 16


class Anatomy(NamedTuple):
    """Layers go by name, so that replacing one later does no harm."""

    features: str
    channels_first: bool
    grid: tuple[int, int]
    prefix: int  # class and register tokens
    head: str  # the first layer with weights after the pooling; often the classifier
    classifier: str


class _Call(NamedTuple):
    name: str
    module: nn.Module
    given: tuple[int, ...]  # shapes, without the batch
    gave: tuple[int, ...]


def first_tensor(value: Any) -> Any:
    """The tensor that a layer's input or output stands for, or None."""
    if isinstance(value, Mapping):
        value = value["logits"] if "logits" in value else list(value.values())
    if isinstance(value, tuple | list):
        return first_tensor(value[0]) if value else None
    return value if isinstance(value, Tensor) else None


def study(model: nn.Module, image: Tensor, features: str | None, classifier: str | None) -> Anatomy:
    """`image` is a batch of one. `features` and `classifier` are the names already known."""
    calls = _watch(model, image)
    who = type(model).__name__
    linear = [at for at, call in enumerate(calls) if _classifies(call, classifier)]
    if not linear:
        what = f"{classifier!r} to be" if classifier else f"{who} to end in"
        raise OcCaMixError(f"Expected {what} a Linear or 1x1 layer that runs, but it is not. {HOW}")
    last, calls = calls[linear[-1]], calls[: linear[-1]]

    spatial = [at for at, call in enumerate(calls) if _has_places(call.gave)]
    if features is not None:
        spatial = [at for at in spatial if calls[at].name == features]
        if not spatial:
            raise OcCaMixError(
                f"Expected {features!r} to give a feature map, but it does not. {HOW}"
            )
    if not spatial:
        raise OcCaMixError(f"Expected a feature map in {who}, but found none. {HOW}")
    source, after = calls[spatial[-1]], calls[spatial[-1] + 1 :]
    if features is None and any(_is_wide_convolution(call.module) for call in after):
        raise OcCaMixError(
            f"{who} shrinks {image.shape[2]}x{image.shape[3]} images to a 1x1 feature map, which "
            "says nothing about where to look. Use larger images, or a stem for small ones: for a "
            "ResNet, a 3x3 conv1 of stride 1 and no maxpool."
        )
    head = next(call for call in [*after, last] if call is last or _weighs_pooled(call))

    width = math.prod(head.given)
    channels_first = len(source.gave) == 3 and source.gave[0] == width
    if not channels_first and source.gave[-1] != width:
        raise OcCaMixError(
            f"Expected {source.name!r}, of shape {source.gave}, to have the {width} channels that "
            f"the head of {who} takes, as it would before a global pooling. {HOW}"
        )
    places = source.gave[1:] if channels_first else source.gave[:-1]
    grid = places if len(places) == 2 else _token_grid(places[0], calls, image)
    prefix = math.prod(places) - math.prod(grid)
    return Anatomy(source.name, channels_first, (grid[0], grid[1]), prefix, head.name, last.name)


def _watch(model: nn.Module, image: Tensor) -> list[_Call]:
    """Every call of a submodule, in the order in which they finish."""
    calls = []
    names = {module: name for name, module in model.named_modules() if name}

    def note(module: nn.Module, *values: Any) -> None:
        tensors = map(first_tensor, values)
        given, gave = (() if tensor is None else tuple(tensor.shape[1:]) for tensor in tensors)
        calls.append(_Call(names[module], module, given, gave))

    with contextlib.ExitStack() as hooks:
        for module in names:
            try:
                hooks.enter_context(module.register_forward_hook(note))
            except RuntimeError as error:  # TorchScript
                raise OcCaMixError(
                    f"Cannot look inside the model: {error}. Give attention=."
                ) from None
        model.forward(image)
    return calls


def _classifies(call: _Call, name: str | None) -> bool:
    weight = getattr(call.module, "weight", None)
    fits = isinstance(weight, Tensor) and weight.ndim > 1 and math.prod(weight.shape[2:]) == 1
    return fits and (call.name == name if name else isinstance(call.module, nn.Linear | nn.Conv2d))


def _weighs_pooled(call: _Call) -> bool:
    has_weights = next(call.module.parameters(recurse=False), None) is not None
    return has_weights and bool(call.given) and not _has_places(call.given)


def _has_places(shape: tuple[int, ...]) -> bool:
    return sum(extent > 1 for extent in shape) > 1 and len(shape) < 4


def _is_wide_convolution(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv2d) and module.kernel_size != (1, 1)


def _token_grid(tokens: int, calls: list[_Call], image: Tensor) -> tuple[int, ...]:
    """The grid of the patch embedding, halved as often as the model merges patches."""
    grids = [call.gave[1:] for call in calls if isinstance(call.module, nn.Conv2d)]
    down, across = grids[-1] if grids else image.shape[2:]
    while down * across > tokens:
        down, across = -(-down // 2), -(-across // 2)
    if tokens - down * across > _MOST_PREFIX_TOKENS:
        raise OcCaMixError(f"Cannot tell how the model's {tokens} tokens lie on the image. {HOW}")
    return down, across
