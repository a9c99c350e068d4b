"""The work on one range of a dataset: decode, fingerprint, segment what is new, and save it."""

import mmap
import pickle
import time
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import numpy as np
from PIL import Image

from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import fingerprint, to_canvas
from ..segment import slic
from ..store.format import Maps, Settings, pack
from .parts import write_block

SAVE_EVERY = 1.0  # seconds


class Done(NamedTuple):
    """What was read from a range. The maps go to the disk, so a slow disk holds the worker back."""

    indices: range
    fingerprints: np.ndarray
    targets: np.ndarray
    skipped: dict[int, str]


def segment_image(image: Image.Image, settings: Settings) -> Maps:
    canvas = to_canvas(image, (settings.size, settings.size))
    options = {"compactness": settings.compactness, "backend": settings.backend}
    return pack(slic(canvas, settings.q_values, **options), settings.dtype)  # type: ignore[arg-type]


@dataclass
class Job:
    samples: Samples
    settings: Settings
    known: np.ndarray  # sorted fingerprints that need no work
    folder: Path
    skip_unreadable: bool

    def run(self, indices: range) -> Done:
        done = Done(
            indices, np.zeros(len(indices), np.uint64), np.zeros(len(indices), np.int64), {}
        )
        finished: dict[int, Maps] = {}
        saved_at = time.monotonic()
        try:
            for at, index in enumerate(indices):
                try:
                    image, done.targets[at] = self.samples.decode(index)
                except UnreadableImageError as error:
                    if not self.skip_unreadable:
                        raise
                    done.skipped[index] = str(error)
                    continue
                done.fingerprints[at] = mark = fingerprint(image)
                if not self._is_known(np.uint64(mark)):
                    finished[mark] = segment_image(image, self.settings)
                if finished and time.monotonic() - saved_at > SAVE_EVERY:
                    write_block(self.folder, finished)
                    finished, saved_at = {}, time.monotonic()
        finally:
            if finished:
                write_block(self.folder, finished)
        return done

    def _is_known(self, mark: np.uint64) -> bool:
        at = self.known.searchsorted(mark)
        return bool(at < len(self.known) and self.known[at] == mark)

    def save(self) -> Path:
        """Write the job once for all workers, with its arrays apart so that they can be shared."""
        buffers: list[pickle.PickleBuffer] = []
        try:
            job = cloudpickle.dumps(self, protocol=5, buffer_callback=buffers.append)
        except (pickle.PickleError, TypeError, AttributeError) as error:
            raise OcCaMixError(
                f"Expected a dataset that can be sent to worker processes, but pickling it "
                f"failed: {error}. Have it open its files on first use, or use --workers 1."
            ) from error
        path = self.folder / f"job-{uuid.uuid4().hex}.tmp"
        with path.open("wb") as file:
            pickle.dump((job, [buffer.raw().nbytes for buffer in buffers]), file)
            for buffer in buffers:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                file.write(buffer.raw())
        return path


_ALIGNMENT = 64


def run_saved(path: Path, indices: range) -> Done:
    return _load(path).run(indices)


@lru_cache(maxsize=1)
def _load(path: Path) -> Job:
    try:
        with path.open("rb") as file:
            job, sizes = pickle.load(file)
            end, buffers = file.tell(), []
            shared = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        for size in sizes:
            start = end + -end % _ALIGNMENT
            buffers.append(shared[start : (end := start + size)])
        return pickle.loads(job, buffers=buffers)
    except (FileNotFoundError, ImportError) as error:
        raise OcCaMixError(
            f"A worker could not load the build: {error}. Workers must see the output folder and "
            "the dataset at the same paths as this process, and be able to import the same code."
        ) from error
