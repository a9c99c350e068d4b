"""Take each pixel of a view back through a trail's moves, and read the label that lies there."""

import numpy as np
from numba import types

from ..jit import compiled, entry_point, inlined

MOVE = 11  # numbers: eight of a homography, the input's width and height, and its border
BORDERS = {"constant": 0, "edge": 1, "reflect": 2, "symmetric": 3}  # what lies beyond the input
_CONSTANT, _EDGE, _REFLECT = BORDERS["constant"], BORDERS["edge"], BORDERS["reflect"]


def _look_up(moves: np.ndarray, labels: np.ndarray, view: np.ndarray) -> None:
    height, width = view.shape
    upright = True
    for at in range(0, moves.size, MOVE):
        for term in (1, 3, 6, 7):
            upright &= moves[at + term] == 0

    count = max(height, width) if upright else width
    points, cells = np.empty((2, count)), np.empty((2, count), np.uint32)
    inside = np.empty((2, count), np.uint8)
    for y in range(height):
        # With no turn or slant, rows and columns are independent and the diagonal gives them all.
        if y == 0 or not upright:
            for x in range(count):
                points[0, x], points[1, x] = x + 0.5, (x if upright else y) + 0.5
            _find_cells(moves, view.shape, labels.shape[0], points, cells, inside)
        if upright:
            row, in_row = cells[1, y], inside[1, y]
            for x in range(width):
                view[y, x] = labels[row, cells[0, x]]
            for x in range(width):
                view[y, x] *= inside[0, x] & in_row
        else:
            for x in range(width):
                view[y, x] = labels[cells[1, x], cells[0, x]] * (inside[0, x] & inside[1, x])


@compiled
def _find_cells(
    moves: np.ndarray,
    shape: tuple[int, int],
    side: int,
    points: np.ndarray,
    cells: np.ndarray,
    inside: np.ndarray,
) -> None:
    """For `points`, (x or y, point), give the canvas's cells and whether they are not padding."""
    count = points.shape[1]
    extents = float(shape[1]), float(shape[0])
    for axis in range(2):
        for point in range(count):
            inside[axis, point] = 1
    for at in range(moves.size - MOVE, -1, -MOVE):
        a, b, c, d, e, f, g, h, width, height, border = moves[at : at + MOVE]
        extents = width, height
        for point in range(count):
            x, y = points[0, point], points[1, point]
            scale = 1 / (g * x + h * y + 1) if g or h else 1.0
            points[0, point] = (a * x + b * y + c) * scale
            points[1, point] = (d * x + e * y + f) * scale
        for axis in range(2):
            extent = extents[axis]
            if border == _CONSTANT:
                for point in range(count):
                    position = points[axis, point]
                    inside[axis, point] &= np.uint8((position >= 0) & (position < extent))
            else:
                for point in range(count):
                    points[axis, point] = _fold(points[axis, point], extent, border)
    for axis in range(2):
        scale = side / extents[axis]
        for point in range(count):
            cell = points[axis, point] * scale
            cell = cell if cell > 0 else 0.0
            cells[axis, point] = np.int32(cell if cell < side else side - 1.0)


@inlined
def _fold(position: float, extent: float, border: float) -> float:
    """Bring a position in the padding back to the pixel that was copied there."""
    if 0 <= position < extent:
        return position
    if border == _EDGE or extent == 1:
        return min(max(position, 0.5), extent - 0.5)
    mirror = 0.5 if border == _REFLECT else 0.0
    span = extent - 2 * mirror
    return mirror + span - abs((position - mirror) % (2 * span) - span)


look_up = entry_point(
    _look_up,
    [
        (types.float64[::1], types.Array(label, 2, "C", readonly=True), types.int16[:, ::1])
        for label in (types.uint8, types.uint16)
    ],
    "the map look-up",
)
