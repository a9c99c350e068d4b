"""Read a map's compressed bytes."""

import contextlib
import os
from array import array
from typing import Any

import h5py

from .handle import Handle

# Listing an address takes about a microsecond, and saves some twenty of h5py's on every read.
MOST_LISTED = 400_000
# Beside a tiny image's transform even one system call shows, so those maps are kept in memory.
TINY_CANVAS = 64
MOST_IN_MEMORY = 128 << 20  # bytes


class Chunks:
    def __init__(self, labels: h5py.Dataset, handle: Handle) -> None:
        self._labels, self._handle = labels.id, handle
        self._rows, self._levels, self._side, _ = labels.shape
        self._memory = b""
        self.addresses: array[int] | None = None  # flat (row, level, size or offset)

    def read(self, row: int, level: int) -> bytes:
        if self.addresses and 0 <= row < self._rows and 0 <= level < self._levels:
            at = 2 * (row * self._levels + level)
            size, start = self.addresses[at], self.addresses[at + 1]
            if self._memory:
                return self._memory[start : start + size]
            return os.pread(self._handle.descriptor, size, start)
        return self._labels.read_direct_chunk((row, level, 0, 0))[1]

    def list_addresses(self) -> None:
        """Ask HDF5 once where every map lies, unless that would be a long wait."""
        count = self._rows * self._levels
        if self.addresses or count > MOST_LISTED:
            return
        addresses = array("q", [0, 0]) * count

        def note(chunk: Any) -> None:
            at = 2 * (chunk.chunk_offset[0] * self._levels + chunk.chunk_offset[1])
            addresses[at], addresses[at + 1] = chunk.size, chunk.byte_offset

        with contextlib.suppress(OSError, RuntimeError):  # h5py can still read the sound parts
            self._labels.chunk_iter(note)
            self.addresses = addresses
            if self._side <= TINY_CANVAS and self._handle.size <= MOST_IN_MEMORY:
                self._memory = os.pread(self._handle.descriptor, self._handle.size, 0)

    def forget(self) -> None:
        self.addresses, self._memory = None, b""
