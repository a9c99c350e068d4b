"""sRGB to CIE Lab, as scikit-image's SLIC converts it."""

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
    """Convert `count` pixels of linear light. Both arrays hold three planes, `stride` apart."""
    for at in range(count):
        r, g, b = item(rgb, at), item(rgb, stride + at), item(rgb, 2 * stride + at)
        x = _lab_curve(_TO_XYZ[0, 0] * r + _TO_XYZ[0, 1] * g + _TO_XYZ[0, 2] * b)
        y = _lab_curve(_TO_XYZ[1, 0] * r + _TO_XYZ[1, 1] * g + _TO_XYZ[1, 2] * b)
        z = _lab_curve(_TO_XYZ[2, 0] * r + _TO_XYZ[2, 1] * g + _TO_XYZ[2, 2] * b)
        # Only differences matter, and lightness centred on zero keeps one more bit in float32.
        store(lab, at, (116 * y - 66) * scale)
        store(lab, stride + at, 500 * (x - y) * scale)
        store(lab, 2 * stride + at, 200 * (y - z) * scale)


@inlined
def _lab_curve(value: float) -> float:
    """A cube root by two of Halley's steps, which vectorise where `cbrt` does not."""
    root = np.float64(np.sqrt(np.sqrt(np.float32(value))))
    root *= 0.52 + 0.49 * root
    for _ in range(2):
        cube = root * root * root
        root *= (cube + 2 * value) / (2 * cube + value)
    return root if value > 0.008856 else 7.787 * value + 16 / 116
