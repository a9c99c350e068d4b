"""Counts and once-only warnings that a loader's processes share."""

import os
import time
import warnings
import zlib

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ..errors import CacheMissWarning

_SLOTS = 1024
_TIME_TO_SIGN = 0.02  # seconds
_MISSES, _HITS, _WARNED = range(3)


class Tally:
    """Hits, misses and the warnings given, in shared memory."""

    def __init__(self) -> None:
        self.__setstate__(torch.zeros(3, _SLOTS, dtype=torch.int64))

    def __getstate__(self) -> torch.Tensor:
        return self._shared

    def __setstate__(self, shared: torch.Tensor) -> None:
        # Sharing it again under another strategy would move it away from the other processes.
        self._shared = shared if shared.is_shared() else shared.share_memory_()

    @property
    def _table(self) -> np.ndarray:
        """Made afresh, since torch moves the memory when its sharing strategy changes."""
        return self._shared.numpy()

    @property
    def hits(self) -> int:
        return int(self._table[_HITS].sum())

    @property
    def misses(self) -> int:
        return int(self._table[_MISSES].sum())

    def count(self, *, hit: bool) -> None:
        """Each worker has a slot of its own, so no lock is needed."""
        worker = get_worker_info()
        self._table[_HITS if hit else _MISSES, (worker.id + 1) % _SLOTS if worker else 0] += 1

    def warn_once(self, cause: str, message: str) -> None:
        """Warn, unless some process has warned of this cause."""
        slot = _WARNED, zlib.crc32(cause.encode()) % _SLOTS
        if not self._table[slot]:
            # Workers often meet a cause together. Each signs the slot and waits for the others to
            # sign, and the one whose process id is left there gives the warning.
            self._table[slot] = os.getpid()
            time.sleep(_TIME_TO_SIGN)
            if self._table[slot] == os.getpid():
                warnings.warn(message, CacheMissWarning, stacklevel=3)
