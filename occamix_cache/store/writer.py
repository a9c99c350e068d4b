"""Write a whole cache."""

import contextlib
import errno
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import product
from pathlib import Path

import h5py
import numpy as np

from ..source import Source
from .format import (
    ATTENTION_GRID,
    DEFLATE_LEVELS,
    FORMAT_VERSION,
    MASKS,
    Index,
    Maps,
    Settings,
    encode_names,
)
from .versions import current_versions

_TABLE_CHUNK = 16384  # rows
_ATTENTION_CHUNK = 64  # rows, as they are read one at a time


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
        "versions": current_versions(),
    }
    canvases = np.array([settings.canvas(image) for image in index.image_sizes.tolist()], np.uint16)
    with _new_file(path) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["settings"] = np.bytes_(json.dumps(about))
        tables = index._asdict() | {
            "keys": encode_names(index.keys),
            "classes": encode_names(classes),
            "q_values": np.array(settings.q_values, np.int32),
            "canvases": canvases,
            **_write_maps(file, settings, canvases, rows),
        }
        if settings.segmenter != MASKS:
            del tables["mask_hashes"]
        for name, table in tables.items():
            most = _ATTENTION_CHUNK if name == "attention" else _TABLE_CHUNK
            chunks = (min(len(table), most), *table.shape[1:]) if len(table) else True
            compression = "gzip" if table.dtype.kind == "S" else None
            file.create_dataset(
                name, data=table, chunks=chunks, compression=compression, fletcher32=True
            )


def _write_maps(
    file: h5py.File, settings: Settings, canvases: np.ndarray, rows: Iterable[Maps]
) -> dict[str, np.ndarray]:
    """Returns the tables of counts and attention. Chunks beyond a row's canvas are not stored."""
    size, levels = settings.size, len(settings.q_values)
    frame = canvases.max(axis=0).tolist()
    labels = file.create_dataset(
        "labels",
        (len(canvases), levels, *frame),
        settings.dtype,
        maxshape=(len(canvases), levels, *(max(side, size) for side in frame)),
        chunks=(1, 1, size, size),
        compression="gzip",
        compression_opts=DEFLATE_LEVELS[settings.dtype.itemsize],
        shuffle=True,
    )
    write, counts = labels.id.write_direct_chunk, np.empty((len(canvases), levels), np.uint16)
    attention = bytearray()

    @cache
    def corners(height: int, width: int) -> list[tuple[int, int, int]]:
        return list(product(range(levels), range(0, height, size), range(0, width, size)))

    for row, (canvas, maps) in enumerate(zip(canvases.tolist(), rows, strict=True)):
        counts[row] = maps.counts
        attention += maps.attention
        for (level, top, left), chunk in zip(corners(*canvas), maps.chunks, strict=True):
            write((row, level, top, left), chunk)
    grids = np.frombuffer(attention, np.uint8).reshape(-1, *ATTENTION_GRID)
    return {"counts": counts} | ({"attention": grids} if settings.attention else {})


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    try:
        # From version 1.10 of HDF5's format, all of a file's own structure has checksums.
        with h5py.File(path, "w", libver=("v110", "v110"), locking=False) as file:
            yield file
    except RuntimeError as error:  # how h5py reports a write that fails while the file closes
        cause = error.__context__
        raise OSError(getattr(cause, "errno", errno.EIO), str(error)) from error
    with path.open("r+b") as written:  # Windows flushes only a file that is open for writing
        os.fsync(written.fileno())
