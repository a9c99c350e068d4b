"""Small pictures of one image: its borders, its attention, its chosen superpixels."""

import numpy as np
from PIL import Image

BORDER = (255, 214, 0)
CELL = (0, 229, 255)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HEAT = np.array([(0, 0, 40), (90, 20, 130), (210, 60, 80), (250, 160, 30), (255, 255, 190)])


def shown_size(height: int, width: int) -> tuple[int, int]:
    """Small images grow by a whole factor, so they stay sharp. Large ones shrink to 256 px."""
    longest = max(height, width)
    scale = 256 // longest if longest <= 256 else 256 / longest
    return round(height * scale), round(width * scale)


def fit(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A photograph or a map at `size`, blending only a photograph that shrinks."""
    if array.ndim == 3 and array.shape[0] > size[0]:
        return np.array(Image.fromarray(array).resize(size[::-1], Image.Resampling.LANCZOS))
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(array.shape, size, strict=False)
    )
    return array[rows][:, columns]


def enlarged(photo: np.ndarray) -> np.ndarray:
    return fit(photo, shown_size(*photo.shape[:2]))


def label_colours(labels: np.ndarray) -> np.ndarray:
    """A colour for each label, for where there is no photograph."""
    turns = np.arange(int(labels.max()) + 1)[:, None] * (0.618, 0.415, 0.732)
    return (70 + 150 * (turns % 1)).astype(np.uint8)[labels]


def with_borders(
    photo: np.ndarray | None, labels: np.ndarray, colour: tuple[int, int, int] = BORDER
) -> np.ndarray:
    """Borders one pixel wide, drawn after any enlargement."""
    size = shown_size(*labels.shape)
    labels = fit(labels, size)
    picture = label_colours(labels) if photo is None else fit(photo, size)
    picture[:-1][labels[:-1] != labels[1:]] = colour
    picture[:, :-1][labels[:, :-1] != labels[:, 1:]] = colour
    return picture


def with_heat(photo: np.ndarray, attention: np.ndarray) -> np.ndarray:
    size = shown_size(*photo.shape[:2])
    level = (attention - attention.min()) / (np.ptp(attention) or 1) * (len(_HEAT) - 1)
    heat = np.stack([np.interp(level, range(len(_HEAT)), channel) for channel in _HEAT.T], -1)
    return (0.4 * fit(photo, size) + 0.6 * fit(heat.astype(np.uint8), size)).astype(np.uint8)


def highlighted(photo: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The photograph, dimmed outside the mask."""
    return np.where(mask[..., None], photo, photo // 3)
