"""Run a user's dataset and transform as they are, and find the geometry of the view they make.

Nothing is replaced, in their objects or in any library. For the length of the call, Python's trace
hook reports this thread's calls, and those of known image functions are recorded (recorder.py).
"""

import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import ImageLike, check_size, is_image, not_an_image
from . import albumentations, pillow, torchvision
from .geometry import Geometry
from .recorder import Arguments, Finish, Normalisation, Recorder, Watcher, unmoved
from .steps import Step, Transform, find_image, receiver


def _compiled(recorder: Recorder, arguments: Arguments) -> Finish:
    """torch.compile would compile the watchers too, so only what comes out of it is checked."""
    recorder.expose(find_image(arguments.values()))
    return lambda _: None


_R = TypeVar("_R")
_WATCHERS: dict[tuple[str, str], Watcher] = {
    **pillow.WATCHERS,
    **torchvision.WATCHERS,
    **albumentations.WATCHERS,
    ("torch._dynamo.eval_frame", "compile_wrapper"): _compiled,
    ("torch._dynamo.eval_frame", "_fn"): _compiled,  # its name in older releases
}
_CALLS = ("__call__", "forward")  # of a callable object, and of a torch module
_NAMES = frozenset(name for _, name in _WATCHERS)
_NAMES_IN_DATASETS = _NAMES | {"__getitem__", *_CALLS}
_UNWATCHED = "cannot be followed, as a debugger or a profiler has taken Python's hooks. Detach one"


class Followed(NamedTuple):
    view: ImageLike
    geometry: Geometry
    normalisation: Normalisation | None


def follow(
    transforms: Sequence[Transform], image: ImageLike, colour_only: Sequence[object] = ()
) -> Followed:
    """Run the transforms in order on the image."""
    return Follower(colour_only).finish(image, transforms)


class Follower:
    """Follows one sample: through a dataset's `__getitem__`, if there is one, and then transforms.

    The source is the first image that the dataset gives to its `transform` or `transforms`. Failing
    that, it is the first one given to any callable object, if the row's image can be traced to it.
    Failing that, it is the row's image.
    """

    def __init__(self, colour_only: Sequence[object] = ()) -> None:
        self.transforms: list[Transform] = []  # that the dataset has run
        self.fault: str | None = None  # why the record cannot be relied on
        self._recorder: Recorder | None = None
        self._declared = [step for step in map(Step.of, colour_only) if step]
        self._names = _NAMES
        for step in self._declared:
            self._names |= {step.code.co_name}
        self._own: list[Step] = []  # the dataset's `transform` attributes
        self._in_dataset = self._has_own_source = self._is_traced = False
        self._transform_frame: FrameType | None = None
        self._watched_frame: FrameType | None = None
        self._on_return: Finish | None = None

    def read_row(self, dataset: object, index: int) -> object:
        names, self._in_dataset = self._names, True
        self._names = _NAMES_IN_DATASETS | names if self._declared else _NAMES_IN_DATASETS
        try:
            return self._watching(operator.getitem, dataset, index)
        finally:
            self._names, self._in_dataset = names, False

    def source_of(self, image: ImageLike) -> ImageLike:
        """The source of the row's image, with the pixels that it had before any transform."""
        if self._recorder and self._has_own_source:
            return self._recorder.source
        recorder = None if self.fault or not is_image(image) else self._recorder
        if recorder and not recorder.geometry_of(image).unsupported:
            return recorder.source
        self._recorder, self.transforms, self.fault = None, [], None
        return image

    def restore_source(self) -> None:
        if self._recorder:
            self._recorder.restore_source()

    def finish(self, image: ImageLike, transforms: Sequence[Transform]) -> Followed:
        """Run more transforms on the row's image, or on an image that came from no dataset."""
        source = self.source_of(image)
        try:
            check_size(source)
        except OcCaMixError:
            raise
        except ValueError as error:
            raise UnreadableImageError(f"Cannot use an image: {error}. Make it smaller.") from None
        takes_array = transforms and albumentations.is_pipeline(transforms[0])
        if takes_array and not self._recorder and getattr(image, "mode", None) == "RGB":
            image = np.array(image)  # once, for both the fingerprint and the pipeline
        self._recorder = recorder = self._recorder or Recorder(image)
        self._has_own_source = True
        for transform in transforms:
            if albumentations.is_pipeline(transform):
                if not isinstance(image, np.ndarray):
                    image = self._watching(np.array, image)
                image = self._watching(transform, image=image)["image"]
            else:
                image = self._watching(transform, image)
        if not is_image(image):
            raise not_an_image(image)
        geometry = recorder.geometry_of(image)
        if self.fault:
            geometry = geometry._replace(unsupported=self.fault)
        return Followed(image, geometry, recorder.normalisation)

    def _watching(self, function: Callable[..., _R], *args: object, **kwargs: object) -> _R:
        """A debugger or a coverage tool keeps its trace hook, and the profile hook is used."""
        self._is_traced = is_traced = sys.gettrace() is not None
        get, put = (sys.getprofile, sys.setprofile) if is_traced else (sys.gettrace, sys.settrace)
        hook = self._hook
        if get() is None:
            put(hook)
        try:
            return function(*args, **kwargs)
        finally:
            if get() is hook:
                put(None)
            else:
                self.fault = _UNWATCHED

    def _hook(self, frame: FrameType, event: str, result: object) -> Callable | None:
        """Python calls this for every call, so most must leave at the first test."""
        if event == "call":
            if self._watched_frame or frame.f_code.co_name not in self._names:
                return None
        elif event != "return" or frame not in (self._watched_frame, self._transform_frame):
            return None
        try:
            if event == "return":
                self._returned(frame, result)
            elif self._called(frame):
                return self._hook  # for this frame's return
        except Exception as error:  # the user's code must not see a watcher's failure
            self.fault = f"could not be followed: {error!r}"
        return None

    def _called(self, frame: FrameType) -> bool:
        """Whether the call's result is wanted."""
        if self._in_dataset and not self._transform_frame:
            self._look_for_transform(frame)
        if self._recorder:
            watcher = _WATCHERS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
            finish = None
            if self._declared and any(step.is_running_in(frame) for step in self._declared):
                finish = self._recorder.expect(find_image(frame.f_locals.values()), unmoved, {})
            elif watcher:
                finish = watcher(self._recorder, dict(frame.f_locals))
                if finish and not self._is_traced:  # a debugger still needs each line
                    frame.f_trace_lines = False
            if finish:
                self._watched_frame, self._on_return = frame, finish
        return frame in (self._watched_frame, self._transform_frame)

    def _returned(self, frame: FrameType, result: object) -> None:
        if frame is self._watched_frame and self._on_return:
            self._watched_frame = None
            self._on_return(result)
        if frame is self._transform_frame:
            self._transform_frame = None
            if result is None and len(self.transforms) == 1:  # it raised; the dataset may try again
                self._recorder, self.transforms, self._has_own_source = None, [], False

    def _look_for_transform(self, frame: FrameType) -> None:
        name = frame.f_code.co_name
        if name == "__getitem__":
            for step in map(Step.of, own_transforms(receiver(frame)).values()):
                if step:
                    self._own.append(step)
                    if step.code.co_name not in self._names:
                        self._names |= {step.code.co_name}
            return
        own = next((step for step in self._own if step.is_running_in(frame)), None)
        is_candidate = own or (name in _CALLS and not self._has_own_source)
        # torchvision's StandardTransform only hands the image on to `transform`.
        if not is_candidate or frame.f_code.co_qualname == "StandardTransform.__call__":
            return
        image = find_image(frame.f_locals.values())
        if image is None:
            return
        if not self._recorder or (own and not self._has_own_source):
            self._recorder, self.transforms = Recorder(image), []
        self._has_own_source |= bool(own)
        self._transform_frame = frame
        transform = own.target if own else receiver(frame)
        if transform not in self.transforms:
            self.transforms.append(transform)  # type: ignore[arg-type]


def own_transforms(dataset: object) -> dict[str, Transform]:
    state = getattr(dataset, "__dict__", {})
    return {name: state[name] for name in ("transform", "transforms") if callable(state.get(name))}
