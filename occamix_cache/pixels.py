"""Any image that a dataset yields as RGB bytes, and the fingerprint by which it is found.

An image's fingerprint and its maps both depend on `to_rgb(image)` alone. So a change in how some
file is decoded or scaled can cause a miss, but never a wrong map.
"""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
import xxhash
from PIL import Image

from .errors import OcCaMixError
from .limits import MAX_SOURCE_PIXELS
from .options import option

if TYPE_CHECKING:
    from torch import Tensor

ImageLike: TypeAlias = "Image.Image | np.ndarray | Tensor"
ValueRange: TypeAlias = tuple[float, float]

_CHANNELS = (1, 3, 4)
_LARGE, _STRIP = 1_000_000, 60_000  # pixels


def is_tensor(value: object) -> "TypeGuard[Tensor]":
    """Judged without importing torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_image(value: object) -> TypeGuard[ImageLike]:
    if isinstance(value, Image.Image):
        return 0 not in value.size
    if isinstance(value, np.ndarray) or is_tensor(value):
        shape = value.shape
        return len(shape) in (2, 3) and 0 not in shape
    return False


def is_channels_last(image: "np.ndarray | Tensor") -> bool:
    """Whether an image is `(H, W, C)`.

    Arrays are and tensors are not, unless only the other end has 1, 3 or 4 entries.
    """
    return _is_channels_last(image.shape, image)


def _is_channels_last(shape: tuple[int, ...], image: object) -> bool:
    if len(shape) != 3:
        return False
    first, last = shape[0] in _CHANNELS, shape[2] in _CHANNELS
    return not is_tensor(image) if first == last else last


def size_of(image: ImageLike) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        width, height = image.size
        return height, width
    shape: tuple[int, ...] = getattr(image, "shape", ())
    if len(shape) not in (2, 3):
        raise not_an_image(image)
    return (shape[0], shape[1]) if _is_channels_last(shape, image) else (shape[-2], shape[-1])


def as_planes(image: ImageLike) -> np.ndarray:
    """An image's own values as `(C, H, W)`, sharing its memory where NumPy can."""
    if is_tensor(image):
        try:
            array = np.from_dlpack(image)  # after `numpy()`, a tensor can no longer be resized
        except (BufferError, RuntimeError):  # on another device, with gradients, or bfloat16
            copy = image.detach().to("cpu", copy=True)
            array = (copy.float() if copy.is_floating_point() else copy).numpy()
    else:
        array = np.asarray(image)
    if array.ndim == 2:
        return array[None]
    return array.transpose(2, 0, 1) if _is_channels_last(array.shape, image) else array


def to_rgb(image: ImageLike) -> Image.Image:
    """An image in 8-bit RGB, without its alpha.

    Bytes are kept. Any other type is stretched over the range of the image's finite values.
    """
    if not isinstance(image, Image.Image) or has_deep_mode(image):
        image = Image.fromarray(_to_array(image))
    if image.mode == "RGB":
        return image
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns of a palette's transparency otherwise
    return image.convert("RGB")


def to_canvas(image: ImageLike, shape: tuple[int, int]) -> np.ndarray:
    """The `(height, width, 3)` bytes that a build segments."""
    height, width = shape
    return np.asarray(to_rgb(image).resize((width, height), Image.Resampling.BILINEAR))


def fingerprint(image: ImageLike) -> int:
    """A 64-bit hash of the size and the RGB bytes, however the image is held."""
    if not isinstance(image, Image.Image):
        image = _to_array(image)
        if image.shape[2:] == (3,):
            height, width, _ = image.shape
            return xxhash.xxh3_64_intdigest(image.data, seed=height << 32 | width)
    image = to_rgb(image)
    width, height = image.size
    seed = height << 32 | width
    if width * height <= _LARGE:
        return xxhash.xxh3_64_intdigest(image.tobytes(), seed=seed)
    # Strips stay in the processor's cache, where one copy of a large photograph would not.
    digest, rows = xxhash.xxh3_64(seed=seed), _STRIP // width + 1
    for top in range(0, height, rows):
        digest.update(image.crop((0, top, width, min(top + rows, height))).tobytes())
    return digest.intdigest()


def has_deep_mode(image: Image.Image) -> bool:
    """Whether Pillow holds the image as 16-bit, 32-bit or floating-point values."""
    return image.mode[0] in "IF"


def finite_range(values: np.ndarray) -> ValueRange:
    """The lowest and highest finite values, or zeros if there are none."""
    low, high = float(values.min()), float(values.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = values[np.isfinite(values)]
    return finite_range(finite) if finite.size else (0.0, 0.0)


def to_bytes(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Map `value_range` to 0 and 255, clipping what lies outside it. NaN becomes 0."""
    low, high = value_range
    scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize <= 2 else np.float64)
    scaled *= 255 / ((high - low) or 1)
    return np.rint(np.minimum(np.fmax(scaled, 0), 255)).astype(np.uint8)


def check_size(image: ImageLike) -> None:
    height, width = size_of(image)
    if height * width > MAX_SOURCE_PIXELS:
        raise ValueError(f"it is {width}x{height}, past the limit of {MAX_SOURCE_PIXELS:,} pixels")


def _to_array(image: ImageLike) -> np.ndarray:
    """Contiguous `(H, W)` or `(H, W, 3)` bytes."""
    if 0 in size_of(image):
        raise not_an_image(image)
    planes = as_planes(image)
    if len(planes) not in _CHANNELS or planes.dtype.kind not in "buif":
        raise not_an_image(image)
    array = planes[0] if len(planes) == 1 else planes[:3].transpose(1, 2, 0)
    if array.dtype != np.uint8:
        array = to_bytes(array, finite_range(array))
    return np.ascontiguousarray(array)


def not_an_image(found: object) -> OcCaMixError:
    """The refusal of what a dataset or a transform gave, with advice for that kind of thing."""
    shape = tuple(getattr(found, "shape", ()))
    what = type(found).__name__ + (f" of shape {shape}" if shape else "")
    if isinstance(found, Mapping) and "pixel_values" in found:
        advice = (
            "Take the image out of a processor's result, with a step such as "
            "lambda image: processor(image, return_tensors='pt')['pixel_values'][0]."
        )
    elif isinstance(found, Mapping) and not {"bytes", "path"} & found.keys():
        advice = "Take the image out of it, with a step such as lambda result: result['image']."
    elif isinstance(found, Mapping | str | bytes | os.PathLike):
        advice = "Have the dataset decode it, for example with PIL.Image.open."
    elif shape[:1] == (1,) and len(shape) == 4:
        advice = "Drop its first axis, with a step such as lambda images: images[0]."
    elif len(shape) == 4 or (isinstance(found, tuple | list) and any(map(is_image, found))):
        advice = "For several views of an image, call a SuperpixelTransform once for each."
    elif shape:
        advice = "Give it the shape (H, W) or (H, W, 3), of numbers."
    else:
        advice = f"If another field of the row is the image, name it with {option('columns')}."
    return OcCaMixError(
        "Expected one image, as a Pillow image or a numeric array or tensor with 1, 3 or 4 "
        f"channels, but found {what}. {advice}"
    )
