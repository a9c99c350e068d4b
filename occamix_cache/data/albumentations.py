"""Follow an Albumentations pipeline by sending the canvas's cell numbers through it as a mask.

The level to load depends on the crop, which is known only afterwards, so labels cannot be sent.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import median
from typing import Any

import numpy as np

from .steps import is_declared, library_of, name_of
from .trail import Trail, size_of

_FIRST_CELL = 1 << 16  # above any value that a user fills masks with
_NEAREST, _NEAREST_EXACT = 0, 6  # OpenCV's; only its resize has the second, which has no bias
_RESIZING = ("Resize", "MaxSize", "RandomScale", "SizedCrop", "CropAndPad")


class MaskTrail(Trail):
    cells: np.ndarray  # of the flat canvas, for each pixel of the view; negative in padding

    def look_up(self, labels: np.ndarray) -> np.ndarray:
        table = np.zeros(1 + labels.size, np.int16)  # padding is clipped to its first entry
        table[1:] = labels.ravel()
        return table.take(self.cells + 1, mode="clip")


@cache
def is_pipeline(kind: type) -> bool:
    return any(library_of(base) == "albumentations" for base in kind.__mro__)


def prepared(image: Any) -> Any:
    """An RGB picture as an array, so that the fingerprint and the pipeline share one conversion."""
    return np.array(image) if getattr(image, "mode", None) == "RGB" else image


def run(pipeline: Any, image: Any, **masks: np.ndarray) -> dict[str, Any]:
    return pipeline(image=image if isinstance(image, np.ndarray) else np.array(image), **masks)


def follow(pipeline: Any, image: Any, colour_only: Sequence[Any], side: int) -> tuple[Any, Trail]:
    """The view and its trail, for a canvas of `side` pixels."""
    trail = MaskTrail(image)
    steps = list(_steps(pipeline))
    for step in steps:
        if type(step).__name__ == "Normalize" and step.normalization == "standard":
            trail.normalisation = step.mean, step.std
        if not (_moves_masks_too(step) or is_declared(step, colour_only)):
            trail.lose(name_of(step))

    rows, columns = (((np.arange(n) + 0.5) * side // n).astype(np.float32) for n in trail.size)
    with _nearest_masks(steps):
        result = run(pipeline, image, mask=rows[:, None] * side + (columns + _FIRST_CELL))
    trail.size = size_of(result["image"])
    trail.cells = np.asarray(result["mask"]).astype(np.int32) - _FIRST_CELL
    if trail.cells.shape != trail.size:
        trail.lose("a step that changes the image's size but not its mask's")
    else:
        trail.area, trail.padded = _footprint(trail.cells, side), bool(trail.cells.min() < 0)
    return result["image"], trail


def _steps(step: Any) -> Iterator[Any]:
    yield step
    if any(kind.__name__ == "BaseCompose" for kind in type(step).__mro__):
        for child in step.transforms:
            yield from _steps(child)


def _moves_masks_too(step: Any) -> bool:
    if type(step).__name__ == "Lambda":
        functions = step.custom_apply_fns
        return name_of(functions["image"]) == "noop" or name_of(functions["mask"]) != "noop"
    if type(step).__name__ in ("Morphological", "SelectiveChannelTransform"):
        return False  # the first alters a mask's values, and the second never sees it
    return library_of(type(step)) == "albumentations" or "mask" in getattr(step, "targets", ())


@contextlib.contextmanager
def _nearest_masks(steps: list[Any]) -> Iterator[None]:
    """For one call, keep every step from blending or shifting the mask. Images are unaffected."""
    saved = []
    for step in steps:
        resizes = any(part in type(step).__name__ for part in _RESIZING)
        changes: dict[str, Any] = {}
        if getattr(step, "mask_interpolation", None) is not None:
            changes["mask_interpolation"] = _NEAREST_EXACT if resizes else _NEAREST
        if getattr(step, "area_for_downscale", None):
            changes["area_for_downscale"] = "image"
        saved.append({name: getattr(step, name) for name in changes})
        vars(step).update(changes)
    try:
        yield
    finally:
        for step, values in zip(steps, saved, strict=True):
            vars(step).update(values)


def _footprint(cells: np.ndarray, side: int) -> float:
    """The view's area over the canvas's, from the typical stretch of a coarse mesh."""
    down, across = (max(1, extent // 6) for extent in cells.shape)
    mesh = cells[::down, ::across]
    y, x = np.divmod(mesh, side)
    y_down, x_down = y[1:, :-1] - y[:-1, :-1], x[1:, :-1] - x[:-1, :-1]
    y_across, x_across = y[:-1, 1:] - y[:-1, :-1], x[:-1, 1:] - x[:-1, :-1]
    stretch, shown = np.abs(y_down * x_across - y_across * x_down), mesh >= 0
    stretch = stretch[(stretch > 0) & shown[:-1, :-1] & shown[1:, :-1] & shown[:-1, 1:]]
    if not stretch.size:
        return 1.0
    return median(stretch.tolist()) / (down * across) * cells.size / side**2
