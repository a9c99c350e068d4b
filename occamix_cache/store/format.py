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
from isal import igzip_lib
from PIL import Image

from ..labels import count_segments
from ..segment.levels import Aspect, Shape, canvas_for, most_labels

FORMAT_VERSION = 3
CHECKSUM_BYTES = 8
_ZLIB_HEADER = 2  # bytes
ATTENTION_GRID = 16, 16
NO_POSITION = -1  # of a row whose image has left the dataset
SLIC, MASKS = "slic", "masks"  # among the names of segmenters
# By a label's bytes. With two, level 7 takes a third longer than 6 and saves only 4%.
DEFLATE_LEVELS = {1: 7, 2: 6}


@dataclass(frozen=True)
class Settings:
    size: int
    q_values: tuple[int, ...]
    q_range: tuple[int, int]
    min_crop: float
    compactness: float
    backend: str
    aspect: Aspect = "square"
    segmenter: str = SLIC
    takes_q: bool = True  # if not, there is one level, and `q_values` is (1,)
    attention: str | None = None  # the name of the model or function

    @cached_property
    def dtype(self) -> np.dtype:
        fits_a_byte = (self.segmenter, self.aspect) == (SLIC, "square") and all(
            most_labels(self.size, q) <= 255 for q in self.q_values
        )
        return np.dtype("u1" if fits_a_byte else "<u2")

    @cached_property
    def level_seeds(self) -> tuple[int, ...]:
        """For each level, a hash of everything but the image that decides its map."""
        shared = f"{self.size} {self.aspect} {self.compactness!r} {self.backend} {self.dtype.name}"
        if self.segmenter != SLIC or self.attention:
            shared += f" {self.segmenter} {self.attention or 'none'}"
        texts = (f"{shared} {q}".encode(errors="surrogateescape") for q in self.q_values)
        return tuple(map(xxhash.xxh3_64_intdigest, texts))

    def canvas(self, image: Shape) -> Shape:
        return canvas_for(image, self.size, self.aspect)


class Index(NamedTuple):
    """Which image each row is."""

    fingerprints: np.ndarray
    keys: Sequence[str]
    targets: np.ndarray
    positions: np.ndarray  # in the dataset that was built from
    image_sizes: np.ndarray  # (rows, 2), height and width; 0 where unknown
    mask_hashes: np.ndarray  # of each ready-made mask's file; otherwise 0

    @property
    def inputs(self) -> np.ndarray:
        """A hash of all that each row's maps were made from."""
        return self.fingerprints ^ self.mask_hashes


class Maps(NamedTuple):
    """One image's chunks, level by level, its segments at each level, and its attention grid."""

    chunks: Sequence[bytes]
    counts: Sequence[int]
    attention: bytes = b""


def chunk_count(canvas: Shape, size: int) -> int:
    return -(-max(canvas) // size)


def is_sound(chunk: bytes, seed: int) -> bool:
    """False if a chunk is damaged, or is another map's.

    `seed` is the XOR of the row's fingerprint, the level's seed and the chunk's number in its map.
    """
    return chunk.endswith(xxhash.xxh3_64_digest(chunk[:-CHECKSUM_BYTES], seed))


def pack(labels: np.ndarray, fingerprint: int, settings: Settings, attention: bytes = b"") -> Maps:
    """Compress an image's `(levels, height, width)` labels as HDF5's shuffle and deflate would."""
    size, depth, (levels, height, width) = settings.size, settings.dtype.itemsize, labels.shape
    counts = labels.reshape(levels, -1).max(axis=1).tolist()
    if max(counts) > np.iinfo(settings.dtype).max:
        raise OverflowError(f"labels up to {max(counts)} do not fit {settings.dtype}")
    if settings.segmenter == MASKS:  # only their numbers can have gaps
        counts = list(map(count_segments, labels))
    chunks = []
    for level, seed in zip(labels, settings.level_seeds, strict=True):
        for part in range(chunk_count((height, width), size)):
            span = slice(part * size, (part + 1) * size)
            piece = level[span] if height > width else level[:, span]
            planes = np.zeros((depth, size, size), np.uint8)  # the low bytes, and then the high
            for byte in range(depth):
                planes[byte, : piece.shape[0], : piece.shape[1]] = piece >> 8 * byte
            stream = bytes(deflate.zlib_compress(planes.data, DEFLATE_LEVELS[depth]))
            chunks.append(stream + xxhash.xxh3_64_digest(stream, fingerprint ^ seed ^ part))
    return Maps(chunks, counts, attention)


def unpack(chunks: Sequence[bytes], canvas: Shape, settings: Settings, version: int) -> np.ndarray:
    """A map from its chunks. Raises `deflate.DeflateError` or `TypeError` if one is damaged."""
    size, dtype = settings.size, settings.dtype
    streams = [chunk[:-CHECKSUM_BYTES] for chunk in chunks] if version > 1 else chunks
    parts = [deflate.zlib_decompress(stream, size * size * dtype.itemsize) for stream in streams]
    if version < 3 or dtype.itemsize == 1:
        return _join([np.ndarray((size, size), dtype, part) for part in parts], canvas)
    planes = [np.ndarray((2, size, size), np.uint8, part) for part in parts]
    labels = _join([high for _, high in planes], canvas).astype(dtype)
    labels <<= 8
    labels |= _join([low for low, _ in planes], canvas)
    return labels


def unpack_low_bytes(chunks: Sequence[bytes], canvas: Shape, size: int) -> np.ndarray:
    """A map with no label over 255, from the first half of each of its sound, shuffled chunks."""
    parts = [
        igzip_lib.IgzipDecompressor().decompress(chunk[_ZLIB_HEADER:], size * size)
        for chunk in chunks
    ]
    return _join([np.ndarray((size, size), np.uint8, part) for part in parts], canvas)


def _join(parts: Sequence[np.ndarray], canvas: Shape) -> np.ndarray:
    """A map from its unpacked chunks, without their padding."""
    (height, width), size = canvas, len(parts[0])
    if height == width == size:
        return parts[0]
    if height > width:
        return np.vstack([part[: height - n * size, :width] for n, part in enumerate(parts)])
    return np.hstack([part[:height, : width - n * size] for n, part in enumerate(parts)])


def attention_on(canvas: Shape, grid: np.ndarray) -> np.ndarray:
    """A stored grid of attention, stretched smoothly over a canvas, in bytes."""
    return np.asarray(Image.fromarray(grid).resize(canvas[::-1], Image.Resampling.BILINEAR))


def encode_names(names: Sequence[str]) -> np.ndarray:
    """Fixed-length bytes, because HDF5 keeps no checksum of variable-length strings."""
    return np.array([name.encode(errors="surrogateescape") for name in names], "S")


def decode_names(names: np.ndarray) -> list[str]:
    return [name.decode(errors="surrogateescape") for name in names.tolist()]
