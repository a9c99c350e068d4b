"""The record of one mix. The images, the targets and the losses are all made from it."""

from typing import NamedTuple

from torch import Tensor

from ..errors import OcCaMixError
from .functional import overlay, take
from .shift import shifted, shifted_smoothly


class Details(NamedTuple):
    """What `mix.details(batch)` returns.

    Attributes:
        images: `(B, C, H, W)`, as `mix(batch)` returns them.
        targets: `(B, classes)`, likewise.
        masks: `(B, H, W)` bool: the pixels of output i that came from `partners[i]`. A method that
            blends gives floats: the partner's weight in each pixel.
        pasted: `(B,)`: the partner's weight in the target. It is the mean of each mask, but
            `ObjectCutMix` weighs by attention.
        partners: `(B,)` indices into the batch.
        attention: `(B, h, w)`, of input i. None if the draw needed none.
        offsets: `(B, 2)`: how far down and right the parts of output i were moved. None if they
            were pasted in place.
        scales: `(B,)`: the size of those parts, shrunk about the centre before they were moved.
            None if the mixer shrinks nothing.

    Example:
        >>> import torch
        >>> from occamix_cache import AttentiveCutMix
        >>> mix = AttentiveCutMix(None, top_n=4, p=1, num_classes=2, attention=lambda x: x[:, 0])
        >>> mix.details((torch.rand(2, 3, 4, 4), torch.tensor([0, 1]))).pasted
        tensor([0.2500, 0.2500])
    """

    images: Tensor
    targets: Tensor
    masks: Tensor
    pasted: Tensor
    partners: Tensor
    attention: Tensor | None = None
    offsets: Tensor | None = None
    scales: Tensor | None = None

    def paste(self, tensor: Tensor) -> Tensor:
        """Repeat the mix, moves included, on any `(B, ..., H, W)` tensor, such as label masks.

        Integers are never blended: under a float mask, each pixel takes the weightier side.
        """
        if tensor.ndim < 3 or (len(tensor), *tensor.shape[-2:]) != self.masks.shape:
            count, height, width = self.masks.shape
            raise OcCaMixError(
                f"Expected a tensor ({count}, ..., {height}, {width}), of the images' size, but "
                f"found {tuple(tensor.shape)}."
            )
        hardens = self.masks.is_floating_point() and not tensor.is_floating_point()
        return overlay(tensor, self.masks > 0.5 if hardens else self.masks, self.moved(tensor))

    def moved(self, tensor: Tensor) -> Tensor:
        """Each partner's row of `tensor`, scaled and moved as its parts were."""
        taken = take(tensor, self.partners)
        if self.offsets is None:
            return taken
        if self.scales is not None and tensor.is_floating_point():
            return shifted_smoothly(taken, self.offsets, self.scales)
        return shifted(taken, self.offsets, self.scales)
