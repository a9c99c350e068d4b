"""The wrapper that gives each view of a dataset its superpixels."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import Dataset

from ..adapters.samples import Samples
from ..errors import CacheMissError, DamagedCacheError, OcCaMixError
from ..segment import slic
from ..segment.levels import canvas_q
from ..store.reader import CacheLike, CacheReader, as_cache
from ..validation import checked_q_range
from . import albumentations
from .batch import Sample
from .follow import follow
from .live import view_pixels
from .tally import Tally
from .trail import Trail

FARTHEST = 4 / 3  # times the finest or coarsest stored q that a view may need
_PROBES = 64


class _Miss(Exception):
    """Its arguments are the cause, which is warned of once, and a message."""


class SuperpixelDataset(Dataset[Sample]):
    """Wrap a dataset so that it yields `Sample(image, target, superpixels, q)`.

    Args:
        dataset: Any map-style dataset. A transform that it has is taken over, on a copy.
        cache: A cache or its path. None segments every view live.
        transform: Runs after the dataset's own, if that is a different one.
        q_range: q is drawn uniformly from it, both ends included. Default: the build's.
        on_miss: For a view that the cache cannot serve, "segment" it live or raise an "error".
        colour_only: Steps, their classes or their functions that are known to move no pixel.
    """

    def __init__(
        self,
        dataset: Any,
        cache: CacheLike | None,
        *,
        transform: Callable[..., Any] | None = None,
        q_range: tuple[int, int] | None = None,
        on_miss: Literal["segment", "error"] = "segment",
        colour_only: Iterable[Any] = (),
    ) -> None:
        if on_miss not in ("segment", "error"):
            raise OcCaMixError(f"Expected on_miss='segment' or 'error', but found {on_miss!r}.")
        if transform is not None and not callable(transform):
            raise OcCaMixError(
                f"Expected a callable transform, but found {type(transform).__name__}. "
                "Put a list of steps in torchvision's Compose."
            )
        self.cache = None if cache is None else as_cache(cache)
        if q_range is None:
            if self.cache is None:
                raise OcCaMixError("With cache=None, give a range such as q_range=(30, 100).")
            q_range = self.cache.q_range
        self.q_range = checked_q_range(q_range)
        self.dataset, self.transform, self.on_miss = dataset, transform, on_miss
        self.colour_only = tuple(colour_only)
        self._samples, self._tally = Samples(dataset), Tally()
        if self.cache is not None:
            _check_is_for(self._samples, self.cache)
            self.cache.prepare()
        if cache is None:  # load the kernel now, so that forked workers need not
            import_module("..segment.kernel", __package__)

    @property
    def classes(self) -> list[str]:
        return self._samples.classes

    @property
    def hits(self) -> int:
        """Views served from the cache so far, in all of a loader's workers."""
        return self._tally.hits

    @property
    def misses(self) -> int:
        """Views segmented live so far."""
        return self._tally.misses

    @property
    def hit_rate(self) -> float:
        """The share of views served from the cache; NaN before the first."""
        return self.hits / views if (views := self.hits + self.misses) else float("nan")

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Sample:
        image, target, transforms = self._samples[index]
        if self.transform is not None and self.transform not in transforms:
            transforms += (self.transform,)
        cache = self.cache
        by_mask = len(transforms) == 1 and albumentations.is_pipeline(transforms[0].__class__)
        if by_mask:
            image = albumentations.prepared(image)
        row = None if cache is None else cache.find(image)  # before a step works in place
        if by_mask:
            side = 1 if cache is None else cache.size
            view, trail = albumentations.follow(transforms[0], image, self.colour_only, side)
        else:
            view, trail = follow(transforms, image, self.colour_only)
        # Drawn last, so that the transform meets the random numbers that it would alone.
        q = int(torch.randint(self.q_range[0], self.q_range[1] + 1, size=(1,)).item())

        labels = None
        if cache is not None:
            try:
                labels = trail.look_up(_stored_labels(cache, row, trail, q))
            except _Miss as miss:
                self._report(index, *miss.args)
        self._tally.count(hit=labels is not None)
        if labels is None:
            labels = self._segment(view, trail, q)
        return Sample(view, target, torch.from_numpy(labels), q)

    def _report(self, index: int, cause: str, message: str) -> None:
        message = f"Image {self._samples.key(int(index))!r}: {message}"
        if self.on_miss == "error":
            raise CacheMissError(message) from None
        self._tally.warn_once(cause, f"{message} Such views are segmented live, which is slower.")

    def _segment(self, view: Any, trail: Trail, q: int) -> np.ndarray:
        pixels = view_pixels(view, trail.normalisation)
        if self.cache is None:
            return slic(pixels, [q])[0]
        labels = slic(pixels, [q], compactness=self.cache.settings.compactness)[0]
        if not trail.unfollowed:  # padding is 0, as it is in the views that are served
            labels *= trail.look_up(np.ones((self.cache.size,) * 2, np.uint8))
        return labels


def _stored_labels(cache: CacheReader, row: int | None, trail: Trail, q: int) -> np.ndarray:
    if step := trail.unfollowed:
        raise _Miss(
            step,
            f"the transform cannot be followed through {step}. If that moves no pixel, say so with "
            "SuperpixelDataset(..., colour_only=[step]).",
        )
    if row is None:
        raise _Miss("absent", f"it is not in {cache.path.name}. Build again to add new images.")
    wanted = canvas_q(q, max(trail.area, 1e-6), trail.padded)
    level, mismatch = cache.level_for(wanted, row)
    if mismatch > FARTHEST and not cache.q_values[0] <= wanted <= cache.q_values[-1]:
        raise _Miss(
            "level",
            f"q={q} in a view of {trail.area:.0%} of it needs a level near {wanted}, but "
            f"{cache.path.name} holds {cache.q_values[0]} to {cache.q_values[-1]}. Build with a "
            "wider --q-range or a smaller --min-crop.",
        )
    try:
        return cache.read(row, level)
    except DamagedCacheError as error:
        raise _Miss("damaged", str(error)) from error


def _check_is_for(samples: Samples, cache: CacheReader) -> None:
    tried = 0
    for _, image in samples.spread(_PROBES):
        if cache.find(image) is not None:
            return
        tried += 1
    if not tried:
        samples.decode(0)  # raises, with the reason
    source = cache.source
    built = f"{source.name} ({source.split}) in {source.root}" if source else "another dataset"
    raise OcCaMixError(
        f"{cache.path} was made for other images: none of {tried} taken from across this dataset "
        f"is in it. It holds {len(cache):,} images of {built}. The likely causes are another split "
        "or dataset, a resize or augmentation inside the dataset's __getitem__, files saved again "
        "since, or a loader that treats EXIF rotation differently. Build a cache of this very "
        "dataset with build_cache(dataset, path)."
    )
