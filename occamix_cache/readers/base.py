"""What every built-in reader returns, and how a picture file is read."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import check_size, to_rgb
from ..source import Source
from ..text import printable


class Photos:
    """A map-style dataset of `(RGB Pillow image, class number)`, with a name for each image."""

    source: Source | None = None
    transform: Callable[[Any], Any] | None = None

    def __init__(self, keys: Sequence[str], targets: Sequence[int], classes: Sequence[str]) -> None:
        self.keys, self.targets, self.classes = keys, targets, list(classes)
        self.passed_over: list[str] = []

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self.read(index)
        return image if self.transform is None else self.transform(image), self.targets[index]

    def read(self, index: int) -> Image.Image:
        raise NotImplementedError


class PhotoFiles(Photos):
    """Photographs whose keys are their paths under `folder`."""

    def __init__(
        self, folder: Path, keys: Sequence[str], targets: Sequence[int], classes: Sequence[str]
    ) -> None:
        super().__init__(keys, targets, classes)
        self.folder = folder

    def read(self, index: int) -> Image.Image:
        return read_picture(self.folder / self.keys[index])


def read_picture(path: Path) -> Image.Image:
    """The whole picture, upright and in RGB."""
    try:
        with Image.open(path) as image:
            check_size(image)
            ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableImageError(f"Cannot read {printable(str(path))}: {error}") from error


def check_split(dataset: str, split: str, splits: Sequence[str]) -> None:
    if split not in splits:
        raise OcCaMixError(
            f"Expected a split of {dataset} ({', '.join(splits)}), but found {split!r}."
        )
