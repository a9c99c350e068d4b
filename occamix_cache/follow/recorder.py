"""The geometry of every image that a transform makes, during one call.

An image has a supported geometry in one of three ways, and in no other:

1. It is the source.
2. A watched function made it from such an image, and that function's rule gave the geometry.
3. Its pixels were checked against a snapshot of such an image, and none had moved.

An image that has changed in place since it was recorded is checked again, as in 3.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from ..pixels import ImageLike, size_of
from .geometry import Geometry, Size
from .snapshot import Snapshot

# A rule takes the input's geometry, the result's size, and the arguments after the image.
# It gives the result's geometry, or None if it cannot.
Rule = Callable[..., Geometry | None]
Function = Callable[..., object]
Normalisation = tuple[ArrayLike, ArrayLike]  # mean and std
_P = ParamSpec("_P")
_R = TypeVar("_R")

CHANGED = "changes pixels in a way that is not recorded"
RESIZED = "changes the image's size in a way that is not recorded"
_CANDIDATES = 6  # the latest snapshots, against which an unknown image is checked
# The images for which `expose` is sure to be called: see pillow.py.
_GUARDED = (Image.Image,) if isinstance(vars(Image.Image).get("im"), property) else ()

active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


class Recorder:
    def __init__(self, source: ImageLike) -> None:
        self.busy = False  # inside a watched function, whose own calls are not recorded
        self.normalisation: Normalisation | None = None
        # By id. A Pillow image has no snapshot until other code asks for its pixels.
        self._records: dict[int, tuple[ImageLike, Geometry, Snapshot | None]] = {}
        self._snapshots: list[tuple[Snapshot, Geometry]] = []
        self.record(source, Geometry(size_of(source)))

    def record(self, image: ImageLike, geometry: Geometry, exposed: bool = False) -> None:
        snapshot = None
        if exposed or not isinstance(image, _GUARDED):
            snapshot = Snapshot(image)
            self._snapshots.append((snapshot, geometry))
        self._records[id(image)] = image, geometry, snapshot  # holding it keeps its id unique

    def expose(self, image: Image.Image) -> None:
        """Take a snapshot of a Pillow image before other code reads or writes its pixels."""
        record = self._records.get(id(image))
        if record is not None and record[2] is None:
            busy, self.busy = self.busy, True
            try:
                self.record(image, record[1], exposed=True)
            finally:
                self.busy = busy

    def geometry_of(self, image: ImageLike) -> Geometry:
        own = None
        if record := self._records.get(id(image)):
            _, geometry, own = record
            if own is None or own.is_current(image):
                return geometry
        snapshot = Snapshot(image)
        if own is None or not snapshot.equals(own):
            geometry = self._checked(snapshot, own)
            self._records[id(image)] = image, geometry, snapshot
            self._snapshots.append((snapshot, geometry))
        return geometry

    def _checked(self, snapshot: Snapshot, own: Snapshot | None) -> Geometry:
        for earlier, geometry in reversed(self._snapshots[-_CANDIDATES:]):
            if snapshot.is_aligned_with(
                earlier, in_place=earlier is own and not is_blank(geometry)
            ):
                return geometry
        # No map is served from this estimate, but a cache can be planned from it.
        last = next(r[1] for r in reversed(self._records.values()) if not is_blank(r[1]))
        if last.size == snapshot.size:
            return last.mark_unsupported(CHANGED)
        return last.resized(snapshot.size).mark_unsupported(RESIZED)


_BLANK = "gives an image of one colour"


def blank(size: Size) -> Geometry:
    """The geometry of an image of one colour, which is aligned with any other of its size."""
    return Geometry(size, unsupported=_BLANK)


def is_blank(geometry: Geometry) -> bool:
    return geometry.unsupported is _BLANK and not geometry.mappings


def is_image(value: object) -> TypeGuard[ImageLike]:
    if isinstance(value, Image.Image):
        return 0 not in value.size
    if isinstance(value, (Tensor, np.ndarray)):
        shape = value.shape
        return 2 <= len(shape) <= 3 and 0 not in shape
    return False


def intercepted(function: Callable[_P, _R], handler: Callable[..., _R]) -> Callable[_P, _R]:
    """`function`, except that `handler(recorder, function, ...)` runs in its place in a recording.

    Calls from other threads, and from inside another handler, go straight to `function`.
    """

    @functools.wraps(function, updated=())
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        recorder = active.get()
        if recorder is None or recorder.busy:
            return function(*args, **kwargs)
        recorder.busy = True
        try:
            return handler(recorder, function, *args, **kwargs)
        finally:
            recorder.busy = False

    return call


def watched(
    function: Callable[_P, _R],
    rule: Rule,
    accepts: Callable[[object], TypeGuard[ImageLike]] = is_image,
) -> Callable[_P, _R]:
    """A function of an image, whose result is recorded with the geometry that `rule` gives."""

    @functools.wraps(function, updated=())
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        recorder = active.get()
        if recorder is None or recorder.busy or not args or not accepts(image := args[0]):
            return function(*args, **kwargs)
        recorder.busy = True
        try:
            before = recorder.geometry_of(image)
            result = function(*args, **kwargs)
            if is_image(result):
                size = size_of(result)
                try:
                    after = rule(before, size, *args[1:], **kwargs)
                except TypeError:  # arguments that the rule does not know
                    after = None
                # A function that returns its input has moved nothing, whatever the rule says.
                if after and after.size == size and (result is not image or after is before):
                    # A Pillow image that is made from an array can share its memory.
                    recorder.record(result, after, not isinstance(image, Image.Image))
            return result
        finally:
            recorder.busy = False

    return call


def call_by_keyword(
    step: Callable[..., dict[str, object]], rule: Rule, data: dict[str, object]
) -> dict[str, object]:
    """Watch a step that takes `image=` and gives a dict, as those of Albumentations do."""
    results = {}

    def call(image: object) -> object:
        results.update(step(**data))
        return results.get("image")

    watched(call, rule)(data.get("image"))
    return results


def unmoved(geometry: Geometry, *_: object, **__: object) -> Geometry:
    """The rule of a function that moves no pixel."""
    return geometry


def normalised(
    geometry: Geometry, size: Size, mean: object, std: object, inplace: bool = False
) -> Geometry:
    """The rule of `normalize`, whose mean and std live segmentation has to undo."""
    if recorder := active.get():
        recorder.normalisation = mean, std  # type: ignore[assignment]
    return geometry
