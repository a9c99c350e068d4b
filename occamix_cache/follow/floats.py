"""torchvision's `to_tensor` and `normalize` in one compiled pass each, for the usual input.

They stand in while a transform is followed, and the time that they save pays for much of a map.
Each is first tried against the function that it replaces, and is used only if every bit is equal.
"""

import functools
from collections.abc import Callable
from contextvars import Context
from typing import TypeGuard

import numpy as np
import torch
from numba import types
from PIL import Image
from torch import Tensor

from ..jit import entry_point
from .recorder import Function, active

_Triple = tuple[float, float, float]
_EVERY_BYTE = ((np.arange(256) + np.arange(3)[:, None]) % 256).astype(np.uint8).reshape(3, 8, 32)


def quick_to_tensor(original: Function) -> Function:
    return _standing_in(_to_tensor, original, Image.fromarray(_EVERY_BYTE.transpose(1, 2, 0)))


def quick_normalize(original: Function) -> Function:
    tensor = torch.from_numpy(_EVERY_BYTE / np.float32(255))
    return _standing_in(_normalize, original, tensor, (0.485, -0.5, 3.0), (0.229, 0.007, -255.0))


def _standing_in(
    quick: Callable[..., Tensor | None], original: Function, *trial: object
) -> Function:
    """`quick` gives None for input that it leaves to `original`."""

    @functools.cache
    def agrees() -> bool:
        ours, theirs = (Context().run(function, *trial) for function in (quick, original))
        return isinstance(ours, Tensor) and isinstance(theirs, Tensor) and ours.equal(theirs)

    @functools.wraps(original, updated=())
    def call(*args: object, **kwargs: object) -> object:
        result = None if active.get() is None else quick(*args, **kwargs)
        return result if result is not None and agrees() else original(*args, **kwargs)

    return call


def _to_tensor(pic: object, *more: object, **options: object) -> Tensor | None:
    if more or options or not isinstance(pic, Image.Image) or pic.mode != "RGB":
        return None
    if torch.get_default_dtype() is not torch.float32:
        return None
    # Pillow holds a pixel in four bytes, so it gives those more quickly than three.
    pixels = np.frombuffer(pic.tobytes("raw", "RGBX"), np.uint32)
    planes = np.empty((3, pic.height, pic.width), np.float32)  # loading a file may change its size
    _compiled_split(pixels, planes)
    return torch.from_numpy(planes)


def _normalize(
    tensor: object, mean: object, std: object, inplace: bool = False, **options: object
) -> Tensor | None:
    if inplace or options or type(tensor) is not Tensor or tensor.dtype is not torch.float32:
        return None
    if not (_is_triple(mean) and _is_triple(std)):
        return None
    try:
        planes = tensor.numpy()
    except (RuntimeError, TypeError):  # on another device, or with gradients
        return None
    if planes.shape[:-2] != (3,) or not planes.flags.c_contiguous:
        return None
    result = np.empty(planes.shape, np.float32)
    is_done = _compiled_rescale(planes, tuple(mean), tuple(std), result)
    return torch.from_numpy(result) if is_done else None


def _is_triple(values: object) -> TypeGuard[_Triple]:
    return isinstance(values, tuple | list) and [*map(type, values)] == [float, float, float]


def _split(pixels: np.ndarray, planes: np.ndarray) -> None:
    for channel in range(3):
        plane = planes[channel].reshape(-1)
        for at in range(plane.size):
            plane[at] = np.float32(np.int32(pixels[at] >> 8 * channel & 255)) / np.float32(255)


def _rescale(planes: np.ndarray, means: _Triple, stds: _Triple, out: np.ndarray) -> bool:
    """False for a deviation of 0, which is the library's to refuse."""
    for channel in range(3):
        mean, std = np.float32(means[channel]), np.float32(stds[channel])
        if std == 0:
            return False
        old, new = planes[channel].reshape(-1), out[channel].reshape(-1)
        for at in range(old.size):
            new[at] = (old[at] - mean) / std
    return True


_PIXELS, _PLANES = types.Array(types.uint32, 1, "C", readonly=True), types.float32[:, :, ::1]
_TRIPLE = types.UniTuple(types.float64, 3)
_compiled_split = entry_point(_split, [(_PIXELS, _PLANES)], "the loader")
_compiled_rescale = entry_point(_rescale, [(_PLANES, _TRIPLE, _TRIPLE, _PLANES)], "the loader")
