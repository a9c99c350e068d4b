"""A user's transform, with the superpixels of each view that it makes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import torch

from ..adapters.protocols import Transform
from ..errors import CacheMissError, OcCaMixError
from ..follow import lookup  # noqa: F401  (loaded now, so that forked workers need not)
from ..follow.recorder import CHANGED, RESIZED
from ..follow.run import Follower
from ..follow.steps import Step, suspects
from ..pixels import ImageLike, size_of
from ..store.reader import CacheLike, CacheReader, as_cache
from ..validation import checked_q_range
from .serving import Miss, Server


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
        colour_only = tuple(colour_only)
        if unknown := [step for step in colour_only if Step.of(step) is None]:
            raise OcCaMixError(
                f"Expected steps written in Python in colour_only=, but found {unknown[0]!r}. Call "
                "it from a function of your own, and put that in the transform and in the list."
            )
        reader = None if cache is None else as_cache(cache)
        if q_range is None:
            if reader is None:
                raise OcCaMixError("With cache=None, give a range such as q_range=(30, 100).")
            q_range = reader.q_range
        self.transform, self.on_miss, self.colour_only = transform, on_miss, colour_only
        self._server = Server(reader, checked_q_range(q_range))

    @property
    def cache(self) -> CacheReader | None:
        return self._server.cache

    @cache.setter
    def cache(self, cache: CacheLike | None) -> None:
        self._server.cache = None if cache is None else as_cache(cache)

    @property
    def q_range(self) -> tuple[int, int]:
        return self._server.q_range

    @q_range.setter
    def q_range(self, q_range: tuple[int, int]) -> None:
        self._server.q_range = checked_q_range(q_range)

    @property
    def hits(self) -> int:
        return self._server.tally.hits

    @property
    def misses(self) -> int:
        return self._server.tally.misses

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
        return self._serve(Follower(self.colour_only), image, lambda: "An image")

    def _serve(
        self, follower: Follower, image: ImageLike, name: Callable[[], str]
    ) -> tuple[ImageLike, torch.Tensor, int]:
        """Run the transform on `image`, unless the dataset that `follower` has read ran it."""
        cache, given = self.cache, self.transform
        transforms = [] if given is None or given in follower.transforms else [given]
        followed = follower.finish(image, transforms)
        source = follower.source_of(image)
        row, size = None if cache is None else cache.find(source), size_of(source)
        # Drawn last, so that the transform meets the random numbers that it would alone.
        q = int(torch.randint(self.q_range[0], self.q_range[1] + 1, ()))

        labels = None
        if cache is not None:
            self._server.views += 1
            try:
                if followed.geometry.unsupported:
                    raise _unsupported(
                        [*follower.transforms, *transforms], followed.geometry.unsupported
                    )
                labels = self._server.served(cache, row, size, followed.geometry, q)
            except Miss as miss:
                cause, message = miss.args[0], f"{name()} cannot be served: {miss.args[1]}"
                if self.on_miss == "error":
                    raise CacheMissError(message) from None
                self._server.require_live(row, followed.geometry, message)
                self._server.warn(cause, f"{message} Such views are segmented live.")
        self._server.tally.count(hit=labels is not None)
        if labels is None:
            labels = self._server.segmented(followed, q, row)
        return followed.view, torch.from_numpy(labels), q


def _unsupported(transforms: Sequence[Transform], reason: str) -> Miss:
    if reason not in (CHANGED, RESIZED):
        return Miss(reason, f"its transform {reason}.")
    names = " or ".join(suspects(transforms)[:5]) or "a hook, or the dataset's own code"
    message = (
        f"a step {reason}. Look at {names}. Steps are followed where they call Pillow, "
        "torchvision or Albumentations."
    )
    if reason is CHANGED:
        message += " If it moves no pixel, say so with colour_only=[step]."
    return Miss(reason, message)
