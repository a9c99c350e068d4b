"""What the steps of Albumentations do to geometry.

Common crops, resizes and flips have rules. Any other step of the library's own that moves pixels
is run again, with the same parameters, on a mask of pixel numbers.
"""

import copy
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .geometry import Geometry, Size
from .recorder import Arguments, Finish, Recorder, Watcher, rescaled

_Step = Any  # Albumentations is not a dependency, so its types cannot be imported
_Parameters = Mapping[str, Any]

_FIRST_NUMBER = 1 << 16  # above any value that a user fills masks with
_MOST_PIXELS = (1 << 24) - _FIRST_NUMBER  # that float32 can number
_NEAREST, _NEAREST_EXACT = 0, 6  # OpenCV's; only its resize has the second, which has no bias
_CROPS = ("CenterCrop", "Crop", "RandomCrop", "RandomResizedCrop", "RandomSizedCrop")
_RESIZES = ("LongestMaxSize", "RandomScale", "Resize", "SmallestMaxSize")
# These run a user's function, bring in other images, or change a mask's values.
_UNSUPPORTED = ("Lambda", "Morphological", "Mosaic", "OverlayElements")
# Not every step that leaves masks alone leaves pixels in place: ZoomBlur, for one, does not.
_COLOUR = re.compile(
    "(Advanced|Gaussian|Median|)Blur|(Additive|Gauss|ISO|Multiplicative|Shot)Noise|AutoContrast|"
    "Channel(Dropout|Shuffle)|CLAHE|ColorJitter|Defocus|Emboss|Equalize|FancyPCA|FDA|FromFloat|"
    "HEStain|HistogramMatching|HueSaturationValue|Illumination|ImageCompression|InvertImg|"
    "PixelDistributionAdaptation|PlanckianJitter|Plasma(BrightnessContrast|Shadow)|"
    "Posterize|Random(BrightnessContrast|Fog|Gamma|Gravel|Rain|Shadow|Snow|SunFlare|ToneCurve)|"
    "RGBShift|RingingOvershoot|SaltAndPepper|Sharpen|Solarize|Spatter|Superpixels|TextImage|"
    "To(Float|Gray|RGB|Sepia)|UnsharpMask"
)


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


def _is_own(method: object) -> bool:
    """Whether this is the library's own code. `functools.wraps` would copy `__module__`."""
    module = getattr(method, "__globals__", {}).get("__name__", "")
    return module.startswith(("albumentations.", "albucore."))


def _rule(geometry: Geometry, size: Size, step: _Step, params: _Parameters) -> Geometry | None:
    name = _library_class(step)
    if _COLOUR.fullmatch(name):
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
    if count > _MOST_PIXELS or "mask" not in step.targets or not _is_own(step.apply_to_mask):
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


def _watch(recorder: Recorder, arguments: Arguments) -> Finish | None:
    if "params" not in arguments:
        _is_fork()
    step: _Step = arguments["self"]
    image = arguments["kwargs"].get("image")
    name, apply = _library_class(step), step._key2func.get("image")  # what the step will call
    is_own = _is_own(apply) and getattr(apply, "__self__", None) is arguments["self"]
    if not is_own or name in _UNSUPPORTED:
        return None
    if name == "Normalize" and step.normalization == "standard":
        recorder.normalisation = step.mean, step.std
    if name in ("Normalize", "ToTensorV2"):
        return recorder.expect(image, rescaled, {})
    return recorder.expect(image, _rule, {"step": step, "params": arguments["params"]})


def _is_fork(*_: object) -> None:
    raise NotImplementedError("it is AlbumentationsX, and only albumentations 2.0 is followed")


_MODULE = "albumentations.core.transforms_interface"
WATCHERS: dict[tuple[str, str], Watcher] = {
    (_MODULE, "apply_with_params"): _watch,
    (_MODULE, "apply_with_uniform_params"): _is_fork,
}
