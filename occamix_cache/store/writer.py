"""Write a whole cache."""

import contextlib
import errno
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import h5py
import numpy as np

from ..source import Source
from .format import DEFLATE_LEVEL, FORMAT_VERSION, Index, Maps, Settings, encode_names

_LIBRARIES = ("occamix-cache", "scikit-image", "numba", "pillow", "h5py")
_TABLE_CHUNK = 16384  # rows


def write_cache(
    path: Path,
    settings: Settings,
    source: Source | None,
    classes: Sequence[str],
    index: Index,
    rows: Iterable[Maps],
) -> None:
    """Write a new file and flush it to the disk. The same content gives the same bytes."""
    about = asdict(settings) | {
        "source": source._asdict() if source else None,
        "versions": {name: version(name) for name in _LIBRARIES},
    }
    shape = len(index.keys), len(settings.q_values), settings.size, settings.size
    counts = np.empty(shape[:2], np.uint16)
    with _new_file(path) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["settings"] = np.bytes_(json.dumps(about))
        labels = file.create_dataset(
            "labels",
            shape,
            settings.dtype,
            chunks=(1, 1, *shape[2:]),
            compression="gzip",
            compression_opts=DEFLATE_LEVEL,
        )
        write = labels.id.write_direct_chunk
        for row, maps in zip(range(shape[0]), rows, strict=True):
            counts[row] = maps.counts
            for level, chunk in enumerate(maps.chunks):
                write((row, level, 0, 0), chunk)
        tables = index._asdict() | {
            "keys": encode_names(index.keys),
            "classes": encode_names(classes),
            "q_values": np.array(settings.q_values, np.int32),
            "counts": counts,
        }
        for name, table in tables.items():
            chunks = (min(len(table), _TABLE_CHUNK), *table.shape[1:]) if len(table) else True
            compression = "gzip" if table.dtype.kind == "S" else None
            file.create_dataset(
                name, data=table, chunks=chunks, compression=compression, fletcher32=True
            )


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    try:
        # From version 1.10 of HDF5's format, all of a file's own structure has checksums.
        with h5py.File(path, "w", libver=("v110", "v110"), locking=False) as file:
            yield file
    except RuntimeError as error:  # how h5py reports a write that fails while the file closes
        cause = error.__context__
        raise OSError(getattr(cause, "errno", errno.EIO), str(error)) from error
    with path.open("rb") as written:
        os.fsync(written.fileno())
