"""A user's segmenter: calling it, and checking and numbering what it gives."""

import inspect
from collections.abc import Callable

import numpy as np

from ..errors import OcCaMixError
from ..labels import FIRST_RANKED

Segmenter = Callable[..., object]  # of `(H, W, 3)` bytes and, if it takes one, q


def takes_q(function: Segmenter) -> bool:
    """An optional second parameter, such as a threshold, is q only if its name says so."""
    try:
        signature = inspect.signature(function)
        name = list(signature.bind("pixels", "q").arguments)[-1]
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        return True
    return signature.parameters[name].default is signature.empty or name in ("q", "n_segments")


def checked_labels(result: object, shape: tuple[int, ...]) -> np.ndarray:
    """Superpixels are often numbered from 0, so 0 is background only in a mask of 0 and 1."""
    labels = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
    if labels.shape != shape or labels.dtype.kind not in "biu":
        found = f"{labels.dtype} of shape {labels.shape}" if labels.ndim else type(result).__name__
        raise OcCaMixError(f"Expected integer labels of shape {shape}, but found {found}.")
    is_binary = 0 <= labels.min() <= labels.max() <= 1
    return labels.astype(np.int16) if is_binary else numbered(labels)


def numbered(labels: np.ndarray) -> np.ndarray:
    """Number the segments from 1, in the order of their values. Negative values become 0."""
    values, places = np.unique(labels, return_inverse=True)
    numbers = np.cumsum(values >= 0)
    if numbers[-1] >= FIRST_RANKED:
        raise OcCaMixError(
            f"Expected at most {FIRST_RANKED - 1:,} segments in a map, but found {numbers[-1]:,}."
        )
    return numbers.astype(np.int16)[places].reshape(labels.shape)
