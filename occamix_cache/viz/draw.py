"""Small pictures of one image: its borders, its attention, its chosen superpixels."""

import numpy as np
from PIL import Image

PANEL_SIDE = 256
_HEAT = np.array([(0, 0, 40), (90, 20, 130), (210, 60, 80), (250, 160, 30), (255, 255, 190)])


def panel_size(height: int, width: int, side: int = PANEL_SIDE) -> tuple[int, int]:
    """Small images grow by a whole factor, so they stay sharp. Large ones shrink to `side`."""
    longest = max(height, width)
    scale = side // longest if longest <= side else side / longest
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A copy of a photograph or a map at `size`. Only a photograph that shrinks is blended."""
    is_map = array.ndim == 2
    blend = not is_map and len(array) > size[0]
    image = Image.fromarray(array.astype(np.int32) if is_map else array)
    method = Image.Resampling.LANCZOS if blend else Image.Resampling.NEAREST
    return np.array(image.resize(size[::-1], method))


def to_panel(photo: np.ndarray) -> np.ndarray:
    return resize(photo, panel_size(*photo.shape[:2]))


def label_colours(labels: np.ndarray) -> np.ndarray:
    """A colour for each label, for where there is no photograph."""
    turns = np.arange(int(labels.max()) + 1)[:, None] * (0.618, 0.415, 0.732)
    return (70 + 150 * (turns % 1)).astype(np.uint8)[labels]


def with_borders(
    photo: np.ndarray | None, labels: np.ndarray, side: int = PANEL_SIDE
) -> np.ndarray:
    """Each border as a white line beside a dark one, so that it shows on any colour."""
    size = panel_size(labels.shape[0], labels.shape[1], side)
    labels = resize(labels, size)
    picture = label_colours(labels) if photo is None else resize(photo, size)
    down, across = labels[:-1] != labels[1:], labels[:, :-1] != labels[:, 1:]
    picture[1:][down] //= 3
    picture[:, 1:][across] //= 3
    picture[:-1][down] = picture[:, :-1][across] = 255
    return picture


def heat_colours(attention: np.ndarray) -> np.ndarray:
    """`(h, w, 3)` bytes, from dark for the lowest cell to bright for the highest."""
    attention = np.nan_to_num(attention, posinf=0, neginf=0)
    level = (attention - attention.min()) / (np.ptp(attention) or 1) * (len(_HEAT) - 1)
    channels = [np.interp(level, range(len(_HEAT)), channel) for channel in _HEAT.T]
    return np.stack(channels, -1).astype(np.uint8)


def with_heat(photo: np.ndarray, attention: np.ndarray) -> np.ndarray:
    panel = to_panel(photo)
    return (0.4 * panel + 0.6 * resize(heat_colours(attention), panel.shape[:2])).astype(np.uint8)


def dim_outside(photo: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[..., None], photo, photo // 3)
