"""What a cache records about itself, and how one map becomes one chunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import deflate
import numpy as np

from ..segment.levels import most_labels

FORMAT_VERSION = 1
DEFLATE_LEVEL = 5  # 6 is an eighth smaller, and takes a third longer


@dataclass(frozen=True)
class Settings:
    size: int
    q_values: tuple[int, ...]
    q_range: tuple[int, int]
    min_crop: float
    compactness: float
    backend: str

    @cached_property
    def dtype(self) -> np.dtype:
        most = max(most_labels(self.size, q) for q in self.q_values)
        return np.dtype("u1" if most <= 255 else "<u2")


class Index(NamedTuple):
    """Which image each row is."""

    fingerprints: np.ndarray
    keys: Sequence[str]
    targets: np.ndarray
    positions: np.ndarray  # in the dataset that was built from


class Maps(NamedTuple):
    """One image's compressed maps, and the number of superpixels in each."""

    chunks: Sequence[bytes]
    counts: np.ndarray


def pack(labels: np.ndarray, dtype: np.dtype) -> Maps:
    """Compress `(levels, size, size)` labels as HDF5's deflate filter would."""
    counts = labels.max(axis=(1, 2))
    if labels.min() < 1 or counts.max() > np.iinfo(dtype).max:
        raise OverflowError(f"labels from {labels.min()} to {counts.max()} do not fit {dtype}")
    chunks = [bytes(deflate.zlib_compress(level, DEFLATE_LEVEL)) for level in labels.astype(dtype)]
    return Maps(chunks, counts)


def unpack(chunk: bytes, size: int, dtype: np.dtype) -> np.ndarray:
    """One map. Raises `deflate.DeflateError` or `TypeError` if the chunk is damaged."""
    pixels = deflate.zlib_decompress(chunk, size * size * dtype.itemsize)
    return np.ndarray((size, size), dtype, pixels)


def encode_names(names: Sequence[str]) -> np.ndarray:
    """Fixed-length bytes, because HDF5 keeps no checksum of variable-length strings."""
    return np.array([name.encode(errors="surrogateescape") for name in names], "S")


def decode_names(names: np.ndarray) -> list[str]:
    return [name.decode(errors="surrogateescape") for name in names.tolist()]
