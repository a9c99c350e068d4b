"""Attention: from a pass over a model, or as a cache has stored it in the labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..labels import FIRST_RANKED
from .anatomy import Anatomy, Layer
from .frozen import ONE_AT_A_TIME, Forward, FrozenModel
from .layers import Method, single_cell_error
from .passes import AttentionPass
from .segmenting import is_small
from .targets import class_numbers
from .trace import OpaqueModelError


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
        self.anatomy = Anatomy(FrozenModel(model, forward), features, classifier)
        self._true_class = true_class

    def __call__(self, images: Tensor, targets: Tensor | None = None) -> Tensor:
        return self._attend(images, targets)

    @torch.compiler.disable
    def _attend(self, images: Tensor, targets: Tensor | None) -> Tensor:
        with ONE_AT_A_TIME:  # or this pass's hooks would see another thread's images
            return self._run(images, targets)

    def _run(self, images: Tensor, targets: Tensor | None) -> Tensor:
        model = self.anatomy.model
        model.check_process()
        model.check_thread()
        try:
            layers = self.anatomy.layers(images, targets)
        except OpaqueModelError as error:
            raise OcCaMixError(
                f"Expected a feature map, but {error}. Give the mixer attention=, a function from "
                "images (B, C, H, W) to maps (B, h, w)."
            ) from None
        classes = None
        if self._true_class:
            if targets is None:
                raise OcCaMixError("Attention from the true class needs the targets too.")
            if layers.method is not Method.CLASS_ACTIVATION:
                raise OcCaMixError(
                    f"This model gets {layers.method.value}, which does not depend on the class. "
                    "Leave out true_class=."
                )
            classes = class_numbers(targets)
        maps = AttentionPass(model, layers, images, classes).run(targets)
        if maps.shape[1:] == (1, 1):
            raise single_cell_error(images.shape[2:])
        return maps

    def __repr__(self) -> str:
        layers, found = self.anatomy.traced, "not traced until the first batch"
        if layers is not None:
            found = f"{layers.method.value} of {layers.features!r}"
            if layers.method is Method.CLASS_ACTIVATION:
                found += f" through {layers.classifiers[0]!r}"
        return f"ModelAttention({type(self.anatomy.model.module).__name__}: {found})"


def pixel_attention(superpixels: Tensor) -> Tensor:
    """The attention that ranked labels carry, in no particular unit. The background's is 0."""
    return superpixels.to(torch.float32, copy=True).sub_(FIRST_RANKED - 1).clamp_(min=0)


def stored_attention(superpixels: Tensor) -> Tensor:
    """`pixel_attention` on the grid that a ResNet would give: `(B, h, w)`."""
    cells = 4 if is_small(superpixels) else 7
    step = max(1, min(superpixels.shape[1:]) // (8 * cells))
    values = pixel_attention(superpixels[:, ::step, ::step])
    # MPS has adaptive pooling only for sizes that divide.
    values = F.interpolate(values[:, None], (8 * cells, 8 * cells), mode="nearest-exact")
    return F.avg_pool2d(values, 8)[:, 0]
