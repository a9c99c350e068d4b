"""What torchvision's kernels do to geometry, on tensors and wherever they leave Pillow for NumPy.

Every transform and function of v1 and v2 ends in these kernels, however it was imported.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..pixels import is_channels_last, is_tensor
from .geometry import Geometry, Size
from .recorder import Arguments, Finish, Recorder, Rule, Watcher, by_rule, first, rescaled, unmoved

_Numbers = Sequence[float]


def _crop(geometry: Geometry, new_size: Size, top: int, left: int, **_: object) -> Geometry:
    return geometry.cropped(int(top), int(left), new_size)


def _center_crop(geometry: Geometry, new_size: Size, **_: object) -> Geometry:
    spare = (old - new for old, new in zip(geometry.size, new_size, strict=True))
    # torchvision rounds a crop's offset to even, and padding down.
    top, left = (round(extra / 2) if extra >= 0 else -(-extra // 2) for extra in spare)
    return geometry.cropped(top, left, new_size)


def _resize(geometry: Geometry, new_size: Size, interpolation: object, **_: object) -> Geometry:
    down, across = geometry.size[0] / new_size[0], geometry.size[1] / new_size[1]
    top = left = 0.0
    if getattr(interpolation, "value", interpolation) in ("nearest", 0):
        # torch's "nearest" reads the pixel under each output pixel's corner, not its centre.
        top, left = ((0.5 if scale % 1 == 0 else 0.01) - scale / 2 for scale in (down, across))
    return geometry.reframed(top, left, down, across, new_size)


def _resized_crop(
    geometry: Geometry, new_size: Size, height: int, width: int, **rest: Any
) -> Geometry:
    return _resize(_crop(geometry, (int(height), int(width)), **rest), new_size, **rest)


def _pad(
    geometry: Geometry, new_size: Size, padding: int | list[int], padding_mode: str, **rest: object
) -> Geometry:
    sides = [*padding] if isinstance(padding, Sequence) else [padding]
    left, top, right, bottom = (4 * sides)[:4]
    if min(sides) < 0 and (padding_mode == "symmetric" or not is_tensor(first(rest))):
        # Negative sides are cut off first, so they are not among the pixels that are mirrored.
        height, width = geometry.size
        kept = height + min(top, 0) + min(bottom, 0), width + min(left, 0) + min(right, 0)
        geometry = geometry.cropped(max(-top, 0), max(-left, 0), kept)
        top, left = max(top, 0), max(left, 0)
    return geometry.cropped(-top, -left, new_size, padding_mode)


def _hflip(geometry: Geometry, new_size: Size, **_: object) -> Geometry:
    return geometry.flipped_horizontally()


def _vflip(geometry: Geometry, new_size: Size, **_: object) -> Geometry:
    return geometry.flipped_vertically()


def _centred_matrix(geometry: Geometry, new_size: Size, matrix: _Numbers, **_: object) -> Geometry:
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
    translate: _Numbers,
    scale: float,
    shear: float | _Numbers,
    center: _Numbers | None,
    **_: object,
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
    geometry: Geometry, new_size: Size, angle: float, center: _Numbers | None, **_: object
) -> Geometry:
    return _affine(geometry, new_size, -angle, (0, 0), 1, 0, center)


def _homography(
    geometry: Geometry, new_size: Size, perspective_coeffs: _Numbers, **_: object
) -> Geometry:
    return geometry.transformed([float(term) for term in perspective_coeffs], new_size)


def _perspective(
    geometry: Geometry,
    new_size: Size,
    startpoints: Sequence[_Numbers],
    endpoints: Sequence[_Numbers],
    coefficients: _Numbers | None,
    **_: object,
) -> Geometry:
    if coefficients is None:
        equations: list[tuple[float, ...]] = []
        for (x, y), (u, v) in zip(endpoints, startpoints, strict=True):
            equations += (x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)
        coefficients = np.linalg.solve(np.array(equations), np.ravel(startpoints)).tolist()
    return _homography(geometry, new_size, coefficients)


def _on_planes(rule: Rule) -> Watcher:
    """The kernels take a tensor's last two axes for its height and width."""

    def watch(recorder: Recorder, arguments: Arguments) -> Finish | None:
        image = first(arguments)
        return None if is_channels_last(image) else recorder.expect(image, rule, arguments)

    return watch


def _normalize(recorder: Recorder, arguments: Arguments) -> Finish | None:
    recorder.normalisation = arguments["mean"], arguments["std"]
    return recorder.expect(first(arguments), rescaled, {})


_SHARED: dict[str, Rule] = {"crop": _crop, "pad": _pad, "resize": _resize}
_V1: dict[str, Rule] = _SHARED | {
    "affine": _centred_matrix,
    "hflip": _hflip,
    "perspective": _homography,
    "rotate": _centred_matrix,
    "vflip": _vflip,
}
_V2: dict[str, Rule] = _SHARED | {
    "affine": _affine,
    "center_crop": _center_crop,
    "horizontal_flip": _hflip,
    "perspective": _perspective,
    "resized_crop": _resized_crop,
    "rotate": _rotate,
    "vertical_flip": _vflip,
}
_COLOUR = (
    *("adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue", "adjust_saturation"),
    *("adjust_sharpness", "autocontrast", "equalize", "erase"),
    *("gaussian_blur", "gaussian_noise", "grayscale_to_rgb", "invert", "jpeg", "permute_channels"),
    *("posterize", "rgb_to_grayscale", "solarize", "to_grayscale"),
)


def _watchers() -> Iterator[tuple[str, dict[str, Watcher]]]:
    """Each module of `torchvision.transforms`, with the watchers of its functions."""
    keeps, scales = by_rule(unmoved), by_rule(rescaled)
    colour: dict[str, Watcher] = dict.fromkeys(_COLOUR, keeps)
    colour |= {"convert_image_dtype": scales, "to_dtype": scales, "normalize": _normalize}
    v1, v2 = ({name: _on_planes(rule) for name, rule in rules.items()} for rules in (_V1, _V2))
    yield "functional", {"pil_to_tensor": scales, "to_tensor": scales, "to_pil_image": keeps}
    yield "_functional_pil", {"adjust_hue": keeps, "to_grayscale": keeps, "pad": by_rule(_pad)}
    yield "_functional_tensor", colour | v1
    kernels = {f"{name}_image": watcher for name, watcher in (colour | v2).items()}
    for part in "augment", "color", "geometry", "misc", "type_conversion":
        yield f"v2.functional._{part}", kernels | {"to_image": scales, "_jpeg_image_pil": keeps}


WATCHERS = {
    (f"torchvision.transforms.{module}", name): watcher
    for module, watchers in _watchers()
    for name, watcher in watchers.items()
}
