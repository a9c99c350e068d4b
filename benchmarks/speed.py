"""The headline figures for a build and for training. kernel.py and samples.py have the others."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

import h5py
import numpy as np
import torch
import torch.nn.functional as F
from common import COMMAND, header, row, run, run_sections, side_by_side, summary
from recipes import make_model, transform_for
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.readers.base import PhotoFiles

OURS = "occamix-cache"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The model, the dataset and the batch's size.
TRAINING = (
    ("resnet18", "cub", 16),
    ("vit_tiny_patch16_224", "cub", 16),
    ("resnet18", "cifar100", 32),
    ("small", "cifar100", 64),
)
Mix = Callable[[Sequence[Tensor]], tuple[Tensor, Tensor]]


def build(root: Path, scratch: Path) -> None:
    """The whole command with start-up: 500 CUB photographs, the preset's levels, two workers."""
    cub = oc.open_dataset("cub", root)
    assert isinstance(cub, PhotoFiles)
    levels = ",".join(
        map(str, oc.build_cache(cub, scratch / "x.h5", dry_run=True).settings.q_values)
    )
    ours, plain = scratch / "ours.h5", scratch / "plain.h5"
    command = (
        COMMAND,
        "build",
        "--dataset=folder",
        "--root",
        cub.folder,
        "--limit=500",
        "--aspect=square",
        "--size=256",
        "--q-values",
        levels,
    )
    script = sys.executable, Path(__file__).with_name("plain_build.py"), cub.folder, plain
    jobs = {
        OURS: lambda: run(*command, "--workers=2", "--overwrite", "--output", ours),
        "plain script": lambda: run(*script, 500, 256, levels, 2),
    }
    jobs[OURS]()  # so that the kernel is compiled, and the files have been read once
    times = side_by_side(jobs, 3, warm=False)
    header("Build", "Seconds", "Times ours")
    for name, values in times.items():
        row(name, summary(values), summary(values / times[OURS], "x"))
    with h5py.File(ours) as first, h5py.File(plain) as second:
        same = [np.mean(a == b) for a, b in zip(first["labels"], second["labels"], strict=True)]
        print(f"\nThe files agree on {np.mean(same):.3%} of the pixels of {first['labels'].shape}.")


def training(root: Path, scratch: Path) -> None:
    """Loading, mixing and a step of SGD, with every other batch mixed as at `p=0.5`.

    The loader runs in this process, so the cost of the maps is counted in full.
    """
    header("Model", "Batch", "CutMix, ms a step", "`fast`", "`fast` and `shift`", "The frozen pass")
    for name, dataset, batch_size in TRAINING:
        photos = oc.open_dataset(dataset, root, transform=transform_for(dataset, train=True))
        cache = oc.build_cache(photos, scratch / f"{dataset}.h5", progress=False)
        plain, wrapped = (
            endless(DataLoader(images, batch_size, shuffle=True, drop_last=True))  # type: ignore[arg-type]
            for images in (photos, oc.SuperpixelDataset(photos, cache))
        )
        size = 32 if dataset == "cifar100" else 224
        model = make_model(name, size, pretrained=False, classes=len(photos.classes)).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9)
        steps = partial(two_steps, model, optimizer)
        cutmix = v2.CutMix(num_classes=len(photos.classes))
        unmixed = oc.OcCaMix(model, p=0)
        jobs = {
            "cutmix": partial(steps, plain, partial(apply, cutmix), lambda b: (b[0], b[1])),
            "fast": partial(steps, wrapped, oc.OcCaMix(model, p=1, fast=True), unmixed),
            "shift": partial(
                steps, wrapped, oc.OcCaMix(model, p=1, fast=True, shift=True), unmixed
            ),
            "frozen": partial(steps, wrapped, oc.OcCaMix(model, p=1), unmixed),
        }
        times = side_by_side(jobs, 200 if name == "small" else 30)
        ratios = (summary(times[method] / times["cutmix"], "x") for method in list(jobs)[1:])
        row(f"`{name}` at {size} px", batch_size, summary(500 * times["cutmix"]), *ratios)


def endless(loader: DataLoader) -> Iterator[list[Tensor]]:
    return ([part.to(DEVICE) for part in batch] for epoch in repeat(loader) for batch in epoch)


def apply(transform: v2.Transform, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return transform(*batch)


def two_steps(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Iterator[list[Tensor]],
    *mixers: Mix,
) -> None:
    for mix in mixers:
        images, targets = mix(next(batches))
        optimizer.zero_grad()
        F.cross_entropy(model(images), targets).backward()
        optimizer.step()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


if __name__ == "__main__":
    run_sections(__doc__, {"build": build, "training": training})
