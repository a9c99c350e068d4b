"""How close the kernel is to scikit-image, and cached superpixels to live ones.

Pretrained weights come from the Hugging Face Hub.
"""

import functools
import random
from pathlib import Path

import numpy as np
import timm
import torch
from common import header, row, run_sections
from PIL import Image
from recipes import MEAN, STD, transform_for
from scipy.ndimage import find_objects
from torch import nn
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.adapters.protocols import Transform
from occamix_cache.adapters.samples import spread
from occamix_cache.functional import select_superpixels

VIEWS, PHOTOGRAPHS = 400, 100
COLUMNS = "Canvas", "Height over width", "Mean `pasted`", "Colour step", "From the cache"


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


@functools.cache
def network() -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True)


def attention_on(images: torch.Tensor, cells: int) -> torch.Tensor:
    """Cheaply: ResNet-18's class activations at 128 px, enlarged to about `cells` x `cells`."""
    scale = 128 / (images.shape[2] * images.shape[3]) ** 0.5
    small = nn.functional.interpolate(images, scale_factor=scale, mode="bilinear", antialias=True)
    maps = oc.ModelAttention(network())(small)[:, None]
    grid = [round(side * scale * cells / 128) for side in images.shape[2:]]
    return nn.functional.interpolate(maps, grid, mode="bilinear")[:, 0]


def measure(batch: oc.Batch, attention: torch.Tensor, top_n: int) -> np.ndarray:
    """For each view: superpixels' median height over width, `pasted`, and the colour step."""
    pasted = select_superpixels(attention, batch.superpixels, top_n).float().mean((1, 2))
    results = []
    views = zip(batch.images.numpy(), batch.superpixels.numpy(), pasted, strict=True)
    for image, labels, share in views:
        boxes = filter(None, find_objects(labels))
        shape = np.median([(y.stop - y.start) / (x.stop - x.start) for y, x in boxes])
        jumps = [np.diff(image, 1, 1 + axis)[:, np.diff(labels, 1, axis) != 0] for axis in (0, 1)]
        steps = np.linalg.norm(np.concatenate(jumps, 1), axis=0)
        results.append((shape, share.item(), steps.mean() if steps.size else 0))
    return np.array(results)


def compare(
    label: str, name: str, root: Path, path: Path, transform: Transform, plan: bool
) -> None:
    """Print cached over live, for the same views, q and attention, with standard errors."""
    whole = oc.open_dataset(name, root, "all" if name == "voc2005" else "train")
    photos = torch.utils.data.Subset(whole, spread(len(whole), PHOTOGRAPHS))  # type: ignore[arg-type, var-annotated]
    planned_for = transform if plan else None
    oc.build_cache(photos, path, transform=planned_for, overwrite=True, workers=1, progress=False)
    cached = oc.SuperpixelDataset(photos, path, transform=transform)
    live = oc.SuperpixelDataset(photos, None, transform=transform, q_range=cached.q_range)
    results = []
    for start in range(0, VIEWS, 20):
        batches = [seeded_batch(dataset, range(start, start + 20)) for dataset in (cached, live)]
        images = batches[0].images
        cells = max(4, round((images.shape[2] * images.shape[3]) ** 0.5 / 32))
        attention = attention_on(images, cells)
        results.append([measure(batch, attention, oc.PRESETS[name].top_n) for batch in batches])
    ours, theirs = np.concatenate(results, 1)
    ratios = ours.mean(0) / theirs.mean(0)
    # Views of one photograph are not independent, so the errors are taken over photographs.
    residuals = (ours - ratios * theirs) / theirs.sum(0)
    totals = np.array([residuals[index :: len(photos)].sum(0) for index in range(len(photos))])
    errors = np.sqrt((totals**2).sum(0))
    cells_of_row = (
        f"{ratio:.3f} ± {error:.3f}" for ratio, error in zip(ratios, errors, strict=True)
    )
    with oc.SuperpixelCache(path) as cache:
        row(label, f"{cache.size}, {cache.aspect}", *cells_of_row, f"{cached.hit_rate:.1%}")


def seeded_batch(dataset: oc.SuperpixelDataset, views: range) -> oc.Batch:
    samples = []
    for view in views:
        torch.default_generator.manual_seed(view)
        random.seed(view)
        np.random.seed(view)
        samples.append(dataset[view % len(dataset)])
    return oc.collate(samples)


def presets(root: Path, scratch: Path) -> None:
    header("Preset", *COLUMNS)
    for name in oc.PRESETS:
        transform = transform_for(name, train=True)
        compare(f"`{name}`", name, root, scratch / "preset.h5", transform, plan=False)


def on_cub(root: Path, scratch: Path, pipelines: dict[str, list[Transform]]) -> None:
    header("Pipeline", *COLUMNS)
    for label, steps in pipelines.items():
        transform = T.Compose([*steps, T.ToTensor(), T.Normalize(MEAN, STD)])
        compare(label, "cub", root, scratch / "planned.h5", transform, plan=True)


def shapes(root: Path, scratch: Path) -> None:
    pipelines = {
        "`Resize(384)`, a 384x128 crop": [T.Resize(384), T.RandomCrop((384, 128))],
        "`Resize(256)`, a 224 crop": [T.Resize(256), T.RandomCrop(224)],
        "`RandomResizedCrop(224)`": [T.RandomResizedCrop(224)],
    }
    on_cub(root, scratch, pipelines)


def large(root: Path, scratch: Path) -> None:
    pipelines = {
        f"`Resize({outer})`, a {side} crop": [T.Resize(outer), T.RandomCrop(side)]
        for outer, side in ((438, 384), (512, 448), (600, 448))
    }
    on_cub(root, scratch, pipelines)


def colour(root: Path, scratch: Path) -> None:
    crop = T.RandomResizedCrop(224)
    policy = timm.data.rand_augment_transform("rand-m9-mstd0.5-inc1", {})
    pipelines = {
        "`RandomResizedCrop(224)`, `ColorJitter(0.4, 0.4, 0.4)`": [
            crop,
            T.ColorJitter(0.4, 0.4, 0.4),
        ],
        "`RandomResizedCrop(224)`, timm's `rand-m9-mstd0.5-inc1`": [crop, policy],
    }
    on_cub(root, scratch, pipelines)


if __name__ == "__main__":
    sections = agreement, presets, shapes, large, colour
    run_sections(__doc__, {section.__name__: section for section in sections})
