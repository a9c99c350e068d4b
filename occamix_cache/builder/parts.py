"""Finished work, kept beside the output until the cache is assembled.

Workers write blocks of maps as closed, renamed, checksummed files. Maps are filed by fingerprint,
in a folder named after the settings, so no block can be used for the wrong image or build.
"""

import contextlib
import shutil
import uuid
import zipfile
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..errors import OcCaMixError
from ..store.format import FORMAT_VERSION, Maps, Settings


class Block(NamedTuple):
    fingerprints: np.ndarray
    counts: np.ndarray  # (images, levels)
    bounds: np.ndarray  # of the chunks in `data`
    data: np.ndarray


def write_block(folder: Path, finished: dict[int, Maps]) -> None:
    chunks = [chunk for maps in finished.values() for chunk in maps.chunks]
    block = Block(
        np.array(list(finished), np.uint64),
        np.array([maps.counts for maps in finished.values()]),
        np.cumsum([0, *map(len, chunks)]),
        np.frombuffer(b"".join(chunks), np.uint8),
    )
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    with draft.open("wb") as file:
        np.savez(file, **block._asdict())
    draft.rename(draft.with_suffix(".npz"))


def _read_block(path: Path) -> Block:
    with path.open("rb") as file, np.load(file) as arrays:
        return Block(*(arrays[name] for name in Block._fields))


class Parts:
    def __init__(self, output: Path, settings: Settings) -> None:
        recipe = settings.size, settings.q_values, settings.compactness, settings.backend
        name = xxhash.xxh64_hexdigest(repr((FORMAT_VERSION, *recipe)).encode())
        self.folder = output.with_name(f"{output.name}.parts") / name
        self.bytes = 0
        self._paths: list[Path] = []
        self._fingerprints: list[np.ndarray] = []

    @property
    def fingerprints(self) -> np.ndarray:
        """Those of the blocks scanned so far."""
        return np.concatenate([np.empty(0, np.uint64), *self._fingerprints])

    def begin(self) -> None:
        """Take up an interrupted build's blocks, and clear away its drafts."""
        self.keep_only_blocks()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scan()

    def scan(self) -> None:
        """Take in new blocks. One that a power cut or a bad disk has spoiled is deleted."""
        for path in set(self.folder.glob("*.npz")).difference(self._paths):
            try:
                block = _read_block(path)
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError):
                path.unlink()
                continue
            self._paths.append(path)
            self._fingerprints.append(block.fingerprints)
            self.bytes += len(block.data)

    def reader(self) -> "PartsReader":
        return PartsReader(self._paths, self._fingerprints)

    def remove(self, *, other_settings_too: bool) -> None:
        shutil.rmtree(self.folder.parent if other_settings_too else self.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.folder.parent.rmdir()

    def keep_only_blocks(self) -> None:
        """Free the space that drafts take, and leave no empty folder."""
        for draft in self.folder.glob("*.tmp"):
            draft.unlink(missing_ok=True)
        if not any(self.folder.glob("*.npz")):
            self.remove(other_settings_too=False)


class PartsReader:
    """Reads maps by their position in `Parts.fingerprints`."""

    def __init__(self, paths: list[Path], fingerprints: list[np.ndarray]) -> None:
        self._paths = paths
        self._starts = np.cumsum([0, *map(len, fingerprints)])
        self._read = lru_cache(maxsize=8)(_read_block)

    def maps(self, position: int) -> Maps:
        number = self._starts.searchsorted(position, "right") - 1
        try:
            block = self._read(self._paths[number])
        except zipfile.BadZipFile as error:
            raise OcCaMixError(f"{self._paths[number]} is damaged. Run the build again.") from error
        row, levels = position - self._starts[number], block.counts.shape[1]
        bounds = block.bounds[row * levels : (row + 1) * levels + 1].tolist()
        data = block.data.data
        return Maps([bytes(data[a:b]) for a, b in pairwise(bounds)], block.counts[row])
