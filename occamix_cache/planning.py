"""Choose a cache's canvas and levels from the views that a transform makes."""

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from .adapters.isolation import seeded
from .adapters.protocols import Transform
from .follow import albumentations
from .follow.geometry import Footprint, Size
from .follow.run import follow
from .limits import MAX_CANVAS
from .pixels import ImageLike, size_of

_MOST_VIEWS, _FEWEST_VIEWS = 256, 32
_PIXEL_BUDGET = 200_000_000  # of source images: large photographs get fewer views
_SMALLEST_CROP = 0.001


class Plan(NamedTuple):
    aspect: Literal["keep", "square"]
    size: int  # the canvas's geometric-mean side
    min_crop: float  # levels are stored for views from this to 2 - this times an image's area


class _View(NamedTuple):
    source: Size
    size: Size
    footprint: Footprint


def plan(transforms: Sequence[Transform], images: Sequence[Image.Image]) -> Plan | None:
    """The canvas and the range of areas that suit the transforms, run in order on these images.

    The same arguments give the same plan, or None if the transforms make no view of them. The
    transforms and the global random generators are left as they were.
    """
    views: list[_View] = []
    for convert in Image.Image.copy, np.array, pil_to_tensor:  # whichever the transforms take
        with contextlib.suppress(Exception):  # a transform that is broken will say so in training
            views = views or _sample(transforms, images, convert)
    if not views:
        return None

    # A square canvas is for transforms that squash. Where both fit, proportions are kept.
    keep = np.mean([math.log(view.footprint.stretch(view.source)) for view in views])
    square = np.mean([math.log(view.footprint.stretch((1, 1))) for view in views])
    aspect: Literal["keep", "square"] = "square" if square < keep - 0.01 else "keep"

    # The typical view gets one pixel of canvas for each of its own, and none gets stepped borders.
    sides = np.sqrt([math.prod(view.size) for view in views])
    areas = np.array([view.footprint.area for view in views])
    unpadded = sides / np.sqrt(np.maximum(areas, 1))
    size = max(np.median(sides / np.sqrt(areas)), 0.8 * unpadded.max())

    # Random crops go somewhat below the smallest of a sample.
    smallest = areas.min() * (0.9 if np.ptp(areas) > 0.01 * areas.max() else 1)
    zoomed_out = max(2 - float(np.quantile(areas, 0.99)), 0.25)
    min_crop = float(np.clip(min(smallest, zoomed_out), _SMALLEST_CROP, 1))
    return Plan(aspect, min(round(size), MAX_CANVAS), float(f"{min_crop:.3g}"))


def _sample(
    transforms: Sequence[Transform],
    images: Sequence[Image.Image],
    convert: Callable[[Image.Image], ImageLike],
) -> list[_View]:
    """A step that cannot be followed is taken to move nothing, or else to resize."""
    views, pixels = [], 0
    with seeded(0):
        with contextlib.suppress(Exception):  # some cannot be copied, and are used as they are
            transforms = _copies(transforms)
        for count, image in enumerate(islice(cycle(images), _MOST_VIEWS), 1):
            geometry = follow(transforms, convert(image)).geometry
            if (footprint := geometry.footprint()).area > 1e-6:
                views.append(_View(size_of(image), geometry.size, footprint))
            pixels += image.width * image.height
            if pixels > _PIXEL_BUDGET and count >= _FEWEST_VIEWS:
                break
    return views


def _copies(transforms: Sequence[Transform]) -> Sequence[Transform]:
    """Albumentations holds generators of its own, at any depth of a user's transform."""
    copied: dict[int, object] = {}
    transforms = copy.deepcopy(transforms, copied)
    for part in list(copied.values()):
        if albumentations.is_pipeline(part) and hasattr(part, "set_random_seed"):
            part.set_random_seed(0)
    return transforms
