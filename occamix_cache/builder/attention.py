"""An image's grid of attention, from a model, its name, or a function."""

import copy
import os
import threading
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ..errors import OcCaMixError
from ..mix.attention import ModelAttention
from ..mix.models import load_model
from ..pixels import to_canvas
from ..store.format import ATTENTION_GRID
from .makers import Attention
from .networks import IMAGENET, best_device, loading, normalised

_SIZE = 224, 224  # of a function's images, and of a model's that names none


class AttentionGrid:
    """The whole image is squashed to the model's input, so the grid covers all of it."""

    def __init__(self, given: str | Attention) -> None:
        source = _load(given) if isinstance(given, str) else given
        self._size, self._attend = _SIZE, source
        self._lock = threading.Lock()  # a Dask worker's threads share the model and its hooks
        if isinstance(source, nn.Module):
            self._size, self._attend = _from_model(source)

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Bytes, from 0 at the image's lowest attention to 255 at its highest."""
        images = torch.tensor(to_canvas(image, self._size)).permute(2, 0, 1)[None] / 255
        with self._lock, torch.no_grad():
            maps = self._attend(images.contiguous())
        if not (isinstance(maps, Tensor | np.ndarray) and maps.ndim == 3 and len(maps) == 1):
            found = f"{type(maps).__name__}{tuple(getattr(maps, 'shape', ())) or ''}"
            raise OcCaMixError(f"Expected maps (B, h, w) for a batch of one, but found {found}.")
        maps = torch.as_tensor(maps).detach().cpu().float()
        if not (maps.numel() > 1 and maps.isfinite().all()):
            raise OcCaMixError("Expected maps of several cells, without NaN or infinity.")
        grid = F.interpolate(maps[None], ATTENTION_GRID, mode="bilinear", antialias=True)[0, 0]
        grid -= grid.min()
        return (255 * grid / (grid.max() or 1)).round().byte().numpy()


def _load(name: str) -> nn.Module:
    if not os.path.isdir(name) and name.rpartition("/")[0] in ("", "timm", "torchvision"):
        return load_model(name).to(best_device())
    with loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        classifies = any("ImageClassification" in kind for kind in config.architectures or ())
        kind = (
            transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
        )
        return kind.from_pretrained(name, trust_remote_code=False).to(best_device())


def _from_model(model: nn.Module) -> tuple[tuple[int, int], Callable[[Tensor], Tensor]]:
    """Its input's size, and its attention for images from 0 to 1."""
    size, (mean, std) = _input_of(model)
    tower = getattr(model, "vision_model", model)  # of a model of images and text, such as CLIP
    if any(module.training for module in tower.modules()):
        tower = copy.deepcopy(tower).eval()
    attend, weight = ModelAttention(tower), next(tower.parameters(), torch.empty(0))
    return size, lambda images: attend(normalised(images, mean, std).to(weight))


def _input_of(model: nn.Module) -> tuple[tuple[int, int], tuple[object, object]]:
    """The size, mean and std that timm or Transformers records for it; or else ImageNet's."""
    if recorded := getattr(model, "pretrained_cfg", None):
        embedding = getattr(model, "patch_embed", None)  # which knows of an `img_size=` argument
        size = getattr(embedding, "img_size", None) or recorded["input_size"][1:]
        return (size[0], size[1]), (recorded["mean"], recorded["std"])
    config = getattr(model, "config", None)
    side = getattr(getattr(config, "vision_config", config), "image_size", None)
    size = (side, side) if isinstance(side, int) else _SIZE
    statistics: tuple[object, object] = IMAGENET
    if name := getattr(model, "name_or_path", None):
        with loading(name) as transformers:
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
        statistics = (
            (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        )
        if getattr(processor, "do_center_crop", False):  # DINOv2 is trained at 518 and run at 224
            size = processor.crop_size["height"], processor.crop_size["width"]
    return size, statistics
