"""Segment Anything: one map of objects and their parts, from a grid of point prompts."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..errors import OcCaMixError
from ..pixels import to_canvas
from ..segment.levels import Shape
from ..segmenters.function import numbered
from ..text import printable
from .networks import IMAGENET, best_device, loading, normalised

_SIDE = 512  # half of SAM's own, for a quarter of the work
_POINTS = 10  # along each side
_POINTS_AT_ONCE = 25
_LEAST_QUALITY = 0.6  # SAM's own estimate of a mask's IoU
_LEAST_STABILITY = 0.8  # a mask's area at a logit of 1, over its area at -1
_SAME = 0.7  # the IoU from which two masks count as one
_SMALLEST = 0.001  # of the image


class SegmentAnything:
    def __init__(self, name: str) -> None:
        with loading(name) as transformers:
            saved = transformers.Sam2Config.get_config_dict(name)[0]
            if saved.get("model_type") not in ("sam2", "sam2_video"):
                raise OcCaMixError(
                    f"Expected a SAM 2 model, such as facebook/sam2.1-hiera-large, but found "
                    f"{printable(name)}."
                )
            config = transformers.Sam2Config.from_dict(saved | {"model_type": "sam2"})
            self._side = side = min(_SIDE, config.prompt_encoder_config.image_size)
            config.prompt_encoder_config.image_size = side
            config.vision_config.backbone_feature_sizes = [[side // n] * 2 for n in (4, 8, 16)]
            self._model = transformers.Sam2Model.from_pretrained(name, config=config)
        self._model.to(best_device())

    @torch.inference_mode()
    def __call__(self, image: Image.Image, canvas: Shape) -> np.ndarray:
        return paint(*self._propose(image), canvas)

    def _propose(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Three masks for each point, as logits `(masks, h, w)`, and their quality."""
        model, side = self._model, self._side
        pixels = torch.tensor(to_canvas(image, (side, side)), device=model.device)
        pixels = normalised(pixels.permute(2, 0, 1)[None] / 255, *IMAGENET)
        embeddings = model.get_image_embeddings(pixels.to(model.dtype))
        steps = (torch.arange(_POINTS, device=model.device) + 0.5) * side / _POINTS
        outputs = [
            model(image_embeddings=embeddings, input_points=points[None, :, None])
            for points in torch.cartesian_prod(steps, steps).split(_POINTS_AT_ONCE)
        ]
        logits = torch.cat([output.pred_masks[0].flatten(0, 1) for output in outputs])
        quality = torch.cat([output.iou_scores.flatten() for output in outputs])
        return logits.float().cpu(), quality.float().cpu()


def paint(logits: Tensor, quality: Tensor, canvas: Shape) -> np.ndarray:
    """Paint the good and distinct masks from the largest down, so that parts lie over wholes."""
    stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
    good = (quality >= _LEAST_QUALITY) & (stability >= _LEAST_STABILITY)
    logits = logits[good][quality[good].argsort(descending=True, stable=True)]
    masks = (logits > 0).flatten(1).float()
    areas, shared = masks.sum(1), masks @ masks.T
    same = (shared > _SAME * (areas[:, None] + areas - shared)).numpy()
    kept: list[int] = []
    for mask in range(len(masks)):
        if not same[mask, kept].any():
            kept.append(mask)

    labels = np.full(canvas, -1)
    for number, mask in enumerate(sorted(kept, key=lambda mask: -float(areas[mask]))):
        stretched = F.interpolate(logits[mask][None, None], canvas, mode="bilinear")
        labels[stretched[0, 0].numpy() > 0] = number
    is_sliver = np.bincount(labels.ravel() + 1) < _SMALLEST * labels.size
    return numbered(np.where(is_sliver[labels + 1], -1, labels))
