"""Recognise a user's steps: when one is called, and by name in a warning."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias

from ..pixels import ImageLike, is_image

Transform: TypeAlias = Callable[..., Any]  # takes an image, by position or as `image=`

_LIBRARIES = ("albumentations", "timm", "torch", "torchvision")
_UNRECORDED = (
    *("AugMix", "ChromaticAberration", "Downscale", "ElasticTransform", "GlassBlur"),
    *("Morphological", "MotionBlur", "SelectiveChannelTransform", "ZoomBlur"),
)


class Step(NamedTuple):
    """What the frame of a call to one callable, or to any instance of one class, looks like."""

    target: object
    code: CodeType
    bound: dict[str, object]  # the arguments and closure that set it apart from others of that code

    @staticmethod
    def of(target: object) -> "Step | None":
        """None for what is not written in Python, and so has no frame."""
        call = target if isinstance(target, partial) else None
        function, args, keywords = (
            (call.func, call.args, call.keywords) if call else (target, (), {})
        )
        if isinstance(function, MethodType):
            args = function.__self__, *args
            function = function.__func__
        elif isinstance(function, type):
            function = function.__call__
        elif callable(function) and not isinstance(function, FunctionType):
            function, args = type(function).__call__, (function, *args)
        if not isinstance(function, FunctionType):
            return None
        code = function.__code__
        values = [cell.cell_contents for cell in function.__closure__ or ()]
        bound = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False))
        return Step(
            target, code, bound | keywords | dict(zip(code.co_freevars, values, strict=True))
        )

    def is_running_in(self, frame: FrameType) -> bool:
        if frame.f_code is not self.code:
            return False
        if isinstance(self.target, type):
            return type(receiver(frame)) is self.target
        found = frame.f_locals
        return all(found.get(name, value) is value for name, value in self.bound.items())


def receiver(frame: FrameType) -> object:
    """A method's `self`, whatever it is called, and even where a decorator holds it in `*args`."""
    first = frame.f_locals.get(next(iter(frame.f_code.co_varnames), ""))
    return first[0] if type(first) is tuple and first else first


def find_image(values: Iterable[object], depth: int = 2) -> "ImageLike | None":
    """The first image among a call's arguments, which may lie in `*args`, `**kwargs` or a dict."""
    for value in values:
        if is_image(value):
            return value
        if depth and isinstance(value, tuple | dict):
            parts = [value.get("image"), *value.values()] if isinstance(value, dict) else value
            if (image := find_image(parts, depth - 1)) is not None:
                return image
    return None


def suspects(transforms: Sequence[object]) -> list[str]:
    """The names of the innermost steps that may do something unrecorded."""
    seen = set()

    def search(value: object) -> list[str]:
        if id(value) in seen or isinstance(value, type):
            return []
        seen.add(id(value))
        name = getattr(value, "__qualname__", type(value).__name__).rpartition(">.")[2]
        library = (getattr(value, "__module__", None) or "").partition(".")[0]
        inner = [found for part in _parts(value) for found in search(part)]
        if inner:
            return [f"Lambda({found})" for found in inner] if name == "Lambda" else inner
        return [name] * (callable(value) and (library not in _LIBRARIES or name in _UNRECORDED))

    return list(dict.fromkeys(search(list(transforms))))


def _parts(value: object) -> Sequence[object]:
    """What a step, or a collection of steps, holds."""
    if callable(value) or hasattr(value, "forward"):
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict):
        value = list(value.values())
    return value[:1000] if isinstance(value, list | tuple) else []
