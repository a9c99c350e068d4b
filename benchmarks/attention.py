"""Which models give attention, where it falls, and how much a mixer pastes with no top_n."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from common import header, kind_of, row, run_sections
from recipes import MEAN, STD, make_model, transform_for
from torch import Tensor, nn
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.adapters.protocols import MapDataset
from occamix_cache.adapters.samples import spread
from occamix_cache.functional import select_superpixels
from occamix_cache.readers.base import PhotoFiles

PRETRAINED = (
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "convnext_tiny.fb_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "levit_128s.fb_dist_in1k",
    "efficientformer_l1.snap_dist_in1k",
    "repvit_m0_9.dist_450e_in1k",
    "swiftformer_xs.dist_in1k",
    "vgg11.tv_in1k",
    "facebook/dinov2-small",
)
MOST_PARAMETERS = 30e6  # larger models run on the meta device, which computes only shapes


def parameters(make: Callable[[], nn.Module]) -> float:
    try:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in make().parameters())
    except (NotImplementedError, RuntimeError):  # it needs real numbers to be built
        return MOST_PARAMETERS


def classifiers() -> Iterator[tuple[str, str, Callable[[], nn.Module]]]:
    """The smallest model of each timm family, and all of torchvision's."""
    for family in timm.list_modules():
        makers = {
            name: partial(timm.create_model, name, num_classes=10)
            for name in timm.list_models(module=family)
        }
        name = min(makers, key=lambda name: parameters(makers[name]))
        yield "timm", name, makers[name]
    for name in torchvision.models.list_models(torchvision.models):
        quick = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        yield "torchvision", name, partial(torchvision.models.get_model, name, **quick)


def sweep(root: Path, scratch: Path) -> None:
    """Every model with nothing named."""
    outcomes: Counter[tuple[str, str]] = Counter()
    for library, name, make in classifiers():
        with torch.device("meta" if parameters(make) > MOST_PARAMETERS else "cpu"):
            model = make()
            size = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
            images, targets = torch.randn(2, *size), torch.arange(2)
        mix = oc.AttentiveCutMix(model, p=1)
        try:
            attention = mix.details((images, targets)).attention
            assert attention is not None
            outcome = kind_of(mix.attention)
            print(name, tuple(attention.shape[1:]), mix.attention, flush=True)
        except Exception as error:  # a failure is this benchmark's result
            outcome = "failed"
            print(name, "failed:", repr(error), flush=True)
        outcomes[library, outcome] += 1
    header("Library", "Attention", "Models")
    for (library, outcome), count in sorted(outcomes.items()):
        row(library, outcome, count)


def views(
    photos: MapDataset, count: int, cache: Path, transform: T.Compose, q_range: tuple[int, int]
) -> oc.Batch:
    dataset = [photos[index] for index in spread(len(photos), count)]
    built = oc.build_cache(dataset, cache, transform=transform, q_range=q_range, progress=False)
    wrapped = oc.SuperpixelDataset(dataset, built, transform=transform)
    torch.manual_seed(0)
    return oc.collate([wrapped[index] for index in range(len(wrapped))])


def attend(model: nn.Module, images: Tensor) -> tuple[Tensor, str]:
    attention = oc.ModelAttention(model)
    maps = torch.cat([attention(part) for part in images.split(16)])
    return maps, kind_of(attention)


def in_box(root: Path, scratch: Path) -> None:
    """CUB's test photographs, with the preset's test view and q, and no top_n."""
    photos = oc.open_dataset("cub", root, "test")
    assert isinstance(photos, PhotoFiles)
    lines = [
        (photos.folder.parent / name).read_text().splitlines()
        for name in ("images.txt", "bounding_boxes.txt")
    ]
    boxes = {a.split()[1]: np.array(b.split()[1:], float) for a, b in zip(*lines, strict=True)}
    chosen = spread(len(photos), 100)
    inside = torch.zeros(len(chosen), 256, 256, dtype=torch.bool)
    for mask, index in zip(inside, chosen, strict=True):
        x, y, width, height = boxes[photos.keys[index]] * 256 / np.tile(photos[index][0].size, 2)
        mask[round(y) : round(y + height), round(x) : round(x + width)] = True
    crop = T.CenterCrop(224)
    inside, view = crop(inside), T.Compose([T.Resize((256, 256)), crop, T.ToTensor()])
    batch = views(photos, len(chosen), scratch / "boxes.h5", view, oc.PRESETS["cub"].q_range)

    def score(label: str, method: str, attention: Tensor) -> None:
        masks = select_superpixels(attention, batch.superpixels)
        share = (masks & inside).sum((1, 2)) / masks.sum((1, 2))
        row(label, method, f"{share.mean():.2f}", f"{masks.float().mean():.2f}")

    header("Model", "Attention", "Pasted pixels inside the box", "Mean `pasted`")
    row(f"chance, on {len(chosen)} photographs", "", f"{inside.float().mean():.2f}", "")
    for name in PRETRAINED:
        try:
            model, normalise = load(name)
        except OSError:
            row(f"`{name}`", "its weights could not be downloaded", "", "")
            continue
        attention, method = attend(model, normalise(batch.images))
        score(f"`{name}`", method, attention)
        if name == PRETRAINED[0]:
            mix, parts = oc.OcCaMix(model, fast=True), (normalise(batch.images), *batch[1:3])
            batches = zip(*(part.split(16) for part in parts), strict=True)
            score("The same with `fast=True`", "", torch.cat([mix.select(*b)[1] for b in batches]))
            flat = nn.Sequential(*list(model.children())[:-2], nn.Flatten(), nn.Linear(512 * 49, 2))
            attention, method = attend(flat, parts[0])
            score("The same with a flattening head, as VGG has", method, attention)


def load(name: str) -> tuple[nn.Module, T.Normalize]:
    if "/" in name:
        from transformers import AutoModelForImageClassification

        return AutoModelForImageClassification.from_pretrained(name), T.Normalize(MEAN, STD)
    model = timm.create_model(name, pretrained=True)
    return model, T.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def default_top_n(root: Path, scratch: Path) -> None:
    """Training views with the presets' q, and ResNet-18 with ImageNet's weights."""
    header("Dataset", "View", "Views", "Grid", "Mean `pasted`")
    for name, size, count in ("cifar100", 32, 300), ("cub", 224, 100), ("cub", 448, 100):
        photos = oc.open_dataset(name, root)
        batch = views(
            photos,
            count,
            scratch / f"{size}.h5",
            transform_for(name, train=True, size=size),
            oc.PRESETS[name].q_range,
        )
        attention, _ = attend(make_model("resnet18", size, pretrained=True), batch.images)
        pasted = select_superpixels(attention, batch.superpixels).float().mean()
        row(name, size, count, "{}x{}".format(*attention.shape[1:]), f"{pasted:.3f}")


if __name__ == "__main__":
    run_sections(__doc__, {"sweep": sweep, "box": in_box, "top_n": default_top_n})
