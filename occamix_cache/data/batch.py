"""What the dataset yields, and what the loader makes of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.transforms.functional import to_tensor

from ..errors import OcCaMixError


class Sample(NamedTuple):
    image: Any
    target: Any
    superpixels: Tensor  # (H, W) int16, from 1; 0 is padding
    q: int


class Batch(NamedTuple):
    images: Tensor  # (B, C, H, W)
    targets: Tensor  # (B,)
    superpixels: Tensor  # (B, H, W)
    q: Tensor  # (B,)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        return Batch(*(part.to(device=device, non_blocking=non_blocking) for part in self))


def collate(samples: Sequence[Sample]) -> Batch:
    """Stack samples. Images that are still Pillow's become tensors as with `ToTensor`."""
    images, targets, superpixels, q = map(list, zip(*samples, strict=True))
    if len(sizes := {tuple(labels.shape) for labels in superpixels}) > 1:
        raise OcCaMixError(
            f"Expected views of one size in a batch, but found {sorted(sizes)[:3]}. "
            "Put a Resize or a crop in the transform."
        )
    images = [to_tensor(image) if isinstance(image, Image.Image) else image for image in images]
    return Batch(*map(default_collate, (images, targets, superpixels, q)))
