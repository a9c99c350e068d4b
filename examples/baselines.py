"""The rival methods that need no superpixels, with the mixers' calling convention."""

import math
from collections.abc import Callable, Sequence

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


class Plain:
    """One of `transforms`, on a share `p` of the batches. It has no masks, so its loss is plain."""

    def __init__(self, *transforms: Callable, num_classes: int, p: float) -> None:
        self.transform = v2.RandomApply([v2.RandomChoice(transforms)], p) if transforms else None
        self.num_classes = num_classes

    def __call__(self, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        images, targets = self.transform(*batch[:2]) if self.transform else batch[:2]
        if targets.ndim == 1:
            targets = F.one_hot(targets, self.num_classes).float()
        return images, targets

    def loss(
        self, batch: Sequence[Tensor], *, by: str, model: Callable[[Tensor], Tensor]
    ) -> Tensor:
        images, targets = self(batch)
        return F.cross_entropy(model(images), targets)

    def state_dict(self) -> dict[str, object]:
        return {}

    def load_state_dict(self, state: object) -> None:
        """Every draw comes from torch's global generator."""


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


class ResizeMix:
    """The whole partner, shrunk and pasted at a random place (Qin et al. 2020)."""

    scales = 0.1, 0.8

    def __init__(self, num_classes: int) -> None:
        self.num_classes = num_classes

    def __call__(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[2:]
        which, y, x = torch.rand(3).tolist()
        scale = self.scales[0] + which * (self.scales[1] - self.scales[0])
        down, across = max(1, round(height * scale)), max(1, round(width * scale))
        top, left = int(y * (height - down + 1)), int(x * (width - across + 1))
        mixed, own = images.clone(), F.one_hot(targets, self.num_classes).float()
        mixed[..., top : top + down, left : left + across] = F.interpolate(
            images.roll(1, 0), (down, across), mode="bilinear", antialias=True
        )
        return mixed, own.lerp(own.roll(1, 0), down * across / (height * width))


class GridMix(Mixer):
    """Each cell of a grid comes from either image (Baek et al. 2021). Take its loss by cell.

    We read its p = 0.8 as the chance that a batch is mixed; each cell is then a fair coin.
    """

    needs_superpixels = False
    cell_weights = 1, 0.15

    def __init__(self, model: nn.Module, *, grid: int, p: float = 0.8) -> None:
        super().__init__(model, p=p)
        self.grid = grid

    def select(self, images: Tensor, targets: Tensor, superpixels: object) -> tuple[Tensor, None]:
        cells = (self.draw(len(images), 1, self.grid, self.grid) < 0.5).to(images.device)
        return F.interpolate(cells.float(), images.shape[2:], mode="nearest-exact")[:, 0] > 0, None
