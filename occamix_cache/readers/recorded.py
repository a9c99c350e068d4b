"""Read a folder with the pixels that a cache of it was built from."""

import contextlib

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from ..pixels import fingerprint
from .base import PhotoFiles
from .decode import read_as_image_folder


class RecordedFiles(PhotoFiles):
    """Each file as `ImageFolder` or as our reader decodes it.

    A cache may not say which, so where its fingerprints are given, they decide.
    """

    def __init__(
        self, photos: PhotoFiles, image_folder: bool, fingerprints: np.ndarray | None
    ) -> None:
        vars(self).update(vars(photos))
        self.image_folder = image_folder
        self.fingerprints = None if fingerprints is None else np.sort(fingerprints)

    def read(self, index: int) -> Image.Image:
        if self.fingerprints is None:
            return self._read(index, self.image_folder)
        for as_image_folder in self.image_folder, not self.image_folder:
            with contextlib.suppress(OcCaMixError):  # such as a request for a value range
                image = self._read(index, as_image_folder)
                wanted = np.uint64(fingerprint(image))
                if wanted in self.fingerprints[self.fingerprints.searchsorted(wanted) :][:1]:
                    return image
        return self._read(index, as_image_folder=True)  # in neither form is it in the cache

    def _read(self, index: int, as_image_folder: bool) -> Image.Image:
        if as_image_folder:
            return read_as_image_folder(self.folder / self.keys[index])
        return super().read(index)
