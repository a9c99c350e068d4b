"""An open file that stays the same file in worker processes, even once its name is replaced."""

import os
from multiprocessing import context, reduction
from typing import Any


class Handle:
    """The file object that h5py reads through.

    It takes no lock, and keeps its position to itself, so forked processes can share it.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.position = descriptor, 0

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (self.size if whence == os.SEEK_END else 0)
        return self.position

    def tell(self) -> int:
        return self.position

    def read(self, count: int) -> bytes:
        data = os.pread(self.descriptor, count, self.position)
        self.position += len(data)
        return data

    def close(self) -> None:
        os.close(self.descriptor)
        self.descriptor = -1  # its number may soon be another file's

    def ticket(self) -> Any:
        """While a process is being spawned, a claim on this very file for it; otherwise None."""
        return reduction.DupFd(self.descriptor) if context.get_spawning_popen() else None
