"""A step of training with each recipe, over one with torchvision's CutMix. All mix every batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path

import torch
import torch.nn.functional as F
from common import header, row, run_sections, side_by_side, summary
from recipes import make_model, transform_for
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.mix.loss import By

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Batches = Iterator[Sequence[Tensor]]
# The model, the dataset, the batch's size, and the rounds.
Setting = tuple[str, str, int, int]
WITH_LOADING = (
    ("resnet18", "cub", 16, 30),
    ("vit_tiny_patch16_224", "cub", 16, 30),
    ("small", "cifar100", 64, 200),
)
ON_A_GPU = (
    ("resnet50", "cub", 256, 30),
    ("vit_small_patch16_224", "cub", 256, 30),
    ("resnet50", "cub", 32, 100),
    ("resnet18", "cifar100", 128, 200),
)
# The kind of batch that each takes, its mixer, and its loss.
RECIPES: Mapping[str, tuple[str, Callable[[nn.Module], oc.Mixer], By]] = {
    "Blobs by cell": ("cached", oc.SuperpixelCutMix, "cell"),
    "Without maps": ("plain", oc.SuperpixelCutMix, "cell"),
    "Stored attention": ("ranked", partial(oc.OcCaMix, p=1, attention="cache"), "image"),
    "Objects by region": ("ranked", oc.ObjectCutMix, "region"),
}


def training(root: Path, scratch: Path) -> None:
    """Loading, mixing and SGD. The loader runs in this process, so the maps count in full."""
    compare(
        root,
        scratch,
        WITH_LOADING,
        ["Blobs by cell", "Objects by region", "Stored attention"],
        endless,
        fast_types=False,
    )


def every_recipe(root: Path, scratch: Path) -> None:
    """The same for all the recipes."""
    compare(root, scratch, WITH_LOADING, list(RECIPES), endless, fast_types=False)


def on_a_gpu(root: Path, scratch: Path) -> None:
    """With the batch already on the device, in bfloat16 and `channels_last`."""
    if DEVICE == "cuda":
        compare(
            root,
            scratch,
            ON_A_GPU,
            list(RECIPES),
            lambda loader: repeat(next(endless(loader))),
            fast_types=True,
        )
    else:
        print("This section needs a GPU.")


def compare(
    root: Path,
    scratch: Path,
    settings: Sequence[Setting],
    recipes: Sequence[str],
    batches_of: Callable[[DataLoader], Batches],
    fast_types: bool,
) -> None:
    header("Model; batch", "CutMix, ms", *recipes)
    for name, dataset, batch_size, rounds in settings:
        photos = oc.open_dataset(dataset, root, transform=transform_for(dataset, train=True))
        datasets: dict[str, object] = {"plain": photos}
        # What the attention shows has no bearing on the time.
        for kind, attention in ("cached", None), ("ranked", redness):
            path = scratch / f"{dataset}-{kind}.h5"
            oc.build_cache(photos, path, attention=attention, progress=False)
            datasets[kind] = oc.SuperpixelDataset(photos, path)
        batches = {
            kind: batches_of(DataLoader(images, batch_size, shuffle=True, drop_last=True))  # type: ignore[arg-type]
            for kind, images in datasets.items()
        }
        size, classes = 32 if dataset == "cifar100" else 224, len(photos.classes)
        model = make_model(name, size, pretrained=False, classes=classes).to(DEVICE)
        take = partial(step, torch.optim.SGD(model.parameters(), 0.001, 0.9), fast_types)
        if fast_types:
            model.to(memory_format=torch.channels_last)
        cutmix = partial(cutmix_loss, v2.CutMix(num_classes=classes), model)
        jobs = {"cutmix": partial(take, batches["plain"], cutmix)}
        for label in recipes:
            kind, make, by = RECIPES[label]
            jobs[label] = partial(take, batches[kind], partial(make(model).loss, by=by))
        times = side_by_side(jobs, rounds)
        ratios = (summary(times[label] / times["cutmix"], "x") for label in recipes)
        row(f"`{name}` at {size} px; {batch_size}", summary(1000 * times["cutmix"]), *ratios)


def cutmix_loss(cutmix: v2.CutMix, model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    images, targets = cutmix(*batch)
    return F.cross_entropy(model(images), targets)


def redness(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images[:, 0], 8)


def endless(loader: DataLoader) -> Batches:
    return ([part.to(DEVICE) for part in batch] for epoch in repeat(loader) for batch in epoch)


def step(
    optimizer: torch.optim.Optimizer,
    fast_types: bool,
    batches: Batches,
    loss_of: Callable[[Sequence[Tensor]], Tensor],
) -> None:
    optimizer.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=fast_types):
        loss = loss_of(next(batches))
    loss.backward()
    optimizer.step()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


if __name__ == "__main__":
    run_sections(
        __doc__, {"training": training, "every-recipe": every_recipe, "on-a-gpu": on_a_gpu}
    )
