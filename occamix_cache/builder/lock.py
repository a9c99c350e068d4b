"""One build of an output at a time, across processes and machines."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import SoftFileLease, Timeout

POLL = 0.1  # seconds
# Where the file system has no locks, a build renews a lease, and one that is not renewed lapses.
RENEW_EVERY, LAPSES_AFTER = 1.0, 20.0  # seconds
_ENOTSUPP = 524  # the Linux kernel's own, which Cray's DVS lets through
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _ENOTSUPP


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
    """Only a lease that is seen to be renewed is busy. That of a killed build is waited out."""
    lease = SoftFileLease(path, lease_duration=LAPSES_AFTER, heartbeat_interval=RENEW_EVERY)
    renewals = set()
    while True:
        with contextlib.suppress(Timeout):
            lease.acquire(timeout=POLL)
            break
        with contextlib.suppress(FileNotFoundError):
            renewals.add(path.stat().st_mtime_ns)
        if len(renewals) > 1:
            on_busy()
    try:
        yield
    finally:
        lease.release()
