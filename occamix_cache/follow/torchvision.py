"""What torchvision's kernels do to geometry, on tensors and wherever they leave Pillow for NumPy.

Every transform and function of v1 and v2 ends in these kernels, however it was imported. They are
private, so each rule that moves pixels is tried against its kernel before it is first used.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextvars import Context
from functools import cache, partial
from importlib import import_module
from typing import TypeGuard, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from ..pixels import ImageLike, is_channels_last, size_of
from .floats import quick_normalize, quick_to_tensor
from .geometry import Geometry, Size
from .patches import Patch, Wrap, is_from
from .recorder import Function, Rule, is_image, normalised, unmoved, watched

_Points = Sequence[Sequence[float]]


def _crop(
    geometry: Geometry, new_size: Size, top: int, left: int, height: int, width: int
) -> Geometry:
    return geometry.cropped(int(top), int(left), (int(height), int(width)))


def _center_crop(geometry: Geometry, new_size: Size, output_size: object) -> Geometry:
    spare = (old - new for old, new in zip(geometry.size, new_size, strict=True))
    # torchvision rounds a crop's offset to even, and padding down.
    top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
    return geometry.cropped(top, left, new_size)


def _resize(
    geometry: Geometry,
    new_size: Size,
    size: object,
    interpolation: object = None,
    max_size: object = None,
    antialias: object = None,
) -> Geometry:
    height, width = new_size
    down, across = geometry.size[0] / height, geometry.size[1] / width
    top = left = 0.0
    if getattr(interpolation, "value", interpolation) in ("nearest", 0):
        # torch's "nearest" reads the pixel under each output pixel's corner, not its centre.
        top, left = ((0.5 if scale % 1 == 0 else 0.01) - scale / 2 for scale in (down, across))
    return geometry.reframed(top, left, down, across, new_size)


def _resized_crop(
    geometry: Geometry,
    new_size: Size,
    top: int,
    left: int,
    height: int,
    width: int,
    *args: object,
    **kwargs: object,
) -> Geometry:
    return _resize(_crop(geometry, new_size, top, left, height, width), new_size, *args, **kwargs)


def _pad(
    geometry: Geometry,
    new_size: Size,
    padding: int | Sequence[int],
    fill: object = None,
    padding_mode: str = "constant",
) -> Geometry:
    left, top = (*padding, *padding)[:2] if isinstance(padding, tuple | list) else (padding,) * 2
    return geometry.cropped(-top, -left, new_size, padding_mode)


def _hflip(geometry: Geometry, new_size: Size) -> Geometry:
    return geometry.flipped_horizontally()


def _vflip(geometry: Geometry, new_size: Size) -> Geometry:
    return geometry.flipped_vertically()


def _centred_matrix(
    geometry: Geometry, new_size: Size, matrix: Sequence[float], *_: object, **__: object
) -> Geometry:
    """An affine matrix from the output to the input, with the origin at each one's centre."""
    height, width = geometry.size
    a, b, c, d, e, f = map(float, matrix)
    x, y = new_size[1] / 2, new_size[0] / 2
    c, f = c + width / 2 - a * x - b * y, f + height / 2 - d * x - e * y
    return geometry.transformed((a, b, c, d, e, f, 0, 0), new_size)


def _affine(
    geometry: Geometry,
    new_size: Size,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: object = None,
    fill: object = None,
    center: Sequence[float] | None = None,
) -> Geometry:
    """Undo the translation, then the rotation and scale, then the shear down and across."""
    height, width = geometry.size
    shears = (*shear, *shear)[:2] if isinstance(shear, Sequence) else (shear, 0)
    across, down = (math.tan(math.radians(part)) for part in shears)
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    d, e = down * cos - sin, down * sin + cos
    a, b = cos + across * d, sin + across * e
    x, y = (0, 0) if center is None else (center[0] - width / 2, center[1] - height / 2)
    moved_x, moved_y = x + translate[0], y + translate[1]
    c, f = x - a * moved_x - b * moved_y, y - d * moved_x - e * moved_y
    return _centred_matrix(geometry, new_size, (a, b, c, d, e, f))


def _rotate(
    geometry: Geometry,
    new_size: Size,
    angle: float,
    interpolation: object = None,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: object = None,
) -> Geometry:
    return _affine(geometry, new_size, -angle, (0, 0), 1, 0, center=center)


def _homography(
    geometry: Geometry, new_size: Size, coefficients: Sequence[float], *_: object, **__: object
) -> Geometry:
    return geometry.transformed([float(term) for term in coefficients], geometry.size)


def _perspective(
    geometry: Geometry,
    new_size: Size,
    startpoints: _Points,
    endpoints: _Points,
    interpolation: object = None,
    fill: object = None,
    coefficients: Sequence[float] | None = None,
) -> Geometry:
    if coefficients is None:
        equations: list[tuple[float, ...]] = []
        for (x, y), (u, v) in zip(endpoints, startpoints, strict=True):
            equations += (x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)
        coefficients = np.linalg.solve(np.array(equations), np.ravel(startpoints)).tolist()
    return _homography(geometry, new_size, coefficients)


# For each kernel that moves pixels: its rule, and the arguments with which that is tried.
_Geometric = Mapping[str, tuple[Rule, tuple[object, ...]]]
_NEAREST = InterpolationMode.NEAREST
_MATRIX = [0.91, 0.23, 1.3, -0.31, 1.13, -2.2]
_HOMOGRAPHY = [*_MATRIX, 0.003, 0.007]
_CORNERS = [[0, 0], [19, 0], [19, 13], [0, 13]], [[2, 1], [17, 2], [18, 12], [1, 10]]
_PAD: _Geometric = {"pad": (_pad, ([1, 2, 3, 4], 0, "reflect"))}
_V1: _Geometric = {
    **_PAD,
    "affine": (_centred_matrix, (_MATRIX, "nearest")),
    "crop": (_crop, (2, 5, 9, 11)),
    "hflip": (_hflip, ()),
    "perspective": (_homography, (_HOMOGRAPHY, "nearest")),
    "resize": (_resize, ([9, 23], "nearest")),
    "rotate": (_centred_matrix, (_MATRIX, "nearest", True)),
    "vflip": (_vflip, ()),
}
_V2: _Geometric = {
    **_PAD,
    "affine": (_affine, (17.0, [2.0, -1.0], 1.1, [9.0, -14.0], _NEAREST, None, [4.0, 5.0])),
    "center_crop": (_center_crop, ([9, 11],)),
    "crop": _V1["crop"],
    "horizontal_flip": (_hflip, ()),
    "perspective": (_perspective, (*_CORNERS, _NEAREST)),
    "resize": (_resize, ([9, 23], _NEAREST)),
    "resized_crop": (_resized_crop, (2, 5, 9, 11, [7, 23], _NEAREST)),
    "rotate": (_rotate, (17.0, _NEAREST, True)),
    "vertical_flip": (_vflip, ()),
}
_COLOUR: dict[str, Rule] = {"normalize": normalised} | dict.fromkeys(
    (
        *("adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue"),
        *("adjust_saturation", "adjust_sharpness", "autocontrast", "convert_image_dtype"),
        *("equalize", "erase", "gaussian_blur", "gaussian_noise", "grayscale_to_rgb", "invert"),
        *("jpeg", "permute_channels", "posterize", "rgb_to_grayscale", "solarize", "to_dtype"),
    ),
    unmoved,
)
_CONVERSIONS = ("pil_to_tensor", "to_image", "to_pil_image", "to_tensor")


def _agrees(kernel: Function, rule: Rule, arguments: tuple[object, ...], on_pillow: bool) -> bool:
    """Whether the kernel moves an image of its own pixel numbers as the rule says."""
    numbers = np.arange(1, 1 + 14 * 20, dtype=np.uint16).reshape(14, 20)
    plane = numbers.astype(np.float32)
    image = Image.fromarray(plane) if on_pillow else tv_tensors.Image(torch.from_numpy(plane))
    with contextlib.suppress(Exception):  # a changed kernel may raise anything
        result = Context().run(kernel, image, *arguments)  # outside the recording
        geometry = rule(Geometry((14, 20)), size_of(cast(ImageLike, result)), *arguments)
        return bool(geometry and (geometry.look_up(numbers) == np.asarray(result)).mean() > 0.95)
    return False


def _tried(
    kernel: Function, rule: Rule, arguments: tuple[object, ...], on_pillow: bool = False
) -> Function:
    agrees = cache(partial(_agrees, kernel, rule, arguments, on_pillow))

    def accepts(image: object) -> TypeGuard[ImageLike]:
        """The kernels take a tensor's last two axes for its height and width."""
        if not is_image(image) or (isinstance(image, Tensor) and is_channels_last(image)):
            return False
        return agrees()

    return watched(kernel, rule, accepts)


@cache
def _watched_kernel(name: str, kernel: Function, kind: type) -> Function:
    on_pillow = issubclass(kind, Image.Image)
    if is_from(kernel, "torchvision") and (on_pillow or kind in (Tensor, tv_tensors.Image)):
        if name in _COLOUR:
            return watched(kernel, _COLOUR[name])
        if name in (_PAD if on_pillow else _V2):
            return _tried(kernel, *_V2[name], on_pillow)
    return kernel


def _with_watched_kernels(get_kernel: Function) -> Function:
    """v2 looks a kernel up at each call, by the public function and the type of the image."""

    def get_watched(functional: Function, input_type: type, **options: object) -> Function:
        kernel = cast(Function, get_kernel(functional, input_type, **options))
        if kernel.__name__ == "<lambda>":  # made afresh for a type that has no kernel
            return kernel
        return _watched_kernel(functional.__name__, kernel, input_type)

    return get_watched


def _patches() -> Iterator[Patch]:
    colour: dict[str, Wrap] = {name: partial(watched, rule=rule) for name, rule in _COLOUR.items()}
    unmoving: Wrap = partial(watched, rule=unmoved)
    conversions = dict.fromkeys(_CONVERSIONS, unmoving)
    on_tensors: dict[str, Wrap] = {
        name: partial(_tried, rule=rule, arguments=arguments)
        for name, (rule, arguments) in _V1.items()
    }
    on_pillow: dict[str, Wrap] = {
        "adjust_hue": unmoving,
        "to_grayscale": unmoving,
        "pad": partial(_tried, rule=_pad, arguments=_PAD["pad"][1], on_pillow=True),
    }
    to_tensor: dict[str, Wrap] = {"to_tensor": lambda own: unmoving(quick_to_tensor(own))}
    normalize: dict[str, Wrap] = {
        "normalize": lambda own: watched(quick_normalize(own), normalised)
    }
    dispatch: dict[str, Wrap] = {"_get_kernel": _with_watched_kernels}
    modules = {
        "functional": conversions | to_tensor,
        "_functional_tensor": colour | on_tensors | normalize,
        "_functional_pil": on_pillow,
        "v2.functional": conversions,
        "v2._transform": dispatch,
        **{f"v2.functional._{part}": dispatch for part in ("augment", "color", "geometry", "misc")},
    }
    for name, wraps in modules.items():
        with contextlib.suppress(ImportError):  # its functions then go unrecorded
            yield Patch(import_module(f"torchvision.transforms.{name}"), "torchvision", wraps)


PATCHES = tuple(_patches())
