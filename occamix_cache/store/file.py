"""Files that stay the same file while they are open, even once their name is given to another."""

import contextlib
import os
import sys
import threading
import uuid
from multiprocessing import context, reduction
from pathlib import Path
from typing import NamedTuple, Protocol, Self


class Stamp(NamedTuple):
    """It changes whenever a file is written to."""

    size: int
    modified: int

    @classmethod
    def of(cls, file: int | Path) -> Self:
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns)


class Duplicate(Protocol):
    """A descriptor on its way to another process."""

    def detach(self) -> int: ...


class SharedFile:
    """The read-only file object that h5py reads through.

    It takes no file lock, and keeps its position to itself, so forked processes can share it.
    """

    def __init__(self, path: Path, duplicate: Duplicate | None = None) -> None:
        self._descriptor = duplicate.detach() if duplicate else _open(path)
        self._position, self._seeking = 0, threading.Lock()
        self.stamp = Stamp.of(self._descriptor)

    def read_at(self, offset: int, count: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self._descriptor, count, offset)
        with self._seeking:  # Windows, where only threads share a descriptor
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.read(self._descriptor, count)

    def was_written_to(self) -> bool:
        status = os.fstat(self._descriptor)
        return (status.st_size, status.st_mtime_ns) != self.stamp

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self.stamp.size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, count: int) -> bytes:
        data = self.read_at(self._position, count)
        self._position += len(data)
        return data

    def close(self) -> None:
        os.close(self._descriptor)
        self._descriptor = -1  # its number may soon be another file's

    def duplicate_for_spawn(self) -> Duplicate | None:
        """A descriptor for the process that is being spawned, if there is one.

        Windows gets none: the two would share a file position, and it has no `pread`.
        """
        if sys.platform != "win32" and context.get_spawning_popen():
            return reduction.DupFd(self._descriptor)
        return None


def _open(path: Path) -> int:
    if sys.platform == "win32":
        # `os.open` would forbid others to rename or delete the file.
        import ctypes
        import msvcrt
        from ctypes import wintypes

        create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create_file.restype = wintypes.HANDLE
        generic_read, share_all, open_existing = wintypes.DWORD(0x80000000), 7, 3
        handle = create_file(str(path), generic_read, share_all, None, open_existing, 0, None)
        if handle == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    return os.open(path, os.O_RDONLY)


def replace(draft: Path, path: Path) -> None:
    """Give `draft` the name `path`. Readers of the file that had it go on reading that file."""
    try:
        os.replace(draft, path)
    except PermissionError:
        if sys.platform != "win32" or not path.exists():
            raise
        # Windows cannot replace an open file, but it can rename one, and delete it once closed.
        old = path.rename(path.with_name(f".{path.name}.{uuid.uuid4().hex}.old"))
        try:
            os.replace(draft, path)
        except OSError:
            old.rename(path)
            raise
        with contextlib.suppress(OSError):
            old.unlink()
