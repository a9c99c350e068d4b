"""CIFAR-100 (Krizhevsky 2009), from its pickles."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from .base import Photos, check_split
from .layout import not_found, places

_ALLOWED: dict[str, object] = {
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "_reconstruct": np.empty(0).__reduce__()[0],
}


class PhotoArray(Photos):
    def __init__(
        self,
        pixels: np.ndarray,
        keys: Sequence[str],
        targets: Sequence[int],
        classes: Sequence[str],
    ) -> None:
        super().__init__(keys, targets, classes)
        self.pixels = pixels

    def read(self, index: int) -> Image.Image:
        return Image.fromarray(self.pixels[index])


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.partition(".")[0] == "numpy" and name in _ALLOWED:
            return _ALLOWED[name]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def open_cifar100(root: Path, split: str) -> PhotoArray:
    check_split("CIFAR-100", split, ["train", "test"])
    for folder in places(root, "cifar"):
        if (folder / split).is_file() and (folder / "meta").is_file():
            return _read(folder, split)
    raise not_found(f"cifar-100-python, with the files {split} and meta", root)


def _read(folder: Path, split: str) -> PhotoArray:
    try:
        batch, meta = _unpickle(folder / split), _unpickle(folder / "meta")
        pixels = np.ascontiguousarray(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        keys = [f"{row}/{name}" for row, name in enumerate(batch["filenames"])]  # names repeat
        return PhotoArray(pixels, keys, batch["fine_labels"], meta["fine_label_names"])
    except Exception as error:  # a damaged pickle raises many kinds
        raise OcCaMixError(
            f"Expected CIFAR-100's {split} and meta in {folder}, but could not read them: "
            f"{error!r}. Restore them from cifar-100-python.tar.gz."
        ) from error


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()
