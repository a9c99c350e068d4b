"""What the classifier would be given if each cell of the feature map were the whole image.

For a ResNet that is the feature map itself. Other heads have a norm or a hidden layer after the
pooling, so the cells are put in the pooled features' place and the model's own code carries them.
"""

import contextlib
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .anatomy import Anatomy, first_tensor


class _Latest(TorchFunctionMode):
    """Follows a feature map through calls that are no layer's, such as `F.relu` before pooling."""

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.features = features

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        follows = args and args[0] is self.features and isinstance(result, Tensor)
        if follows and result.shape == self.features.shape:
            self.features = result
        return result


def cell_features(model: nn.Module, images: Tensor, anatomy: Anatomy) -> Tensor:
    """`(B, C, h, w)`, from one forward pass."""
    found: dict[str, Any] = {}

    def after_features(_: nn.Module, __: Any, output: Any) -> None:
        found["map"] = stack.enter_context(_Latest(first_tensor(output)))

    def before_head(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        features = found["map"].features
        cells = features.movedim(1, -1) if anatomy.channels_first else features
        return cells.reshape(-1, *inputs[0].shape[1:])

    def before_classifier(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        found["cells"] = inputs[0]
        return inputs[0][: len(images)]  # the rest of the pass has the shapes that it expects

    layer = model.get_submodule
    with contextlib.ExitStack() as stack:
        stack.enter_context(layer(anatomy.features).register_forward_hook(after_features))
        stack.enter_context(layer(anatomy.head).register_forward_pre_hook(before_head))
        stack.enter_context(layer(anatomy.classifier).register_forward_pre_hook(before_classifier))
        model.forward(images)
    return found["cells"].reshape(len(images), *anatomy.grid, -1).movedim(-1, 1)
