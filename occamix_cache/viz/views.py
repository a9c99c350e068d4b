"""A photograph as training sees it: its view, its superpixels and its attention."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import transforms as T

from ..data.batch import Sample
from ..data.transform import SuperpixelTransform
from ..errors import CacheMissWarning, OcCaMixError
from ..mix.attention import ModelAttention, stored_attention
from ..mix.frozen import FrozenModel
from ..mix.functional import top_cells
from ..options import option
from ..validation import whole_number
from .gallery import Entry, Gallery

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the mean and std, if none are recorded
_USUAL_SIZE, _MAX_SIZE = 224, 2048


class View(NamedTuple):
    """Each list has an item for each q."""

    entry: Entry
    pixels: np.ndarray  # (H, W, 3) bytes
    samples: list[Sample]
    is_live: list[bool]  # the cache could not serve the map
    attention: list[Tensor]  # (h, w). The list is empty if there is no attention.

    def ranked_cells(self, at: int) -> list[int]:
        """The flat indices of the attention's cells at the q of index `at`, the highest first."""
        attention = self.attention[at][None]
        return top_cells(attention, attention.numel())[0].tolist()


class ViewMaker:
    """Crops the centre of a photograph, or resizes it whole where the cache is made for that."""

    def __init__(
        self,
        gallery: Gallery,
        q_values: Sequence[int],
        model: nn.Module | None,
        input_size: int | None,
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
    ) -> None:
        self.gallery, self.q_values, cache = gallery, q_values, gallery.cache
        self._attend = None if model is None else ModelAttention(model)
        network = nn.Identity() if model is None else FrozenModel(model).module
        config = getattr(network, "pretrained_cfg", None) or {}
        self.model_name = str(config.get("architecture", type(network).__name__))
        self._parameter = next(network.parameters(), torch.empty(0))
        self._normalise = T.Normalize(
            _per_channel("mean", config.get("mean", IMAGENET[0]) if mean is None else mean),
            _per_channel("std", config.get("std", IMAGENET[1]) if std is None else std),
        )

        if input_size is None:
            input_size = config.get("input_size", [_USUAL_SIZE])[-1]
            if not config.get("fixed_input_size"):
                input_size = min(input_size, cache.size)
        self.size = size = whole_number(option("input_size"), input_size, 1, _MAX_SIZE)
        if cache.aspect == "square":
            steps, self.transform_name = [T.Resize((size, size))], f"Resize(({size}, {size}))"
        else:
            steps = [T.Resize(size), T.CenterCrop(size)]
            self.transform_name = f"Resize({size}), CenterCrop({size})"
        transform = T.Compose([*steps, T.PILToTensor()])
        self._transforms = [SuperpixelTransform(transform, cache, q_range=(q, q)) for q in q_values]

    def __call__(self, entry: Entry) -> View | None:
        """None if the photograph is missing."""
        photo = self.gallery.original(entry.row)
        if photo is None:
            return None
        samples, is_live = [], []
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore", CacheMissWarning)
            for transform in self._transforms:
                misses = transform.misses
                image, superpixels, q = transform(photo)
                samples.append(Sample(image, 0, superpixels, q))
                is_live.append(transform.misses > misses)
        pixels = samples[0].image.movedim(0, 2).numpy()
        return View(entry, pixels, samples, is_live, self._attention(samples))

    def _attention(self, samples: list[Sample]) -> list[Tensor]:
        if self._attend is not None:
            inputs = self._normalise(samples[0].image / 255)[None].to(self._parameter)
            return [self._attend(inputs)[0].float().cpu()] * len(samples)
        if self.gallery.cache.settings.attention:
            return [stored_attention(sample.superpixels[None])[0] for sample in samples]
        return []


def _per_channel(name: str, values: Sequence[float]) -> list[float]:
    if len(values) not in (1, 3) or (name == "std" and min(values) <= 0):
        raise OcCaMixError(
            f"Expected {option(name)} as given to Normalize, such as (0.5, 0.5, 0.5), but found "
            f"{values}."
        )
    return list(values)
