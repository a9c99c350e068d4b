"""The time of each kind of attention, and of the rest of a mix. The weights are untrained."""

from functools import partial
from pathlib import Path

import timm
import torch
from common import header, kind_of, row, run_sections, side_by_side, summary
from recipes import transform_for
from torch import Tensor
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.adapters.samples import spread

# A model for each kind of attention and head.
MODELS = "resnet18", "convnext_atto", "levit_128s", "vit_tiny_patch16_224", "vgg11"


def batch_of(root: Path, dataset: str, count: int, size: int) -> oc.Batch:
    photos = oc.open_dataset(dataset, root, transform=transform_for(dataset, train=True, size=size))
    live = oc.SuperpixelDataset(photos, None, q_range=oc.PRESETS[dataset].q_range)
    return oc.collate([live[index] for index in spread(len(live), count)])


def attention(root: Path, scratch: Path) -> None:
    """Over the model's own forward pass, in evaluation mode and without gradients."""
    header("Model", "Attention", "First call, s", "One image", "16 images")
    images = batch_of(root, "cub", 16, 224).images
    for name in MODELS:
        model = timm.create_model(name, num_classes=200).eval()
        attend, cells = oc.ModelAttention(model), []
        first = side_by_side({name: partial(attend, images[:1])}, 1, warm=False)[name][0]
        for some, rounds in (images[:1], 21), (images, 7):
            jobs = {"plain": partial(torch.no_grad()(model), some), "ours": partial(attend, some)}
            times = side_by_side(jobs, rounds)
            cells.append(summary(times["ours"] / times["plain"], "x"))
        row(f"`{name}`", kind_of(attend), f"{first:.2f}", *cells)


def pasting(root: Path, scratch: Path) -> None:
    """A mix whose attention is given, so that no model runs."""
    header(
        "Batch", "CutMix, ms", "Blobs, ms", "Without maps, ms", "OcCaMix, ms", "With `shift`, ms"
    )
    for dataset, count, size, grid in (
        ("cifar100", 64, 32, 4),
        ("cub", 16, 224, 7),
        ("cub", 64, 448, 14),
    ):
        batch, maps = batch_of(root, dataset, count, size), torch.rand(count, grid, grid)

        def given(images: Tensor, maps: Tensor = maps) -> Tensor:
            return maps

        mixer = partial(oc.OcCaMix, None, p=1, num_classes=200, attention=given)
        jobs = {
            "cutmix": partial(v2.CutMix(num_classes=200), batch.images, batch.targets),
            "blobs": partial(oc.SuperpixelCutMix(num_classes=200), batch),
            "no maps": partial(oc.SuperpixelCutMix(num_classes=200), batch[:2]),
            "plain": partial(mixer(), batch),
            "shift": partial(mixer(shift=True), batch),
        }
        times = side_by_side(jobs, 21).values()
        row(f"{count} at {size} px", *(summary(1000 * seconds) for seconds in times))


if __name__ == "__main__":
    run_sections(__doc__, {"attention": attention, "pasting": pasting})
