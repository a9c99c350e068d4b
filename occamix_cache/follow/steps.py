"""Find the steps inside a transform: to apply `colour_only`, and to name them in a warning."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from .recorder import call_by_keyword, unmoved, watched

_LIBRARIES = ("albumentations", "timm", "torch", "torchvision")
_UNRECORDED = ("AugMix", "ElasticTransform", "Morphological", "SelectiveChannelTransform")


class _Declared:
    """Stands in for a step that the user has declared to move no pixel."""

    def __init__(self, step: Callable[..., dict[str, object]]) -> None:
        self._step = step

    def __call__(self, *args: object, **kwargs: object) -> object:
        if not args and "image" in kwargs:
            return call_by_keyword(self._step, unmoved, kwargs)
        return watched(self._step, unmoved)(*args, **kwargs)

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_step"), name)


def _parts(value: object) -> list | dict:
    """The list or dict in which a step, or a collection of steps, holds its parts."""
    if isinstance(value, list | tuple):
        holds_steps = value and (callable(value[0]) or isinstance(value[0], list | tuple))
        return (value if isinstance(value, list) else list(value)) if holds_steps else []
    if isinstance(value, dict):
        return value if len(value) < 1000 else {}
    if isinstance(value, type | _Declared) or not (callable(value) or hasattr(value, "forward")):
        return {}
    return getattr(value, "__dict__", {})


def _items(parts: list | dict) -> list[tuple[int | str, object]]:
    return list(parts.items() if isinstance(parts, dict) else enumerate(parts))


@contextlib.contextmanager
def declaring(transforms: Sequence[object], colour_only: Sequence[object]) -> Iterator[list]:
    """The transforms, with a stand-in at each declared step until the context ends."""
    declared, seen = set(map(id, colour_only)), set()

    def substitute(value: object) -> object:
        if id(value) in declared or id(type(value)) in declared:
            return _Declared(value)  # type: ignore[arg-type]
        if id(value) in seen:
            return value
        parts, changed = _parts(value), False
        if not isinstance(value, tuple):
            seen.add(id(value))
        for key, part in _items(parts):
            if (stand_in := substitute(part)) is not part:
                undo.callback(parts.__setitem__, key, part)  # type: ignore[arg-type]
                parts[key], changed = stand_in, True  # type: ignore[index]
        return tuple(parts) if changed and isinstance(value, tuple) else value

    with contextlib.ExitStack() as undo:
        yield [substitute(transform) for transform in transforms]


def suspects(transforms: Sequence[object]) -> list[str]:
    """The names of the innermost steps that may do something unrecorded."""
    seen = set()

    def search(value: object) -> list[str]:
        if id(value) in seen or isinstance(value, type):
            return []
        seen.add(id(value))
        name = getattr(value, "__qualname__", type(value).__name__).rpartition(">.")[2]
        library = (getattr(value, "__module__", None) or "").partition(".")[0]
        if inner := [found for _, part in _items(_parts(value)) for found in search(part)]:
            return [f"Lambda({found})" for found in inner] if name == "Lambda" else inner
        return [name] * (callable(value) and (library not in _LIBRARIES or name in _UNRECORDED))

    return list(dict.fromkeys(search(list(transforms))))
