"""The datasets known by name: their readers, their downloads and the paper's settings."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from ..options import option
from ..pixels import ValueRange
from ..source import Source
from . import download as downloads
from .base import PhotoFiles, Photos
from .bundled import open_sample
from .cifar import open_cifar100
from .columns import Columns, checked_columns
from .cub import open_cub
from .dogs import open_dogs
from .download import Archive
from .factory import open_factory
from .folder import open_folder
from .layout import DatasetNotFoundError
from .recorded import RecordedFiles
from .shards import open_shards
from .split_files import files_at
from .splits import NO_SPLITS, AmbiguousLayoutError
from .table import open_table
from .voc import open_voc2005


class Preset(NamedTuple):
    """The paper's settings for a dataset."""

    q_range: tuple[int, int] = (30, 100)
    top_n: int = 9
    size: int | None = None  # None: the images' own, up to 256
    min_crop: float = 0.08  # torchvision's default for RandomResizedCrop


_CROP_224 = (224 / 256) ** 2
PRESETS = {
    "cub": Preset((30, 100), 9, 256, _CROP_224),
    "dogs": Preset((50, 95), 12, 256),
    "cifar100": Preset((15, 50), 3, 32, 1.0),
    "cifar100-224": Preset((25, 75), 6, 256, _CROP_224),
    "voc2005": Preset((30, 60), 6, 256, _CROP_224),
}

READERS: dict[str, Callable[[Path, str], Photos]] = {
    "cub": open_cub,
    "dogs": open_dogs,
    "cifar100": open_cifar100,
    "cifar100-224": open_cifar100,
    "voc2005": open_voc2005,
    "folder": open_folder,
    "sample": open_sample,
}
NAMES = (*READERS, "table", "shards")

_CUB = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
_DOGS = "http://vision.stanford.edu/aditya86/ImageNetDogs"
_CIFAR = Archive(
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"
)
ARCHIVES = {
    "cub": (Archive(_CUB, "97eceeb196236b17998738112f37df78"),),
    "dogs": (
        Archive(f"{_DOGS}/images.tar", "1bb1f2a596ae7057f99d7d75860002ef", "stanford_dogs"),
        Archive(f"{_DOGS}/lists.tar", "edbb9f16854ec66506b5f09b583e0656", "stanford_dogs"),
    ),
    "cifar100": (_CIFAR,),
    "cifar100-224": (_CIFAR,),
}


def open_dataset(
    name: str,
    root: str | os.PathLike[str] = "data",
    split: str = "train",
    *,
    download: bool = False,
    transform: Callable[[Image.Image], object] | None = None,
    value_range: tuple[float, float] | None = None,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
) -> Photos:
    """Open a dataset by name.

    Args:
        name: "cub", "dogs", "cifar100", "cifar100-224" or "voc2005"; "folder", "table" or "shards"
            for your own pictures; or "sample" for ten that need no files.
            "package.module:factory" gives whatever that function returns.
        root: The dataset's folder. The named datasets are also found from its parent. For a table
            or shards, also one file, or a pattern such as "data/train-*.tar".
        split: Such as "train" or "test". "none" reads all that `root` holds, and says that a
            folder's subfolders are classes, whatever they are called.
        download: Fetch CUB, Dogs or CIFAR-100 if it is missing.
        transform: Is run on each image as it is read.
        value_range: The stored values that become black and white, in files with more than 8 bits
            a channel. Default: 0 to 65535 for 16 bits, and 0 to 1 for floats. Where that does not
            fit the pictures, reading one raises an error that gives the range found.
        columns: The image's and the target's column of a table, or their extensions in shards,
            such as `("path", "breed")` or `("jpg", "json.label")`. The target may be None.
            Default: the only reading that fits.
        images: The folder that a table's paths start from. Default: the table's own.

    Returns:
        A map-style dataset of `(RGB Pillow image, class number)`, with `classes`, and with
        each image's name in `keys` and class number in `targets`.

    Example:
        >>> from occamix_cache import open_dataset
        >>> photos = open_dataset("sample")
        >>> image, target = photos[1]
        >>> image.size, photos.classes[target]
        ((451, 300), 'chelsea')
    """
    folder, columns = _absolute(root), checked_columns(columns)
    start = None if images is None else _absolute(images)
    if start and name != "table":
        raise OcCaMixError(f"{option('images')} is for a table of paths, not {name}.")
    if columns and name not in ("table", "shards"):
        raise OcCaMixError(f"{option('columns')} is for a table or shards here, not {name}.")
    if ":" in name:
        for parameter, value in ("transform", transform), ("value_range", value_range):
            if value is not None:
                raise OcCaMixError(f"{option(parameter)} is for the built-in datasets, not {name}.")
        return open_factory(name, folder, split)
    if name not in NAMES:
        raise OcCaMixError(
            f"Expected a dataset's name ({', '.join(NAMES)}) or package.module:factory, but "
            f"found {name!r}. For a folder of pictures, the name is folder, with {option('root')}."
        )
    scale = None if value_range is None else _checked_value_range(value_range)
    photos: Photos
    try:
        if name == "table":
            photos = open_table(folder, split, columns, start)
        elif name == "shards":
            photos = open_shards(folder, split, columns)
        else:
            photos = READERS[name](folder, split)
    except DatasetNotFoundError as error:
        if name in ARCHIVES and not download:
            advice = (
                f"Or fetch it with {option('download', True)}, which build and open_dataset take."
            )
            raise DatasetNotFoundError(f"{error} {advice}") from error
        if not download:
            raise
        if name not in ARCHIVES:
            raise OcCaMixError(f"{error} There is no download for {name}.") from None
        photos = _download_and_read(name, folder, split)
    if isinstance(photos, PhotoFiles):
        photos.value_range = scale
    photos.source = Source(
        name,
        str(folder),
        split,
        value_range=list(scale) if scale else None,
        columns=list(columns) if columns else None,
        images=str(start) if start else None,
    )
    photos.transform = transform
    return photos


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))


def _download_and_read(name: str, root: Path, split: str) -> Photos:
    downloads.download(ARCHIVES[name], root)
    try:
        return READERS[name](root, split)
    except DatasetNotFoundError:
        raise OcCaMixError(
            f"{name} was downloaded, but an incomplete copy in {root} is in its way. Remove that "
            "copy's folder, and try again."
        ) from None


def _checked_value_range(value_range: Sequence[float]) -> ValueRange:
    with contextlib.suppress(TypeError, ValueError):
        low, high = map(float, value_range)
        if -math.inf < low < high < math.inf:
            return low, high
    raise OcCaMixError(
        f"Expected a low and then a higher number, as in {option('value_range', (0, 4095))}, but "
        f"found {value_range!r}."
    )


def preset_for(source: Source | None) -> Preset:
    return PRESETS.get(source.name, Preset()) if source else Preset()


def open_source(
    source: Source | None,
    root: str | os.PathLike[str] | None = None,
    *,
    fingerprints: np.ndarray | None = None,
) -> Photos:
    """Open the dataset that a cache remembers, with the pixels that it was built from.

    Only the built-in readers are used: nothing that a file names is ever imported.

    Args:
        source: A cache's `source`.
        root: Where the dataset is, if it has moved.
        fingerprints: The cache's table of them, `(rows,)`. A cache in format 1 does not record
            that it was built from an `ImageFolder`, which ignores EXIF rotation. With these, such
            photographs are still given as they were read then.

    Example:
        >>> from occamix_cache import SuperpixelCache, build_cache, open_dataset, open_source
        >>> report = build_cache(open_dataset("sample"), "one.h5", limit=1, workers=1)
        >>> with SuperpixelCache(report) as cache:
        ...     cache.find(open_source(cache.source)[0][0])
        0
    """
    if source is None or source.name not in NAMES:
        raise OcCaMixError(
            "This cache was built from a dataset that it cannot open by itself. Name it with "
            f"{option('dataset')}."
        )
    root, images = (source.root, source.images) if root is None else _moved(source, _absolute(root))
    columns = checked_columns(source.columns)
    scale = _checked_value_range(source.value_range) if source.value_range else None
    split = NO_SPLITS if source.image_folder else source.split
    try:
        photos = open_dataset(
            source.name, root, split, value_range=scale, columns=columns, images=images
        )
    except AmbiguousLayoutError:  # a format 1 cache has such a root's folders as its classes
        photos = open_dataset(source.name, root, NO_SPLITS, value_range=scale)
    except DatasetNotFoundError as error:
        raise error.__cause__ or error from None  # without the advice to download
    if source.name == "folder" and (source.image_folder or fingerprints is not None):
        assert isinstance(photos, PhotoFiles) and photos.source
        photos.source = source._replace(root=photos.source.root)
        return RecordedFiles(photos, source.image_folder, fingerprints)
    return photos


def _moved(source: Source, root: Path) -> tuple[str, str | None]:
    """The root and the folder of images, for a dataset that is now at `root`."""
    old = Path(source.root)
    if source.name in ("table", "shards") and files_at(root / old.name):
        root /= old.name  # the folder was given for what was a file or a pattern
    if source.images:
        with contextlib.suppress(ValueError):  # on Windows, they are on different drives
            images = os.path.normpath(root / os.path.relpath(source.images, old))
            if os.path.isdir(images):
                return str(root), images
    return str(root), source.images
