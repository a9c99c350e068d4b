"""A cache as users see it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from .pixels import ImageLike
from .segment.levels import Aspect
from .source import Source
from .store.reader import CacheReader, OpenCache


class SuperpixelCache(OpenCache):
    """A cache of superpixel maps, open for reading.

    It has one row for each image, and in each row one map for each of `q_values`. It can be
    pickled, and goes on reading the file that it opened even after a build has replaced that file.
    In a notebook it shows a few of its maps.

    Args:
        path: A file that `build_cache` or `occamix-cache build` wrote, or the build's report.

    Example:
        >>> from occamix_cache import SuperpixelCache, build_cache, open_dataset
        >>> photos = open_dataset("sample")
        >>> report = build_cache(photos, "sample.h5", size=32, workers=1, progress=False)
        >>> with SuperpixelCache("sample.h5") as cache:
        ...     cache.find(photos[1][0]), cache.labels("chelsea.png", 50, size=(300, 451)).shape
        (1, (300, 451))
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._reader = CacheReader(path)

    @property
    def path(self) -> Path:
        """The absolute path that was opened."""
        return self._reader.path

    @property
    def size(self) -> int:
        """The side of a square canvas. One that keeps its proportions has about as many pixels."""
        return self._reader.size

    @property
    def aspect(self) -> Aspect:
        """Either "keep", if each canvas has its image's proportions, or "square"."""
        return self._reader.aspect

    @property
    def q_range(self) -> tuple[int, int]:
        """The range of q, the number of superpixels in a view, that the build was asked for."""
        return self._reader.q_range

    @property
    def q_values(self) -> tuple[int, ...]:
        """The q of each stored level, ascending; `(1,)` for a segmenter that takes no q."""
        return self._reader.q_values

    @property
    def segmenter(self) -> str:
        """What made the maps: a built-in name, "masks", a model, or `package.module:function`."""
        return self._reader.settings.segmenter

    @property
    def attention_source(self) -> str | None:
        """The name of the model or function whose attention is stored, or None."""
        return self._reader.settings.attention

    @property
    def source(self) -> Source | None:
        """The dataset's `name`, `root` and `split`, if `open_dataset` can open it."""
        return self._reader.source

    @property
    def keys(self) -> list[str]:
        """Each row's name: its file's path in the dataset, or else its index."""
        return self._reader.keys

    @property
    def classes(self) -> list[str]:
        """The names of the classes, if the dataset has them."""
        return self._reader.classes

    @property
    def targets(self) -> np.ndarray:
        """Each row's class number or -1, `(rows,)`."""
        return self._reader.targets

    @property
    def counts(self) -> np.ndarray:
        """The number of superpixels in each map, `(rows, levels)`."""
        return self._reader.counts

    def __len__(self) -> int:
        return len(self._reader)

    def find(self, image: ImageLike) -> int | None:
        """The first row that has exactly this image's pixels, or None.

        Args:
            image: A Pillow image, an array or a tensor, as the dataset gives it untransformed.
        """
        return self._reader.find(image)

    def labels(
        self, row: int | str, q: int | None = None, size: Sequence[int] | None = None
    ) -> np.ndarray:
        """One image's stored map, as `(height, width)` unsigned labels from 1.

        0 is background. In a cache with attention, labels rise with each segment's mean attention.

        Args:
            row: The row's number, or one of `keys`.
            q: The number of superpixels wanted. The nearest stored level is given. A cache with
                one level needs none.
            size: `(height, width)` to stretch the map to. Default: the image's canvas.
        """
        return self._reader.labels(row, q, size)

    def attention(self, row: int) -> np.ndarray:
        """One image's stored attention: `(16, 16)` bytes that cover the whole image.

        Args:
            row: The row's number.
        """
        return self._reader.attention(row)

    def close(self) -> None:
        """Close the file, as the end of a `with` block does."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        levels = f"{len(self.q_values)} levels from q={self.q_values[0]} to {self.q_values[-1]}"
        if not self._reader.settings.takes_q:
            levels = f"1 level from {self.segmenter}"
        return f"<SuperpixelCache {self.path.name}: {len(self)} images, {self.size} px, {levels}>"

    def _repr_html_(self) -> str:
        from .viz.notebook import cache_html  # only a notebook needs the drawing code

        return cache_html(self._reader)
