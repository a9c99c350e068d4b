"""SLIC superpixels, equal to scikit-image's. No torch and no files."""

import math
from collections.abc import Iterable
from numbers import Real

import numpy as np

from ..errors import OcCaMixError
from ..limits import MAX_Q, MAX_SLIC_PIXELS
from ..validation import whole_number
from .grids import seed_grid

BACKENDS = ("numba", "skimage")


def slic(
    image: np.ndarray, q_values: Iterable[int], *, compactness: float = 10, backend: str = "numba"
) -> np.ndarray:
    """Segment an `(H, W, 3)` uint8 image once for each q.

    Returns `(len(q_values), H, W)` int16 labels from 1. Map k is what
    `skimage.segmentation.slic(image, q_values[k], compactness)` gives.
    """
    image = _checked_image(image)
    if not isinstance(q_values, Iterable):
        raise OcCaMixError(f"Expected a list of q values, such as [50], but found {q_values!r}.")
    q_values = [whole_number("q", q, 1, MAX_Q) for q in q_values]
    check_options(compactness, backend)

    height, width, _ = image.shape
    labels = np.empty((len(q_values), height, width), np.int16)
    if backend == "skimage":
        from skimage.segmentation import slic as reference

        for level, q in enumerate(q_values):
            labels[level] = reference(image, q, compactness, start_label=1)
    elif q_values:
        from .kernel import segment

        grids = np.array([seed_grid(height, width, q) for q in q_values], np.int64)
        segment(image, grids, float(compactness), labels)
    return labels


def check_options(compactness: float, backend: str) -> None:
    if not (isinstance(compactness, Real) and 1e-3 <= compactness <= 1e6):
        raise OcCaMixError(
            f"Expected a compactness from 0.001 to 1,000,000, but found {compactness!r}. "
            "The usual value is 10."
        )
    if backend not in BACKENDS:
        raise OcCaMixError(f"Expected the backend 'numba' or 'skimage', but found {backend!r}.")


def _checked_image(image: np.ndarray) -> np.ndarray:
    image = np.ascontiguousarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise OcCaMixError(
            f"Expected an (H, W, 3) uint8 image, but found {image.dtype} of shape {image.shape}. "
            "Convert it first, for example with numpy.asarray(picture.convert('RGB'))."
        )
    if math.prod(image.shape[:2]) > MAX_SLIC_PIXELS:
        raise OcCaMixError(
            f"Expected at most {MAX_SLIC_PIXELS:,} pixels, but found "
            f"{image.shape[1]}x{image.shape[0]}. Resize the image first."
        )
    return image
