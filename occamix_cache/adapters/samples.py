"""One way to read anybody's dataset: untransformed images, targets and names."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import check_size, to_rgb
from ..readers.base import Photos
from ..source import Source
from ..text import first_few, printable
from .takeover import ImageAwaitingTransform, take_over

NO_TARGET = -1
_IMAGE_COLUMNS = ("image", "img", "pixel_values")
_TARGET_COLUMNS = ("label", "labels", "target", "fine_label", "class")


class Samples:
    """Yields `(image, target, the transforms that the dataset would have run)`."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, str | os.PathLike) or not (
            hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        ):
            raise OcCaMixError(
                f"Expected a map-style dataset, with len() and indexing, but found "
                f"{type(dataset).__name__}. For a folder, use open_dataset('folder', root)."
            )
        if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
            raise OcCaMixError(
                f"Expected one dataset, but found a dict of {first_few(list(dataset))}. Choose one."
            )
        if not len(dataset):
            raise OcCaMixError("Expected a dataset with images in it, but found an empty one.")
        self.dataset = take_over(dataset)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any, tuple[Any, ...]]:
        row = self.dataset[index]
        if isinstance(row, tuple | list):
            image, target = row[0], row[1] if len(row) > 1 else NO_TARGET
        elif isinstance(row, Mapping):
            image, target = _from_columns(row)
        else:
            image, target = row, NO_TARGET
        if isinstance(image, ImageAwaitingTransform):
            return image.image, target, image.transforms
        return image, target, ()

    def decode(self, index: int) -> tuple[Image.Image, int]:
        """An image in RGB with its class number, or `UnreadableImageError`."""
        try:
            image, target, _ = self[index]
            if isinstance(image, Image.Image):
                check_size(image)
                image.load()
        except OcCaMixError:
            raise
        except Exception as error:  # the user's dataset may raise anything
            name = printable(self.key(index))
            raise UnreadableImageError(f"Cannot read image {name}: {error!r}") from error
        try:
            return to_rgb(image), int(np.int64(target.__index__()))
        except (AttributeError, TypeError, OverflowError):
            return to_rgb(image), NO_TARGET

    def spread(self, most: int, count: int | None = None) -> Iterator[tuple[int, Image.Image]]:
        """The readable ones of up to `most` images, taken evenly from the first `count`."""
        for index in spread(count or len(self), most):
            with contextlib.suppress(UnreadableImageError):
                yield index, self.decode(index)[0]

    def key(self, index: int) -> str:
        """The image's file name where the dataset has one, or else its index."""
        dataset = self.dataset
        while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
            dataset, index = dataset.dataset, int(dataset.indices[index])
        if isinstance(dataset, Photos):
            return dataset.keys[index]
        if _is_image_folder(dataset):
            return str(dataset.samples[index][0]).removeprefix(str(dataset.root)).lstrip(os.sep)
        return str(index)

    @property
    def classes(self) -> list[str]:
        return [str(name) for name in getattr(self._innermost, "classes", None) or ()]

    @property
    def source(self) -> Source | None:
        """How `open_dataset` can find these images again, if it can."""
        dataset = self._innermost
        if _is_image_folder(dataset):
            return Source("folder", os.path.abspath(dataset.root), "train")
        return dataset.source if isinstance(dataset, Photos) else None

    @property
    def _innermost(self) -> Any:
        dataset = self.dataset
        while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
            dataset = dataset.dataset
        return dataset


def spread(count: int, most: int) -> list[int]:
    """Up to `most` indices below `count`, evenly spaced, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _is_image_folder(dataset: Any) -> bool:
    return any(kind.__name__ == "DatasetFolder" for kind in type(dataset).__mro__)


def _from_columns(row: Mapping[str, Any]) -> tuple[Any, Any]:
    if "pixel_values" in row and ("image" in row or "img" in row):
        raise OcCaMixError(
            "The dataset adds pixel_values with a transform of its own, which cannot be followed. "
            "Pass dataset.with_format(None), and give the steps to SuperpixelDataset as transform=."
        )
    images = [name for name in _IMAGE_COLUMNS if name in row][:1] or [
        name for name, value in row.items() if isinstance(value, Image.Image)
    ]
    targets = [name for name in _TARGET_COLUMNS if name in row][:1] or [
        name for name, value in row.items() if isinstance(value, int)
    ]
    if len(images) != 1 or len(targets) > 1:
        raise OcCaMixError(
            f"Expected rows with an 'image' and a 'label', but found {first_few(list(row), 10)}. "
            "Rename the two columns, for example with dataset.rename_column."
        )
    return row[images[0]], row[targets[0]] if targets else NO_TARGET
