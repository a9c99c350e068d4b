"""What every built-in reader returns."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from PIL import Image

from ..errors import MissingSplitError, OcCaMixError, UnreadableImageError
from ..options import option
from ..pixels import ValueRange, finite_range
from ..source import Source
from ..text import printable
from .decode import DeepValues, PictureFile, read_deep_values, read_picture

_SURVEYED = 32  # files
_NARROW = 1 / 4  # of the type's range: what 14 bits fill of 16
_FLAT = 1 / 32  # of the type's range: eight greys


class Photos:
    """A map-style dataset of `(RGB Pillow image, class number)`, with a name for each image."""

    def __init__(self, keys: Sequence[str], targets: Sequence[int], classes: Sequence[str]) -> None:
        self.keys, self.targets, self.classes = keys, targets, list(classes)
        self.source: Source | None = None
        self.transform: Callable[[Image.Image], object] | None = None
        self.passed_over: list[str] = []  # files that may be pictures, but that Pillow cannot read
        self.faults: dict[int, str] = {}  # why a row cannot be used, such as a missing label
        self.blocks: Sequence[int] = ()  # where each run begins that one worker should read whole

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Any, int]:  # the image is what the transform gives
        if self.faults and index in self.faults:
            raise UnreadableImageError(printable(self.faults[index]))
        image = self.read(index)
        return image if self.transform is None else self.transform(image), self.targets[index]

    def read(self, index: int) -> Image.Image:
        raise NotImplementedError


class PhotoFiles(Photos):
    """Photographs whose keys are their paths under `folder`. A subclass may keep them elsewhere."""

    upright = True  # turn a picture by its EXIF orientation
    on_white = True  # blend transparency with white, and do not just drop it

    def __init__(
        self, folder: Path, keys: Sequence[str], targets: Sequence[int], classes: Sequence[str]
    ) -> None:
        super().__init__(keys, targets, classes)
        self.folder = folder
        self.value_range: ValueRange | None = None
        self._has_warned = False

    def read(self, index: int) -> Image.Image:
        return read_picture(
            self.file(index),
            self.value_range,
            self._type_range,
            upright=self.upright,
            on_white=self.on_white,
        )

    def file(self, index: int) -> PictureFile:
        return self.folder / self.keys[index]

    def _type_range(self, deep: DeepValues, path: PictureFile) -> ValueRange:
        """The type's range, unless it has none or it does not fit the dataset's pictures."""
        own = finite_range(deep.values)
        ranges = self._surveyed_ranges.get(deep.type_range) or [own]
        found = min(low for low, _ in [own, *ranges]), max(high for _, high in [own, *ranges])
        if deep.type_range is None:
            raise self._ask_for_range(found, "a signed or 32-bit type has no black and white")
        black, white = deep.type_range
        if found[0] < black or found[1] > white:
            raise self._ask_for_range(found, f"floats are expected from {black} to {white}")
        if median_low(high - low for low, high in ranges) <= _NARROW * (white - black):
            fault = f"most would come out flat on their type's scale of {black} to {white}"
            raise self._ask_for_range(found, fault)
        if 0 < own[1] - own[0] <= _FLAT * (white - black) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{printable(str(path))} comes out flat: it has values from {own[0]:g} to "
                f"{own[1]:g}, on the dataset's scale of {black} to {white}. Others may too. "
                f"{option('value_range')} sets another scale.",
                stacklevel=2,
            )
        return black, white

    def _ask_for_range(self, found: ValueRange, fault: str) -> OcCaMixError:
        low, high = (float(f"{value:.7g}") if value % 1 else int(value) for value in found)
        suggested = low, high if high > low else low + 1
        if isinstance(high, int) and 0 <= low < high / 8:  # a sensor's depth, which fits any split
            suggested = 0, 2 ** high.bit_length() - 1
        return OcCaMixError(
            f"Found values from {low} to {high} in a sample of the deep pictures in "
            f"{printable(str(self.folder))}, but {fault}. Give the values that are black and white "
            f"in all of the dataset's splits, as in {option('value_range', suggested)}."
        )

    @cached_property
    def _surveyed_ranges(self) -> dict[ValueRange | None, list[ValueRange]]:
        """For each deep type's range, the values found in files from across the dataset."""
        ranges: dict[ValueRange | None, list[ValueRange]] = {}
        for index in spread(len(self), _SURVEYED):
            with contextlib.suppress(UnreadableImageError):
                if index not in self.faults and (deep := read_deep_values(self.file(index))):
                    ranges.setdefault(deep.type_range, []).append(finite_range(deep.values))
        return ranges


def spread(count: int, most: int) -> list[int]:
    """Up to `most` indices below `count`, evenly spaced, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def distinct_keys(names: Sequence[str], prefix: Callable[[int], object]) -> list[str]:
    """The names, with `prefix(index)/` before each one that repeats."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{prefix(i)}/{name}" for i, name in enumerate(names)]


def check_split(dataset: str, split: str, splits: Sequence[str]) -> None:
    if split not in splits:
        raise MissingSplitError(
            f"Expected {option('split')} to name a split of {dataset} "
            f"({printable(', '.join(splits))}), but found {split!r}."
        )
