"""The datasets known by name: their readers, their downloads and the paper's settings."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import OcCaMixError
from ..source import Source
from . import download as downloads
from .base import Photos
from .bundled import open_sample
from .cifar import open_cifar100
from .cub import open_cub
from .dogs import open_dogs
from .download import Archive
from .factory import open_factory
from .folder import open_folder
from .layout import DatasetNotFoundError
from .voc import open_voc2005


class Preset(NamedTuple):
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
    transform: Callable[[Any], Any] | None = None,
    value_range: tuple[float, float] | None = None,
) -> Any:
    """Open a dataset by name: map-style, yielding `(RGB Pillow image, int)`, with `classes`.

    `root` is the dataset's folder or its parent. `name` may also be `package.module:factory`,
    which gives whatever that function returns.
    """
    folder = Path(os.path.abspath(Path(root).expanduser()))
    if ":" in name:
        if transform is not None:
            raise OcCaMixError(f"transform= is for the built-in datasets; set it in {name}.")
        return open_factory(name, folder, split)
    if name not in READERS:
        raise OcCaMixError(
            f"Expected a dataset's name ({', '.join(READERS)}) or package.module:factory, but "
            f"found {name!r}. For a folder of pictures, use --dataset folder --root FOLDER."
        )
    try:
        photos = READERS[name](folder, split)
    except DatasetNotFoundError as error:
        if not download:
            raise
        if name not in ARCHIVES:
            raise OcCaMixError(f"{error} There is no download for {name}.") from None
        downloads.download(ARCHIVES[name], folder)
        photos = READERS[name](folder, split)
    photos.source, photos.transform = (
        Source(name, str(folder), split, value_range and list(value_range)),
        transform,
    )
    return photos


def preset_for(source: Source | None) -> Preset:
    return PRESETS.get(source.name, Preset()) if source else Preset()


def open_source(
    source: Source | None, root: str | os.PathLike[str] | None = None, *, fingerprints: Any = None
) -> Any:
    """Open the dataset that a cache remembers, under `root` if it has moved.

    Only the built-in readers are used: nothing that a file names is ever imported.
    """
    if source is None or source.name not in READERS:
        raise OcCaMixError(
            "This cache was built from a dataset that it cannot open by itself. Name it with "
            "--dataset, or in Python pass dataset=."
        )
    return open_dataset(source.name, source.root if root is None else root, source.split)
