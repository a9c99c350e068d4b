"""Finished work, kept beside the output until the cache is assembled.

Workers write blocks of maps as closed, renamed files, each named by its checksum. Maps are filed
by a hash of their input (`Index.inputs`), in a folder named after the settings, so none can serve
the wrong image or build.

A block is a count, that many entries of `_ENTRY`, and then a record for each entry. A record is
the number of chunks, their lengths, the count of segments at each level, the chunks, and any grid
of attention.
"""

import contextlib
import shutil
import struct
import uuid
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import numpy as np
import xxhash

from ..errors import OcCaMixError
from ..store.format import FORMAT_VERSION, Maps, Settings

_COUNT = struct.Struct("<I")
_ENTRY = np.dtype([("input", "<u8"), ("length", "<i8"), ("checksum", "<u8")])
_WINDOW = 32 << 20  # bytes of records that are read together


def write_block(folder: Path, finished: Mapping[int, Maps]) -> None:
    records = [_to_record(maps) for maps in finished.values()]
    checksums = map(xxhash.xxh3_64_intdigest, records)
    entries = np.array(list(zip(finished, map(len, records), checksums, strict=True)), _ENTRY)
    block = b"".join([_COUNT.pack(len(entries)), entries.tobytes(), *records])
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    draft.write_bytes(block)
    draft.replace(folder / f"{xxhash.xxh3_64_hexdigest(block)}.block")


def _to_record(maps: Maps) -> bytes:
    numbers = len(maps.chunks), *map(len, maps.chunks), *maps.counts
    return b"".join([struct.pack(f"<{len(numbers)}I", *numbers), *maps.chunks, maps.attention])


def _from_record(record: bytes, levels: int) -> Maps:
    (chunks,) = _COUNT.unpack_from(record)
    numbers = struct.unpack_from(f"<{chunks + levels}I", record, _COUNT.size)
    bounds = list(accumulate(numbers[:chunks], initial=_COUNT.size * (1 + len(numbers))))
    pieces = [record[start:end] for start, end in pairwise(bounds)]
    return Maps(pieces, numbers[chunks:], record[bounds[-1] :])


class Parts:
    """The blocks for one output and one set of settings."""

    def __init__(self, output: Path, settings: Settings) -> None:
        name = xxhash.xxh64_hexdigest(repr((FORMAT_VERSION, settings.level_seeds)).encode())
        self.folder = output.with_name(f"{output.name}.parts") / name
        self._levels = len(settings.q_values)
        self._blocks: dict[Path, np.ndarray] = {}  # each one's entries

    def _entries(self) -> np.ndarray:
        return np.concatenate([np.empty(0, _ENTRY), *self._blocks.values()])

    @property
    def inputs(self) -> np.ndarray:
        """Those of the blocks scanned so far."""
        return self._entries()["input"]

    @property
    def bytes(self) -> int:
        return int(self._entries()["length"].sum())

    def begin(self) -> None:
        """Take up an interrupted build's blocks, and clear away its drafts."""
        self.tidy()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scan()

    def scan(self) -> None:
        """Take in new blocks. One that a power cut or a bad disk has spoiled is deleted."""
        for path in set(self.folder.glob("*.block")).difference(self._blocks):
            block = path.read_bytes()
            if xxhash.xxh3_64_hexdigest(block) == path.stem:
                (count,) = _COUNT.unpack_from(block)
                self._blocks[path] = np.frombuffer(block, _ENTRY, count, _COUNT.size).copy()
            else:
                path.unlink()

    def read(self, positions: np.ndarray) -> Iterator[Maps]:
        """The maps at these positions of `inputs`, as quickly in any order."""
        paths, entries = list(self._blocks), self._entries()[positions]
        places = [
            (number, offset)
            for number, block in enumerate(self._blocks.values())
            for offset in accumulate(
                block["length"][:-1].tolist(), initial=_COUNT.size + block.nbytes
            )
        ]
        windows = np.flatnonzero(np.diff(entries["length"].cumsum() // _WINDOW)) + 1
        for wanted, window in zip(
            *(np.split(a, windows) for a in (positions, entries)), strict=True
        ):
            records: dict[int, bytes] = {}
            in_file_order = sorted(zip(wanted.tolist(), window.tolist(), strict=True))
            for number, group in groupby(in_file_order, lambda item: places[item[0]][0]):
                with paths[number].open("rb") as file:
                    for position, (_, length, checksum) in group:
                        file.seek(places[position][1])
                        records[position] = file.read(length)
                        if xxhash.xxh3_64_intdigest(records[position]) != checksum:
                            raise OcCaMixError(f"{paths[number]} is damaged. Run the build again.")
            for position in wanted.tolist():
                yield _from_record(records[position], self._levels)

    def remove_stored(self, stored: np.ndarray) -> None:
        """Delete the blocks that hold nothing but the maps of these inputs."""
        is_stored, start = np.isin(self.inputs, stored), 0
        for path, entries in self._blocks.items():
            if is_stored[start : start + len(entries)].all():
                path.unlink(missing_ok=True)
            start += len(entries)

    def discard(self) -> None:
        """Delete the blocks of these settings."""
        self.remove_stored(self.inputs)
        self._blocks.clear()

    def remove_all(self) -> None:
        """Delete every block, with those of other settings."""
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def tidy(self) -> None:
        """Free the space that drafts take, and leave no empty folder."""
        for draft in self.folder.glob("*.tmp"):
            with contextlib.suppress(OSError):
                draft.unlink()
        for folder in self.folder, self.folder.parent:
            with contextlib.suppress(OSError):
                folder.rmdir()
