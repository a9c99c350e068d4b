"""A user's segmenter: calling it, and checking and numbering what it gives."""

import inspect
from collections.abc import Callable

import numpy as np

from ..errors import OcCaMixError
from ..labels import FIRST_RANKED

Segmenter = Callable[..., object]  # of `(H, W, 3)` bytes and, if it takes one, q


def takes_q(function: Segmenter) -> bool:
    try:
        inspect.signature(function).bind("pixels", "q")
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True


def checked_labels(result: object, shape: tuple[int, ...]) -> np.ndarray:
    labels = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
    if labels.shape != shape or labels.dtype.kind not in "biu":
        found = f"{labels.dtype} of shape {labels.shape}" if labels.ndim else type(result).__name__
        raise OcCaMixError(f"Expected integer labels of shape {shape}, but found {found}.")
    return numbered(labels.astype(np.int8) - 1 if labels.dtype == bool else labels)


def numbered(labels: np.ndarray) -> np.ndarray:
    """Number the segments from 1, in the order of their values. Negative values become 0."""
    values, places = np.unique(labels, return_inverse=True)
    numbers = np.cumsum(values >= 0)
    if numbers[-1] >= FIRST_RANKED:
        raise OcCaMixError(
            f"Expected at most {FIRST_RANKED - 1:,} segments in a map, but found {numbers[-1]:,}."
        )
    return numbers.astype(np.int16)[places].reshape(labels.shape)
