"""The work on one range of a dataset: decode, fingerprint, segment what is new, and save it."""

import errno
import os
import time
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..adapters.samples import Samples
from ..errors import UnreadableImageError
from ..pixels import fingerprint, size_of, to_canvas
from ..segment import slic
from ..store.format import Maps, Settings, pack
from .parts import write_block

SAVE_EVERY = 1.0  # seconds
ROW = np.dtype([("fingerprint", "u8"), ("target", "i8"), ("image_size", "u4", 2)])


class Done(NamedTuple):
    """What was read from a range. The maps go to the disk, so a slow disk holds the worker back."""

    indices: range
    rows: np.ndarray  # of ROW
    skipped: dict[int, str]


def segment_image(image: Image.Image, settings: Settings) -> np.ndarray:
    """`(levels, height, width)` labels on the image's canvas."""
    canvas = to_canvas(image, settings.canvas(size_of(image)))
    return slic(
        canvas, settings.q_values, compactness=settings.compactness, backend=settings.backend
    )


class Claims:
    """A hash set of the images that some worker has begun, so that a repeat is not segmented.

    Workers on one machine map the same table. It has no lock: a race only repeats some work.
    """

    def __init__(self, table: np.ndarray) -> None:
        self._table = table.data

    @staticmethod
    def empty_table(images: int) -> np.ndarray:
        return np.zeros(2 * images + 1, np.uint64)

    def claim(self, fingerprint: int) -> bool:
        """Whether this is the first claim on the image."""
        table = self._table
        slot = fingerprint % len(table)
        while (found := table[slot]) and found != fingerprint:
            slot = (slot + 1) % len(table)
        table[slot] = fingerprint
        return not found


@dataclass
class Job:
    samples: Samples
    count: int  # the first so many are built
    settings: Settings
    known: np.ndarray  # sorted fingerprints that need no work
    folder: Path | None  # for blocks; None if the output cannot be written
    skip_unreadable: bool

    def run(self, indices: range, claims: Claims) -> Done:
        rows, skipped, known = np.zeros(len(indices), ROW), {}, self.known.data
        finished: dict[int, Maps] = {}
        saved_at = time.monotonic()
        try:
            for at, index in enumerate(indices):
                try:
                    image, target = self.samples.decode(index)
                except UnreadableImageError as error:
                    if not self.skip_unreadable:
                        raise
                    skipped[index] = str(error)
                    continue
                digest = fingerprint(image)
                rows[at] = digest, target, size_of(image)
                place = bisect_left(known, digest)
                if (place < len(known) and known[place] == digest) or not claims.claim(digest):
                    continue
                if self.folder is None:
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                finished[digest] = pack(segment_image(image, self.settings), digest, self.settings)
                if time.monotonic() - saved_at > SAVE_EVERY:
                    write_block(self.folder, finished)
                    finished, saved_at = {}, time.monotonic()
        finally:
            if finished and self.folder:
                write_block(self.folder, finished)
        return Done(indices, rows, skipped)
