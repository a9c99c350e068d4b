"""One build of an output at a time, across processes and machines."""

import contextlib
import errno
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

POLL = 0.1  # seconds
# Where the file system has no locks, a build renews a lease, and one that is not renewed lapses.
RENEW_EVERY, LAPSES_AFTER = 1.0, 20.0  # seconds
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP


@contextlib.contextmanager
def build_lock(output: Path, on_busy: Callable[[], None]) -> Iterator[None]:
    """Wait for the lock. `on_busy` is called while another build holds it, and may raise."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        path = output.with_name(f".{output.name}.lock")
        try:
            stack.enter_context(_file_lock(path, on_busy))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            path.unlink(missing_ok=True)
            stack.enter_context(_lease(path.with_suffix(".lease"), on_busy))
        yield


@contextlib.contextmanager
def _file_lock(path: Path, on_busy: Callable[[], None]) -> Iterator[None]:
    """The system's lock, which ends with its process. Its file is removed afterwards."""
    while True:
        with path.open("ab") as file:
            if _try_lock(file.fileno(), path):
                try:
                    yield
                finally:
                    if sys.platform == "win32":  # it refuses to remove a file that anyone has open
                        file.close()
                    with contextlib.suppress(OSError):
                        path.unlink()
                return
        on_busy()
        time.sleep(POLL)


def _try_lock(descriptor: int, path: Path) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between our opening it and locking it.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES, errno.ENOENT, errno.ESTALE):
            return False
        raise


@contextlib.contextmanager
def _lease(path: Path, on_busy: Callable[[], None]) -> Iterator[None]:
    """A file whose content changes for as long as its holder lives. It needs no common clock."""
    seen, since = _read(path), time.monotonic()
    while not ((seen is None or time.monotonic() - since > LAPSES_AFTER) and _claim(path)):
        time.sleep(POLL)
        if (content := _read(path)) != seen:
            seen, since = content, time.monotonic()
            if content is not None:
                on_busy()

    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_EVERY):
            with contextlib.suppress(OSError):
                path.write_bytes(uuid.uuid4().bytes)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        path.unlink(missing_ok=True)


def _claim(path: Path) -> bool:
    """Of several builds that find the lease free at once, the last to write gets it."""
    token = uuid.uuid4().bytes
    path.write_bytes(token)
    time.sleep(RENEW_EVERY)
    return _read(path) == token


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
