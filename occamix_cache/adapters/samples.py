"""One way to read anybody's dataset: untransformed images, targets and names."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from PIL import Image

from ..errors import OcCaMixError, UnreadableImageError
from ..pixels import ImageLike, check_size, to_rgb
from ..readers.base import Photos
from ..readers.base import spread as spread
from ..source import Source
from ..text import first_few, printable
from .deferred import DeferredImage, defer_transforms
from .protocols import Columns, MapDataset, Transform
from .rows import RowReader, checked_columns, class_number, training_target

if TYPE_CHECKING:
    from torchvision.datasets import DatasetFolder


class Samples:
    """Yields `(image, target, the transforms that the dataset would have run)`.

    It reads the dataset live, so a transform or a subset that is changed later takes effect.
    Indexing is for training, and refuses a row whose target is in doubt or is a mask. `decode` is
    for building, and needs only the image.
    """

    def __init__(self, dataset: MapDataset, columns: Columns | None = None) -> None:
        _check_is_map_style(dataset)
        self.dataset, self.columns = dataset, checked_columns(columns)
        self._rows = defer_transforms(dataset)
        self._for_training = RowReader(self.columns, strict=True)
        self._for_building = RowReader(self.columns, strict=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_rows": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._rows = defer_transforms(self.dataset)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[ImageLike, object, tuple[Transform, ...]]:
        image, target = self._for_training(self._rows[index])
        if type(target) is not int:
            target = training_target(target)
        if type(image) is DeferredImage:
            return image.image, target, image.transforms  # type: ignore[return-value]
        return image, target, ()  # type: ignore[return-value]

    def check_rows(self) -> None:
        """Refuse or warn of the first row now, and not in each of a loader's workers."""
        with contextlib.suppress(UnreadableImageError, OSError):
            self[0]

    def read(self, index: int) -> tuple[ImageLike, object, tuple[Transform, ...]]:
        """As indexing does, for any row that has an image. The target may be -1."""
        image, target = self._for_building(self._rows[index])
        if isinstance(image, DeferredImage):
            return cast(ImageLike, image.image), target, image.transforms
        return cast(ImageLike, image), target, ()

    def decode(self, index: int) -> tuple[Image.Image, int]:
        """An image in RGB with its class number or -1, or `UnreadableImageError`."""
        try:
            image, target, _ = self.read(index)
            if isinstance(image, Image.Image):
                check_size(image)
                image.load()
        except OcCaMixError:
            raise
        except Exception as error:  # the user's dataset may raise anything
            name = printable(self.key(index))
            raise UnreadableImageError(f"Cannot read image {name}: {error!r}") from error
        return to_rgb(image), class_number(target)

    def spread(self, most: int, count: int | None = None) -> Iterator[tuple[int, Image.Image]]:
        """The readable ones of up to `most` images, taken evenly from the first `count`."""
        for index in spread(count or len(self), most):
            with contextlib.suppress(UnreadableImageError):
                yield index, self.decode(index)[0]

    def key(self, index: int) -> str:
        """The image's file name where the dataset has one, or else its index."""
        *subsets, dataset = self._layers()
        for subset in subsets:
            index = int(vars(subset)["indices"][index])
        if isinstance(dataset, Photos):
            return dataset.keys[index]
        if folder := _as_image_folder(dataset):
            path = str(folder.samples[index][0]).removeprefix(str(folder.root))
            return path.replace(os.sep, "/").lstrip("/")
        return str(index)

    @property
    def classes(self) -> list[str]:
        names = getattr(self._layers()[-1], "classes", None)
        return [str(name) for name in names] if hasattr(names, "__iter__") else []  # type: ignore[union-attr]

    @property
    def source(self) -> Source | None:
        """How `open_source` can find these images again, if it can."""
        dataset = self._layers()[-1]
        if folder := _as_image_folder(dataset):
            return Source("folder", os.path.abspath(folder.root), "train", image_folder=True)
        return dataset.source if isinstance(dataset, Photos) else None

    @property
    def passed_over(self) -> list[str]:
        """The files that a built-in reader left out, as Pillow does not know their suffixes."""
        dataset = self._layers()[-1]
        return dataset.passed_over if isinstance(dataset, Photos) else []

    def _layers(self) -> list[MapDataset]:
        """Any nested `Subset`s from the outside in, and then the dataset that they select from."""
        layers = [self.dataset]
        while {"indices", "dataset"} <= getattr(layers[-1], "__dict__", {}).keys():
            layers.append(vars(layers[-1])["dataset"])
        return layers


def _check_is_map_style(dataset: MapDataset) -> None:
    if isinstance(dataset, str | os.PathLike):
        raise OcCaMixError(
            f"Expected a map-style dataset, but found the path {printable(str(dataset))}. For a "
            "folder, use open_dataset('folder', root)."
        )
    kind = type(dataset)
    is_stream = any(base.__name__ == "IterableDataset" for base in kind.__mro__)
    if is_stream or not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        raise OcCaMixError(
            f"Expected a map-style dataset, with len() and indexing, but found {kind.__name__}. "
            "Build the cache from a map-style copy of a stream's images, and train by mapping a "
            "SuperpixelTransform over the stream."
        )
    if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
        raise OcCaMixError(
            f"Expected one dataset, but found a dict of {first_few(list(dataset))}. Choose one."
        )
    if not len(dataset):
        raise OcCaMixError("Expected a dataset with images in it, but found an empty one.")


def _as_image_folder(dataset: MapDataset) -> "DatasetFolder | None":
    """The dataset if it is torchvision's `DatasetFolder`, judged without importing torch."""
    is_one = any(kind.__name__ == "DatasetFolder" for kind in type(dataset).__mro__)
    return cast("DatasetFolder", dataset) if is_one else None
