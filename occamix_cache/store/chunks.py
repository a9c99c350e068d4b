"""Read a chunk's stored bytes."""

import contextlib
from array import array
from itertools import product

import h5py

from .file import SharedFile
from .format import chunk_count

# Beside a tiny image's transform even one system call shows, so those maps are kept in memory.
TINY_CANVAS = 64
MOST_IN_MEMORY = 128 << 20  # bytes


class Chunks:
    def __init__(self, labels: h5py.Dataset, file: SharedFile) -> None:
        self._labels, self._file = labels.id, file
        rows, self._levels, height, width = labels.shape
        self._size = labels.chunks[-1]
        self._parts = chunk_count((height, width), self._size)  # of the longest map
        self._count = rows * self._levels * self._parts
        self.memory = b""
        self.addresses: array[int] | None = None  # flat (row, level, part, length or offset)

    def read(self, row: int, level: int, part: int, tall: bool) -> bytes:
        """Part `part` of a map, counted downwards if it is `tall` and otherwise to the right."""
        if self.addresses:
            at = 2 * ((row * self._levels + level) * self._parts + part)
            length, offset = self.addresses[at], self.addresses[at + 1]
            if self.memory:
                return self.memory[offset : offset + length]
            return self._file.read_at(offset, length)
        start = part * self._size
        corner = (row, level, start, 0) if tall else (row, level, 0, start)
        return self._labels.read_direct_chunk(corner)[1]

    def read_row(self, row: int, parts: int, tall: bool) -> list[bytes]:
        """Every chunk of a row whose maps have so many `parts`, level by level."""
        if self.memory and self.addresses and parts == self._parts:
            count, memory = 2 * self._levels * parts, self.memory
            numbers = iter(self.addresses[row * count : (row + 1) * count])
            return [memory[at : at + length] for length, at in zip(numbers, numbers, strict=True)]
        places = product(range(self._levels), range(parts))
        return [self.read(row, level, part, tall) for level, part in places]

    def list_addresses(self, most: int) -> None:
        """Ask HDF5 once where every chunk lies, unless there can be more than `most`."""
        if self.addresses or self._count > most:
            return
        addresses = array("q", [0, 0]) * self._count
        levels, parts, size = self._levels, self._parts, self._size

        def record(chunk: h5py.h5d.StoreInfo) -> None:
            row, level, top, left = chunk.chunk_offset
            at = 2 * ((row * levels + level) * parts + (top + left) // size)
            addresses[at], addresses[at + 1] = chunk.size, chunk.byte_offset

        with contextlib.suppress(OSError, RuntimeError):  # h5py can still read the sound parts
            self._labels.chunk_iter(record)
            memory = b""
            if size <= TINY_CANVAS and self._file.stamp.size <= MOST_IN_MEMORY:
                memory = self._file.read_at(0, self._file.stamp.size)
            if not self._file.was_written_to():
                self.addresses, self.memory = addresses, memory

    def release(self) -> None:
        self.addresses, self.memory = None, b""
