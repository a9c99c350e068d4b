"""The work on one range of a dataset: decode, fingerprint, segment what is new, and save it."""

import errno
import os
import time
from bisect import bisect_left
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UnreadableImageError
from ..pixels import size_of
from ..store.format import Maps
from .mapper import Mapper
from .parts import write_block

SAVE_EVERY = 1.0  # seconds
ROW = np.dtype(
    [("fingerprint", "u8"), ("target", "i8"), ("image_size", "u4", 2), ("mask_hash", "u8")]
)


class Done(NamedTuple):
    """What was read from a range. The maps go to the disk, so a slow disk holds the worker back."""

    indices: range
    rows: np.ndarray  # of ROW
    skipped: dict[int, str]


@dataclass
class Job:
    mapper: Mapper
    count: int  # the first so many images are built
    known: np.ndarray  # sorted hashes of the inputs that need no work
    folder: Path | None  # for blocks; None if the output cannot be written
    skip_unreadable: bool
    saved: set[int] = field(default_factory=set)  # by this process, so that a repeat is skipped

    def run(self, indices: range) -> Done:
        rows, skipped = np.zeros(len(indices), ROW), {}
        finished: dict[int, Maps] = {}
        saved_at = time.monotonic()
        try:
            for at, index in enumerate(indices):
                try:
                    item = self.mapper.read(index)
                except UnreadableImageError as error:
                    if not self.skip_unreadable:
                        raise
                    skipped[index] = str(error)
                    continue
                rows[at] = item.fingerprint, item.target, size_of(item.image), item.mask_hash
                if item.hash in finished or self._has_maps(item.hash):
                    continue
                if self.folder is None:
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                finished[item.hash] = self.mapper.maps(item)
                if time.monotonic() - saved_at > SAVE_EVERY:
                    self._save(finished)
                    saved_at = time.monotonic()
        finally:
            self._save(finished)
        return Done(indices, rows, skipped)

    def _has_maps(self, wanted: int) -> bool:
        known = self.known.data
        place = bisect_left(known, wanted)
        return wanted in self.saved or (place < len(known) and known[place] == wanted)

    def _save(self, finished: dict[int, Maps]) -> None:
        if finished and self.folder:
            write_block(self.folder, finished)
            self.saved.update(finished)
            finished.clear()
