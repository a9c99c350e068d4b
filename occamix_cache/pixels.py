"""Any image that a dataset yields as RGB bytes, and the fingerprint by which it is found.

An image's fingerprint and its maps both depend on `to_rgb(image)` alone. So a change in how some
file is decoded or scaled can cause a miss, but never a wrong map.
"""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import xxhash
from PIL import Image

from .errors import OcCaMixError
from .limits import MAX_SOURCE_PIXELS

if TYPE_CHECKING:
    from torch import Tensor

ImageLike: TypeAlias = "Image.Image | np.ndarray | Tensor"
ValueRange: TypeAlias = tuple[float, float]

_CHANNELS = (1, 3, 4)
_LARGE, _STRIP = 1_000_000, 60_000  # pixels


def is_channels_last(image: "np.ndarray | Tensor") -> bool:
    """Whether an image is `(H, W, C)`.

    Arrays are and tensors are not, unless only the other end has 1, 3 or 4 entries.
    """
    shape = image.shape
    if len(shape) != 3:
        return False
    first, last = shape[0] in _CHANNELS, shape[2] in _CHANNELS
    return isinstance(image, np.ndarray) if first == last else last


def size_of(image: ImageLike) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        width, height = image.size
        return height, width
    shape: tuple[int, ...] = getattr(image, "shape", ())
    if len(shape) not in (2, 3):
        raise _not_an_image(image)
    return (shape[0], shape[1]) if is_channels_last(image) else (shape[-2], shape[-1])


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


def check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_SOURCE_PIXELS:
        raise ValueError(
            f"it is {image.width}x{image.height}, past the limit of {MAX_SOURCE_PIXELS:,} pixels"
        )


def _to_array(image: ImageLike) -> np.ndarray:
    """Contiguous `(H, W)` or `(H, W, 3)` bytes."""
    if isinstance(image, np.ndarray | Image.Image):
        array = image = np.asarray(image)
    elif hasattr(image, "detach"):
        tensor = image.detach().cpu()
        is_short_float = tensor.is_floating_point() and tensor.element_size() < 4
        array = (tensor.float() if is_short_float else tensor).numpy()  # NumPy has no bfloat16
    elif hasattr(image, "__array__"):
        array = image = np.asarray(image)
    else:
        raise _not_an_image(image)
    if array.ndim == 3:
        if not is_channels_last(image):
            array = array.transpose(1, 2, 0)
        if array.shape[2] not in _CHANNELS:
            raise _not_an_image(image)
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
        raise _not_an_image(image)
    if array.dtype != np.uint8:
        array = to_bytes(array, finite_range(array))
    return np.ascontiguousarray(array)


def _not_an_image(found: object) -> OcCaMixError:
    shape = getattr(found, "shape", None)
    what = type(found).__name__ + ("" if shape is None else f" of shape {tuple(shape)}")
    return OcCaMixError(
        "Expected one image, as a Pillow image or a numeric array or tensor with 1, 3 or 4 "
        f"channels, but found {what}. For several views of an image, call a SuperpixelTransform "
        "once for each."
    )
