"""What each of torchvision's geometric functions does to coordinates.

Each note takes the trail, the function's result, and the arguments that followed the image.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torchvision.transforms.functional import _get_inverse_affine_matrix, _get_perspective_coeffs

from .trail import Trail, size_of


def crop(trail: Trail, result: Any, top: int, left: int, height: int, width: int) -> None:
    trail.shift(top, left, (height, width))


def center_crop(trail: Trail, result: Any, output_size: Any) -> None:
    size = size_of(result)
    spare = (old - new for old, new in zip(trail.size, size, strict=True))
    # torchvision rounds a crop's offset to even, and padding down.
    top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
    trail.shift(top, left, size)


def resize(
    trail: Trail, result: Any, size: Any, interpolation: Any = None, *_: Any, **__: Any
) -> None:
    height, width = size = size_of(result)
    down, across = trail.size[0] / height, trail.size[1] / width
    top = left = 0.0
    if isinstance(result, Tensor) and getattr(interpolation, "value", interpolation) in (
        "nearest",
        0,
    ):
        # torch's "nearest" reads the pixel under each output pixel's corner, not its centre.
        top, left = ((0.5 if scale % 1 == 0 else 0.01) - scale / 2 for scale in (down, across))
    trail.reframe(top, left, down, across, size)


def resized_crop(
    trail: Trail,
    result: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    *args: Any,
    **kwargs: Any,
) -> None:
    crop(trail, result, top, left, height, width)
    resize(trail, result, *args, **kwargs)


def pad(
    trail: Trail, result: Any, padding: Any, fill: Any = None, padding_mode: str = "constant"
) -> None:
    left, top = (
        (*padding, *padding)[:2] if isinstance(padding, tuple | list) else (padding, padding)
    )
    trail.shift(-top, -left, size_of(result), padding_mode)


def hflip(trail: Trail, result: Any) -> None:
    trail.reframe(0, trail.size[1], 1, -1, trail.size)


def vflip(trail: Trail, result: Any) -> None:
    trail.reframe(trail.size[0], 0, -1, 1, trail.size)


def affine(
    trail: Trail,
    result: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Sequence[float],
    interpolation: Any = None,
    fill: Any = None,
    center: Sequence[float] | None = None,
) -> None:
    (height, width), size = trail.size, size_of(result)
    center = (width / 2, height / 2) if center is None else center
    a, b, c, d, e, f = _get_inverse_affine_matrix(center, angle, translate, scale, shear)
    # An expanded image grows equally on both sides.
    x, y = (width - size[1]) / 2, (height - size[0]) / 2
    trail.move((a, b, a * x + b * y + c, d, e, d * x + e * y + f, 0, 0), size)


def rotate(
    trail: Trail,
    result: Any,
    angle: float,
    interpolation: Any = None,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = None,
) -> None:
    affine(trail, result, -angle, (0, 0), 1, (0, 0), center=center)


def perspective(
    trail: Trail,
    result: Any,
    startpoints: Any,
    endpoints: Any,
    interpolation: Any = None,
    fill: Any = None,
    coefficients: Sequence[float] | None = None,
) -> None:
    trail.move(coefficients or _get_perspective_coeffs(startpoints, endpoints), trail.size)


NOTES: dict[str, Callable[..., None]] = {
    "crop": crop,
    "center_crop": center_crop,
    "resize": resize,
    "resized_crop": resized_crop,
    "pad": pad,
    "hflip": hflip,
    "horizontal_flip": hflip,
    "vflip": vflip,
    "vertical_flip": vflip,
    "affine": affine,
    "rotate": rotate,
    "perspective": perspective,
}
