"""A sample of an image's pixels, as evidence that a step which was not recorded moved none."""

from functools import lru_cache

import numpy as np
from PIL import Image
from torch import Tensor

from ..pixels import ImageLike, is_channels_last

_ROW_PAIRS, _COLUMN_PAIRS = 8, 32  # they cross in blocks of 2x2 pixels
_TOLERANCE = 1e-3  # of the range of values: a quarter of an 8-bit step
_FEWEST_EDGES, _LEAST_SHARE = 4, 1 / 3  # that must be intact, across and down alike


class Snapshot:
    """A copy of evenly spaced pairs of rows."""

    __slots__ = ("_array", "_layout", "_row_axis", "_rows", "size")

    def __init__(self, image: ImageLike) -> None:
        self._layout: object = None  # of the image, if `_array` is a view of it
        if isinstance(image, Tensor):
            image = _plain(image)
            try:
                array, self._layout = image.numpy(), _layout(image)
            except (RuntimeError, TypeError):  # on another device, with gradients, or bfloat16
                array = image.float().numpy(force=True)
        elif (array := np.asarray(image)) is image:
            self._layout = _layout(array)
        if array.ndim == 2:
            array = array[None]
        elif isinstance(image, Image.Image) or is_channels_last(image):
            array = array.transpose(2, 0, 1)
        self.size: tuple[int, int] = array.shape[1:]
        # Rows are copied in the order that they have in memory, which is far quicker.
        is_interleaved = abs(array.strides[0]) < abs(array.strides[2])
        self._array, self._row_axis = (
            (array.transpose(1, 2, 0), 0) if is_interleaved else (array, 1)
        )
        self._rows = self._read_rows()

    def _read_rows(self) -> np.ndarray:
        array, rows = self._array, _pairs(self.size[0], _ROW_PAIRS)
        if array.flags.c_contiguous:  # or `take` would first copy the whole of it
            return array.take(rows, self._row_axis)
        return array[:, rows] if self._row_axis else array[rows]

    def is_current(self, image: ImageLike) -> bool:
        """Whether this has a view of the image that it was taken of, and that shows no change."""
        if not self._layout or self._layout != _layout(image):
            return False
        return self._read_rows().tobytes() == self._rows.tobytes()

    def equals(self, other: "Snapshot") -> bool:
        return self.size == other.size and self._rows.tobytes() == other._rows.tobytes()

    def is_aligned_with(self, earlier: "Snapshot", *, in_place: bool) -> bool:
        """Whether this is the earlier image, at most rescaled in each channel and partly erased.

        Flat areas look the same wherever they are moved to, so only intact edges count as proof.
        An image that was changed `in_place` is known to be the earlier one, and need have no edges.
        """
        if self.size != earlier.size:
            return False
        same_memory = self._array.__array_interface__ == earlier._array.__array_interface__
        if same_memory and self.equals(earlier):
            return True
        new, old = self._blocks(), earlier._blocks()
        if len(new) != len(old):  # grey repeated in three channels, or alpha dropped
            new, old = new[:3], old[:3]
            if len(new) < len(old) or len(old) == 2:
                return False
            new, old = np.broadcast_arrays(new, old)
        fewest = 0 if in_place else _FEWEST_EDGES
        with np.errstate(all="ignore"):
            if self._rows.dtype == earlier._rows.dtype and _explains(new, old, new != old, fewest):
                return True
            tolerance = _TOLERANCE * (old.max() - old.min())
            differs = ~(np.abs(_rescaled(new, old) - old) <= tolerance)
            return _explains(new, old, differs, _FEWEST_EDGES)

    def _blocks(self) -> np.ndarray:
        """`(channels, 4, blocks)`: top left, top right, bottom left and bottom right."""
        planes = self._rows if self._row_axis else self._rows.transpose(2, 0, 1)
        channels, rows, width = planes.shape
        return planes.reshape(channels, -1).take(_corners(rows, width), 1).astype(np.float32)


def _plain(tensor: Tensor) -> Tensor:
    """Every method of a subclass such as `tv_tensors.Image` takes a slow detour through Python."""
    return tensor if type(tensor) is Tensor else tensor.as_subclass(Tensor)


def _layout(image: ImageLike) -> object:
    if isinstance(image, Tensor):
        image = _plain(image)
        return image.data_ptr(), image.shape, image.stride()
    return isinstance(image, np.ndarray) and (image.shape, image.strides)


@lru_cache(4096)
def _pairs(extent: int, most: int) -> np.ndarray:
    count = max(1, min(most, extent // 2))
    firsts = (2 * np.arange(count) + 1) * (extent - 1) // (2 * count)
    return np.minimum(firsts[:, None] + (0, 1), extent - 1).ravel()


@lru_cache(256)
def _corners(rows: int, width: int) -> np.ndarray:
    flat = np.arange(rows)[:, None] * width + _pairs(width, _COLUMN_PAIRS)
    return np.stack([flat[y::2, x::2].ravel() for y in (0, 1) for x in (0, 1)])


def _rescaled(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """`new` on the scale of `old`, by the gain and offset that most edges of a channel agree on."""
    steps = old[:, 0] - old[:, 3]
    steps[steps == 0] = np.nan
    gains = _medians((new[:, 0] - new[:, 3]) / steps)
    scaled = new / gains[:, None, None]
    return scaled - _medians(scaled[:, 0] - old[:, 0] + 0 * steps)[:, None, None]


def _medians(values: np.ndarray) -> np.ndarray:
    """Of each row, without its NaNs. `np.nanmedian` takes ten times as long."""
    values = np.sort(values)
    return values[np.arange(len(values)), (values == values).sum(1) // 2]


def _explains(new: np.ndarray, old: np.ndarray, differs: np.ndarray, fewest_edges: int) -> bool:
    """Whether enough edges are intact, and the pixels that differ show no picture of their own."""
    changed = differs.any(0)
    intact = ~changed.any(0)
    if np.count_nonzero(intact) < _LEAST_SHARE * intact.size:
        return False
    for edges in (old[:, 1:3] != old[:, :1]).any(0):  # across, then down
        needed = max(fewest_edges, _LEAST_SHARE * np.count_nonzero(edges))
        if np.count_nonzero(edges & intact) < needed:
            return False
    fill = new[:, changed]
    if (fill == fill[:, :1]).all():
        return True
    inner = new[:, :, changed.all(0)]
    if inner.shape[2] < 3:  # too few to tell noise from a picture, so the change must be small
        return bool(intact.mean() > 0.9)
    # In noise, neighbours differ by 1.4 times the mean deviation, and in a picture by far less.
    deviation = np.abs(inner - inner.mean((1, 2), keepdims=True)).mean()
    return bool(np.abs(inner[:, 1:3] - inner[:, :1]).mean() > deviation)
