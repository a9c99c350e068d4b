"""Put watchers in place of a library's functions while a transform runs, and restore them after."""

import threading
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from types import ModuleType

from torch.utils.data import get_worker_info

from .recorder import Function

Wrap = Callable[[Function], object]


def is_from(function: object, *libraries: str) -> bool:
    """Whether this is a library's own code. `functools.wraps` would copy `__module__`."""
    function = getattr(function, "fget", function)
    return getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0] in libraries


class Patch:
    """The watchers of one module or class.

    A name that is missing, or that holds anyone else's function, is not watched.
    """

    def __init__(self, owner: ModuleType | type, library: str, wraps: Mapping[str, Wrap]) -> None:
        self._owner, self._library, self._members = owner, library, vars(owner)
        self._wraps = {name: wrap for name, wrap in wraps.items() if name in self._members}
        self._read = itemgetter("__doc__", *self._wraps)
        self._found: object = object()
        self._originals: dict[str, object] = {}
        self._watchers: dict[str, object] = {}

    def apply(self) -> None:
        if (found := self._read(self._members)) != self._found:
            own = [name for name in self._wraps if is_from(self._members[name], self._library)]
            self._originals = {name: self._members[name] for name in own}
            self._watchers = {name: self._wraps[name](self._members[name]) for name in own}
            self._found = found
        self._set(self._watchers)

    def undo(self) -> None:
        self._set(self._originals)

    def _set(self, members: dict[str, object]) -> None:
        if isinstance(self._members, dict):
            self._members.update(members)
        else:
            for name, value in members.items():
                setattr(self._owner, name, value)


class Patches:
    """A context that applies patches from when the first thread enters until the last leaves.

    A loader's worker keeps them, since it does nothing but run the transform, and changing a class
    for each sample makes Python forget what it has optimised.
    """

    def __init__(self, patches: Callable[[], Sequence[Patch]]) -> None:
        self._patches, self._lock, self._users = patches, threading.Lock(), 0
        self._applied: list[Patch] = []

    def __enter__(self) -> None:
        with self._lock:
            patches = self._patches()
            if len(self._applied) < len(patches):
                for patch in patches[len(self._applied) :]:
                    patch.apply()
                    self._applied.append(patch)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and get_worker_info() is None:
                for patch in self._applied:
                    patch.undo()
                self._applied.clear()
