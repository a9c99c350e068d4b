"""sRGB to CIE Lab, as scikit-image's SLIC converts it."""

from typing import Any

import numpy as np

from ..jit import compiled, inlined
from .simd import item, store

# Linear sRGB to XYZ over the D65 white point, with scikit-image's constants.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1.0], [1.08883]])


@compiled
def linear_light(image: np.ndarray) -> np.ndarray:
    """Each byte's linear intensity once the image's darkest byte is 0 and its brightest 1."""
    low = high = item(image, 0)
    for offset in range(image.size):
        low, high = min(low, item(image, offset)), max(high, item(image, offset))
    table = np.empty(256)
    for step in range(high - low + 1):
        value = step / max(high - low, 1)
        table[low + step] = ((value + 0.055) / 1.055) ** 2.4 if value > 0.04045 else value / 12.92
    return table


@compiled
def to_lab(rgb: np.ndarray, lab: np.ndarray, count: int, stride: int, scale: float) -> None:
    """Convert `count` pixels of linear light. Both arrays hold three planes, `stride` apart.

    `rgb` is used up. Several short loops overlap their slow instructions where one long one stalls.
    """
    for at in range(count):
        r, g, b = item(rgb, at), item(rgb, stride + at), item(rgb, 2 * stride + at)
        for plane in range(3):
            weights = _TO_XYZ[plane, 0], _TO_XYZ[plane, 1], _TO_XYZ[plane, 2]
            store(rgb, plane * stride + at, weights[0] * r + weights[1] * g + weights[2] * b)
    for first in range(0, 3 * stride, stride):
        _lab_curve(rgb, lab, first, first + count)
    for at in range(count):
        x, y, z = item(rgb, at), item(rgb, stride + at), item(rgb, 2 * stride + at)
        # Only differences matter, and lightness centred on zero keeps one more bit in float32.
        store(lab, at, (116 * y - 66) * scale)
        store(lab, stride + at, 500 * (x - y) * scale)
        store(lab, 2 * stride + at, 200 * (y - z) * scale)


@inlined
def _lab_curve(values: np.ndarray, rough: np.ndarray, start: int, end: int) -> None:
    """In place. Cube roots take two of Halley's steps, which vectorise where `cbrt` does not."""
    for at in range(start, end):
        value = np.float32(item(values, at))
        root = np.sqrt(np.sqrt(value))
        store(rough, at, _halley(root * (np.float32(0.52) + np.float32(0.49) * root), value))
    for at in range(start, end):
        value = item(values, at)
        root = _halley(np.float64(item(rough, at)), value)
        store(values, at, root if value > 0.008856 else 7.787 * value + 16 / 116)


@inlined
def _halley(root: Any, value: Any) -> Any:
    cube = root * root * root
    return root * ((cube + value + value) / (cube + cube + value))
