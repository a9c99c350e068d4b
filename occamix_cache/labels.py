"""What the numbers in a served map mean.

0 is padding or background, and is never pasted. Plain superpixels run from 1 to below
`FIRST_RANKED`. A cache with attention numbers them from `FIRST_RANKED` up to int16's limit, each
with a number of its own that rises in step with its mean attention. So attention goes wherever a
map goes: through a loader, a flip or a crop, and on to any device.
"""

import numpy as np

FIRST_RANKED = 2**14


def ranked(labels: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """Number a map's segments from 1 by rising mean attention, which has the map's shape."""
    segments, means = _mean_attention(labels, attention)
    numbers = np.zeros(int(labels.max()) + 1, labels.dtype)
    numbers[segments[np.argsort(means, kind="stable")]] = np.arange(1, len(segments) + 1)
    return numbers.take(labels)


def served_numbers(labels: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """The int16 number that training gets for each label of a ranked map, from 0 up.

    `attention` is bytes over the whole map, and may be coarser than it. A segment that is too small
    to show there takes a mean between those of the ranks around it.
    """
    seen, means = _mean_attention(resized(labels, attention.shape), attention)
    count = int(labels.max())
    ranks = np.arange(count)
    means = np.interp(ranks, seen - 1, means) if len(seen) else np.zeros(count)
    numbers = np.zeros(count + 1, np.int16)
    steps = np.maximum.accumulate(means) * ((FIRST_RANKED - count) / 255)
    numbers[1:] = FIRST_RANKED + ranks + steps.astype(int)
    return numbers


def _mean_attention(labels: np.ndarray, attention: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, from 1 up, and the mean attention of each."""
    flat = labels.ravel().astype(np.intp)
    areas, totals = np.bincount(flat), np.bincount(flat, attention.ravel())
    segments = np.flatnonzero(areas[1:]) + 1
    return segments, totals[segments] / areas[segments]


def count_segments(labels: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(labels.ravel())[1:]))


def resized(labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Each new pixel takes the label under its centre."""
    if shape == labels.shape:
        return labels
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip(shape, labels.shape[:2], strict=True)
    )
    return labels.take(columns, axis=1).take(rows, axis=0)
