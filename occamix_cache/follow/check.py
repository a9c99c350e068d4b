"""Check an image against an earlier one, on every pixel."""

from collections.abc import Hashable

import numpy as np
import xxhash

_TOLERANCE = 2e-4  # of the range of values: a twentieth of an 8-bit step
_FITTED_ROWS, _FEWEST_EDGES = 16, 100  # from which a channel's gain and offset are found
_LEAST_INTACT = 1 / 3  # of an image that is partly erased
_LEAST_ERASED, _LEAST_NOISE = 4, 16  # pixels; a smaller change could be a move


def digest(planes: np.ndarray) -> Hashable:
    """A hash of every value of `(C, H, W)` planes, read in the order that they have in memory."""
    is_interleaved = abs(planes.strides[0]) < abs(planes.strides[2])
    values = np.ascontiguousarray(planes.transpose(1, 2, 0) if is_interleaved else planes)
    return is_interleaved, values.shape, values.dtype, xxhash.xxh3_64_intdigest(values.data)


def are_aligned(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether `new` is `old`, at most rescaled in each channel and partly erased."""
    if new.shape[1:] != old.shape[1:]:
        return False
    if len(new) != len(old):  # grey repeated in three channels, or alpha dropped
        new, old = new[:3], old[:3]
        if len(new) < len(old) or len(old) == 2:
            return False
        old = np.broadcast_to(old, new.shape)
    span = 255 if old.dtype == np.uint8 else float(old.max()) - float(old.min())
    intact, fits = np.ones(new.shape[1:], bool), []
    with np.errstate(all="ignore"):
        for after, before in zip(new, old, strict=True):
            gain, offset = _fit(after, before)
            error = np.multiply(before, gain, dtype=np.float32)
            error += offset
            error -= after
            intact &= np.abs(error, out=error) <= _TOLERANCE * span * abs(gain)
            fits.append((gain, offset))
        return bool(intact.all()) or _is_erased(new, old, ~intact, np.array(fits), span)


def _fit(after: np.ndarray, before: np.ndarray) -> tuple[float, float]:
    """The gain and the offset of a channel that the most of its edges agree on."""
    for step in 1 + len(before) // _FITTED_ROWS, 1:  # every row, if the image is mostly flat
        new, old = (plane[::step].astype(np.float32).ravel() for plane in (after, before))
        rises, old_rises = new[1:] - new[:-1], old[1:] - old[:-1]
        edges = np.flatnonzero(rises * old_rises)
        if len(edges) >= _FEWEST_EDGES:
            break
    if not len(edges):
        return 1.0, float(new[0] - old[0])
    edges = edges[:: 1 + len(edges) // (4 * _FEWEST_EDGES)]
    gain = _commonest(rises[edges] / old_rises[edges])
    return gain, _commonest(new[edges] - gain * old[edges])


def _commonest(values: np.ndarray) -> float:
    """The middle of the third of the values that lie closest together."""
    values, reach = np.sort(values), len(values) // 3
    start = (values[reach:] - values[: len(values) - reach]).argmin()
    return values.item(start + reach // 2)


def _is_erased(
    new: np.ndarray, old: np.ndarray, changed: np.ndarray, fits: np.ndarray, span: float
) -> bool:
    """Whether the changed pixels are all of one colour, or are one rectangle of noise."""
    count = np.count_nonzero(changed)
    if not _LEAST_ERASED <= count <= (1 - _LEAST_INTACT) * changed.size:
        return False
    rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
    box = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    area, inside = new[box], changed[box]
    colour = area[:, :1, inside[0].argmax(), None]
    if ((area == colour).all(0) | ~inside).all():
        return True
    if count < max(_LEAST_NOISE, 0.99 * inside.size) or 1 in inside.shape:
        return False
    gain, offset = fits.T[..., None, None].astype(np.float32)
    area = (area - offset) / gain
    # In noise, neighbours differ by 1.4 times the mean deviation, and in a picture by far less.
    deviation = np.abs(area - area.mean((1, 2), keepdims=True)).mean()
    if not min(np.abs(np.diff(area, axis=axis)).mean() for axis in (1, 2)) > deviation:
        return False
    # Shuffled pixels look like noise too, but their colours are the image's own.
    own, found = np.sort(_colours(old, span)), _colours(area[:, :16, :16], span)
    return bool((own.take(own.searchsorted(found), mode="clip") == found).mean() < 0.5)


def _colours(planes: np.ndarray, span: float) -> np.ndarray:
    """One number for each pixel, the same for colours that agree to about ten bits."""
    numbers = np.zeros(planes.shape[1:], np.int32)
    for plane in planes:
        numbers *= 1031
        numbers += np.rint(np.multiply(plane, 1020 / span, dtype=np.float32)).astype(np.int32)
    return numbers.ravel()
