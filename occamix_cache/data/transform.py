"""A user's transform, with the superpixels of each view that it makes."""

import math
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Literal

import numpy as np
import torch
from PIL import Image

from ..adapters.protocols import Transform
from ..errors import CacheMissError, DamagedCacheError, OcCaMixError
from ..pixels import ImageLike, size_of
from ..segment import slic
from ..segment.levels import canvas_q
from ..store.reader import CacheLike, CacheReader, as_cache
from ..validation import checked_q_range
from . import albumentations
from .follow import Followed, follow
from .geometry import Footprint, Geometry, Size
from .live import view_pixels
from .recorder import CHANGED
from .steps import suspects
from .tally import Tally

MAX_STRETCH = 1.75  # of a superpixel, from the canvas to the view
_FARTHEST = 4 / 3  # times the finest or coarsest stored q that a view may need
_COARSEST = 1.4  # a view's side over the canvas's, past which borders show steps
_POOR_SHARE = 0.05  # of views that must fit a cache poorly before that is warned of
_ONE_LABEL = np.ones((1, 1), np.uint8)
_POOR_FIT = "poor fit"


class _Miss(Exception):
    """Its arguments are the cause, which is warned of once, and a message."""


class SuperpixelTransform:
    """Run a transform on an image, and give the view with its superpixels.

    Use it where `SuperpixelDataset` cannot wrap the dataset: in a stream, in Hugging Face's
    `with_transform`, for several views, or inside your own `__getitem__`. It pickles.

    Args:
        transform: A callable from one image to one image, or an Albumentations pipeline. It is
            called as you would call it. None leaves the image as it is.
        cache: A `SuperpixelCache` or its path. None segments every view live.
        q_range: q, the number of superpixels asked of SLIC, is drawn uniformly from it for each
            view, both ends included. Default: the cache's.
        on_miss: For a view that the cache cannot serve, "segment" it live or raise an "error".
        colour_only: Steps, their classes or their functions that you know to move no pixel. It is
            needed only for a step that a `CacheMissWarning` names.

    Attributes:
        hits: Views served from the cache so far, in all of a loader's workers.
        misses: Views segmented live so far.
        hit_rate: The share of views served from the cache; NaN before the first.

    Example:
        >>> from torchvision import transforms as T
        >>> from occamix_cache import SuperpixelTransform, open_dataset
        >>> image, _ = open_dataset("sample")[0]
        >>> crop = T.Compose([T.RandomResizedCrop(64), T.ToTensor()])
        >>> view, superpixels, q = SuperpixelTransform(crop, None, q_range=(30, 100))(image)
        >>> view.shape, superpixels.shape
        (torch.Size([3, 64, 64]), torch.Size([64, 64]))
    """

    def __init__(
        self,
        transform: Transform | None,
        cache: CacheLike | None,
        *,
        q_range: tuple[int, int] | None = None,
        on_miss: Literal["segment", "error"] = "segment",
        colour_only: Iterable[object] = (),
    ) -> None:
        if on_miss not in ("segment", "error"):
            raise OcCaMixError(f"Expected on_miss='segment' or 'error', but found {on_miss!r}.")
        if transform is not None and not callable(transform):
            raise OcCaMixError(
                f"Expected a callable transform, but found {type(transform).__name__}. "
                "Put a list of steps in torchvision's Compose."
            )
        if not isinstance(colour_only, Iterable):
            raise OcCaMixError("Expected a list of steps, such as colour_only=[step].")
        self.cache = None if cache is None else as_cache(cache)
        if q_range is None:
            if self.cache is None:
                raise OcCaMixError("With cache=None, give a range such as q_range=(30, 100).")
            q_range = self.cache.q_range
        self.q_range = checked_q_range(q_range)
        self.transform, self.on_miss, self.colour_only = transform, on_miss, tuple(colour_only)
        self._tally = Tally()
        self._views = self._poor_views = 0  # in this process
        if self.cache is None:  # load the kernel now, so that forked workers need not
            import_module("..segment.kernel", __package__)
        else:
            self.cache.prepare()

    @property
    def hits(self) -> int:
        return self._tally.hits

    @property
    def misses(self) -> int:
        return self._tally.misses

    @property
    def hit_rate(self) -> float:
        return self.hits / views if (views := self.hits + self.misses) else math.nan

    def __call__(self, image: ImageLike) -> tuple[ImageLike, torch.Tensor, int]:
        """Make one view.

        Args:
            image: A Pillow image, an array or a tensor, with the pixels that were cached.

        Returns:
            What the transform gives; its `(H, W)` int16 superpixels, numbered from 1 with 0 for
            padding; and the q that was drawn.
        """
        transforms = () if self.transform is None else (self.transform,)
        return self._apply(transforms, image, lambda: "An image")

    def _apply(
        self, transforms: Sequence[Transform], image: ImageLike, name: Callable[[], str]
    ) -> tuple[ImageLike, torch.Tensor, int]:
        cache = self.cache
        takes_array = transforms and albumentations.is_pipeline(transforms[0])
        if takes_array and isinstance(image, Image.Image) and image.mode == "RGB":
            image = np.array(image)  # once, for both the fingerprint and the pipeline
        row = None if cache is None else cache.find(image)  # before a step works in place
        size = size_of(image)
        followed = follow(transforms, image, self.colour_only)
        # Drawn last, so that the transform meets the random numbers that it would alone.
        q = int(torch.randint(self.q_range[0], self.q_range[1] + 1, ()))

        labels = None
        if cache is not None:
            self._views += 1
            try:
                if followed.geometry.unsupported:
                    raise _unsupported(transforms, followed.geometry.unsupported)
                labels = self._served(cache, row, size, followed.geometry, q)
            except _Miss as miss:
                cause, message = miss.args[0], f"{name()} cannot be served: {miss.args[1]}"
                if self.on_miss == "error":
                    raise CacheMissError(message) from None
                self._warn(cause, f"{message} Until then such views are segmented live.")
        self._tally.count(hit=labels is not None)
        if labels is None:
            labels = self._segmented(followed, q)
        return followed.view, torch.from_numpy(labels), q

    def _served(
        self, cache: CacheReader, row: int | None, size: Size, geometry: Geometry, q: int
    ) -> np.ndarray:
        if row is None:
            raise _Miss("absent", f"it is not in {cache.path.name}. Build again to add new images.")
        footprint, canvas = geometry.footprint(), cache.canvas(row)
        if not footprint.area > 1e-6:
            raise _Miss("degenerate", "its view shows almost none of it. Check the transform.")
        if footprint.stretch(canvas) > MAX_STRETCH:
            raise _Miss(_POOR_FIT, self._stretched(cache, footprint, canvas, size))
        wanted = canvas_q(q, footprint.area, geometry.padded)
        level, mismatch = cache.level_for(wanted, row)
        if mismatch > _FARTHEST and not cache.q_values[0] <= wanted <= cache.q_values[-1]:
            raise _Miss(
                _POOR_FIT,
                f"q={q} in a view of {footprint.area:.0%} of it needs a level near {wanted}, but "
                f"{cache.path.name} holds {cache.q_values[0]} to {cache.q_values[-1]}. "
                + self._rebuild(cache),
            )
        if math.prod(geometry.size) > _COARSEST**2 * math.prod(canvas) * max(footprint.area, 1):
            self._warn(
                _POOR_FIT,
                f"Views of {geometry.size[0]}x{geometry.size[1]} pixels are served from a canvas "
                f"of {canvas[0]}x{canvas[1]}, so their superpixels have stepped borders. "
                + self._rebuild(cache),
            )
        try:
            return geometry.look_up(cache.read(row, level))
        except DamagedCacheError as error:
            raise _Miss("damaged", str(error)) from error

    def _stretched(self, cache: CacheReader, footprint: Footprint, canvas: Size, size: Size) -> str:
        found = (
            f"superpixels from {cache.path.name} would be {footprint.stretch(canvas):.1f} times as "
            "long as they are wide in its view. "
        )
        if min(footprint.stretch(size), footprint.stretch((1, 1))) <= MAX_STRETCH:
            return found + self._rebuild(cache)
        return found + "No canvas fits that. Stretch images less, or resize the files beforehand."

    def _rebuild(self, cache: CacheReader) -> str:
        compactness = cache.settings.compactness
        kept = "" if compactness == 10 else f", compactness={compactness:g}"
        return (
            f"To fit the cache to the transform, call build_cache(dataset, {str(cache.path)!r}, "
            f"transform=transform, q_range={self.q_range}{kept}, overwrite=True)."
        )

    def _warn(self, cause: str, message: str) -> None:
        if cause == _POOR_FIT:  # a rare extreme view is no reason to build again
            self._poor_views += 1
            if self._poor_views < max(min(self._views, 3), _POOR_SHARE * self._views):
                return
        self._tally.warn_once(cause, message)

    def _segmented(self, followed: Followed, q: int) -> np.ndarray:
        view, geometry, normalisation = followed
        compactness = 10 if self.cache is None else self.cache.settings.compactness
        labels = slic(view_pixels(view, normalisation), [q], compactness=compactness)[0]
        if geometry.padded and not geometry.unsupported:  # padding is 0, as in a served view
            labels *= geometry.look_up(_ONE_LABEL)
        return labels


def _unsupported(transforms: Sequence[Transform], reason: str) -> _Miss:
    names = " or ".join(suspects(transforms)[:5]) or "a hook or a patched step"
    message = (
        f"a step of the transform {reason}. Look at {names}. Steps are followed where they call "
        "Pillow, torchvision or Albumentations."
    )
    if reason is CHANGED:
        message += " If it moves no pixel, say so with colour_only=[step]."
    return _Miss(reason, message)
