"""One way to read anybody's dataset: untransformed images, targets and names."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sized
from functools import cached_property
from typing import TYPE_CHECKING, cast

from PIL import Image

from ..errors import OcCaMixError, UnreadableImageError
from ..follow.run import Follower, own_transforms
from ..pixels import ImageLike, check_size, to_rgb
from ..readers.base import Photos
from ..readers.base import spread as spread
from ..readers.columns import checked_columns
from ..readers.frames import as_photos
from ..source import Source
from ..text import first_few, printable
from .isolation import private_copy, seeded, with_transform
from .protocols import Columns, MapDataset, Transform
from .rows import RowReader, class_number

if TYPE_CHECKING:
    from torchvision.datasets import DatasetFolder


_PROBES = 8
_LIBRARIES = ("builtins", "occamix_cache.readers.", "torchvision.datasets.")


class Samples:
    """A dataset's rows, for training and for building.

    Training reads the dataset itself, as a loader would. Everything else reads a private copy, so
    that no file is opened in the user's object and no row is remembered there.
    """

    def __init__(self, dataset: MapDataset, columns: Columns | None = None) -> None:
        if (photos := as_photos(dataset, columns)) is not None:
            dataset, columns = photos, None
        _check_is_map_style(dataset)
        self.dataset, self.columns = dataset, checked_columns(columns)
        self._for_training = RowReader(self.columns, strict=True)
        self._for_building = RowReader(self.columns, strict=False)
        self._is_library = _is_library(dataset)
        self._users_process, self._reads = os.getpid(), 0

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_copy", "_bare")}

    @cached_property
    def _copy(self) -> MapDataset:
        return private_copy(self.dataset)

    @cached_property
    def _bare(self) -> MapDataset:
        return with_transform(self.dataset, None)

    def __len__(self) -> int:
        return len(self.dataset)

    def training_row(self, index: int, follower: Follower) -> tuple[ImageLike, object]:
        """The dataset's own image and target. A target in doubt, or a mask, is refused."""
        inner = self._layers()[-1]
        if self._is_library and not (own_transforms(inner) or hasattr(inner, "datasets")):
            return self._for_training(self.dataset[index])  # there is nothing to follow
        return self._for_training(follower.read_row(self.dataset, index))

    def read(
        self, index: int, *, strict: bool = False
    ) -> tuple[ImageLike, object, tuple[Transform, ...]]:
        """A row's image before any transform, its target or -1, and the transforms that ran.

        `strict` refuses the rows that training would.
        """
        follower = Follower()
        if os.getpid() != self._users_process:  # a worker, which was sent a copy
            row = follower.read_row(self.dataset, index)
        else:
            self._reads += 1
            with seeded(self._reads):
                row = follower.read_row(self._copy, index)
        try:
            image, target = (self._for_training if strict else self._for_building)(row)
            return follower.source_of(image), target, tuple(follower.transforms)
        finally:
            follower.restore_source()  # whose pixels the copy may share with the user's dataset

    def decode(self, index: int) -> tuple[Image.Image, int]:
        """An image in RGB with its class number or -1, or `UnreadableImageError`."""
        try:
            row = self._for_building(self._bare[index]) if self._is_library else self.read(index)
            image, target = row[:2]
            check_size(image)
            if isinstance(image, Image.Image):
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
        dataset, inner = self._layers()[-1], self._inner_index(index)
        if isinstance(dataset, Photos):
            return dataset.keys[inner]
        if self._has_files:
            folder = cast("DatasetFolder", dataset)
            path = str(folder.samples[inner][0]).removeprefix(str(folder.root))
            return path.replace(os.sep, "/").lstrip("/")
        return str(inner)

    @property
    def classes(self) -> list[str]:
        dataset = self._layers()[-1]
        names = getattr(dataset, "classes", None)
        features = getattr(dataset, "features", None)
        if isinstance(features, Mapping) and type(features).__module__.startswith("datasets."):
            target = self._for_building.columns_of(tuple(features))[1]
            names = getattr(features.get(target), "names", names)
        return [str(name) for name in names] if hasattr(names, "__iter__") else []  # type: ignore[union-attr]

    @property
    def source(self) -> Source | None:
        """How `open_source` can find these images again, if it can."""
        dataset = self._layers()[-1]
        if self._has_files:
            root = os.path.abspath(cast("DatasetFolder", dataset).root)
            return Source("folder", root, "train", image_folder=True)
        return dataset.source if isinstance(dataset, Photos) else None

    @property
    def passed_over(self) -> list[str]:
        """The files that a built-in reader left out, as Pillow does not know their suffixes."""
        dataset = self._layers()[-1]
        return dataset.passed_over if isinstance(dataset, Photos) else []

    @cached_property
    def _has_files(self) -> bool:
        """Whether the dataset is torchvision's `DatasetFolder`, with its files as rows in turn."""
        folder = cast("DatasetFolder", self._layers()[-1])
        if not any(kind.__name__ == "DatasetFolder" for kind in type(folder).__mro__):
            return False
        if _is_library(folder):
            return True
        if len(getattr(folder, "samples", ())) != len(folder):
            return False
        for index in spread(len(self), _PROBES):  # a subclass may serve them in another order
            path, label = folder.samples[self._inner_index(index)][:2]
            with contextlib.suppress(Exception):  # an unreadable row is reported later
                image, target, _ = self.read(index)
                is_file = to_rgb(image).tobytes() == to_rgb(folder.loader(path)).tobytes()
                if not is_file and class_number(target) != label:
                    return False
        return True

    def _inner_index(self, index: int) -> int:
        for subset in self._layers()[:-1]:
            index = int(vars(subset)["indices"][index])
        return index

    def _layers(self) -> list[MapDataset]:
        """Any nested `Subset`s from the outside in, and then the dataset that they select from."""
        layers = [self.dataset]
        while _is_subset(layers[-1]):
            layers.append(vars(layers[-1])["dataset"])
        return layers


def _check_is_map_style(dataset: MapDataset) -> None:
    if isinstance(dataset, str | os.PathLike):
        path = os.fspath(dataset)
        reader = "shards" if ".tar" in path else "table" if os.path.isfile(path) else "folder"
        raise OcCaMixError(
            f"Expected a map-style dataset, but found a path. Open it with "
            f"open_dataset({reader!r}, {path!r})."
        )
    kind = type(dataset)
    is_stream = any(base.__name__ == "IterableDataset" for base in kind.__mro__)
    if is_stream or not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        raise OcCaMixError(
            f"Expected a map-style dataset, with len() and indexing, but found {kind.__name__}. "
            "Build the cache from a map-style dataset of the same files, such as "
            "open_dataset('shards', root), and train by mapping a SuperpixelTransform over the "
            "stream."
        )
    if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
        raise OcCaMixError(
            f"Expected one dataset, but found a dict of {first_few(list(dataset))}. Choose one."
        )
    if not len(dataset):
        raise OcCaMixError("Expected a dataset with images in it, but found an empty one.")


def _is_library(dataset: MapDataset) -> bool:
    """Whether rows come from code that is known to do no more than read an image and transform it.

    Such a dataset gives the same images with its transform taken away, and far more quickly.
    """
    module = getattr(type(dataset).__getitem__, "__module__", "builtins")
    if module == "torch.utils.data.dataset":
        state = vars(dataset)
        parts = [state["dataset"]] if "indices" in state else state.get("datasets")
        return isinstance(parts, list) and all(map(_is_library, parts))
    return module.startswith(_LIBRARIES)


def _is_subset(dataset: MapDataset) -> bool:
    """Whether it holds another dataset, and an index into that for each of its own rows."""
    state = getattr(dataset, "__dict__", {})
    indices = state.get("indices")
    if "dataset" not in state or not isinstance(indices, Sized) or isinstance(indices, Mapping):
        return False
    return len(indices) == len(dataset)
