"""SLIC superpixels, equal to scikit-image's. No torch and no files."""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from ..errors import OcCaMixError
from ..limits import MAX_Q, MAX_SLIC_PIXELS, MAX_SLIC_SIDE
from ..options import option
from ..pixels import ImageLike, size_of, to_rgb
from ..validation import whole_number
from .grids import seed_grid

BACKENDS = ("numba", "skimage")


def slic(
    image: ImageLike,
    q_values: int | Iterable[int],
    *,
    compactness: float = 10,
    backend: str = "numba",
) -> np.ndarray:
    """Segment an image into superpixels, for one q or for several.

    SLIC (Achanta et al., 2012) is k-means over each pixel's Lab colour and position. For RGB bytes,
    a map is that of `skimage.segmentation.slic(image, q, compactness)`, but for the rare pixel
    that rounding decides. The first call on a machine compiles the kernel, which takes seconds.

    Args:
        image: A Pillow image, an array `(H, W)` or `(H, W, C)`, or a tensor `(H, W)` or
            `(C, H, W)`, with 1, 3 or 4 channels. Grey counts as RGB with equal channels, and alpha
            is dropped. Any type but uint8 is first stretched to bytes over the range of its finite
            values, with NaN as black. At most 16.7 million pixels, and 65,535 on a side.
        q_values: About how many superpixels to make, from 1 to 5,000; or several such numbers,
            which is quicker than a call for each.
        compactness: The weight of position against colour, from 0.001 to 1,000,000. Higher values
            give squarer superpixels.
        backend: `"numba"`, or `"skimage"` to run scikit-image itself, which is far slower.

    Returns:
        int16 labels: `(H, W)` for one q, and `(len(q_values), H, W)` for several. Each map's labels
        run from 1, in reading order.

    Raises:
        OcCaMixError: If the image is not one, or an argument is out of range.

    Example:
        >>> from occamix_cache import open_dataset, slic
        >>> photo = open_dataset("sample")[0][0].resize((160, 120))
        >>> slic(photo, 50).shape
        (120, 160)
        >>> slic(photo, [30, 100]).shape
        (2, 120, 160)
    """
    wanted, several = _listed(q_values)
    check_options(compactness, backend)
    pixels = _rgb_bytes(image)

    height, width, _ = pixels.shape
    labels = np.empty((len(wanted), height, width), np.int16)
    if backend == "skimage":
        from skimage.segmentation import slic as reference

        for level, q in enumerate(wanted):
            labels[level] = reference(pixels, q, compactness, start_label=1)
    elif wanted:
        from .kernel import segment

        segment(pixels, [seed_grid(height, width, q) for q in wanted], float(compactness), labels)
    return labels if several else labels[0]


def check_options(compactness: float, backend: str) -> None:
    if not (isinstance(compactness, Real) and 1e-3 <= compactness <= 1e6):
        raise OcCaMixError(
            f"Expected a compactness from 0.001 to 1,000,000, but found {compactness!r}. "
            f"The usual value is {option('compactness', 10)}."
        )
    if backend not in BACKENDS:
        choices = " or ".join(option("backend", name) for name in BACKENDS)
        raise OcCaMixError(f"Expected {choices}, but found {backend!r}.")


def _listed(q_values: int | Iterable[int]) -> tuple[list[int], bool]:
    """The values of q, and whether they came as a collection."""
    if hasattr(q_values, "tolist"):  # an array or a tensor, of one value or of several
        q_values = q_values.tolist()
    if isinstance(q_values, Iterable) and not isinstance(q_values, str):
        return [whole_number("each q in q_values", q, 1, MAX_Q) for q in q_values], True
    return [whole_number("q_values", q_values, 1, MAX_Q)], False


def _rgb_bytes(image: ImageLike) -> np.ndarray:
    height, width = size_of(image)
    if not 0 < height * width <= MAX_SLIC_PIXELS or max(height, width) > MAX_SLIC_SIDE:
        raise OcCaMixError(
            f"Expected an image of 1 to {MAX_SLIC_PIXELS:,} pixels, with at most {MAX_SLIC_SIDE:,} "
            f"on a side, but found {width}x{height}. Resize it first."
        )
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,):
        return np.ascontiguousarray(image)
    return np.asarray(to_rgb(image))
