"""sRGB to CIE Lab, as scikit-image's SLIC converts it."""

import numpy as np

from ..jit import compiled, inlined
from .simd import Vector, convert, fma, item, load, reinterpret, store, where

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

    Both arrays hold three planes of `stride` pixels, a multiple of 32. The work is in float64,
    since float32's errors would move pixels from one superpixel to another.
    """
    for at in range(0, stride, _LANES):
        r, g, b = _load_planes(rgb, at, stride)
        for plane in range(3):
            xyz = fma(r, _TO_XYZ[plane, 0], fma(g, _TO_XYZ[plane, 1], b * _TO_XYZ[plane, 2]))
            store(rgb, plane * stride + at, xyz)
    for at in range(0, 3 * stride, _LANES):
        xyz = load(rgb, at, _LANES)
        near_black = fma(xyz, 7.787, 16 / 116)
        store(rgb, at, where(xyz <= 0.008856, near_black, _cube_root(xyz)))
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
def _cube_root(x: Vector) -> Vector:
    """To nine digits, by way of `x ** (-1 / 3)`, for which Newton's method needs no division."""
    single = convert(x, np.float32)
    logarithm = convert(reinterpret(single, np.int32), np.float32)
    guess = convert(fma(logarithm, -1 / 3, _INVERSE_CUBE_ROOT_BITS), np.int32)
    inverse = _newton_step(_newton_step(reinterpret(guess, np.float32), single), single)
    # That has five digits. One step on the root itself, in float64, doubles them.
    squared = inverse * inverse
    root = convert(single * squared, np.float64)
    return fma(fma(root * root, root, x * -1), convert(squared * (-1 / 3), np.float64), root)


@inlined
def _newton_step(inverse: Vector, x: Vector) -> Vector:
    return inverse * fma(x * (-1 / 3) * inverse, inverse * inverse, 4 / 3)
