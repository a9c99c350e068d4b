"""Images in blocks that can only be read from their start: row groups, and compressed shards."""

import os
import shutil
import tempfile
import threading
import uuid
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from ..errors import OcCaMixError

_STEPS_BACK = 100  # a reader that takes more is shuffling; a build takes a few, for its checks


class _Cursor(threading.local):
    """Where one thread of one process is. A copy starts afresh."""

    process = block = index = -1
    steps_back = 0
    items: Iterator[bytes | Exception]
    item: bytes | Exception

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Cursor, ()


class PackedImages:
    """Each image's bytes by index, holding only the latest.

    Reading in order streams the blocks. Shuffled reading would go through half a block for each
    image, so it unpacks them into a temporary folder, which a loader's workers share.
    """

    def __init__(self, read_block: Callable[[int], Iterator[bytes]], sizes: Sequence[int]) -> None:
        self._read_block = read_block
        self._starts: list[int] = np.cumsum([0, *sizes]).tolist()
        self._cursor = _Cursor()
        self._folder = Path(tempfile.gettempdir(), f"occamix-cache-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove, self._folder, os.getpid())

    def __getitem__(self, index: int) -> bytes:
        cursor, block = self._cursor, bisect_right(self._starts, index) - 1
        start, previous = self._starts[block], cursor.index
        cursor.steps_back += index < previous
        if cursor.steps_back > _STEPS_BACK or self._folder.exists():
            return self._read_unpacked(block, index - start)
        if (cursor.process, cursor.block) != (os.getpid(), block) or index < previous:
            cursor.process, cursor.block = os.getpid(), block
            cursor.items, previous = _items(self._read_block(block)), start - 1
        if index > previous:
            cursor.item = next(islice(cursor.items, index - previous - 1, None))
        cursor.index = index
        if isinstance(cursor.item, Exception):
            raise OSError(str(cursor.item))
        return cursor.item

    def _read_unpacked(self, block: int, row: int) -> bytes:
        """An unpacked block is the offsets of its images' starts and ends, and then the images."""
        path = self._folder / str(block)
        if not path.exists():
            self._unpack(block, path)
        with path.open("rb", buffering=0) as file:
            file.seek(8 * row)
            start, end = np.frombuffer(file.read(16), np.int64).tolist()
            file.seek(start)
            return file.read(end - start)

    def _unpack(self, block: int, path: Path) -> None:
        from filelock import FileLock

        count = self._starts[block + 1] - self._starts[block]
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if path.exists():  # another worker was first
                    return
                with path.with_suffix(".tmp").open("wb") as file:
                    offsets = [file.seek(8 * (count + 1))]
                    for item in islice(_items(self._read_block(block)), count):
                        file.write(b"" if isinstance(item, Exception) else item)
                        offsets.append(file.tell())
                    file.seek(0)
                    file.write(np.array(offsets, np.int64).tobytes())
                path.with_suffix(".tmp").replace(path)
        except OSError as error:
            raise OcCaMixError(
                f"To be read in any order, the images are unpacked into {self._folder}, but that "
                f"failed: {error}. Set TMPDIR to a folder with room for them."
            ) from error


def _items(images: Iterator[bytes]) -> Iterator[bytes | Exception]:
    """A block's images, and then without end the reason why there are no more."""
    try:
        yield from images
        raise EOFError("it has changed since it was opened")
    except Exception as error:  # a damaged file raises many kinds
        yield from repeat(error)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        shutil.rmtree(folder, ignore_errors=True)
