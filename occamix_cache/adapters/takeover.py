"""Take a dataset's transform over, on a shallow copy, however deeply datasets are nested.

On the copy, each transform is replaced by a stand-in that pins it to the image without running it.
The dataset's own indexing then delivers every image with the transforms that were meant for it.
"""

import copy
from typing import Any, NoReturn

from ..errors import OcCaMixError

_ADVICE = (
    "Have its __getitem__ return the transform's result as it is, or build the dataset without a "
    "transform and give that to SuperpixelDataset as transform=."
)


class ImageAwaitingTransform:
    __slots__ = ("image", "transforms")

    def __init__(self, image: Any, transform: Any) -> None:
        waiting = isinstance(image, ImageAwaitingTransform)
        self.transforms: tuple[Any, ...] = (
            (*image.transforms, transform) if waiting else (transform,)
        )
        self.image: Any = image.image if waiting else image

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise OcCaMixError(f"The dataset works on an image after its transform has run. {_ADVICE}")

    __array__ = __getitem__ = __truediv__ = __mul__ = __sub__ = __add__ = __getattr__ = _refuse


class _StandIn:
    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            return ImageAwaitingTransform(args[0], self.transform)
        if not args and set(kwargs) == {"image"}:  # as Albumentations is called
            return {"image": ImageAwaitingTransform(kwargs["image"], self.transform)}
        raise OcCaMixError(f"The dataset gives its transform more than the image. {_ADVICE}")


def take_over(dataset: Any) -> Any:
    """A dataset that runs no transform. The one given is left as it is."""
    changes: dict[str, Any] = {}
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name in ("transform", "transforms") and callable(value):
            # torchvision pairs `transform` with `target_transform` under this name.
            if type(value).__name__ != "StandardTransform":
                changes[name] = _StandIn(value)
        elif name == "datasets" and isinstance(value, list | tuple):
            changes[name] = [take_over(part) for part in value]
        elif _is_dataset(value) and (inner := take_over(value)) is not value:
            changes[name] = inner
    if not changes:
        return dataset
    twin = copy.copy(dataset)
    vars(twin).update(changes)
    return twin


def _is_dataset(value: Any) -> bool:
    """Whether this is one of torch's datasets or of ours, judged without importing torch."""
    return any(kind.__name__ in ("Dataset", "Photos") for kind in type(value).__mro__)
