"""Read a map's stored chunks, and check that they are that map's."""

import contextlib
from array import array

import h5py

from ..segment.levels import Shape
from .container import Container
from .format import chunk_count, is_sound


class Chunks:
    def __init__(self, container: Container) -> None:
        self._container, self._labels = container, container.labels.id
        self._size, self._seeds = container.settings.size, container.settings.level_seeds
        rows, self._levels, height, width = container.labels.shape
        self._parts = chunk_count((height, width), self._size)  # of the longest map
        self._count = rows * self._levels * self._parts
        self.addresses: array[int] | None = None  # flat (row, level, part, length or offset)

    def read(self, row: int, level: int, canvas: Shape, fingerprint: int) -> list[bytes]:
        """Raises one of `READ_ERRORS` if a chunk is damaged, or is another map's."""
        tall, chunks = canvas[0] > canvas[1], []
        for part in range(chunk_count(canvas, self._size)):
            chunk = self._read(row, level, part, tall)
            if self._container.version == 1:  # its chunks do not say whose they are
                self._container.check_unchanged()
            elif not is_sound(chunk, fingerprint ^ self._seeds[level] ^ part):
                raise ValueError("the checksum differs")
            chunks.append(chunk)
        return chunks

    def _read(self, row: int, level: int, part: int, tall: bool) -> bytes:
        """Parts are counted downwards in a `tall` map, and otherwise to the right."""
        if self.addresses:
            at = 2 * ((row * self._levels + level) * self._parts + part)
            return self._container.file.read_at(self.addresses[at + 1], self.addresses[at])
        start = part * self._size
        corner = (row, level, start, 0) if tall else (row, level, 0, start)
        return self._labels.read_direct_chunk(corner)[1]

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
            if not self._container.file.was_written_to():
                self.addresses = addresses
