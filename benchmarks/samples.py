"""What superpixels add to the time of one sample, on one thread.

Samples are made in a loader's worker. The main process pays more, as it puts the libraries'
functions back after each sample, so it has a column of its own.
"""

import os
from collections.abc import Callable
from pathlib import Path
from timeit import timeit

import numpy as np
import timm
import torch
from common import each, header, row, run_sections, side_by_side, summary
from PIL import Image
from pipelines import home_made
from recipes import transform_for
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.adapters.protocols import MapDataset, Transform
from occamix_cache.adapters.samples import spread

ROUNDS = 25
COLUMNS = "Plain, µs", "Cached", "Live", "Cached, with no workers", "From the cache"


class Rounds(Dataset[float]):
    """Each item is the seconds that a job took, in the process that made the item."""

    def __init__(self, job: Callable[[], object]) -> None:
        self.job = job

    def __getitem__(self, index: int) -> float:
        return timeit(self.job, number=1)


def first_of(name: str, root: Path, count: int) -> MapDataset:
    photos = oc.open_dataset(name, root, "test" if name != "voc2005" else "all")
    return torch.utils.data.Subset(photos, spread(len(photos), count))  # type: ignore[arg-type]


def compare(
    label: str,
    photos: MapDataset,
    transform: Transform,
    path: Path,
    plain: Transform | None = None,
) -> None:
    """Print a row of the table."""
    cached = oc.SuperpixelDataset(photos, path, transform=transform)
    live = oc.SuperpixelDataset(photos, None, transform=transform, q_range=cached.q_range)
    getters = {
        "plain": lambda index: (plain or transform)(photos[index][0]),  # type: ignore[index]
        "cached": cached.__getitem__,
        "live": live.__getitem__,
    }
    report(label, getters, len(photos), lambda: cached.hit_rate)


def report(
    label: str,
    getters: dict[str, Callable[[int], object]],
    count: int,
    hit_rate: Callable[[], float],
) -> None:
    jobs = {name: each(get, range(count)) for name, get in getters.items()}
    here = side_by_side({name: jobs[name] for name in ("plain", "cached")}, ROUNDS)
    # A loader with one item leaves its worker idle until it is asked again.
    loaders = [
        DataLoader(Rounds(job), None, sampler=[0], num_workers=1, persistent_workers=True)
        for job in jobs.values()
    ]
    seconds = [[list(loader)[-1] for loader in loaders] for _ in range(ROUNDS + 2)]
    times = dict(zip(jobs, np.array(seconds[2:]).T, strict=True))
    row(
        label,
        summary(1e6 * times["plain"] / count),
        *(summary(times[name] / times["plain"], "x") for name in ("cached", "live")),
        summary(here["cached"] / here["plain"], "x"),
        f"{hit_rate():.1%}",
    )


def cache_for(photos: MapDataset, scratch: Path, transform: Transform | None = None) -> Path:
    """Planned for the transform, or else with the preset's settings."""
    options = {"workers": 1, "progress": False, "overwrite": True}
    return oc.build_cache(photos, scratch / "samples.h5", transform=transform, **options).path  # type: ignore[arg-type]


def presets(root: Path, scratch: Path) -> None:
    header("Preset", *COLUMNS)
    for name in oc.PRESETS:
        photos = first_of(name, root, 100 if name == "cifar100" else 20)
        compare(f"`{name}`", photos, transform_for(name, train=True), cache_for(photos, scratch))

    for name, count in ("cub", 20), ("cifar100", 100):
        photos = first_of(name, root, count)
        by_transform(
            f"`{name}`", photos, transform_for(name, train=True), cache_for(photos, scratch)
        )


def by_transform(label: str, photos: MapDataset, transform: Transform, path: Path) -> None:
    cached = oc.SuperpixelTransform(transform, path)
    live = oc.SuperpixelTransform(transform, None, q_range=cached.q_range)
    getters: dict[str, Callable[[int], object]] = {
        name: lambda index, call=call: call(photos[index][0])  # type: ignore[index, misc]
        for name, call in {"plain": transform, "cached": cached, "live": live}.items()
    }
    report(f"{label}, by `SuperpixelTransform`", getters, len(photos), lambda: cached.hit_rate)


def on_cub(root: Path, scratch: Path, transforms: dict[str, Transform]) -> None:
    header("Pipeline", *COLUMNS)
    photos = first_of("cub", root, 15)
    for label, transform in transforms.items():
        compare(label, photos, transform, cache_for(photos, scratch, transform))


def libraries(root: Path, scratch: Path) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    crop, tensor = T.RandomResizedCrop(224), T.ToTensor()
    turn = T.RandomRotation(45, expand=True)
    slant = T.RandomAffine(15, shear=10), T.RandomPerspective()
    transforms = {
        "v1 random resized crop": T.Compose([crop, T.RandomHorizontalFlip(), tensor]),
        "v2 on tensors": v2.Compose(
            [v2.ToImage(), v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, True)]
        ),
        "rotation with `expand`": T.Compose([turn, T.Resize((224, 224)), tensor]),
        "affine and perspective": T.Compose([crop, *slant, tensor]),
        "RandAugment": T.Compose([crop, T.RandAugment(), tensor]),
        "timm's `create_transform`": timm.data.create_transform(
            224, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
        ),
    }
    on_cub(root, scratch, transforms)

    photos = first_of("cub", root, 15)
    for label, step in ("Albumentations", A.HorizontalFlip()), ("with `Rotate`", A.Rotate()):
        steps = A.Compose([A.RandomResizedCrop((224, 224)), step, A.Normalize(), A.ToTensorV2()])

        def plain(image: Image.Image, steps: Transform = steps) -> object:
            return steps(image=np.array(image))

        compare(label, photos, steps, cache_for(photos, scratch, steps), plain)


def users(root: Path, scratch: Path) -> None:
    on_cub(root, scratch, home_made())


def large(root: Path, scratch: Path) -> None:
    header("Sources", *COLUMNS)
    birds = oc.open_dataset("cub", root, "test")
    (folder := scratch / "large" / "birds").mkdir(parents=True)
    for index in range(2):
        birds[index][0].resize((4000, 3000)).save(folder / f"{index}.jpg", quality=90)
    photos = oc.open_dataset("folder", folder.parent)
    transform = transform_for("dogs", train=True)
    for measure in compare, by_transform:
        measure("12 megapixels", photos, transform, cache_for(photos, scratch))


if __name__ == "__main__":
    torch.set_num_threads(1)
    sections = presets, libraries, users, large
    run_sections(__doc__, {section.__name__: section for section in sections})
