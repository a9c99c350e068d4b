"""What OcCaMix would paste from each image, at every top_n at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, to_tensor

from ..errors import OcCaMixError
from ..mix.attention import ModelAttention
from ..mix.frozen import FrozenModel
from ..mix.functional import cell_labels, default_top_n, top_cells
from ..options import option
from ..pixels import to_canvas
from ..validation import whole_number
from .gallery import Entry, Gallery
from .selection import Numbers, as_list

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and std, if none are recorded
_BATCH = 8
_MAX_INPUT_SIZE = 2048


class Choices(NamedTuple):
    """For one map. Entry `n` of each array is for the cell of rank `n`, the highest first."""

    labels: np.ndarray  # the superpixel that the cell chooses
    pixels: np.ndarray  # of the model's input, pasted by this cell and those before it


class Preview(NamedTuple):
    entry: Entry
    partner: Entry  # what it is pasted onto
    attention: np.ndarray  # (h, w)
    cells: np.ndarray  # flat indices into it, the highest first
    choices: dict[int, Choices]  # by level


class Previewer:
    """Runs a model on a gallery's photographs, each resized whole to the size that it trains on."""

    def __init__(
        self,
        gallery: Gallery,
        model: nn.Module,
        top_n: Numbers = None,
        input_size: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        self.gallery = gallery
        self.entries = [entry for entry in gallery.entries if entry.photo is not None]
        if not self.entries:
            raise OcCaMixError(f"A preview needs the photographs. {gallery.note}")
        self._attend = ModelAttention(model)
        model = FrozenModel(model).module  # without any wrapper
        config = getattr(model, "pretrained_cfg", None) or {}
        self.name = str(config.get("architecture", type(model).__name__))
        self._parameter = next(model.parameters(), torch.empty(0))
        self._mean = _per_channel("mean", config.get("mean", IMAGENET[0]) if mean is None else mean)
        self._std = _per_channel("std", config.get("std", IMAGENET[1]) if std is None else std)

        if input_size is None:
            input_size = config.get("input_size", (3, 224, 224))[-1]
            if not config.get("fixed_input_size"):
                input_size = min(input_size, gallery.cache.size)
        self.size = (whole_number(option("input_size"), input_size, 1, _MAX_INPUT_SIZE),) * 2

        self.top_n = [whole_number(option("top_n"), count) for count in as_list(top_n)]
        try:
            attention = self._attention(self.entries[:1])
            self.default_top_n = default_top_n(attention)
            top_cells(attention, max(self.top_n, default=self.default_top_n))
        except OcCaMixError as error:
            raise OcCaMixError(
                f"Cannot preview {self.name} at {input_size} px. {str(error).rstrip('.')}. "
                f"If it trains at another size, give that as {option('input_size')}."
            ) from error
        self.grid = attention.shape[1], attention.shape[2]
        self._cell_of_pixel = cell_labels(attention, *self.size).numpy() - 1

    def previews(self, levels: Sequence[int]) -> list[Preview]:
        batches = (self.entries[at : at + _BATCH] for at in range(0, len(self.entries), _BATCH))
        attention = torch.cat([self._attention(batch) for batch in batches])
        ranked = top_cells(attention, attention[0].numel()).numpy()
        return [
            Preview(entry, partner, heat, cells, {k: self._choose(entry, k, cells) for k in levels})
            for entry, partner, heat, cells in zip(
                self.entries, self._partners(), attention.numpy(), ranked, strict=True
            )
        ]

    def view(self, entry: Entry) -> np.ndarray:
        """The photograph as `Resize((size, size))` gives it to the model."""
        original = self.gallery.original(entry.row)
        if original is None:
            raise OcCaMixError(f"{entry.key} changed while it was being drawn. Try again.")
        return to_canvas(original, self.size)

    def view_labels(self, entry: Entry, level: int) -> np.ndarray:
        cache = self.gallery.cache
        return cache.labels(entry.row, cache.q_values[level], self.size)

    def _attention(self, entries: Sequence[Entry]) -> Tensor:
        images = torch.stack([to_tensor(self.view(entry).copy()) for entry in entries])
        images = normalize(images, self._mean, self._std).to(self._parameter)
        return self._attend(images).float().cpu()

    def _choose(self, entry: Entry, level: int, cells: np.ndarray) -> Choices:
        """The mixer's rule: each cell takes the label that has most pixels in it."""
        labels = self.view_labels(entry, level)
        bound = int(labels.max()) + 1
        pairs = (self._cell_of_pixel * bound + labels).ravel()
        overlaps = np.bincount(pairs, minlength=len(cells) * bound).reshape(-1, bound)
        chosen = overlaps.argmax(axis=1)[cells]
        first_use = np.unique(chosen, return_index=True)[1]
        added = np.zeros(len(cells), int)
        added[first_use] = overlaps.sum(axis=0)[chosen[first_use]]
        return Choices(chosen, added.cumsum())

    def _partners(self) -> list[Entry]:
        """From half-way round, since neighbours tend to share a class."""
        if half := len(self.entries) // 2:
            return self.entries[half:] + self.entries[:half]
        count = len(self.gallery.cache)
        other = self.gallery.entry((self.entries[0].row + count // 2) % count)
        return self.entries if other.photo is None else [other]


def _per_channel(name: str, values: Sequence[float]) -> list[float]:
    if len(values) not in (1, 3) or (name == "std" and min(values) <= 0):
        raise OcCaMixError(
            f"Expected {option(name)} as given to Normalize, such as (0.5, 0.5, 0.5), but found "
            f"{values}."
        )
    return list(values)
