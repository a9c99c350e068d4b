"""The geometry of every image that is made from one source.

An image has a supported geometry in one of three ways, and in no other:

1. It is the source.
2. A watched function made it from such an image, and that function's rule gave the geometry.
3. Every pixel of it was checked against a snapshot of such an image, and none had moved.

Any code can write to an array or a tensor unseen, so those are hashed each time they are used.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..pixels import ImageLike, as_planes, is_channels_last, is_image, size_of
from .check import are_aligned, digest
from .geometry import Geometry, Size

Arguments = dict[str, Any]  # of a library's function, by name and in order
Finish = Callable[[Any], None]  # takes the function's result, which is None if it raised
# A watcher sees a call begin. If it gives a `Finish`, the calls inside that one are not watched.
Watcher = Callable[["Recorder", Arguments], Finish | None]
# A rule takes the input's geometry, the result's size, and the function's arguments by name.
# It gives the result's geometry, or None if it cannot.
Rule = Callable[..., Geometry | None]
Normalisation = tuple[ArrayLike, ArrayLike]  # mean and std

CHANGED = "changes pixels in a way that is not recorded"
RESIZED = "changes the image's size in a way that is not recorded"
_BLANK = "gives an image of one colour"
_SNAPSHOTS = 6  # the latest, which are all that is kept
# Pillow keeps its pixels behind the property `im`, so `expose` is called before they can change.
_GUARDED = (Image.Image,) if isinstance(vars(Image.Image).get("im"), property) else ()


class Recorder:
    def __init__(self, source: ImageLike) -> None:
        self.source = source  # replaced by a copy before it can change
        self._given = source
        self.normalisation: Normalisation | None = None
        self._latest = Geometry(size_of(source))
        self._untouched: dict[int, tuple[Image.Image, Geometry]] = {}  # by id
        self._by_digest: dict[Hashable, Geometry] = {}
        self._snapshots: deque[tuple[np.ndarray, Geometry]] = deque(maxlen=_SNAPSHOTS)
        self._converted: object = None  # the latest image that was made into a tensor
        self.record(source, self._latest)

    def record(self, image: ImageLike, geometry: Geometry, exposed: bool = False) -> None:
        """`exposed` is for a Pillow image that other code may be able to write to."""
        if not is_blank(geometry):
            self._latest = geometry
        if isinstance(image, _GUARDED) and (not exposed or self.is_untouched(image)):
            self._untouched[id(image)] = image, geometry  # holding it keeps its id unique
        else:
            self._snapshot(image, geometry)

    def _snapshot(self, image: ImageLike, geometry: Geometry) -> None:
        planes = as_planes(image)
        if isinstance(image, Image.Image):  # which has given a copy
            kept: ImageLike = image.copy() if image is self.source else image
        else:
            planes = planes.copy("K")
            kept = planes.transpose(1, 2, 0)
        if image is self.source:
            self.source = kept
        self._by_digest[digest(planes)] = geometry
        self._snapshots.appendleft((planes, geometry))

    def restore_source(self) -> None:
        """Undo what steps that work in place have done to the image that was given."""
        given, kept = self._given, self.source
        if given is kept:
            return
        planes = as_planes(kept)
        with contextlib.suppress(ValueError):  # a Pillow image that has been closed
            if digest(as_planes(given)) == digest(planes):
                return
            if isinstance(given, Image.Image):
                Image.Image.__setstate__(given, cast("Image.Image", kept).__getstate__())
                return
            values = np.asarray(kept) if is_channels_last(given) else planes.reshape(given.shape)
            if isinstance(given, np.ndarray):
                given[...] = values
            else:
                given.detach().copy_(given.new_tensor(values))

    def is_untouched(self, image: object) -> bool:
        """Whether this is a Pillow image whose pixels only watched functions have reached."""
        return id(image) in self._untouched

    def expose(self, image: object) -> None:
        """Take a snapshot of a Pillow image before other code reads or writes its pixels."""
        if self.is_untouched(image) and not getattr(image, "tile", None):  # or it is not decoded
            self._snapshot(*self._untouched.pop(id(image)))

    def geometry_of(self, image: ImageLike) -> Geometry:
        if self.is_untouched(image):
            return self._untouched[id(image)][1]
        planes = as_planes(image)
        if known := self._by_digest.get(digest(planes)):
            return known
        self.expose(self._converted)
        for earlier, geometry in self._snapshots:
            if not is_blank(geometry) and are_aligned(planes, earlier):
                break
        else:  # no map is served from this estimate, but a cache can be planned from it
            size, geometry = size_of(image), self._latest
            reason = CHANGED if size == geometry.size else RESIZED
            geometry = geometry.resized(size).mark_unsupported(reason)
        self.record(image, geometry, exposed=True)
        return geometry

    def expect(self, image: object, rule: Rule, arguments: Arguments) -> Finish | None:
        """A function has been given `image`. Its result will get the geometry that `rule` gives."""
        if not is_image(image):
            return None
        before = self.geometry_of(image)

        def finish(result: object) -> None:
            if isinstance(result, dict):  # as Albumentations gives
                result = result.get("image")
            if not is_image(result):
                return
            if rule is rescaled:  # later images can be checked against its input, so keep no copy
                planes = as_planes(result)
                if planes.shape[1:] == before.size:
                    self._by_digest[digest(planes)] = before
                self._converted = image if self.is_untouched(image) else self._converted
                return
            size = size_of(result)
            after = rule(before, size, **arguments)
            # A function that returns its input has moved nothing, whatever the rule says.
            if after and after.size == size and (result is not image or after is before):
                self.record(result, after, result is image or not isinstance(image, Image.Image))

        return finish


def by_rule(rule: Rule) -> Watcher:
    """The watcher of a function whose first argument is the image."""
    return lambda recorder, arguments: recorder.expect(first(arguments), rule, arguments)


def first(arguments: Arguments) -> Any:
    return next(iter(arguments.values()))


def unmoved(geometry: Geometry, new_size: Size, /, **_: object) -> Geometry:
    """The rule of a function that moves no pixel."""
    return geometry


def rescaled(geometry: Geometry, new_size: Size, /, **_: object) -> Geometry:
    """The rule of a function that gives the same pixels, with a gain and an offset at most."""
    return geometry


def blank(size: Size) -> Geometry:
    """The geometry of an image of one colour, which is aligned with any other of its size."""
    return Geometry(size, unsupported=_BLANK)


def is_blank(geometry: Geometry) -> bool:
    return geometry.unsupported is _BLANK and not geometry.mappings
