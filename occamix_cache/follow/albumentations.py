"""What the steps of Albumentations do to geometry.

Common crops, resizes and flips have rules. Any other step of the library's own that moves pixels
is run again, with the same parameters, on a mask of pixel numbers.
"""

import copy
import math
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from .geometry import Geometry, Size
from .patches import Patch, is_from
from .recorder import active, call_by_keyword, normalised

_Step = Any  # Albumentations is not a dependency, so its types cannot be imported
_Parameters = Mapping[str, Any]

_FIRST_NUMBER = 1 << 16  # above any value that a user fills masks with
_MOST_PIXELS = (1 << 24) - _FIRST_NUMBER  # that float32 can number
_NEAREST, _NEAREST_EXACT = 0, 6  # OpenCV's; only its resize has the second, which has no bias
_CROPS = ("CenterCrop", "Crop", "RandomCrop", "RandomResizedCrop", "RandomSizedCrop")
_RESIZES = ("LongestMaxSize", "RandomScale", "Resize", "SmallestMaxSize")
# These run a user's function, bring in other images, or change a mask's values.
_UNSUPPORTED = ("Lambda", "Morphological", "Mosaic", "OverlayElements")


def is_pipeline(transform: object) -> bool:
    """Whether this is one of Albumentations' steps or compositions, which take `image=`."""
    return bool(_library_class(transform))


def _library_class(step: object) -> str:
    """The name of the step's nearest class in Albumentations, or ""."""
    kind: type = step.__class__
    return _library_base(kind)


@lru_cache(256)
def _library_base(kind: type) -> str:
    for base in kind.__mro__:
        if base.__module__.startswith("albumentations."):
            return base.__name__
    return ""


def _rule(step: _Step, params: _Parameters, geometry: Geometry, size: Size) -> Geometry | None:
    name = _library_class(step)
    if name == "Normalize" and step.normalization == "standard":
        return normalised(geometry, size, step.mean, step.std)
    if name == "ToTensorV2" or "mask" not in step.targets:
        return geometry
    if name == "HorizontalFlip":
        return geometry.flipped_horizontally()
    if name == "VerticalFlip":
        return geometry.flipped_vertically()
    if name in _RESIZES:
        return geometry.resized(size)
    if name in _CROPS and params.get("pad_params") is None:
        left, top, right, bottom = map(int, params["crop_coords"])
        return geometry.cropped(top, left, (bottom - top, right - left)).resized(size)
    return _replayed(step, params, geometry)


def _replayed(step: _Step, params: _Parameters, geometry: Geometry) -> Geometry | None:
    count = math.prod(geometry.size)
    if count > _MOST_PIXELS or not is_from(step.apply_to_mask, "albumentations", "albucore"):
        return None
    step = copy.copy(step)
    resizes = _library_class(step) in ("CropAndPad", "RandomSizedBBoxSafeCrop")
    step.mask_interpolation = _NEAREST_EXACT if resizes else _NEAREST
    numbers = np.arange(_FIRST_NUMBER, _FIRST_NUMBER + count, dtype=np.float32)
    moved = step.apply_to_mask(numbers.reshape(geometry.size), **params)
    indices = moved.astype(np.int32)
    if indices.ndim != 2 or (indices != moved).any():  # the step blended them after all
        return None
    return geometry.warped(np.maximum(indices - _FIRST_NUMBER, -1))


def _watching(apply_with_params: Callable[..., dict[str, object]]) -> Callable[..., object]:
    def watch(step: _Step, params: _Parameters, *args: object, **data: object) -> object:
        apply = partial(apply_with_params, step, params, *args)
        function = getattr(step, "_key2func", {}).get("image")  # what the step will call
        if (
            active.get() is None
            or not is_from(function, "albumentations", "albucore")
            or getattr(function, "__self__", None) is not step
            or _library_class(step) in _UNSUPPORTED
        ):
            return apply(**data)
        return call_by_keyword(apply, partial(_rule, step, params), data)

    return watch


@cache
def _patch(base: type) -> Patch:
    return Patch(base, "albumentations", {"apply_with_params": _watching})  # type: ignore[dict-item]


def patches() -> tuple[Patch, ...]:
    """Nothing, unless the user has imported Albumentations."""
    base = getattr(sys.modules.get("albumentations"), "BasicTransform", None)
    return () if base is None else (_patch(base),)
