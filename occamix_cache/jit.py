"""Compile a Numba entry point once per machine, however many processes ask for it at once."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numba
import xxhash
from filelock import FileLock
from numba.core import event
from numba.core.dispatcher import Dispatcher
from numba.core.types import Type

Signatures = list[tuple[Type, ...]]

_LONGEST_WAIT = 120  # seconds, for another process that is compiling


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging other code: the kernel cannot run uncompiled."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


@_jit_enabled()
def _njit(function: Callable[..., object], **options: object) -> Dispatcher:
    return numba.njit(function, error_model="numpy", **options)  # with no checks for zero


# For the functions that an entry point calls.
compiled = partial(_njit, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = partial(compiled, forceinline=True)


@_jit_enabled()
def entry_point(function: Callable[..., object], signatures: Signatures, what: str) -> Dispatcher:
    """Load `function` from Numba's disk cache, or else compile it and say so."""
    # Numba watches only the entry point's own file, so its neighbours' text goes in the name.
    sources = sorted(Path(inspect.getfile(function)).parent.glob("*.py"))
    digest = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sources))
    function.__qualname__ = f"{function.__name__}_{digest}"

    with event.install_listener("numba:compile", _Announcer(what)):
        for _ in range(2):  # the second time, without the files that failed
            with contextlib.suppress(Exception):  # a damaged file can raise anything
                return _through_cache(_njit(function, nogil=True, cache=True), signatures)
        return _compile(_njit(function, nogil=True), signatures)  # nothing can be cached here


def _through_cache(dispatcher: Dispatcher, signatures: Signatures) -> Dispatcher:
    folder, name = Path(dispatcher.stats.cache_path), dispatcher.py_func.__qualname__
    with contextlib.ExitStack() as held:
        if len(list(folder.glob(f"*{name}*.nbc"))) < len(signatures):
            # The lock only saves work, so go on without it where the file system cannot give it.
            with contextlib.suppress(OSError):
                held.enter_context(FileLock(folder / "compile.lock", _LONGEST_WAIT))
        try:
            return _compile(dispatcher, signatures)
        except Exception:
            for path in folder.glob(f"*{name}*.nb[ci]"):
                path.unlink(missing_ok=True)
            raise


def _compile(dispatcher: Dispatcher, signatures: Signatures) -> Dispatcher:
    for signature in signatures:
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self.what = what

    def on_start(self, event: event.Event) -> None:
        _announce(self.what)

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def _announce(what: str) -> None:
    print(f"Compiling {what} for this machine (first use only)...", file=sys.stderr)
