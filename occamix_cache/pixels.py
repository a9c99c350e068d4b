"""Any image that a dataset yields as RGB pixels, and the fingerprint by which it is found."""

from typing import Any

import numpy as np
import xxhash
from PIL import Image

from .errors import OcCaMixError
from .limits import MAX_SOURCE_PIXELS

_LARGE, _STRIP = 1_000_000, 60_000  # pixels


def to_rgb(image: Any) -> Image.Image:
    """A Pillow image, a uint8 array or a uint8 tensor as an RGB image. Alpha is dropped."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_to_array(image))
    if image.mode == "RGB":
        return image
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns of a palette's transparency otherwise
    return image.convert("RGB")


def fingerprint(image: Any) -> int:
    """A 64-bit hash of the size and the RGB pixels, however the image is held."""
    pixels: Any
    if not isinstance(image, Image.Image) and (pixels := _to_array(image)).shape[2:] == (3,):
        height, width, _ = pixels.shape
    else:
        image = to_rgb(image)
        width, height = image.size
        pixels = image.tobytes() if width * height <= _LARGE else None
    seed = height << 32 | width
    if pixels is not None:
        return xxhash.xxh3_64_intdigest(pixels, seed=seed)
    # Strips stay in the processor's cache, where one copy of a large photograph would not.
    digest, rows = xxhash.xxh3_64(seed=seed), _STRIP // width + 1
    for top in range(0, height, rows):
        digest.update(image.crop((0, top, width, min(top + rows, height))).tobytes())
    return digest.intdigest()


def to_canvas(image: Any, size: int) -> np.ndarray:
    """The `(size, size, 3)` pixels that a build segments."""
    return np.asarray(to_rgb(image).resize((size, size), Image.Resampling.BILINEAR))


def check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_SOURCE_PIXELS:
        raise ValueError(
            f"it is {image.width}x{image.height}, past the limit of {MAX_SOURCE_PIXELS:,} pixels"
        )


def _to_array(image: Any) -> np.ndarray:
    """Contiguous `(H, W)`, `(H, W, 3)` or `(H, W, 4)` bytes."""
    is_tensor = hasattr(image, "detach")
    array = np.asarray(image.detach().cpu() if is_tensor else image)
    if array.ndim == 3:
        first, last = array.shape[0] in (1, 3, 4), array.shape[2] in (1, 3, 4)
        if first and (is_tensor or not last):
            array = array.transpose(1, 2, 0)
        if array.shape[2] == 1:
            array = array[..., 0]
    if array.dtype == np.uint16:
        array = _to_bytes(array)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        found = f"{array.dtype} of shape {array.shape}" if array.ndim else type(image).__name__
        raise OcCaMixError(
            f"Expected an image as a Pillow image, a uint8 array or a uint8 tensor, but found "
            f"{found}. Have the dataset yield its images before ToTensor or Normalize, and give "
            "those steps to SuperpixelDataset as transform=."
        )
    return np.ascontiguousarray(array)


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale deep pixels to bytes. Sensors often fill only 8 or 12 of a file's 16 bits."""
    brightest = values.max()
    depths = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    white = next((depth for depth in depths if brightest <= depth), brightest)
    return np.rint(values.clip(0) * np.float32(255 / white)).astype(np.uint8)
