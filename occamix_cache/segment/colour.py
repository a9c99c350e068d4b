"""sRGB to CIE Lab, as scikit-image's SLIC converts it."""

import numpy as np

from ..jit import compiled, inlined
from .simd import Vector, align_stack, convert, fma, item, load, reinterpret, store, where

# Linear sRGB to XYZ over the D65 white point, with scikit-image's constants.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1.0], [1.08883]])
_LANES = 32
# A float32's bits are nearly linear in its logarithm, so subtracting a third of x's bits from this
# gives the bits of x ** (-1 / 3), to within 4%.
_INVERSE_CUBE_ROOT_BITS = 0x54A2_3000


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
def to_lab(rgb: np.ndarray, lab: np.ndarray, stride: int, scale: float) -> None:
    """Convert a row of linear light, and multiply by `scale`. `rgb` is overwritten.

    Both arrays hold three planes of `stride` pixels, a multiple of 32, and `lab` has room for three
    more. The work is in float64, since float32's errors would move pixels between superpixels.
    """
    align_stack()
    for at in range(0, stride, _LANES):
        r, g, b = _load_planes(rgb, at, stride)
        for plane in range(3):
            xyz = fma(r, _TO_XYZ[plane, 0], fma(g, _TO_XYZ[plane, 1], b * _TO_XYZ[plane, 2]))
            store(rgb, plane * stride + at, xyz)
    _compress(rgb, lab[: rgb.size], lab[rgb.size :])
    for at in range(0, stride, _LANES):
        x, y, z = _load_planes(rgb, at, stride)
        # Only differences matter, and lightness centred on zero keeps one more bit in float32.
        store(lab, at, convert(fma(y, 116 * scale, -66 * scale), np.float32))
        store(lab, stride + at, convert((x - y) * (500 * scale), np.float32))
        store(lab, 2 * stride + at, convert((y - z) * (200 * scale), np.float32))


@inlined
def _load_planes(planes: np.ndarray, at: int, stride: int) -> tuple[Vector, Vector, Vector]:
    first, second = load(planes, at, _LANES), load(planes, stride + at, _LANES)
    return first, second, load(planes, 2 * stride + at, _LANES)


@inlined
def _compress(xyz: np.ndarray, singles: np.ndarray, inverses: np.ndarray) -> None:
    """Replace each value by its cube root, to nine digits, or near black by a line.

    The root is found by way of `x ** (-1 / 3)`, for which Newton's method needs no division. Each
    step has a loop of its own, so that the processor can overlap many values' steps.
    """
    for at in range(0, xyz.size, _LANES):
        x = convert(load(xyz, at, _LANES), np.float32)
        logarithm = convert(reinterpret(x, np.int32), np.float32)
        guess = convert(fma(logarithm, -1 / 3, _INVERSE_CUBE_ROOT_BITS), np.int32)
        store(singles, at, x)
        store(inverses, at, reinterpret(guess, np.float32))
    for _ in range(2):
        for at in range(0, xyz.size, _LANES):
            x, inverse = load(singles, at, _LANES), load(inverses, at, _LANES)
            store(inverses, at, inverse * fma(x * (-1 / 3) * inverse, inverse * inverse, 4 / 3))
    # That has five digits. One step on the root itself, in float64, doubles them.
    for at in range(0, xyz.size, _LANES):
        exact, inverse = load(xyz, at, _LANES), load(inverses, at, _LANES)
        squared = inverse * inverse
        root = convert(load(singles, at, _LANES) * squared, np.float64)
        slope = convert(squared * (-1 / 3), np.float64)
        root = fma(fma(root * root, root, exact * -1), slope, root)
        store(xyz, at, where(exact <= 0.008856, fma(exact, 7.787, 16 / 116), root))
