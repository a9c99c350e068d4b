"""CutMix with the partner's whole object in place of the box."""

from typing import Unpack

import torch
from torch import Tensor, nn

from . import regions
from .attention import pixel_attention
from .details import Details
from .mixer import Mixer, MixerOptions
from .shift import candidate_offsets, choose_places

_OBJECT = 0.4  # the least attention in an object, as a share of the best segment's
_BACKGROUND = 0.2  # label 0 carries none. This is DINOv2's usual share there, on CUB


class ObjectCutMix(Mixer):
    """Paste a partner's whole object beside each image's own, shrunk until both fit.

    It needs a cache with attention: the object is the segments that are attended to most. Each
    class's weight in the target follows how much of its image's attention is left in view.

    To fine-tune, take `mix.loss(batch, by="region")`, and set `mix.mixup_enabled = False` for the
    last quarter of the epochs. `Mixer` explains batches and targets.

    Args:
        model: The model in training. `loss` runs it, and it tells the number of classes.
        p: The chance that a batch is mixed.
        **options: `num_classes`, `label_smoothing`, `generator`, `features`, `classifier` and
            `forward`, as `Mixer` explains them.

    Example:
        >>> from torchvision import models, transforms as T
        >>> from occamix_cache import SuperpixelDataset, build_cache, collate, open_dataset
        >>> photos = open_dataset("sample", transform=T.Compose([T.Resize((64, 64)), T.ToTensor()]))
        >>> def redness(images):  # or a name, such as "facebook/dinov2-small"
        ...     return images[:, 0] - images[:, 1]
        >>> cache = build_cache(photos, "red.h5", attention=redness, workers=1, progress=False)
        >>> train = SuperpixelDataset(photos, cache)
        >>> mix = ObjectCutMix(models.resnet18(num_classes=10))
        >>> mix.loss(collate([train[0], train[1]]), by="region").backward()
    """

    region_weights = 0.5, 0.5
    _reads_attention = True

    def __init__(
        self, model: nn.Module | None = None, *, p: float = 1.0, **options: Unpack[MixerOptions]
    ) -> None:
        super().__init__(model, p=p, **options)

    def select(
        self, images: Tensor, targets: Tensor, superpixels: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert superpixels is not None
        attention = pixel_attention(superpixels)
        attention /= attention.amax((1, 2), keepdim=True).clamp_(min=1)
        masks = (attention >= _OBJECT) & regions.foreground(superpixels)
        attention.masked_fill_(attention == 0, _BACKGROUND)
        return masks, attention.div_(attention.sum((1, 2), keepdim=True))

    def _places(self, masks: Tensor, attention: Tensor | None) -> tuple[Tensor, Tensor]:
        assert attention is not None
        return choose_places(masks, attention, candidate_offsets(self.draw, masks))

    def _partner_weights(self, details: Details) -> Tensor:
        attention, masks, scales = details.attention, details.masks, details.scales
        assert attention is not None and scales is not None
        # A shrunk object counts as much as it did at its full size.
        theirs = (details.moved(attention) * masks).sum((1, 2)) / scales**2
        own = torch.where(masks, 0, attention).sum((1, 2))
        return theirs / (theirs + own)
