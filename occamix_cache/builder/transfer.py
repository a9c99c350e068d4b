"""Send a job to other processes through a file, with the global settings that affect it."""

import io
import pickle
import sys
import uuid
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
from PIL import Image

from .. import options
from ..adapters.isolation import reduce_forwarding
from ..errors import OcCaMixError
from .worker import Done, Job

# Arrays from this size are mapped by every worker and not copied. Each one holds a descriptor.
_LEAST_MAPPED, _MOST_MAPPED = 1 << 20, 128

_GLOBALS = {
    options.__name__: ["as_flags"],
    "PIL.Image": ["MAX_IMAGE_PIXELS"],
    "PIL.ImageFile": ["LOAD_TRUNCATED_IMAGES", "MAXBLOCK"],
    "PIL.BmpImagePlugin": ["USE_RAW_ALPHA"],
    "PIL.GifImagePlugin": ["LOADING_STRATEGY"],
    "PIL.PngImagePlugin": ["MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"],
    "PIL.TiffImagePlugin": ["READ_LIBTIFF"],
}


class _GlobalSettings:
    """This process's values of `_GLOBALS`, and the formats that it has added to Pillow."""

    def __init__(self) -> None:
        self.values = {
            (module, name): getattr(sys.modules[module], name)
            for module, names in _GLOBALS.items()
            for name in names
            if hasattr(sys.modules.get(module), name)
        }
        self.openers = {name: pair for name, pair in Image.OPEN.items() if _is_plugin(pair[0])}
        self.decoders = {name: kind for name, kind in Image.DECODERS.items() if _is_plugin(kind)}

    def apply(self) -> None:
        for (module, name), value in self.values.items():
            setattr(import_module(module), name, value)
        if self.openers:
            Image.init()  # now, or it would later put Pillow's own openers back
        for name, (factory, accept) in self.openers.items():
            Image.register_open(name, factory, accept)
        Image.DECODERS.update(self.decoders)


def _is_plugin(code: object) -> bool:
    return not getattr(code, "__module__", "").startswith("PIL.")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        parts = reduce_forwarding(value)
        return super().reducer_override(value) if parts is NotImplemented else parts


def save_job(job: Job, folder: Path) -> Path:
    """Write the job once for all workers."""
    arrays: list[np.ndarray] = []
    pickled = io.BytesIO()

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LEAST_MAPPED or len(arrays) == _MOST_MAPPED:
            return True
        arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    try:  # joblib maps arrays, but only cloudpickle can send a class from a script or a notebook
        _Pickler(pickled, 5, stays_in_pickle).dump((_GlobalSettings(), job))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise OcCaMixError(
            "Expected a dataset, and any segmenter or attention, that can be sent to worker "
            f"processes, but pickling failed: {error}. Have it open its files on first use, or "
            f"use {options.option('workers', 1)}."
        ) from error
    path = folder / f"job-{uuid.uuid4().hex}.tmp"
    joblib.dump((pickled.getvalue(), arrays), path)
    return path


def run_saved(path: Path, indices: range) -> Done:
    return _load(path).run(indices)


def unload() -> None:
    """Free the job in a worker that outlives the build."""
    _load.cache_clear()


@lru_cache(maxsize=1)
def _load(path: Path) -> Job:
    try:
        pickled, arrays = joblib.load(path, mmap_mode="c")
        settings, job = pickle.loads(pickled, buffers=arrays)
    except (FileNotFoundError, ImportError) as error:
        raise OcCaMixError(
            f"A worker could not load the build: {error}. Workers must see the output folder and "
            "the dataset at the same paths as this process, and be able to import the same code."
        ) from error
    settings.apply()
    return job
