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
from typing import ParamSpec, TypeGuard, TypeVar, cast

import numpy as np
from PIL import Image
from torch import Tensor

from ..pixels import ImageLike, size_of
from .geometry import Geometry
from .live import Normalisation
from .snapshot import Snapshot

# A rule takes the input's geometry, the function's result, and the arguments after the image.
# It gives the result's geometry, or None if it cannot.
Rule = Callable[..., Geometry | None]
Function = Callable[..., object]
_P, _R = ParamSpec("_P"), TypeVar("_R")

CHANGED = "changes pixels in a way that is not recorded"
RESIZED = "changes the image's size in a way that is not recorded"
_CANDIDATES = 6  # the latest snapshots, against which an unknown image is checked
_PILLOW_IS_GUARDED = isinstance(vars(Image.Image).get("im"), property)  # see pillow.py

active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


class _Record:
    """The snapshot is None for a Pillow image whose pixels no other code has asked for."""

    __slots__ = ("geometry", "image", "snapshot")

    def __init__(self, image: ImageLike, geometry: Geometry, snapshot: Snapshot | None) -> None:
        self.image = image  # held, so that its id is not used again
        self.geometry, self.snapshot = geometry, snapshot


class Recorder:
    def __init__(self, source: ImageLike) -> None:
        self.busy = False  # inside a watched function, whose own calls are not recorded
        self.normalisation: Normalisation | None = None
        self._records: dict[int, _Record] = {}
        self._history: list[_Record] = []
        self.record(source, Geometry(size_of(source)))

    def record(self, image: ImageLike, geometry: Geometry, *, exposed: bool = False) -> None:
        lazy = _PILLOW_IS_GUARDED and not exposed and isinstance(image, Image.Image)
        record = _Record(image, geometry, None if lazy else Snapshot(image))
        self._records[id(image)] = record
        self._history.append(record)

    def expose(self, image: Image.Image) -> None:
        """Take a snapshot of a Pillow image before other code reads or writes its pixels."""
        record = self._records.get(id(image))
        if record is not None and record.snapshot is None:
            busy, self.busy = self.busy, True
            try:
                record.snapshot = Snapshot(image)
            finally:
                self.busy = busy

    def geometry_of(self, image: ImageLike) -> Geometry:
        record = self._records.get(id(image))
        if record is not None and record.snapshot is None:
            return record.geometry
        snapshot = Snapshot(image)
        if record is not None and record.snapshot and snapshot.equals(record.snapshot):
            return record.geometry
        record = _Record(image, self._recognise(image, snapshot), snapshot)
        self._records[id(image)] = record
        self._history.append(record)
        return record.geometry

    def _recognise(self, image: ImageLike, snapshot: Snapshot) -> Geometry:
        candidates = [(r, r.snapshot) for r in self._history if r.snapshot]
        for record, earlier in reversed(candidates[-_CANDIDATES:]):
            in_place = record is self._records.get(id(image)) and not is_blank(record.geometry)
            if snapshot.is_aligned_with(earlier, in_place=in_place):
                return record.geometry
        # No map is served from this estimate, but a cache can be planned from it.
        last = next(r.geometry for r in reversed(self._history) if not is_blank(r.geometry))
        if last.size == snapshot.size:
            return last.mark_unsupported(CHANGED)
        return last.resized(snapshot.size).mark_unsupported(RESIZED)


_BLANK = "gives an image of one colour"


def blank(size: tuple[int, int]) -> Geometry:
    """The geometry of an image of one colour, which is aligned with any other of its size."""
    return Geometry(size, unsupported=_BLANK)


def is_blank(geometry: Geometry) -> bool:
    return geometry.unsupported is _BLANK and not geometry.mappings


def is_image(value: object) -> TypeGuard[ImageLike]:
    if isinstance(value, Image.Image):
        return 0 not in value.size
    if isinstance(value, np.ndarray | Tensor):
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
    function: Callable[_P, _R], rule: Rule, accepts: Callable[[object], bool] = is_image
) -> Callable[_P, _R]:
    """A function of an image, whose result is recorded with the geometry that `rule` gives."""

    def handler(
        recorder: Recorder, function: Callable[..., _R], /, *args: object, **kwargs: object
    ) -> _R:
        if not args or not accepts(args[0]):
            recorder.busy = False
            return function(*args, **kwargs)
        image = cast(ImageLike, args[0])
        before = recorder.geometry_of(image)
        result = function(*args, **kwargs)
        if is_image(result):
            try:
                after = rule(before, result, *args[1:], **kwargs)
            except TypeError:  # arguments that the rule does not know
                after = None
            if result is image and after is not before:  # no geometric function works in place
                return result
            if after is not None and after.size == size_of(result):
                # A Pillow image made from an array can share its memory.
                recorder.record(result, after, exposed=not isinstance(image, Image.Image))
        return result

    return intercepted(function, handler)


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
    geometry: Geometry, result: ImageLike, mean: object, std: object, inplace: bool = False
) -> Geometry:
    """The rule of `normalize`, whose mean and std live segmentation has to undo."""
    if recorder := active.get():
        recorder.normalisation = mean, std  # type: ignore[assignment]
    return geometry
