"""WebDataset shards: tar files in which the members of a sample share a name, up to the dot."""

import json
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import BinaryIO

from ..errors import OcCaMixError, UnreadableImageError
from ..options import option
from ..text import first_few, plural, printable
from .base import PhotoFiles, distinct_keys
from .classes import is_class, number_classes
from .columns import Columns, ask_for_columns
from .decode import Encoded, PictureFile, picture_suffixes
from .packed import PackedImages
from .split_files import missing_split, split_files
from .tar import Member, is_compressed, members, open_tar, read_member

_SUFFIXES = ".tar", ".tar.gz", ".tgz"
_SURVEYED = 16  # samples, from which the columns are chosen
_TAR_ERRORS = OSError, EOFError, zlib.error


@dataclass
class _Sample:
    key: str
    files: dict[str, Member] = field(default_factory=dict)  # by extension
    content: bytes | None = None  # of the file with its label


@dataclass
class _Listing:
    """A row for each sample, and one for the rest of each shard that cannot be read to its end."""

    names: list[str] = field(default_factory=list)
    labels: list[object] = field(default_factory=list)
    shards: "array[int]" = field(default_factory=lambda: array("i"))
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    faults: dict[int, str] = field(default_factory=dict)

    def add(self, shard: int, image: Member, label: object = None, fault: str = "") -> None:
        if fault:
            self.faults[len(self.names)] = fault
        self.names.append(image.name.removeprefix("./"))
        self.labels.append(label)
        self.shards.append(shard)
        self.offsets.append(image.offset)
        self.sizes.append(image.size)


class ShardPhotos(PhotoFiles):
    """Not turned and with alpha dropped, as WebDataset decodes, so that a stream finds its maps."""

    upright = on_white = False

    def __init__(self, paths: list[Path], listing: _Listing) -> None:
        keys = distinct_keys(listing.names, lambda row: paths[listing.shards[row]].name)
        super().__init__(paths[0].parent, keys, [], [])
        self.faults = listing.faults
        self._paths, self._shards = paths, listing.shards
        self._offsets, self._sizes = listing.offsets, listing.sizes
        self._packed = None
        if any(map(is_compressed, paths)):
            starts = [bisect_left(self._shards, shard) for shard in range(len(paths) + 1)]
            rows = [range(start, end) for start, end in pairwise(starts)]
            read = partial(_read_shard, paths, rows, self._offsets, self._sizes)
            self._packed = PackedImages(read, [len(shard) for shard in rows])
            self.blocks = [shard.start for shard in rows if shard]

    def file(self, index: int) -> PictureFile:
        path = self._paths[self._shards[index]]
        name = f"{self.keys[index]} in {path}"
        try:
            if self._packed:
                return Encoded(name, self._packed[index % len(self)])
            with open_tar(path) as file:
                return Encoded(name, read_member(file, self._offsets[index], self._sizes[index]))
        except _TAR_ERRORS as error:
            raise UnreadableImageError(f"Cannot read {printable(name)}: {error}.") from error


def _read_shard(
    paths: list[Path], rows: list[range], offsets: Sequence[int], sizes: Sequence[int], shard: int
) -> Iterator[bytes]:
    with open_tar(paths[shard]) as file:
        for row in rows[shard]:
            yield read_member(file, offsets[row], sizes[row]) if sizes[row] else b""


def open_shards(root: Path, split: str, columns: Columns | None) -> ShardPhotos:
    paths, training, has_split = split_files(root, split, _SUFFIXES, "shards")
    if not has_split:
        raise missing_split(root, split, [path.name for path in paths])
    image, target = _choose_columns(root, paths, columns)
    listing = _list(paths, image, target)
    photos = ShardPhotos(paths, listing)
    if target is None:
        photos.targets, photos.classes = [0] * len(photos), [photos.folder.name]
        return photos
    # Class numbers stand as they are, so the training shards need not be listed for them.
    are_numbers = all(str(label).strip().isdecimal() for label in listing.labels if label)
    known = [] if are_numbers and target == "cls" else _list(training, image, target).labels
    where = f"the {target} of {root}"
    photos.targets, photos.classes, faults = number_classes(listing.labels, where, training=known)
    for row, fault in faults.items():
        where = f"{listing.names[row]} in {paths[listing.shards[row]]}"
        photos.faults.setdefault(row, f"{where} {fault} ({target}).")
    return photos


def _samples(path: Path, target: str | None) -> Iterator[_Sample]:
    """A shard's samples. The one in which it breaks off is left out."""
    with open_tar(path) as file:
        yield from _group(file, target)


def _group(file: BinaryIO, target: str | None) -> Iterator[_Sample]:
    wanted = target and _split_field(target)[0]
    sample = None
    for member in members(file):
        folder, _, name = member.name.rpartition("/")
        stem, _, extension = name.partition(".")
        if not (stem and extension):  # hidden files, and WebDataset's own, such as __index__
            continue
        key, extension = f"{folder}/{stem}".removeprefix("/"), extension.lower()
        if sample is None or sample.key != key or extension in sample.files:
            if sample:
                yield sample
            sample = _Sample(key)
        sample.files[extension] = member
        if extension == wanted:
            sample.content = read_member(file, member.offset, member.size)
    if sample:
        yield sample


def _list(paths: list[Path], image: str | None, target: str | None) -> _Listing:
    listing, suffixes = _Listing(), tuple(picture_suffixes())
    wanted = image.split(";") if image else None  # as in WebDataset's "jpg;png"
    for shard, path in enumerate(paths):
        start = len(listing.names)
        try:
            for sample in _samples(path, target):
                if wanted:
                    found = [name for name in wanted if name in sample.files][:1]
                else:
                    found = _pictures(sample, suffixes)
                if len(found) == 1:
                    listing.add(shard, sample.files[found[0]], _label(sample, target))
                elif found or sample.content is not None or _pictures(sample, suffixes):
                    fault = (
                        f"Expected one {image or 'picture'} for {sample.key} in {path}, but found "
                        f"{first_few(list(sample.files))}. A sample's files must lie together."
                    )
                    listing.add(shard, Member(sample.key, 0, 0), fault=fault)
        except _TAR_ERRORS as error:
            whole = plural(len(listing.names) - start, "sample")
            fault = f"Cannot read {path} past its first {whole}: {error}."
            listing.add(shard, Member(path.name, 0, 0), fault=fault)
    return listing


def _pictures(sample: _Sample, suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in sample.files if f".{name}".endswith(suffixes)]


def _split_field(target: str) -> tuple[str, list[str]]:
    """`json.label` is the field `label` of the member `json`."""
    extension, found, fields = target.partition("json.")
    return (f"{extension}json".lower(), fields.split(".")) if found else (target.lower(), [])


def _label(sample: _Sample, target: str | None) -> object:
    """None for one that is missing or illegible."""
    if target is None or sample.content is None:
        return None
    extension, fields = _split_field(target)
    try:
        if not extension.endswith("json"):
            return sample.content.decode("utf-8-sig")
        value = json.loads(sample.content)
        for name in fields:
            value = value[name]
        return value
    except (ValueError, LookupError, TypeError):
        return None


def _choose_columns(
    root: Path, paths: list[Path], given: Columns | None
) -> tuple[str | None, str | None]:
    """The image's extension, or None for each sample's only picture; and the target's."""
    errors: list[str] = []

    def readable(path: Path) -> Iterator[_Sample]:
        try:
            yield from _samples(path, "json")
        except _TAR_ERRORS as error:
            errors.append(f" Cannot read {path.name}: {error}.")

    suffixes = tuple(picture_suffixes())
    first = list(islice(chain.from_iterable(map(readable, paths)), _SURVEYED))
    extensions = list(dict.fromkeys(name for sample in first for name in sample.files))
    pictures = [name for name in extensions if f".{name}".endswith(suffixes)]
    found = f"the samples in {printable(str(root))} have {first_few(extensions, 12) or 'no files'}."
    if given:
        image, target = str(given[0]).lower(), None if given[1] is None else str(given[1])
        if set(image.split(";")).isdisjoint(extensions) or (
            target and all(_split_field(target)[0] not in sample.files for sample in first)
        ):
            raise OcCaMixError(f"Expected {option('columns')} to name extensions, but {found}")
        return image, target
    if not pictures:
        raise OcCaMixError(f"Expected pictures, but {found}{printable(''.join(errors[:1]))}")

    with_pictures = [sample for sample in first if _pictures(sample, suffixes)]
    others = [
        name
        for name in extensions
        if name not in pictures and any(name in sample.files for sample in with_pictures)
    ]
    if "json" in others:
        about = next(_label(sample, "json") for sample in first if "json" in sample.files)
        fields = about.items() if isinstance(about, dict) else []
        names = [f"json.{name}" for name, value in fields if is_class(value)]
        others = [name for name in others if name != "json"] + (names or ["json"])
    usual = [name for name in others if name.rpartition(".")[2] in ("cls", "class", "label")]
    if all(len(_pictures(sample, suffixes)) == 1 for sample in with_pictures):
        if "cls" in extensions:  # WebDataset's name for a class number
            return None, "cls"
        if not others and len(with_pictures) > len(first) / 2:
            return None, None
        if len(others) == 1 and usual:
            return None, others[0]
    raise ask_for_columns(
        f"The samples in {printable(str(root))} can be read in several ways: they have "
        f"{first_few(pictures + others, 12)}.",
        pictures[0],
        next(iter(usual + others), None),
    )
