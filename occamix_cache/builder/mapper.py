"""From an index of the dataset to that image's compressed maps."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import Image

from ..adapters.samples import Samples, spread
from ..errors import OcCaMixError, UnreadableImageError
from ..labels import ranked
from ..pixels import fingerprint, size_of, to_canvas
from ..segment import slic
from ..segment.levels import Shape
from ..segmenters.classic import CLASSIC
from ..segmenters.function import checked_labels
from ..segmenters.masks import mask_labels, mask_names, open_mask
from ..store.format import SLIC, Maps, Settings, attention_on, pack
from ..text import printable
from .makers import Makers


class Item(NamedTuple):
    """All that one row is made from."""

    position: int
    image: Image.Image
    target: int
    fingerprint: int
    mask: Image.Image | None = None
    mask_hash: int = 0

    @property
    def hash(self) -> int:
        """As in `Index.inputs`."""
        return self.fingerprint ^ self.mask_hash


def slic_levels(image: Image.Image, settings: Settings) -> np.ndarray:
    """`(levels, height, width)` superpixels on the image's canvas."""
    canvas = to_canvas(image, settings.canvas(size_of(image)))
    return slic(
        canvas, settings.q_values, compactness=settings.compactness, backend=settings.backend
    )


class Mapper:
    """Each process loads its own networks, when it first needs them."""

    def __init__(self, samples: Samples, settings: Settings, makers: Makers) -> None:
        self.samples, self.settings, self.makers = samples, settings, makers
        named = range(len(samples) if makers.masks else 0)
        self._mask_names = mask_names({index: samples.key(index) for index in named})[0]

    def __getstate__(self) -> dict[str, object]:
        return {name: part for name, part in vars(self).items() if name not in ("_sam", "_attend")}

    def read(self, index: int) -> Item:
        """Raises `UnreadableImageError`, for the image or for its mask."""
        image, target = self.samples.decode(index)
        item = Item(index, image, target, fingerprint(image))
        if self.makers.masks is None:
            return item
        path = self.makers.masks / self._mask_names[index]
        expected = printable(f"Expected the mask of {self.samples.key(index)} at {path}")
        try:
            data = path.read_bytes()
            mask = open_mask(data)
        except Exception as error:  # Pillow raises many kinds
            found = "no such file" if not path.exists() else "a file that is not a sound PNG"
            raise UnreadableImageError(f"{expected}, but found {found}.") from error
        if mask.size != image.size:
            raise UnreadableImageError(
                f"{expected} to be {image.width}x{image.height}, as its image is, but found "
                f"{mask.width}x{mask.height}."
            )
        return item._replace(mask=mask, mask_hash=xxhash.xxh3_64_intdigest(data))

    def spread(self, most: int, count: int) -> Iterator[Item]:
        """The readable ones of up to `most` items, taken evenly from the first `count`."""
        for index in spread(count, most):
            with contextlib.suppress(UnreadableImageError):
                yield self.read(index)

    def maps(self, item: Item) -> Maps:
        canvas = self.settings.canvas(size_of(item.image))
        labels = self._segment(item, canvas)
        if not self.settings.attention:
            return pack(labels, item.fingerprint, self.settings)
        attend = self._attend
        with self._blaming(f"The attention {self.settings.attention}", item):
            grid = attend(item.image)
        attention = attention_on(canvas, grid).astype(np.float64)
        labels = np.stack([ranked(level, attention) for level in labels])
        return pack(labels, item.fingerprint, self.settings, grid.tobytes())

    def _segment(self, item: Item, canvas: Shape) -> np.ndarray:
        settings, own = self.settings, self.makers.segmenter
        if settings.segmenter == SLIC:
            return slic_levels(item.image, settings)
        sam = self._sam if self.makers.sam_model else None
        with self._blaming(f"The segmenter {settings.segmenter}", item):
            if item.mask is not None:
                return mask_labels(item.mask, canvas)[None]
            if sam:
                return sam(item.image, canvas)[None]
            pixels = to_canvas(item.image, canvas)
            function = CLASSIC[settings.segmenter] if own is None else own
            calls = [(q,) for q in settings.q_values] if settings.takes_q else [()]
            return np.stack([checked_labels(function(pixels.copy(), *q), canvas) for q in calls])

    @cached_property
    def _sam(self) -> Callable[[Image.Image, Shape], np.ndarray]:
        from .sam import SegmentAnything  # imports torch

        return SegmentAnything(str(self.makers.sam_model))

    @cached_property
    def _attend(self) -> Callable[[Image.Image], np.ndarray]:
        from .attention import AttentionGrid  # imports torch

        own = self.makers.attention
        return AttentionGrid(str(self.makers.attention_name) if own is None else own)

    @contextlib.contextmanager
    def _blaming(self, maker: str, item: Item) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the user's code may raise anything
            reason = str(error) if isinstance(error, OcCaMixError) else f"{error!r}."
            failed = printable(f"{maker} failed on image {self.samples.key(item.position)}")
            raise OcCaMixError(f"{failed}: {reason} Finished work is kept.") from error
