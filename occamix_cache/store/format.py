"""What a cache records about itself, and how a map becomes chunks.

A chunk is `size` by `size` labels. A map that is longer than that takes several, in a line.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import deflate
import numpy as np
import xxhash
from isal import isal_zlib

from ..segment.levels import LONGEST_SIDE, Aspect, Shape, canvas_for, most_labels

FORMAT_VERSION = 2
# ISA-L writes in a third of libdeflate's time, for a third more bytes. libdeflate reads faster.
DEFLATE_LEVEL = 1
CHECKSUM_BYTES = 8
NO_POSITION = -1  # of a row whose image has left the dataset


@dataclass(frozen=True)
class Settings:
    size: int
    q_values: tuple[int, ...]
    q_range: tuple[int, int]
    min_crop: float
    compactness: float
    backend: str
    aspect: Aspect = "square"

    @cached_property
    def dtype(self) -> np.dtype:
        fits_a_byte = self.aspect == "square" and all(
            most_labels(self.size, q) <= 255 for q in self.q_values
        )
        return np.dtype("u1" if fits_a_byte else "<u2")

    @cached_property
    def level_seeds(self) -> tuple[int, ...]:
        """For each level, a hash of everything but the image that decides its map."""
        shared = f"{self.size} {self.aspect} {self.compactness!r} {self.backend} {self.dtype.name}"
        return tuple(xxhash.xxh3_64_intdigest(f"{shared} {q}".encode()) for q in self.q_values)

    def chunk_seed(self, level: int, part: int) -> int:
        """A number that no other level or part of a map has."""
        return self.level_seeds[level] ^ part

    @cached_property
    def chunk_seeds(self) -> dict[int, tuple[int, ...]]:
        """By the number of chunks in a map: the seed of each chunk of a row, in turn."""
        levels = range(len(self.q_values))
        return {
            parts: tuple(self.chunk_seed(level, part) for level in levels for part in range(parts))
            for parts in range(1, LONGEST_SIDE + 1)
        }

    def canvas(self, image: Shape) -> Shape:
        return canvas_for(image, self.size, self.aspect)


class Index(NamedTuple):
    """Which image each row is."""

    fingerprints: np.ndarray
    keys: Sequence[str]
    targets: np.ndarray
    positions: np.ndarray  # in the dataset that was built from
    image_sizes: np.ndarray  # (rows, 2), height and width; 0 where unknown


class Maps(NamedTuple):
    """One image's chunks, level by level, and the number of superpixels at each level."""

    chunks: Sequence[bytes]
    counts: Sequence[int]


def chunk_count(canvas: Shape, size: int) -> int:
    return -(-max(canvas) // size)


def with_checksum(stream: bytes, seed: int) -> bytes:
    """A chunk, from its zlib stream. `seed` is the row's fingerprint XOR the chunk's own seed."""
    return stream + xxhash.xxh3_64_digest(stream, seed)


def is_sound(chunk: bytes, seed: int) -> bool:
    """False if a chunk is damaged, or is another map's."""
    return chunk.endswith(xxhash.xxh3_64_digest(chunk[:-CHECKSUM_BYTES], seed))


def pack(labels: np.ndarray, fingerprint: int, settings: Settings) -> Maps:
    """Compress an image's `(levels, height, width)` labels as HDF5's deflate filter would."""
    size, (levels, height, width) = settings.size, labels.shape
    counts = labels.reshape(levels, -1).max(axis=1).tolist()
    if max(counts) > np.iinfo(settings.dtype).max:
        raise OverflowError(f"labels up to {max(counts)} do not fit {settings.dtype}")
    parts = chunk_count((height, width), size)
    padded = np.zeros((levels, parts, size, size), settings.dtype)
    for part in range(parts):
        span = slice(part * size, (part + 1) * size)
        piece = labels[:, span] if height > width else labels[:, :, span]
        padded[:, part, : piece.shape[1], : piece.shape[2]] = piece
    chunks = [
        with_checksum(isal_zlib.compress(chunk.data, DEFLATE_LEVEL), fingerprint ^ seed)
        for chunk, seed in zip(
            padded.reshape(-1, size, size), settings.chunk_seeds[parts], strict=True
        )
    ]
    return Maps(chunks, counts)


def unpack(stream: bytes, size: int, dtype: np.dtype) -> np.ndarray:
    """One chunk's labels. Raises `deflate.DeflateError` or `TypeError` if it is damaged."""
    pixels = deflate.zlib_decompress(stream, size * size * dtype.itemsize)
    return np.ndarray((size, size), dtype, pixels)


def join(parts: Sequence[np.ndarray], canvas: Shape) -> np.ndarray:
    """A map from its unpacked chunks, without their padding."""
    (height, width), size = canvas, len(parts[0])
    if height > width:
        return np.vstack([part[: height - n * size, :width] for n, part in enumerate(parts)])
    return np.hstack([part[:height, : width - n * size] for n, part in enumerate(parts)])


def encode_names(names: Sequence[str]) -> np.ndarray:
    """Fixed-length bytes, because HDF5 keeps no checksum of variable-length strings."""
    return np.array([name.encode(errors="surrogateescape") for name in names], "S")


def decode_names(names: np.ndarray) -> list[str]:
    return [name.decode(errors="surrogateescape") for name in names.tolist()]
