"""Take each pixel of a view back through its mappings, and read the label that lies there."""

import math

import numpy as np
from numba import types

from ..jit import compiled, entry_point, inlined
from .geometry import BORDERS, MAPPING

_CONSTANT, _EDGE, _REFLECT = BORDERS["constant"], BORDERS["edge"], BORDERS["reflect"]
_FRACTION = 32  # bits of a fixed-point coordinate


def _look_up(mappings: np.ndarray, labels: np.ndarray, view: np.ndarray) -> None:
    axis_aligned = affine = True
    for at in range(0, mappings.size, MAPPING):
        flat = mappings[at + 6] == 0 and mappings[at + 7] == 0
        axis_aligned &= flat and mappings[at + 1] == 0 and mappings[at + 3] == 0
        affine &= flat and mappings[at + 10] == _CONSTANT
    if affine and not axis_aligned:
        _along_lines(mappings, labels, view)
        return

    height, width = view.shape
    count = max(height, width) if axis_aligned else width
    points, cells = np.empty((2, count)), np.empty((2, count), np.uint32)
    inside = np.empty((2, count), np.uint8)
    for y in range(height):
        # Where rows and columns are independent, the diagonal gives them all.
        if y == 0 or not axis_aligned:
            for x in range(count):
                points[0, x], points[1, x] = x + 0.5, (x if axis_aligned else y) + 0.5
            _find_cells(mappings, view.shape, labels.shape, points, cells, inside)
        if axis_aligned:
            row, in_row = cells[1, y], inside[1, y]
            for x in range(width):
                view[y, x] = labels[row, cells[0, x]]
            for x in range(width):
                view[y, x] *= inside[0, x] & in_row
        else:
            for x in range(width):
                view[y, x] = labels[cells[1, x], cells[0, x]] * (inside[0, x] & inside[1, x])


@compiled
def _along_lines(mappings: np.ndarray, labels: np.ndarray, view: np.ndarray) -> None:
    """With affine mappings, a row of the view is a line on the canvas, with padding at its ends."""
    height, width = view.shape
    for row in range(height):
        x, y, dx, dy = 0.5, row + 0.5, 1.0, 0.0
        start, stop, across, down = 0.0, float(width), 1.0, 1.0
        for at in range(mappings.size - MAPPING, -1, -MAPPING):
            a, b, c, d, e, f, _, _, across, down, _ = mappings[at : at + MAPPING]
            x, y, dx, dy = a * x + b * y + c, d * x + e * y + f, a * dx + b * dy, d * dx + e * dy
            start, stop = _clip_line(start, stop, x, dx, across)
            start, stop = _clip_line(start, stop, y, dy, down)
        line = view[row]
        line[:] = 0
        if not start < stop:
            continue
        first, last = math.ceil(start), math.ceil(stop)
        # A hair under the true scale keeps a point on the far border inside the canvas.
        scale_x = (labels.shape[1] - 1e-3) / across * 2**_FRACTION
        scale_y = (labels.shape[0] - 1e-3) / down * 2**_FRACTION
        margin = 2 ** (_FRACTION - 11)
        at_x, step_x = int((x + first * dx) * scale_x) + margin, int(dx * scale_x)
        at_y, step_y = int((y + first * dy) * scale_y) + margin, int(dy * scale_y)
        for column in range(np.uint64(first), np.uint64(last)):
            line[column] = labels[np.uint64(at_y >> _FRACTION), np.uint64(at_x >> _FRACTION)]
            at_x, at_y = at_x + step_x, at_y + step_y


@inlined
def _clip_line(
    start: float, stop: float, position: float, step: float, extent: float
) -> tuple[float, float]:
    """The part of `start` to `stop` where position + t * step lies from 0 to `extent`."""
    if not abs(step) > 1e-12:
        return start, stop if 0 <= position < extent else start
    enters, leaves = -position / step, (extent - position) / step
    if not abs(enters) + abs(leaves) < math.inf:
        return start, start
    return max(start, min(enters, leaves)), min(stop, max(enters, leaves))


@compiled
def _find_cells(
    mappings: np.ndarray,
    view_size: tuple[int, int],
    canvas_size: tuple[int, int],
    points: np.ndarray,
    cells: np.ndarray,
    inside: np.ndarray,
) -> None:
    """For `points`, (x or y, point), give the canvas's cells and whether they are not padding."""
    count = points.shape[1]
    extents = float(view_size[1]), float(view_size[0])
    for axis in range(2):
        for point in range(count):
            inside[axis, point] = 1
    for at in range(mappings.size - MAPPING, -1, -MAPPING):
        a, b, c, d, e, f, g, h, width, height, border = mappings[at : at + MAPPING]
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
        side = canvas_size[1 - axis]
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
    "the loader",
)
