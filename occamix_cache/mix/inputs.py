"""The forms in which a mixer takes a batch."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torchvision.tv_tensors import TVTensor

from ..errors import OcCaMixError
from . import devices

BatchLike = Sequence[Tensor] | Mapping[str, Tensor]
_FIELDS = "images", "targets", "superpixels"


def unpack(batch: BatchLike | Tensor, *, with_maps: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """The images, the targets, and the superpixels if they are there and wanted."""
    names, parts = _FIELDS if with_maps else _FIELDS[:2], []
    if isinstance(batch, Mapping) and "images" in batch and "targets" in batch:
        parts = [batch[name] for name in names if name in batch]
    elif isinstance(batch, tuple | list):
        parts = list(batch[: len(names)])
    if len(parts) < 2:
        found = list(batch) if isinstance(batch, Mapping) else type(batch).__name__
        raise OcCaMixError(
            "Expected (images, targets), a Batch, or a dict with the keys 'images' and 'targets', "
            f"but found {found}. Pass the two as a tuple: (images, targets)."
        )
    # A subclass's Python code would run in each of our operations.
    images, targets, *maps = (
        p.as_subclass(Tensor) if isinstance(p, TVTensor) else p for p in parts
    )
    _check_is_tensor("images", images, "End the transform with ToTensor, and stack the images.")
    _check_is_tensor("targets", targets, "Have the dataset give class numbers, not names.")
    if images.ndim != 4 or not images.numel() or targets.shape[:1] != images.shape[:1]:
        raise OcCaMixError(
            "Expected images (B, C, H, W) and a target for each, but found "
            f"{tuple(images.shape)} and {tuple(targets.shape)}."
        )
    if images.shape[3] <= 4 < images.shape[1] == images.shape[2]:
        raise OcCaMixError(
            f"Expected images (B, C, H, W), but found {tuple(images.shape)}, with the channels "
            "last. Give images.permute(0, 3, 1, 2)."
        )
    superpixels = _checked_maps(maps[0], images) if maps else None
    if len({part.device for part in parts}) > 1:
        raise OcCaMixError("Expected the batch on one device. Move all of it: batch.to(device).")
    return images, targets, superpixels


def _checked_maps(superpixels: Tensor, images: Tensor) -> Tensor:
    without = "To have the mixer segment the images itself, pass only (images, targets)."
    _check_is_tensor("superpixels", superpixels, without)
    shape = len(images), *images.shape[2:]
    if superpixels.shape != shape:
        raise OcCaMixError(
            f"Expected superpixels {shape} after the targets, but found "
            f"{tuple(superpixels.shape)}. {without}"
        )
    if superpixels.is_floating_point() or not superpixels.dtype.is_signed:
        superpixels = superpixels.int()
    if devices.can_read(superpixels) and superpixels.min() < 0:
        raise OcCaMixError(
            f"Expected superpixels numbered from 1, with 0 for background, but found "
            f"{superpixels.min()}. Give superpixels.clamp(min=0)."
        )
    return superpixels.contiguous()


def _check_is_tensor(name: str, part: object, advice: str) -> None:
    if isinstance(part, Tensor):
        return
    found = type(part).__name__
    if isinstance(part, tuple | list) and part:
        found += f" of {type(part[0]).__name__}"
    if hasattr(part, "__array__") and hasattr(part, "dtype"):
        advice = "Convert it with torch.as_tensor."
    raise OcCaMixError(f"Expected the batch's {name} as one tensor, but found a {found}. {advice}")
