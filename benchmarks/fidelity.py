"""How close the kernel is to scikit-image, the cache to live SLIC, and attention to the object.

Pretrained weights come from the Hugging Face Hub.
"""

import random
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from common import header, row, run_sections
from PIL import Image
from recipes import MEAN, STD, transform_for
from torch import nn
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.adapters.samples import spread
from occamix_cache.functional import select_superpixels

VIEWS = 1000
MODELS = (
    *("resnet18.a1_in1k", "resnet50.a1_in1k", "resnext50_32x4d.a1h_in1k"),
    *("efficientnet_b0.ra_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_large_100.ra_in1k"),
    *("densenet121.ra_in1k", "convnext_tiny.fb_in1k", "swin_tiny_patch4_window7_224.ms_in1k"),
    *("vit_small_patch16_224.augreg_in21k_ft_in1k", "vit_base_patch16_224.augreg2_in21k_ft_in1k"),
    *("microsoft/resnet-50", "google/vit-base-patch16-224"),
)


def agreement(root: Path, scratch: Path) -> None:
    splits = [oc.open_dataset(name, root, "test") for name in ("cub", "dogs", "voc2005")]
    photos = [split[i][0] for split in splits for i in spread(len(split), 30)]
    q_values = [15, 30, 50, 75, 100, 200, 400, 1000]
    header("Size", "Maps", "Pixels with scikit-image's label", "Maps equal in every pixel")
    for size in (32, 32), (224, 224), (256, 256), (300, 180):
        shares: list[float] = []
        for photo in photos:
            image = np.asarray(photo.resize(size, Image.Resampling.BILINEAR))
            same = oc.slic(image, q_values) == oc.slic(image, q_values, backend="skimage")
            shares += same.mean(axis=(1, 2)).tolist()
        row(
            "{}x{}".format(*size),
            len(shares),
            f"{np.mean(shares):.3%}",
            f"{np.mean(np.equal(shares, 1)):.1%}",
        )


def pipelines() -> dict[str, tuple[str, dict[str, Any], Any]]:
    """For each: the dataset, the build's options and the transform."""
    finish, crop = [T.ToTensor(), T.Normalize(MEAN, STD)], T.RandomResizedCrop(224)
    general = {"min_crop": 0.08}
    return {
        **{f"`{name}` preset": (name, {}, transform_for(name, train=True)) for name in oc.PRESETS},
        "`RandomResizedCrop(224)`": ("cub", general, T.Compose([crop, *finish])),
        "with `RandAugment()`": ("cub", general, T.Compose([crop, T.RandAugment(), *finish])),
        "with `ColorJitter(0.4, 0.4, 0.4)`": (
            "cub",
            general,
            T.Compose([crop, T.ColorJitter(0.4, 0.4, 0.4), *finish]),
        ),
        "timm, `rand-m9-mstd0.5-inc1`": (
            "cub",
            general,
            timm.data.create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1"),
        ),
    }


def pasted(root: Path, scratch: Path) -> None:
    """The same views, q and attention, with cached and with live superpixels."""
    network = timm.create_model(MODELS[0], pretrained=True)
    header(
        "Pipeline",
        "Views",
        "Mean `pasted`, live",
        "Cached over live, ± standard error",
        "From the cache",
    )
    for label, (name, options, transform) in pipelines().items():
        split = "all" if name == "voc2005" else "test"
        photos = oc.open_dataset(name, root, split)
        photos = torch.utils.data.Subset(photos, spread(len(photos), VIEWS))
        path = oc.build_cache(
            photos, scratch / "pasted.h5", overwrite=True, progress=False, **options
        )
        cached = oc.SuperpixelDataset(photos, path, transform=transform)
        live = oc.SuperpixelDataset(photos, None, transform=transform, q_range=cached.q_range)
        # At 128 px the network gives the 4x4 cells that it would at 32 px with a CIFAR stem.
        side = 128 if name == "cifar100" else 224
        attend = oc.ModelAttention(nn.Sequential(nn.Upsample(side, mode="bilinear"), network))
        shares = []
        for start in range(0, VIEWS, 20):
            batches = [
                seeded_batch(dataset, range(start, start + 20)) for dataset in (cached, live)
            ]
            attention = attend(batches[0].images)
            masks = [
                select_superpixels(attention, b.superpixels, oc.PRESETS[name].top_n)
                for b in batches
            ]
            shares.append(torch.stack(masks).float().mean((2, 3)))
        ours, theirs = torch.cat(shares, 1)
        error = (ours - theirs).std() / theirs.mean() / VIEWS**0.5
        row(
            label,
            VIEWS,
            f"{theirs.mean():.3f}",
            f"{ours.mean() / theirs.mean():.3f} ± {error:.3f}",
            f"{cached.hit_rate:.1%}",
        )


def seeded_batch(dataset: Any, views: range) -> oc.Batch:
    samples = []
    for view in views:
        torch.manual_seed(view)
        random.seed(view)
        np.random.seed(view)
        samples.append(dataset[view % len(dataset)])
    return oc.collate(samples)


def in_box(root: Path, scratch: Path) -> None:
    """CUB's test photographs, with the preset's test view, q and top_n."""
    photos = oc.open_dataset("cub", root, "test")
    lines = [
        (photos.folder.parent / name).read_text().splitlines()
        for name in ("images.txt", "bounding_boxes.txt")
    ]
    boxes = {a.split()[1]: np.array(b.split()[1:], float) for a, b in zip(*lines, strict=True)}
    chosen = spread(len(photos), 250)
    inside = torch.zeros(len(chosen), 256, 256, dtype=torch.bool)
    for mask, index in zip(inside, chosen, strict=True):
        x, y, width, height = boxes[photos.keys[index]] * 256 / np.tile(photos[index][0].size, 2)
        mask[round(y) : round(y + height), round(x) : round(x + width)] = True
    crop = T.CenterCrop(224)
    inside, subset = crop(inside), torch.utils.data.Subset(photos, chosen)
    cache = oc.build_cache(subset, scratch / "boxes.h5", progress=False)
    views = oc.SuperpixelDataset(
        subset, cache, transform=T.Compose([T.Resize((256, 256)), crop, T.ToTensor()])
    )
    batch = seeded_batch(views, range(len(views)))

    header("Model", "Pasted pixels inside the box", "Mean `pasted`")
    row(f"chance, on {len(views)} photographs", f"{inside.float().mean():.2f}", "")
    for name in MODELS:
        model, mean, std = load(name)
        attend = oc.ModelAttention(model)
        attention = torch.cat(
            [attend(T.Normalize(mean, std)(part)) for part in batch.images.split(16)]
        )
        masks = select_superpixels(attention, batch.superpixels, 9)
        share = (masks & inside).sum((1, 2)) / masks.sum((1, 2))
        row(f"`{name}`", f"{share.mean():.2f}", f"{masks.float().mean():.2f}")


def load(name: str) -> tuple[nn.Module, Any, Any]:
    if "/" not in name:
        model = timm.create_model(name, pretrained=True)
        return model, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    processor = AutoImageProcessor.from_pretrained(name)
    return (
        AutoModelForImageClassification.from_pretrained(name),
        processor.image_mean,
        processor.image_std,
    )


if __name__ == "__main__":
    run_sections(__doc__, {"agreement": agreement, "pasted": pasted, "box": in_box})
