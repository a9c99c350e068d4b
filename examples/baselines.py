"""The methods in the paper's tables that need no superpixels, with OcCaMix's calling convention."""

import math
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from occamix_cache import Mixer


def _box(images: Tensor, top: int, left: int, bottom: int, right: int) -> Tensor:
    """An `(H, W)` mask of a box, clipped at the border."""
    mask = images.new_zeros(images.shape[2:], dtype=torch.bool)
    mask[max(top, 0) : bottom, max(left, 0) : right] = True
    return mask


class FromTorchvision:
    """torchvision's CutMix or MixUp, applied to a share `p` of the batches."""

    def __init__(
        self, kind: type[v2.CutMix | v2.MixUp], *, num_classes: int, p: float = 0.5
    ) -> None:
        self.transform = v2.RandomApply([kind(num_classes=num_classes)], p=p)
        self.num_classes = num_classes

    def __call__(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        images, targets = self.transform(batch[0], batch[1])
        if targets.ndim == 1:
            targets = F.one_hot(targets, self.num_classes).float()
        return images, targets


class SaliencyMix(Mixer):
    """A CutMix box centred on the peak of the partner's saliency (Uddin et al. 2020)."""

    needs_superpixels = False

    def select(self, images: Tensor, targets: Tensor, superpixels: object) -> tuple[Tensor, Tensor]:
        saliency = torch.stack([self.saliency(image) for image in images.float().cpu()])
        side = math.sqrt(1 - self.draw(1).item())  # Beta(1, 1) is uniform
        down, across = (int(extent * side) // 2 for extent in images.shape[2:])
        peaks = [divmod(int(peak), images.shape[3]) for peak in saliency.flatten(1).argmax(1)]
        boxes = [_box(images, y - down, x - across, y + down, x + across) for y, x in peaks]
        return torch.stack(boxes), saliency.to(images.device)

    @staticmethod
    def saliency(image: Tensor) -> Tensor:
        import cv2

        if not hasattr(cv2, "saliency"):
            raise SystemExit(
                "SaliencyMix needs OpenCV's contrib modules. Run: "
                "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
            )
        scaled = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)
        bgr = (scaled * 255).byte().flip(0).permute(1, 2, 0).contiguous().numpy()
        return torch.from_numpy(
            cv2.saliency.StaticSaliencyFineGrained_create().computeSaliency(bgr)[1]
        )


class ResizeMix(Mixer):
    """The whole partner, shrunk and pasted at a random place (Qin et al. 2020)."""

    needs_superpixels = False
    scales = 0.1, 0.8

    def mix(
        self, images: Tensor, targets: Tensor, superpixels: object, partners: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        count, _, height, width = images.shape
        which, y, x = self.draw(3).tolist()
        scale = self.scales[0] + which * (self.scales[1] - self.scales[0])
        down, across = max(1, round(height * scale)), max(1, round(width * scale))
        top, left = int(y * (height - down + 1)), int(x * (width - across + 1))
        mixed = images.clone()
        mixed[..., top : top + down, left : left + across] = F.interpolate(
            images[partners], (down, across), mode="bilinear", antialias=True
        )
        return mixed, _box(images, top, left, top + down, left + across).expand(count, -1, -1), None


class GridMix(Mixer):
    """Each cell of a grid comes from either image (Baek et al. 2021).

    We read its p = 0.8 as the chance that a batch is mixed; each cell is then a fair coin.
    """

    needs_superpixels = False
    gamma = 0.15

    def __init__(self, *, grid: int, num_classes: int, p: float = 0.8) -> None:
        super().__init__(p=p, num_classes=num_classes)
        self.grid = grid

    def select(self, images: Tensor, targets: Tensor, superpixels: object) -> tuple[Tensor, None]:
        cells = (self.draw(len(images), 1, self.grid, self.grid) < 0.5).to(images.device)
        return F.interpolate(cells.float(), images.shape[2:], mode="nearest-exact")[:, 0] > 0, None

    def cell_classes(self, targets: Tensor, masks: Tensor, partners: Tensor) -> Tensor:
        """The class that each cell shows, `(B, grid, grid)`."""
        pasted = F.interpolate(masks[:, None].float(), self.grid, mode="nearest-exact")[:, 0] > 0
        return torch.where(pasted, targets[partners, None, None], targets[:, None, None])

    def loss(self, outputs: tuple[Tensor, Tensor], soft_targets: Tensor, cells: Tensor) -> Tensor:
        """`outputs` are those of `WithCellHead`, and `cells` those of `cell_classes`."""
        logits, cell_logits = outputs
        return F.cross_entropy(logits, soft_targets) + self.gamma * F.cross_entropy(
            cell_logits, cells
        )


@runtime_checkable
class TimmModel(Protocol):
    num_features: int
    num_classes: int

    def forward_features(self, images: Tensor) -> Tensor: ...

    def forward_head(self, features: Tensor) -> Tensor: ...


class WithCellHead(nn.Module):
    """A timm CNN that, in training, also classifies each cell of a grid."""

    def __init__(self, model: object, grid: int) -> None:
        super().__init__()
        if not isinstance(model, TimmModel):
            raise SystemExit("GridMix needs one of timm's convolutional networks as --model.")
        self.model, self.grid = model, grid
        self.cell_head = nn.Conv2d(model.num_features, model.num_classes, 1)

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        features = self.model.forward_features(images)
        logits = self.model.forward_head(features)
        if not self.training:
            return logits
        return logits, F.adaptive_avg_pool2d(self.cell_head(features), self.grid)
