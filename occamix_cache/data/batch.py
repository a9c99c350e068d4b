"""What the dataset yields, and what the loader makes of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate
from torchvision.transforms.functional import to_tensor
from torchvision.tv_tensors import Mask

from ..adapters.rows import training_target
from ..errors import OcCaMixError


class _SampleFields(NamedTuple):
    image: Any  # whatever the transform gives
    target: Any  # whatever the dataset gives
    superpixels: Tensor
    q: int


class _BatchFields(NamedTuple):
    images: Tensor
    targets: Tensor
    superpixels: Tensor
    q: Tensor


class _WithMask:
    """Makes the superpixels a `Mask`, so that torchvision's v2 moves them with the images."""

    __slots__ = ()

    def __new__(cls, *fields: object, **named: object) -> Self:
        # Hugging Face's Trainer and fastai rebuild a tuple as `type(batch)(items)`.
        if len(fields) == 1 and not named and isinstance(fields[0], Iterable):
            fields = tuple(fields[0])
        made = super().__new__(cls, *fields, **named)
        image, target, labels, q = made  # type: ignore[misc]
        if type(labels) is not Tensor:  # type: ignore[has-type]
            return made
        return super().__new__(cls, image, target, labels.as_subclass(Mask), q)  # type: ignore[call-arg, has-type]

    @classmethod
    def _make(cls, fields: Iterable[object]) -> Self:
        return cls(*fields)


class Sample(_WithMask, _SampleFields):  # type: ignore[misc]
    """One view of an image, as `SuperpixelDataset` yields it. It is a named tuple.

    Args:
        image: What the transform gave, usually `(C, H, W)`.
        target: The dataset's label, or -1 if it has none.
        superpixels: `(H, W)` int16 labels from 1, with 0 for padding.
        q: The number of superpixels that was drawn for this view.

    Example:
        >>> from torchvision.transforms import Resize
        >>> from occamix_cache import SuperpixelDataset, open_dataset
        >>> photos = open_dataset("sample", transform=Resize((32, 48)))
        >>> sample = SuperpixelDataset(photos, None, q_range=(9, 9))[1]
        >>> sample.target, tuple(sample.superpixels.shape), sample.q
        (1, (32, 48), 9)
    """

    __slots__ = ()


class Batch(_WithMask, _BatchFields):  # type: ignore[misc]
    """Stacked samples, as `collate` gives them and the mixers take them. It is a named tuple.

    Args:
        images: `(B, C, H, W)`.
        targets: `(B,)` or `(B, 1)` class numbers, or `(B, classes)`.
        superpixels: `(B, H, W)` int16 labels from 1, with 0 for padding.
        q: `(B,)`.

    Example:
        >>> import torch
        >>> from occamix_cache import Batch
        >>> maps = torch.ones(2, 8, 8, dtype=torch.int16)
        >>> batch = Batch(torch.rand(2, 3, 8, 8), torch.tensor([0, 1]), maps, torch.tensor([1, 1]))
        >>> batch.to("cpu").targets
        tensor([0, 1])
    """

    __slots__ = ()

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """The batch on `device`. `non_blocking` is as for `Tensor.to`, and only for CUDA."""
        non_blocking = non_blocking and torch.device(device).type == "cuda"
        return Batch(*(part.to(device=device, non_blocking=non_blocking) for part in self))


def collate(samples: Sequence[Sample]) -> Batch:
    """Stack samples into a `Batch`. Give it to a `DataLoader` as `collate_fn`.

    Args:
        samples: Each is `(image, target, superpixels, q)`, and all are of one size. Images that
            are still Pillow's become tensors as with `ToTensor`. Targets that are lists, such as
            multi-hot ones, become `(B, classes)`.

    Example:
        >>> from torchvision.transforms import Resize
        >>> from occamix_cache import SuperpixelDataset, collate, open_dataset
        >>> photos = open_dataset("sample", transform=Resize((32, 48)))
        >>> train = SuperpixelDataset(photos, None, q_range=(9, 9))
        >>> collate([train[0], train[1]]).images.shape
        torch.Size([2, 3, 32, 48])
    """
    first = samples[0]
    count = len(first) if isinstance(first, tuple | list) else 0
    if count != len(Sample._fields):
        found = f"{count} fields" if count else type(first).__name__
        raise OcCaMixError(
            "Expected samples of (image, target, superpixels, q), as SuperpixelDataset gives, but "
            f"found {found}. For other rows, such as a validation set's, use torch's "
            "default_collate."
        )
    images, targets, superpixels, q = map(list, zip(*samples, strict=True))
    if len(sizes := {tuple(labels.shape) for labels in superpixels}) > 1:
        raise OcCaMixError(
            f"Expected views of one size in a batch, but found {sorted(sizes)[:3]}. "
            "Put a Resize or a crop in the transform."
        )
    images = [to_tensor(image) if isinstance(image, Image.Image) else image for image in images]
    stacked = default_collate(images), _stack_targets(targets), default_collate(superpixels)
    return Batch(*stacked, default_collate(q))


def _stack_targets(targets: list[object]) -> Tensor:
    if all(type(target) is int for target in targets):
        return default_collate(targets)
    targets = [training_target(target) for target in targets]
    for target in targets:
        if not isinstance(target, Tensor | Mapping) and np.asarray(target).dtype.kind not in "biuf":
            raise OcCaMixError(
                f"Expected numbers as targets, but found {type(target).__name__}: {target!r:.60}. "
                "Have the dataset give class numbers, for example with a target_transform or "
                "Hugging Face's class_encode_column."
            )
    if len(shapes := {tuple(getattr(target, "shape", ())) for target in targets}) > 1:
        raise OcCaMixError(
            f"Expected targets of one shape in a batch, but found {sorted(shapes)[:3]}. Give "
            "several labels an image as a multi-hot list, with a 0 or 1 for each class."
        )
    return default_collate(targets)
