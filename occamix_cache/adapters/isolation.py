"""Look at a user's dataset without leaving a mark on it, or on the random generators."""

import contextlib
import copy
import io
import operator
import pickle
import random
import sys
import weakref
from collections.abc import Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np
from PIL import Image

from ..follow.run import own_transforms
from ..pixels import is_tensor
from .protocols import Transform

if TYPE_CHECKING:
    from torch import Tensor

_T = TypeVar("_T")
_SHARED = type, FunctionType, ModuleType, np.ndarray, Image.Image
_LONG = 1000  # items, past which a list or a dict is copied without copying what it holds
_MOST_COPIED = 256 << 20  # bytes of arrays and tensors; any more are shared, to spare memory


def private_copy(dataset: _T) -> _T:
    """A copy like a loader's worker gets, but with the same classes, functions and large data.

    A dataset that cannot be pickled, as it holds an open file or a lock, is given back as it is.
    """
    shared: list[object] = []
    finalised: list[object] = []
    buffers: list[pickle.PickleBuffer] = []

    class Pickler(pickle.Pickler):
        room = _MOST_COPIED

        def reducer_override(self, value: object) -> Any:
            return reduce_forwarding(value)

        def persistent_id(self, value: object) -> int | None:
            if isinstance(value, list | dict) and len(value) > _LONG:
                shared.append(copy.copy(value))
            elif type(value) is np.ndarray and value.flags.writeable and self.fits(value.nbytes):
                shared.append(value.copy("K"))
            elif _is_plain_tensor(value) and self.fits(value.nbytes):
                shared.append(value.clone())
            elif is_tensor(value) or isinstance(value, _SHARED):
                shared.append(value)
            else:
                if isinstance(getattr(type(value), "__del__", None), FunctionType):
                    finalised.append(value)
                return None
            return len(shared) - 1

        def fits(self, size: int) -> bool:
            if size > self.room:
                return False
            self.room -= size
            return True

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    try:
        file = io.BytesIO()
        pickler = Pickler(file, 5, buffer_callback=buffers.append)
        pickler.dump(dataset)
        pickler.dump(tuple(finalised))
        unpickler = Unpickler(io.BytesIO(file.getvalue()), buffers=buffers)
        copied = unpickler.load()
        for part in unpickler.load():  # a copy must not delete files that the original needs
            part.__class__ = _without_finaliser(part.__class__)
        return copied
    except Exception:  # the user's objects may raise anything
        return dataset


def _is_plain_tensor(value: object) -> "TypeGuard[Tensor]":
    """Dense, and in this process's own memory: one in shared memory is meant to stay shared."""
    if not is_tensor(value) or value.is_sparse or value.requires_grad:
        return False
    return value.is_cpu and not value.is_shared()


def reduce_forwarding(value: object) -> Any:
    """A pickler's `reducer_override` for wrappers whose `__getattr__` asks the wrapped object.

    Unpickling would ask an empty one for `__setstate__`, and it would ask itself for ever.
    """
    if _forwards(value):
        parts = value.__reduce_ex__(5)
        if len(parts) == 5 and isinstance(parts[2], dict):
            return *parts, _set_state
    return NotImplemented


def _forwards(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__") and _is_dataset(value)


def _set_state(value: object, state: dict[str, object]) -> None:
    vars(value).update(state)


@cache
def _without_finaliser(kind: type) -> type:
    return type(kind.__name__, (kind,), {"__del__": lambda self: None, "__slots__": ()})


def with_transform(dataset: _T, transform: Transform | None) -> _T:
    """A shallow copy with another transform in place of the outermost, if the dataset has one."""
    state = getattr(dataset, "__dict__", {})
    changes: dict[str, object] = {
        name: with_transform(own, transform) if _is_pair(own) else transform
        for name, own in own_transforms(dataset).items()
    } or {
        name: with_transform(value, transform)
        for name, value in state.items()
        if _is_dataset(value)
    }
    if isinstance(state.get("datasets"), list):  # of a ConcatDataset
        parts = [with_transform(part, transform) for part in state["datasets"]]
        if any(map(operator.is_not, parts, state["datasets"])):
            changes["datasets"] = parts
    if all(state[name] is value for name, value in changes.items()):
        return dataset
    if _forwards(dataset):
        changed, changes = type(dataset).__new__(type(dataset)), state | changes
    else:
        changed = copy.copy(dataset)
    _set_state(changed, changes)
    if hasattr(type(dataset), "__del__"):  # which would close files that the two share
        weakref.finalize(dataset, id, changed)
    return changed


def _is_pair(transform: object) -> bool:
    """torchvision keeps `transform` and `target_transform` together in `transforms` too."""
    return type(transform).__name__ == "StandardTransform"


def _is_dataset(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "__getitem__") and hasattr(kind, "__len__") and not callable(value)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if generator := getattr(sys.modules.get("torch"), "default_generator", None):
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
