"""Read a dataset with its transforms deferred, however deeply datasets are nested.

A proxy is an instance of a subclass that shares the dataset's `__dict__`, so it sees every later
change. Only its transforms differ: they attach themselves to the image instead of running. The
dataset's own indexing then delivers each image with the transforms that were meant for it.
"""

import copy
import types
from collections.abc import Sequence
from typing import ClassVar, NoReturn

from ..errors import OcCaMixError
from .protocols import MapDataset, Transform

_ADVICE = (
    "Build the cache from the dataset with no transform. To train, have the dataset call a "
    "SuperpixelTransform, and do not wrap it in SuperpixelDataset."
)


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise OcCaMixError(f"The dataset works on an image after its transform has run. {_ADVICE}")


class DeferredImage:
    """An image with the transforms that have not been run on it."""

    __slots__ = ("image", "transforms")

    def __init__(self, image: object, transform: Transform) -> None:
        self.image: object
        self.transforms: tuple[Transform, ...]
        if type(image) is DeferredImage:
            self.image, self.transforms = image.image, (*image.transforms, transform)
        else:
            self.image, self.transforms = image, (transform,)

    __array__ = __getitem__ = __truediv__ = __mul__ = __sub__ = __add__ = __getattr__ = _refuse
    __torch_function__: ClassVar[object] = classmethod(_refuse)


class _DeferringTransform:
    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def __call__(self, *args: object, **kwargs: object) -> object:
        if len(args) == 1 and not kwargs:
            return DeferredImage(args[0], self.transform)
        if not args and set(kwargs) == {"image"}:  # as Albumentations is called
            return {"image": DeferredImage(kwargs["image"], self.transform)}
        raise OcCaMixError(f"The dataset gives its transform more than the image. {_ADVICE}")


class _DeferredParts(Sequence[MapDataset]):
    """The parts of a `ConcatDataset`."""

    def __init__(self, parts: Sequence[MapDataset]) -> None:
        self.parts = parts
        self.proxies: dict[int, tuple[MapDataset, MapDataset]] = {}

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index: int) -> MapDataset:  # type: ignore[override]
        part = self.parts[index]
        if index not in self.proxies or self.proxies[index][0] is not part:
            self.proxies[index] = part, defer_transforms(part)
        return self.proxies[index][1]


def defer_transforms(dataset: MapDataset) -> MapDataset:
    """A live proxy of the dataset that runs no transform. It cannot be pickled."""
    state = getattr(dataset, "__dict__", {})
    members: dict[str, object] = {
        name: _live_attribute(name)
        for name, value in state.items()
        if name in ("transform", "transforms") or _is_dataset(value) or _are_parts(name, value)
    }
    if not members:
        return dataset
    members["__del__"] = lambda self: (
        None
    )  # what the dataset has opened is not the proxy's to close
    kind = type(dataset)
    subclass = types.new_class(kind.__name__, (kind,), exec_body=lambda body: body.update(members))
    try:
        proxy: MapDataset = object.__new__(subclass)
    except TypeError:  # a subclass of list, or of another type that keeps its data elsewhere
        proxy = copy.copy(dataset)
        proxy.__class__ = subclass
    object.__setattr__(proxy, "__dict__", state)
    if isinstance(saved := object.__getstate__(dataset), tuple):  # it has __slots__ too
        for name, value in saved[1].items():
            object.__setattr__(proxy, name, value)
    return proxy


def _live_attribute(name: str) -> property:
    """The dataset's present value of an attribute, in its deferred form."""
    latest: tuple[object, object] = None, None

    def read(proxy: object) -> object:
        nonlocal latest
        value = proxy.__dict__[name]
        if value is not latest[0]:
            latest = value, _deferred(name, value)
        return latest[1]

    def write(proxy: object, value: object) -> None:
        proxy.__dict__[name] = latest[0] if value is latest[1] else value

    return property(read, write)


def _deferred(name: str, value: object) -> object:
    # torchvision pairs `transform` with `target_transform` in a StandardTransform.
    if _is_dataset(value) or type(value).__name__ == "StandardTransform":
        return defer_transforms(value)  # type: ignore[arg-type]
    if _are_parts(name, value):
        return _DeferredParts(value)  # type: ignore[arg-type]
    return _DeferringTransform(value) if callable(value) else value


def _is_dataset(value: object) -> bool:
    kind = type(value)
    return (
        hasattr(kind, "__getitem__")
        and hasattr(kind, "__len__")
        and hasattr(value, "__dict__")
        and not callable(value)
    )


def _are_parts(name: str, value: object) -> bool:
    return name == "datasets" and isinstance(value, list | tuple)
