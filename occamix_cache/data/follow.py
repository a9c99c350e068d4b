"""Run a user's transform unchanged, and note on a trail what it does to coordinates.

A step runs as a twin: an object that shares its attributes, of a subclass whose methods are the
library's own code but see a recording copy of torchvision's functional module as `F`. So the
library draws every random number and makes every pixel, and nothing of it is patched.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from PIL import Image

from . import albumentations, moves
from .steps import (
    TIMM_COLOUR_FUNCTIONS,
    TIMM_GEOMETRY_FUNCTIONS,
    Role,
    is_declared,
    library_of,
    name_of,
    role_of,
)
from .trail import Trail, size_of

_following: ContextVar[tuple[Trail, Sequence[Any]]] = ContextVar("following")


def follow(transforms: Sequence[Any], image: Any, colour_only: Sequence[Any]) -> tuple[Any, Trail]:
    """The view that the transforms make of the image, and its trail."""
    trail = Trail(image)
    token = _following.set((trail, colour_only))
    try:
        image = _run_all(transforms, image)
    finally:
        _following.reset(token)
    if size_of(image) != trail.size:
        trail.lose("a step that changes the image's size")
    return image, trail


def _run_all(steps: Iterable[Any], image: Any) -> Any:
    for step in steps:
        image = _runner(type(step))(step, image)
    return image


def _make_runner(kind: Any) -> Callable[[Any, Any], Any]:
    """How to run a step of this class on an image."""
    role = role_of(kind)
    if role is None:
        return _run_unknown
    if role is Role.COLOUR:
        return _run_normalize if kind.__name__ == "Normalize" else _body(kind)
    if role is Role.SEQUENCE:
        return lambda sequence, image: _run_all(getattr(sequence, "transforms", sequence), image)
    members = {
        Role.GEOMETRY: _geometry_members,
        Role.CONTAINER: _container_members,
        Role.TIMM_OPERATION: _timm_operation_members,
    }[role](kind)
    twin_class: Any = type(kind.__name__, (kind,), members)
    call = _body(twin_class)

    def run_twin(step: Any, image: Any) -> Any:
        twin = object.__new__(twin_class)
        object.__setattr__(twin, "__dict__", step.__dict__)
        return call(twin, image)

    return run_twin


_runner: Any = cache(_make_runner)


def _body(kind: Any) -> Callable[[Any, Any], Any]:
    """What calling a step runs, without the cost of `nn.Module.__call__`."""
    return getattr(kind, "forward", kind.__call__)


def _run_normalize(step: Any, image: Any) -> Any:
    _following.get()[0].normalisation = step.mean, step.std
    return step.forward(image)


def _run_unknown(step: Any, image: Any) -> Any:
    trail, colour_only = _following.get()
    if albumentations.is_pipeline(step.__class__):
        trail.lose("Albumentations among other transforms")
        return albumentations.run(step, image)["image"]
    result = step(image)
    if not is_declared(step, colour_only):
        trail.lose(name_of(step))
    elif size_of(result) != trail.size:
        trail.lose(f"{name_of(step)}, which is declared colour-only but changes the image's size")
    return result


def _container_members(kind: type) -> dict[str, Any]:
    """The container's own code chooses and orders its steps, and each of those is followed."""

    def followed(steps: Any) -> list[Any]:
        return [partial(_runner(type(step)), step) for step in steps]

    def children(twin: Any, name: str) -> Any:
        attributes = twin.__dict__
        return attributes[name] if name in attributes else attributes["_modules"][name]

    return {
        "transforms": property(lambda twin: followed(children(twin, "transforms"))),
        "ops": property(lambda twin: followed(children(twin, "ops"))),
        "policy": property(lambda twin: list(map(followed, children(twin, "policy")))),
    }


def _geometry_members(kind: type) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if library_of(base) in ("torchvision", "timm"):
            members |= _rebound(vars(base), _recording_globals(base.__module__))
    # v2 would look the function up in a registry; for an image it comes to the same kernel.
    members["_call_kernel"] = lambda _, function, *args, **kwargs: function(*args, **kwargs)
    return members


@cache
def _recording_globals(module_name: str) -> dict[str, Any]:
    namespace = dict(vars(import_module(module_name)))
    if "F" in namespace:
        functions = vars(namespace["F"])
        recording = {
            name: _recording(functions[name], note)
            for name, note in moves.NOTES.items()
            if name in functions
        }
        namespace["F"] = ModuleType("recording")
        vars(namespace["F"]).update(functions | recording)
    namespace |= _rebound(namespace, namespace)
    return namespace


def _rebound(members: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """Copies of the module's own functions among `members`, which see `namespace` as globals."""
    copies = {}
    for name, old in members.items():
        if isinstance(old, FunctionType) and old.__globals__["__name__"] == namespace["__name__"]:
            copies[name] = FunctionType(
                old.__code__, namespace, name, old.__defaults__, old.__closure__
            )
            copies[name].__kwdefaults__ = old.__kwdefaults__
    return copies


def _recording(function: Any, note: Any) -> Callable[..., Any]:
    def record(image: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = function(image, *args, **kwargs)
        note(_following.get()[0], result, *args, **kwargs)
        return result

    return record


def _timm_operation_members(kind: type) -> dict[str, Any]:
    def call(function: Any, image: Image.Image, *args: Any, **kwargs: Any) -> Any:
        trail = _following.get()[0]
        name = function.__name__ if library_of(function) == "timm" else None
        if name in TIMM_GEOMETRY_FUNCTIONS:
            return function(_RecordingPicture(image, trail), *args, **kwargs)
        if name not in TIMM_COLOUR_FUNCTIONS:
            trail.lose(name_of(function))
        return function(image, *args, **kwargs)

    return {"aug_fn": property(lambda twin: partial(call, twin.__dict__["aug_fn"]))}


class _RecordingPicture:
    """As much of a Pillow image as timm's geometric functions use."""

    def __init__(self, image: Image.Image, trail: Trail) -> None:
        self.image, self.trail, self.size = image, trail, image.size

    def rotate(self, angle: float, **options: Any) -> Image.Image:
        result = self.image.rotate(angle, **options)
        moves.rotate(self.trail, result, angle)
        return result

    def transform(self, size: Any, method: Any, matrix: Any, **options: Any) -> Image.Image:
        self.trail.move((*matrix, 0, 0), size[::-1])
        return self.image.transform(size, method, matrix, **options)
