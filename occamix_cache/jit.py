"""Compile a Numba entry point once per machine, however many processes ask for it at once."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from filelock import FileLock
from numba.core import event

# For the functions that an entry point calls. NumPy's error model leaves out checks for zero.
_INNER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled = numba.njit(**_INNER)
inlined = numba.njit(forceinline=True, **_INNER)


class _NotOnDisk(Exception):
    pass


class _RefuseToCompile(event.Listener):
    def on_start(self, event: Any) -> None:
        raise _NotOnDisk

    def on_end(self, event: Any) -> None:
        pass


def entry_point(function: Callable[..., Any], signatures: list[Any], what: str) -> Any:
    """Load `function` from Numba's disk cache, or else compile it and say so."""
    # Numba watches only the entry point's own file, so its neighbours' text goes in the name.
    sources = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
    digest = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ = f"{function.__name__}_{digest}"

    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    lock: Any = contextlib.nullcontext()
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
        dispatcher.enable_caching()
        lock = FileLock(Path(dispatcher.stats.cache_path) / "compile.lock")

    if not _load(dispatcher, signatures):
        with lock:
            if not _load(dispatcher, signatures):
                print(f"Compiling {what} for this machine (first use only)...", file=sys.stderr)
                for signature in signatures:
                    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _load(dispatcher: Any, signatures: list[Any]) -> bool:
    try:
        with event.install_listener("numba:compile", _RefuseToCompile()):
            for signature in signatures:
                dispatcher.compile(signature)
    except _NotOnDisk:
        return False
    return True
