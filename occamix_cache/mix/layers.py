"""Find a model's classifier and feature map in a trace, and the kind of attention that they allow.

The classifier is the last linear layer on the way to the output. The feature map is the last output
before it that still has a place for each part of the image.
"""

import math
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..errors import OcCaMixError
from .trace import Call, OpaqueModelError, Trace

_MOST_PREFIX_TOKENS = 16


class Method(Enum):
    CLASS_ACTIVATION = "class activation maps"
    CLASS_TOKEN = "class token attention"
    FEATURE_NORM = "feature norm"


class FeatureLayers(NamedTuple):
    """Layers go by name, so that replacing one later does no harm."""

    method: Method
    features: str
    channels_first: bool
    embedding: str | None  # the convolution that gives tokens their grid
    through_functions: bool = True  # whether calls such as `F.relu` change the feature map
    token_layout: tuple[int, bool] | None = None  # as `token_layout` gave it in evaluation mode
    # Only where the head can classify a cell:
    classifiers: tuple[str, ...] = ()  # the classifier, then any that run beside it
    head: str | None = None  # the first layer with weights after the pooling, if there is one
    head_shape: tuple[int, ...] = ()  # of its input
    batch_norms: tuple[str, ...] = ()  # those from there to the classifier
    cells_match: bool = True  # whether a cell's logits are the model's for a map of only that cell


def find_classifier(trace: Trace, name: str | None) -> Call | None:
    """The layer that gives the logits, or None if that is no module with a weight matrix."""
    if name is not None:
        named = [call for call in trace.calls if call.name == name and _is_matrix(call)]
        if not named:
            raise OcCaMixError(
                f"Expected classifier={name!r} to be a Linear or 1x1 layer that runs, but it is "
                "not. Name another, or leave it out."
            )
        return named[-1]
    candidates = [call for call in trace.last_layers if _is_matrix(call) and not _on_tokens(call)]
    if trace.logits is not None:  # several are then averaged, as in a distilled model
        return next((c for c in candidates if width_of(c) == trace.logits.shape[1]), None)
    if len({call.name for call in candidates}) > 1:
        found = " and ".join(f"{call.name!r} ({width_of(call)} outputs)" for call in candidates)
        raise OcCaMixError(
            f"Expected one classifier, but the model's outputs come from {found}. Say which "
            f"gives the classes, as in classifier={candidates[0].name!r}, or have forward= return "
            "only the logits."
        )
    return candidates[0] if candidates else None


def width_of(classifier: Call) -> int:
    return len(weight_of(classifier.module))


def weight_of(classifier: nn.Module) -> Tensor:
    """`(classes, C)`."""
    weight = classifier.weight
    assert isinstance(weight, Tensor)
    return weight.flatten(1)


def find_layers(
    trace: Trace, size: torch.Size, features: str | None, classifier: Call | None, named: bool
) -> FeatureLayers:
    """`size` is the images'. `named` says that the user chose the classifier."""
    calls = trace.calls[: trace.calls.index(classifier)] if classifier else trace.calls
    source, embedding = _feature_map(calls, size, features)
    shape = source.output_shape
    head, width = None, None
    if classifier:
        head = _head(classifier, calls[calls.index(source) + 1 :])
        width = math.prod(head.input_shape if head else classifier.input_shape[:1])
    channels_first = len(shape) == 3 and _is_channels_first(shape, width, size)
    layers = FeatureLayers(
        Method.FEATURE_NORM, source.name, channels_first, embedding.name if embedding else None
    )
    channels = shape[0 if channels_first else -1]
    method, widths = Method.CLASS_ACTIVATION, [channels]
    if len(shape) == 2:
        layout = token_layout(shape[0], embedding.output_shape[1:] if embedding else size)
        layers, prefix = layers._replace(token_layout=layout), layout[0]
        if prefix and not _pools_patches(source, head, prefix):
            method = Method.CLASS_TOKEN
            layers = layers._replace(method=method)
            widths.append(2 * channels)  # DINOv2's head takes the token and the patches' mean
    is_linear = classifier and (named or isinstance(classifier.module, nn.Linear | nn.Conv2d))
    if classifier is None or not is_linear or width not in widths:
        return layers
    beside = [c.name for c in trace.last_layers if _is_matrix(c) and c.name != classifier.name]
    in_head = calls[calls.index(head) :] if head and head is not classifier else []
    return layers._replace(
        method=method,
        classifiers=(classifier.name, *beside),
        head=head.name if head else None,
        head_shape=head.input_shape if head else (),
        batch_norms=tuple(c.name for c in in_head if hasattr(c.module, "track_running_stats")),
    )


def token_grid(tokens: int, patches: tuple[int, ...]) -> tuple[int, int]:
    """The grid of the patch embedding, halved as often as the model merges patches."""
    down, across = patches
    while down * across > tokens:
        down, across = -(-down // 2), -(-across // 2)
    return down, across


def token_layout(tokens: int, patches: tuple[int, ...]) -> tuple[int, bool]:
    """How many tokens are off the grid, and whether patches were merged. Neither varies by size."""
    grid = token_grid(tokens, patches)
    return tokens - math.prod(grid), grid != tuple(patches)


def single_cell_error(size: torch.Size) -> OcCaMixError:
    return OcCaMixError(
        f"The model shrinks {size[0]}x{size[1]} images to a 1x1 feature map, which says nothing "
        "about where things are. Use larger images, or a stem for small ones: for a ResNet, a 3x3 "
        "conv1 of stride 1 and no maxpool."
    )


def _feature_map(calls: list[Call], size: torch.Size, name: str | None) -> tuple[Call, Call | None]:
    """The last call whose output lies on a grid, and for tokens the convolution that gives it."""
    for at in reversed(range(len(calls))):
        call, shape = calls[at], calls[at].output_shape
        if name is None and _convolves_one_cell(call):
            raise single_cell_error(size)
        stretches = isinstance(call.module, nn.AdaptiveAvgPool2d)  # as VGG's does to a small map
        if not _is_spatial(shape) or (call.name != name if name else stretches or not call.is_used):
            continue
        if len(shape) == 3:
            return call, None
        convolutions = [c for c in calls[:at] if _is_convolution(c)]
        for embedding in [*reversed(convolutions), None]:
            grid = token_grid(shape[0], embedding.output_shape[1:] if embedding else size)
            if min(grid) > 1 and shape[0] - math.prod(grid) <= _MOST_PREFIX_TOKENS:
                return call, embedding
    if name:
        raise OcCaMixError(
            f"Expected features={name!r} to give a feature map, but it gives none. Name a layer "
            "before the pooling, or leave it out."
        )
    raise OpaqueModelError("none of the model's layers gives one")


def _head(classifier: Call, after_features: list[Call]) -> Call | None:
    """The first layer on the way to the classifier that takes pooled features.

    None if the classifier runs before the pooling, as SqueezeNet's does.
    """
    if len(classifier.input_shape) == 3 and _is_spatial(classifier.input_shape):
        return None
    head = classifier
    while earlier := [
        call
        for call in after_features
        if call in head.feeders and call.input_shape and not _is_spatial(call.input_shape)
    ]:
        head = earlier[0]
    return head


def _pools_patches(source: Call, head: Call | None, prefix: int) -> bool:
    """Whether the head was given the mean of the patches, and so ignores the class token."""
    if head is None or head.input is None or source.output is None or head.input.is_meta:
        return False
    mean, pooled = source.output[:, prefix:].float().mean(1), head.input.flatten(1).float()
    return mean.shape == pooled.shape and bool((mean - pooled).norm() < 0.01 * mean.norm())


def _is_channels_first(shape: tuple[int, ...], width: int | None, size: torch.Size) -> bool:
    """By where the head's channels are, or else by which two axes have the image's proportions."""
    if width in (shape[0], shape[2]):
        return width == shape[0]
    first, last = (abs(math.log(a * size[1] / (b * size[0]))) for a, b in (shape[1:], shape[:2]))
    return first <= last


def _is_matrix(call: Call) -> bool:
    weight = getattr(call.module, "weight", None)
    return isinstance(weight, Tensor) and weight.ndim > 1 and math.prod(weight.shape[2:]) == 1


def _on_tokens(call: Call) -> bool:
    return isinstance(call.module, nn.Linear) and _is_spatial(call.input_shape)


def _is_spatial(shape: tuple[int, ...]) -> bool:
    return sum(extent > 1 for extent in shape) > 1 and len(shape) < 4


def _is_convolution(call: Call) -> bool:
    return isinstance(call.module, nn.Conv2d) and _is_spatial(call.output_shape)


def _convolves_one_cell(call: Call) -> bool:
    is_wide = isinstance(call.module, nn.Conv2d) and call.module.kernel_size != (1, 1)
    return is_wide and call.input_shape[1:] == (1, 1)
