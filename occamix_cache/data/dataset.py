"""The wrapper that gives each view of a dataset its superpixels."""

import contextlib
import copy
from collections.abc import Iterable
from typing import Any, Literal

from torch.utils.data import Dataset

from ..adapters.isolation import with_transform
from ..adapters.protocols import Columns, MapDataset, Transform
from ..adapters.samples import Samples
from ..errors import OcCaMixError, UnreadableImageError
from ..follow.run import Follower
from ..pixels import fingerprint
from ..store.reader import CacheLike, CacheReader
from .batch import Sample
from .transform import SuperpixelTransform

_PROBES = 64
_OF_THE_TRANSFORM = ("cache", "colour_only", "hit_rate", "hits", "misses", "on_miss", "q_range")


class SuperpixelDataset(Dataset[Sample]):
    """Wrap a dataset so that it yields `Sample(image, target, superpixels, q)`.

    `image` is what the transform gives, and `superpixels` is `(H, W)` int16, numbered from 1 with
    0 for padding. The dataset's own attributes, such as `targets`, can be read and set here.

    Args:
        dataset: Any map-style dataset. It is indexed as a loader would index it, and the
            transform that it runs is followed.
        cache: A `SuperpixelCache` or its path. None segments every view live.
        transform: Runs after the dataset's own, if that is a different one.
        columns: The keys or positions of a row's image and target, such as `("img", "species")`.
        q_range: q, the number of superpixels asked of SLIC, is drawn uniformly from it for each
            view, both ends included. Default: the cache's.
        on_miss: For a view that the cache cannot serve, "segment" it live or raise an "error".
        colour_only: Steps, their classes or their functions that you know to move no pixel. It is
            needed only for a step that a `CacheMissWarning` names.

    Attributes:
        dataset: The dataset that was wrapped, or the one that was made of a table's rows.
        transform: The one that was given, or else the dataset's own. Assign to it to replace it.
        hits: Views served from the cache so far, in all of a loader's workers.
        misses: Views segmented live so far.
        hit_rate: The share of views served from the cache; NaN before the first.

    Example:
        >>> from torchvision import transforms as T
        >>> from occamix_cache import SuperpixelDataset, build_cache, open_dataset
        >>> photos = open_dataset("sample")
        >>> crop = T.Compose([T.Resize(72), T.RandomCrop(64), T.ToTensor()])
        >>> report = build_cache(photos, "sample.h5", transform=crop, workers=1, progress=False)
        >>> train = SuperpixelDataset(photos, "sample.h5", transform=crop)
        >>> train[0].superpixels.shape, train.hit_rate
        (torch.Size([64, 64]), 1.0)
    """

    def __init__(
        self,
        dataset: MapDataset,
        cache: CacheLike | None,
        *,
        transform: Transform | None = None,
        columns: Columns | None = None,
        q_range: tuple[int, int] | None = None,
        on_miss: Literal["segment", "error"] = "segment",
        colour_only: Iterable[object] = (),
    ) -> None:
        self._samples = Samples(dataset, columns)
        self._dataset = self._samples.dataset
        probe = copy.copy(self._samples)  # whose private copy of the dataset is soon dropped
        with contextlib.suppress(UnreadableImageError, OSError):
            # A bad row is refused or warned of now, and not in each of a loader's workers.
            own = probe.read(0, strict=True)[2]
            if own and transform is self._own_transform():
                transform = None  # so that it goes when the dataset's is changed
        self._core = SuperpixelTransform(
            transform, cache, q_range=q_range, on_miss=on_miss, colour_only=colour_only
        )
        if self._core.cache is not None:
            _check_is_for(probe, self._core.cache)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Sample:
        follower = Follower(self._core.colour_only)
        image, target = self._samples.training_row(index, follower)
        view, superpixels, q = self._core._serve(
            follower, image, lambda: f"Image {self._samples.key(int(index))!r}"
        )
        return Sample(view, target, superpixels, q)

    @property
    def dataset(self) -> MapDataset:
        return self._dataset

    @property
    def classes(self) -> list[str]:
        return self._samples.classes

    @property
    def transform(self) -> Transform | None:
        return self._own_transform() if self._core.transform is None else self._core.transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        if self._core.transform is None:
            # The dataset itself is left as it is, since another split may share it.
            dataset = with_transform(self._dataset, _unchanged if transform is None else transform)
            if dataset is not self._dataset:
                self._samples = Samples(dataset, self._samples.columns)
                return
        self._core.transform = transform

    def _own_transform(self) -> Transform | None:
        """The dataset's `transform`, looked for through any `Subset`s."""
        dataset: object = self._samples.dataset
        while not hasattr(dataset, "transform") and hasattr(dataset, "dataset"):
            dataset = dataset.dataset
        transform = getattr(dataset, "transform", None)
        return transform if callable(transform) and transform is not _unchanged else None

    def __getattr__(self, name: str) -> Any:
        # Not `__getitems__`, with which a loader would go round the wrapper.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._core if name in _OF_THE_TRANSFORM else self.dataset, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OF_THE_TRANSFORM:
            setattr(self._core, name, value)
        elif name.startswith("_") or hasattr(type(self), name) or not self._passes_on(name):
            super().__setattr__(name, value)
        else:
            for dataset in self._dataset, self._samples.dataset:  # its copy, if it has one
                setattr(dataset, name, value)

    def _passes_on(self, name: str) -> bool:
        return "_samples" in vars(self) and name not in vars(self) and hasattr(self.dataset, name)


def _unchanged(image: object) -> object:
    return image


def _check_is_for(samples: Samples, cache: CacheReader) -> None:
    tried = {}
    for index, image in samples.spread(_PROBES):
        if cache.find(image) is not None:
            return
        tried[index] = fingerprint(image)
    if not tried:
        samples.decode(0)  # raises, with the reason
    found = f"none of {len(tried)} images from across this dataset is in {cache.path}."
    if any(fingerprint(samples.decode(index)[0]) != tried[index] for index in [*tried][:4]):
        raise OcCaMixError(
            f"Expected the same images each time, but they change, and {found} Move the dataset's "
            "augmentation into its `transform` attribute."
        )
    source = cache.source
    built = f"{source.name} ({source.split}) in {source.root}" if source else "another dataset"
    cause = cache.decoder_note() or (
        "This is another split or dataset, or its files are saved, resized or turned differently."
    )
    raise OcCaMixError(
        f"The cache was made for other images: {found} It holds {len(cache):,} images of {built}. "
        f"{cause} Build a cache of this very dataset with build_cache(dataset, path)."
    )
