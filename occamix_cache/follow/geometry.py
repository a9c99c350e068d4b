"""Where each pixel of a view lies in the source image.

Coordinates are continuous, with pixel (0, 0) covering [0, 1) x [0, 1). A mapping takes a point of
a step's output back to its input, which is the direction in which labels are looked up.
"""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

import numpy as np

MAPPING = 11  # numbers: eight of a homography, the input's width and height, and its border
BORDERS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}  # what lies beyond the input

Size = tuple[int, int]  # height and width
_Jacobian = tuple[float, float, float, float]  # dx/dX, dx/dY, dy/dX, dy/dY


class Footprint(NamedTuple):
    """The part of the source that a view shows."""

    area: float  # as a share of the source, padding included
    jacobian: _Jacobian  # source widths and heights for each pixel of the view, at its centre

    def stretch(self, canvas: Size) -> float:
        """How many times longer than wide a round superpixel of this canvas is in the view."""
        a, b, d, e = self.jacobian
        height, width = canvas
        a, b, d, e = a * width, b * width, d * height, e * height
        # Along the view's axes and along the canvas's, so that a rotation cannot hide it.
        first, second = hypot(a, d) / hypot(b, e), hypot(a, b) / hypot(d, e)
        return max(first, 1 / first, second, 1 / second)


class Geometry(NamedTuple):
    """An image's size, and the mappings that lead back from it. `Geometry(size)` is a source."""

    size: Size
    mappings: tuple[float, ...] = ()  # MAPPING numbers for each, in the order of the steps
    padded: bool = False  # whether a step may have added constant padding
    unsupported: str | None = None  # why the mappings cannot be relied on, if they cannot
    warp: "Warp | None" = None  # what the mappings lead back to, if not the source

    def transformed(
        self, matrix: Sequence[float], size: Size, border: str = "constant"
    ) -> "Geometry":
        """After x = (aX + bY + c) / w, y = (dX + eY + f) / w, with w = gX + hY + 1."""
        mappings = (*self.mappings, *matrix, self.size[1], self.size[0], BORDERS[border])
        padded = self.padded or border == "constant"
        return Geometry(size, mappings, padded, self.unsupported, self.warp)

    def reframed(
        self, top: float, left: float, down: float, across: float, size: Size
    ) -> "Geometry":
        """After x = left + across X, y = top + down Y, which must stay inside the image.

        With no border to check, it is merged into the mapping before it.
        """
        old = self.mappings or (1, 0, 0, 0, 1, 0, 0, 0, self.size[1], self.size[0], 0)
        a, b, c, d, e, f, g, h = old[-MAPPING:-3]
        w = g * left + h * top + 1
        x, y = across / w, down / w
        c, f = (a * left + b * top + c) / w, (d * left + e * top + f) / w
        mappings = (*old[:-MAPPING], a * x, b * y, c, d * x, e * y, f, g * x, h * y, *old[-3:])
        return Geometry(size, mappings, self.padded, self.unsupported, self.warp)

    def cropped(self, top: int, left: int, size: Size, border: str = "constant") -> "Geometry":
        """After a crop, which pads where it reaches outside the image."""
        if 0 <= top <= self.size[0] - size[0] and 0 <= left <= self.size[1] - size[1]:
            return self.reframed(top, left, 1, 1, size)
        return self.transformed((1, 0, left, 0, 1, top, 0, 0), size, border)

    def resized(self, size: Size) -> "Geometry":
        return self.reframed(0, 0, self.size[0] / size[0], self.size[1] / size[1], size)

    def flipped_horizontally(self) -> "Geometry":
        return self.reframed(0, self.size[1], 1, -1, self.size)

    def flipped_vertically(self) -> "Geometry":
        return self.reframed(self.size[0], 0, -1, 1, self.size)

    def transposed(self) -> "Geometry":
        return self.transformed((0, 1, 0, 1, 0, 0, 0, 0), (self.size[1], self.size[0]), "edge")

    def warped(self, indices: np.ndarray) -> "Geometry":
        """After a step that took each pixel from a flat index of its input; -1 is padding."""
        padded = self.padded or bool(indices.min() < 0)
        return Geometry(indices.shape, (), padded, self.unsupported, Warp(self, indices))

    def mark_unsupported(self, reason: str) -> "Geometry":
        return self._replace(unsupported=self.unsupported or reason)

    def look_up(self, labels: np.ndarray) -> np.ndarray:
        """A canvas's uint8 or uint16 labels as they lie in the view: int16, with 0 for padding."""
        from .lookup import look_up  # compiled code, which a build does not need

        if self.warp is not None:
            labels = self.warp.look_up(labels)
        view = np.empty(self.size, np.int16)
        look_up(np.array(self.mappings, np.float64), labels, view)
        return view

    def footprint(self) -> Footprint:
        height, width = self.size
        x, y = width / 2, height / 2
        total: _Jacobian = 1, 0, 0, 1
        for at in range(len(self.mappings) - MAPPING, -1, -MAPPING):
            a, b, c, d, e, f, g, h = self.mappings[at : at + 8]
            w = g * x + h * y + 1 or 1
            x, y = (a * x + b * y + c) / w, (d * x + e * y + f) / w
            step = (a - g * x) / w, (b - h * x) / w, (d - g * y) / w, (e - h * y) / w
            total = _product(step, total)
        if self.warp is None:
            first_width, first_height = self.mappings[8:10] or (width, height)
            a, b, d, e = _product((1 / first_width, 0, 0, 1 / first_height), total)
        else:
            a, b, d, e = _product(self.warp.jacobian(), total)
        return Footprint(abs(a * e - b * d) * height * width, (a, b, d, e))


class Warp:
    """A step with no formula, such as an elastic one, as the input pixel of each output pixel."""

    def __init__(self, before: Geometry, indices: np.ndarray) -> None:
        self.before, self.indices = before, indices

    def look_up(self, labels: np.ndarray) -> np.ndarray:
        table = np.append(self.before.look_up(labels).view(np.uint16), np.uint16(0))
        return table.take(self.indices, mode="wrap")  # -1 reads the 0

    def jacobian(self) -> _Jacobian:
        """As in `Footprint`, from the cell of a coarse mesh that has the median area."""
        down, across = (max(1, extent // 8) for extent in self.indices.shape)
        mesh = self.indices[::down, ::across]
        y, x = np.divmod(mesh, self.before.size[1])
        a, d = (np.diff(part[:-1], axis=1) / across for part in (x, y))
        b, e = (np.diff(part[:, :-1], axis=0) / down for part in (x, y))
        areas, shown = np.abs(a * e - b * d), mesh >= 0
        cells = np.flatnonzero((areas > 0) & shown[:-1, :-1] & shown[1:, :-1] & shown[:-1, 1:])
        earlier = self.before.footprint().jacobian
        if not cells.size:
            return earlier
        cell = cells[areas.take(cells).argsort()[cells.size // 2]]
        return _product(earlier, (a.item(cell), b.item(cell), d.item(cell), e.item(cell)))


def _product(left: _Jacobian, right: _Jacobian) -> _Jacobian:
    (a, b, c, d), (e, f, g, h) = left, right
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h
