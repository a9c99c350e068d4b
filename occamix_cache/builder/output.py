"""The path that a build writes to: checking it, locking it, and explaining a failed write."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ..errors import OcCaMixError
from ..options import option
from ..store.file import Stamp
from ..text import printable
from .lock import build_lock

_READ_ONLY = errno.EACCES, errno.EPERM, errno.EROFS


def checked_output(path: str | os.PathLike[str]) -> Path:
    try:
        output = Path(path).expanduser().resolve()
        is_folder = output.is_dir()
        if os.path.lexists(output):
            output.stat()  # fails on a loop of links
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise OcCaMixError(
            f"Expected {option('path')} to name a file, but found {printable(str(path))}: {error}"
        ) from error
    if is_folder:
        raise OcCaMixError(f"Expected a file name for the cache, but {output} is a folder.")
    return output


def stamp_of(output: Path) -> Stamp | None:
    return Stamp.of(output) if output.exists() else None


@contextlib.contextmanager
def locked(output: Path, *, wait: bool, progress: bool, must_write: bool) -> Iterator[bool]:
    """Keep other builds out. Gives False, with no lock, for a cache in a read-only folder."""
    has_said = not progress or sys.stderr is None

    def on_busy() -> None:
        nonlocal has_said
        if not wait:
            raise OcCaMixError(
                f"Another build of {output} is running. "
                f"Wait for it, or choose another {option('path')}."
            )
        if not has_said:
            print(f"Waiting for another build of {printable(str(output))}...", file=sys.stderr)
            has_said = True

    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(build_lock(output, on_busy))
            writable = True
        except OSError as error:
            if error.errno not in _READ_ONLY or must_write or not output.exists():
                raise
            writable = False
        yield writable


@contextlib.contextmanager
def disk_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OcCaMixError(
            f"Cannot write in {output.parent}: {reason}. "
            "Finished work is kept, and once that is put right the same build carries on."
        ) from error
