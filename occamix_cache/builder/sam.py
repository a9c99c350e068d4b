"""Segment Anything: one map of objects and their parts, from a grid of point prompts."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import distance_transform_edt
from skimage.measure import label
from torch import Tensor

from ..errors import OcCaMixError
from ..pixels import to_canvas
from ..segment.levels import Shape
from ..segmenters.function import numbered
from ..text import printable
from .networks import IMAGENET, best_device, loading, normalised

_SIDE = 512  # half of SAM's own, for a quarter of the work
_POINTS = 10  # along each side
_POINTS_AT_ONCE = 10
# Of SAM's own estimate of a mask's IoU. Parts score far lower than wholes.
_LEAST_QUALITY, _SURE = 0.4, 0.85
_LEAST_STABILITY = 0.65  # a mask's area at a logit of 1, over its area at -1
_SAME = 0.7  # the IoU from which two masks count as one
_SPECK = 0.001  # of the image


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
        steps = (torch.arange(_POINTS) + 0.5) / _POINTS
        points = torch.cartesian_prod(steps, steps)  # x and y, from 0 to 1
        points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))]
        logits, quality = [], []
        while len(points):
            prompts, points = points[:_POINTS_AT_ONCE], points[_POINTS_AT_ONCE:]
            prompts = (side * prompts[None, :, None]).to(model.device)
            output = model(image_embeddings=embeddings, input_points=prompts)
            logits.append(output.pred_masks[0].flatten(0, 1).float().cpu())
            quality.append(output.iou_scores.flatten().float().cpu())
            # Prompts are most of the work, and those on a sure background would find it again.
            masks = logits[-1][quality[-1] > _SURE] > 1
            background = masks[_is_background(masks)].any(0)
            x, y = (points * len(background)).long().T
            points = points[~background[y, x]]
        return torch.cat(logits), torch.cat(quality)


def paint(logits: Tensor, quality: Tensor, canvas: Shape) -> np.ndarray:
    """Paint the good and distinct masks from the largest down, so that parts lie over wholes.

    What no mask covers is background, and so is a mask of most of the image and of its rim.
    """
    stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
    good = (quality >= _LEAST_QUALITY) & (stability >= _LEAST_STABILITY)
    logits = logits[good][quality[good].argsort(descending=True, stable=True)]
    masks = (logits > 0).flatten(1).float()
    areas, shared = masks.sum(1), masks @ masks.T
    same = (shared > _SAME * (areas[:, None] + areas - shared)).numpy()
    kept: list[int] = []
    for mask in np.flatnonzero(~_is_background(logits > 0)).tolist():
        if not same[mask, kept].any():
            kept.append(mask)

    labels = np.full(canvas, -1)
    for number, mask in enumerate(sorted(kept, key=lambda mask: -float(areas[mask]))):
        stretched = F.interpolate(logits[mask][None, None], canvas, mode="bilinear")
        labels[stretched[0, 0].numpy() > 0] = number
    pieces = label(labels, background=-2, connectivity=1)
    is_speck = (np.bincount(pieces.ravel()) < _SPECK * labels.size)[pieces]
    nearest = distance_transform_edt(is_speck, return_distances=False, return_indices=True)
    return numbered(labels[tuple(nearest)])


def _is_background(masks: Tensor) -> Tensor:
    """An object that is seen close up can cover most of the image, but seldom most of its rim."""
    inner = masks[:, 2:-2, 2:-2]  # SAM often leaves out the outermost pixels
    rim = torch.cat([inner[:, 0], inner[:, -1], inner[:, :, 0], inner[:, :, -1]], 1)
    return (masks.float().mean((1, 2)) > 0.5) & (rim.float().mean(1) > 0.5)
