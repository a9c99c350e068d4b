"""Decode a picture file: upright, on white, and with deep values on one scale."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import ValueRange, check_size, has_deep_mode, to_bytes, to_rgb
from ..text import printable

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")
# Pillow identifies these, but they are not pictures that it can decode by itself.
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")

# Pillow keeps only the high byte of 16-bit colour. Read in the opposite byte order, a file gives
# its low bytes. For each raw mode: the one that does so, and the channels that hold them.
_OPPOSITE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{bands};16{order}": (f"{bands};16{opposite}", [0, 1, 2])
    for bands in ("RGB", "RGBA", "RGBX")
    for order, opposite in _OPPOSITE.items()
} | {"LA;16B": ("RGBA", [1, 1, 1])}


class Encoded(NamedTuple):
    """A picture file that was taken out of a table or a shard."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


PictureFile: TypeAlias = Path | Encoded


class DeepValues(NamedTuple):
    """What a file with more than 8 bits a channel stores."""

    values: np.ndarray
    type_range: ValueRange | None  # None where the type does not say what black and white are


def picture_suffixes() -> set[str]:
    """The suffixes that Pillow and its plug-ins can read."""
    return {
        suffix
        for suffix, kind in Image.registered_extensions().items()
        if (kind in Image.OPEN or kind == "MPO") and kind not in _NOT_PICTURES
    }


def read_picture(
    path: PictureFile,
    value_range: ValueRange | None,
    default_range: Callable[[DeepValues, PictureFile], ValueRange],
    *,
    upright: bool,
    on_white: bool,
) -> Image.Image:
    """The whole picture in RGB, `upright` by its EXIF tag and with its transparency `on_white`.

    Deep values are scaled by `value_range`, or else by what `default_range` gives.
    """
    with _opened(path) as file:
        image: Image.Image = file
        if deep := _deep_values(file, path):
            scale = value_range or default_range(deep, path)
            if has_deep_mode(file):
                image = Image.fromarray(to_bytes(deep.values, scale))
            elif value_range:  # on the type's range, Pillow's high bytes are right
                alpha = np.asarray(file.convert("RGBA"))[..., 3]
                image = Image.fromarray(np.dstack([to_bytes(deep.values, scale), alpha]))
        image = to_rgb(_on_white(image) if on_white else image)
        turn = _turn_upright(file) if upright else None
        if turn is None:
            return image
        image = image.transpose(turn)
        for key in _ORIENTATION_KEYS:  # or the user's code might turn it again
            image.info.pop(key, None)
        return image


def read_as_image_folder(path: PictureFile) -> Image.Image:
    """The pixels that torchvision's `ImageFolder` gives."""
    with _opened(path) as file:
        return file.convert("RGB") if has_deep_mode(file) else to_rgb(file.copy())


def read_deep_values(path: PictureFile) -> DeepValues | None:
    """A file's values if they are deep. An 8-bit file is not decoded."""
    with _opened(path) as file:
        is_deep = has_deep_mode(file) or _raw_mode(file) in _LOW_BYTES
        return _deep_values(file, path) if is_deep else None


@contextlib.contextmanager
def _opened(path: PictureFile) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(io.BytesIO(path.content) if isinstance(path, Encoded) else path) as file:
            check_size(file)
            yield file
    except OcCaMixError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "Pillow cannot identify it as a picture." if is_unknown else error
        raise UnreadableImageError(f"Cannot read {printable(str(path))}: {reason}") from error


def _deep_values(file: ImageFile.ImageFile, path: PictureFile) -> DeepValues | None:
    """Load the file, and give its values if they are deep."""
    raw_mode = _raw_mode(file)  # loading forgets it
    file.load()
    if has_deep_mode(file):
        is_16_bit = file.mode.startswith("I;16") or (file.mode, file.format) == ("I", "PPM")
        type_range = (0, 65535) if is_16_bit else (0, 1) if file.mode == "F" else None
        return DeepValues(np.asarray(file), type_range)
    if raw_mode not in _LOW_BYTES:
        return None
    opposite, channels = _LOW_BYTES[raw_mode]
    with _opened(path) as again:
        for at, tile in enumerate(again.tile):
            args = (opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite
            again.tile[at] = tile._replace(args=args)
        low = np.asarray(again)[..., channels]
    return DeepValues(np.asarray(file)[..., :3].astype(np.uint16) << 8 | low, (0, 65535))


def _raw_mode(file: ImageFile.ImageFile) -> object:
    if file.format not in ("PNG", "TIFF") or not file.tile:
        return None
    args = file.tile[0][3]
    return args[0] if isinstance(args, tuple) else args


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _turn_upright(file: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # illegible EXIF raises many kinds, and the pixels are sound
        return None
