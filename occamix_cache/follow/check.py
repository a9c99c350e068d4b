"""Check an image against an earlier one, on every pixel."""

from collections.abc import Hashable

import numpy as np
import xxhash

_TOLERANCE = 2e-4  # of the range of values: a twentieth of an 8-bit step
_FITTED_PAIRS = 128  # of neighbouring pixels, from which a channel's gain and offset are found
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
    new, old = (part.astype(np.float32, order="C") for part in np.broadcast_arrays(new, old))
    with np.errstate(all="ignore"):
        span = old.max() - old.min()
        gain, offset = _fit(new, old)
        new -= offset
        new /= gain
        changed = ~(np.abs(new - old) <= _TOLERANCE * span).all(0)
        return not changed.any() or _is_erased(new, old, changed, span)


def _fit(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The gain and the offset of each channel that most of its edges agree on."""
    fits = np.zeros((2, len(new), 1, 1), np.float32)
    for channel, (after, before) in enumerate(zip(new, old, strict=True)):
        after, before = after.ravel(), before.ravel()
        for stride in 1 + before.size // (4 * _FITTED_PAIRS), 1:  # more slowly, if it is flat
            at = stride * np.flatnonzero(
                (before[:-1:stride] != before[1::stride]) & (after[:-1:stride] != after[1::stride])
            )
            if len(at) >= _FITTED_PAIRS:
                break
        if len(at):
            gain = _middle((after[at] - after[at + 1]) / (before[at] - before[at + 1]))
        else:
            gain, at = 1.0, np.zeros(1, int)
        fits[:, channel, 0, 0] = gain, _middle(after[at] - gain * before[at])
    return fits


def _middle(values: np.ndarray) -> float:
    return np.sort(values).item(len(values) // 2)


def _is_erased(new: np.ndarray, old: np.ndarray, changed: np.ndarray, span: float) -> bool:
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
    # In noise, neighbours differ by 1.4 times the mean deviation, and in a picture by far less.
    deviation = np.abs(area - area.mean((1, 2), keepdims=True)).mean()
    if not min(np.abs(np.diff(area, axis=axis)).mean() for axis in (1, 2)) > deviation:
        return False
    # Shuffled pixels look like noise too, but their colours are the image's own.
    own, found = np.sort(_colours(old, span)), _colours(area, span)[:_FITTED_PAIRS]
    return bool((own.take(own.searchsorted(found), mode="clip") == found).mean() < 0.5)


def _colours(planes: np.ndarray, span: float) -> np.ndarray:
    """One number for each pixel, the same for colours that agree to about ten bits."""
    numbers = np.zeros(planes[0].size, np.int32)
    for plane in planes:
        numbers = numbers * 1031 + np.rint(plane.ravel() * (1021 / span)).astype(np.int32)
    return numbers
