"""Seed grids. SLIC uses q only to choose one, so values of q with the same grid give one map."""

from functools import lru_cache
from typing import NamedTuple


class Grid(NamedTuple):
    """Seeds lie at (top + i * step_y, left + j * step_x), and are numbered in reading order."""

    top: int
    left: int
    step_y: int
    step_x: int
    rows: int
    columns: int
    reach_y: int  # a centre's search window is this many pixels each way
    reach_x: int


@lru_cache(maxsize=16384)
def seed_grid(height: int, width: int, q: int) -> Grid:
    top, left, step_y, step_x = _spacing(height, width, q)
    rows, columns = len(range(top, height, step_y)), len(range(left, width, step_x))
    # scikit-image searches two steps each way, of the grid that the real seed count would give.
    _, _, window_y, window_x = _spacing(height, width, rows * columns)
    return Grid(top, left, step_y, step_x, rows, columns, 2 * window_y, 2 * window_x)


def _spacing(height: int, width: int, count: int) -> tuple[int, int, int, int]:
    """The first seed and the steps, as `skimage.util.regular_grid` has them."""
    y = x = max(height * width / count, 1) ** 0.5
    if height < y:  # room for only one row
        y, x = height, width / count
    elif width < x:
        y, x = height / count, width
    return int(y // 2), int(x // 2), round(y), round(x)
