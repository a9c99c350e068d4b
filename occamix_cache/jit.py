"""Compile a Numba entry point once per machine, however many processes ask for it at once."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numba
import xxhash
from filelock import FileLock
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.types import Type

Signatures = list[tuple[Type, ...]]

_LONGEST_WAIT = 120  # seconds, for another process that is compiling

# For the functions that an entry point calls. NumPy's error model leaves out checks for zero.
_INNER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled = numba.njit(**_INNER)
inlined = numba.njit(forceinline=True, **_INNER)


def entry_point(function: Callable[..., object], signatures: Signatures, what: str) -> Dispatcher:
    """Load `function` from Numba's disk cache, or else compile it and say so."""
    # Numba watches only the entry point's own file, so its neighbours' text goes in the name.
    sources = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
    digest = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ = f"{function.__name__}_{digest}"

    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
        dispatcher.enable_caching()

    if not _load(dispatcher, signatures):
        with contextlib.ExitStack() as held:
            # The lock only saves work, so go on without it where the file system cannot give it.
            if folder := dispatcher.stats.cache_path:
                with contextlib.suppress(OSError):
                    held.enter_context(FileLock(Path(folder) / "compile.lock", _LONGEST_WAIT))
            if not _load(dispatcher, signatures):
                _announce(what)
                for signature in signatures:
                    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


@cache
def _announce(what: str) -> None:
    print(f"Compiling {what} for this machine (first use only)...", file=sys.stderr)


def _load(dispatcher: Dispatcher, signatures: Signatures) -> bool:
    """Load every signature from the disk, if all are there.

    `Dispatcher.compile` would too, but it first imports the rest of the compiler and SciPy's linear
    algebra, which takes longer than the loading. Should the private names used here change, this
    returns False, and `compile` does the loading.
    """
    context = dispatcher.targetctx
    try:
        rtsys.initialize(context)
        results = [dispatcher._cache._load_overload(types, context) for types in signatures]
    except (AttributeError, TypeError, OSError):
        return False
    if None in results:
        return False
    for result in results:
        dispatcher.add_overload(result)
    return True
