"""The geometry of one view: each move that took the source image to it.

Coordinates are continuous, with pixel (0, 0) covering [0, 1) x [0, 1). A move takes a point of its
output back to its input, which is the direction in which labels are looked up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from . import lookup
from .lookup import BORDERS, MOVE


class Trail:
    def __init__(self, image: Any) -> None:
        self.size = size_of(image)
        self.moves: list[float] = []
        self.area = 1.0  # the view's footprint as a share of the source, padding included
        self.padded = False  # whether a move may have brought in padding
        self.unfollowed: str | None = None  # the first step whose geometry is not known
        self.normalisation: tuple[Any, Any] | None = None  # mean and std

    def move(
        self, matrix: Sequence[float], size: tuple[int, int], border: str = "constant"
    ) -> None:
        """Note a move to an image of `size`: x = (aX + bY + c) / w, y = (dX + eY + f) / w, with
        w = gX + hY + 1."""
        a, b, c, d, e, f, g, h = matrix
        (height, width), (new_height, new_width) = self.size, size
        self.moves += (*matrix, width, height, BORDERS[border])
        stretch = a * e - b * d
        if g or h:  # a perspective's stretch varies, so take it in the middle of the view
            stretch += g * (b * f - c * e) - h * (a * f - c * d)
            stretch /= (g * new_width / 2 + h * new_height / 2 + 1) ** 3
        self.area *= abs(stretch) * new_height * new_width / (height * width)
        self.size = size
        self.padded |= border == "constant"

    def reframe(
        self, top: float, left: float, down: float, across: float, size: tuple[int, int]
    ) -> None:
        """Note a move that stays inside its input: x = left + across X, y = top + down Y.

        It has no border to check, so it is merged into the move before it.
        """
        if not self.moves:
            self.moves += 1, 0, 0, 0, 1, 0, 0, 0, self.size[1], self.size[0], BORDERS["constant"]
        a, b, c, d, e, f, g, h = self.moves[-MOVE:-3]
        w = g * left + h * top + 1
        x, y = across / w, down / w
        c, f = (a * left + b * top + c) / w, (d * left + e * top + f) / w
        self.moves[-MOVE:-3] = a * x, b * y, c, d * x, e * y, f, g * x, h * y
        self.area *= abs(down * across) * size[0] * size[1] / (self.size[0] * self.size[1])
        self.size = size

    def shift(self, top: int, left: int, size: tuple[int, int], border: str = "constant") -> None:
        if 0 <= top <= self.size[0] - size[0] and 0 <= left <= self.size[1] - size[1]:
            self.reframe(top, left, 1, 1, size)
        else:
            self.move((1, 0, left, 0, 1, top, 0, 0), size, border)

    def lose(self, step: str) -> None:
        self.unfollowed = self.unfollowed or step

    def look_up(self, labels: np.ndarray) -> np.ndarray:
        """A canvas's labels as they lie in the view."""
        view = np.empty(self.size, np.int16)
        lookup.look_up(np.array(self.moves, np.float64), labels, view)
        return view


def size_of(image: Any) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        width, height = image.size
        return height, width
    shape: Sequence[int] = getattr(image, "shape", ())
    if len(shape) not in (2, 3):
        raise OcCaMixError(
            f"Expected the dataset and its transform to give one image, but found "
            f"{type(image).__name__}{tuple(shape) or ''}. Each sample needs a single view."
        )
    return (shape[0], shape[1]) if is_channels_last(image, shape) else (shape[-2], shape[-1])


def is_channels_last(image: Any, shape: Sequence[int]) -> bool:
    """Arrays usually are, and tensors usually are not."""
    return shape[-1] <= 4 and len(shape) == 3 and (isinstance(image, np.ndarray) or shape[0] > 4)
