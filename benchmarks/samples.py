"""What superpixels add to the time of one sample, on one thread."""

import os
from pathlib import Path

import numpy as np
import timm
import torch
from common import each, header, row, run_sections, side_by_side, summary
from PIL import Image
from pipelines import home_made
from recipes import MEAN, STD, transform_for
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import occamix_cache as oc
from occamix_cache.adapters.protocols import MapDataset, Transform
from occamix_cache.adapters.samples import spread

ROUNDS = 25
COLUMNS = "Plain, µs", "Cached", "Live", "From the cache"


def first_of(name: str, root: Path, count: int) -> MapDataset:
    photos = oc.open_dataset(name, root, "test" if name != "voc2005" else "all")
    return torch.utils.data.Subset(photos, spread(len(photos), count))  # type: ignore[arg-type]


def compare(
    label: str,
    photos: MapDataset,
    transform: Transform | None,
    scratch: Path,
    *,
    plain: Transform | None = None,
    planned: bool = True,
) -> None:
    """Print a row of the table. The cache is planned for the transform, or else is the preset's."""
    cache = oc.build_cache(
        photos,
        scratch / "samples.h5",
        transform=transform if planned else None,
        workers=1,
        progress=False,
        overwrite=True,
    )
    cached = oc.SuperpixelDataset(photos, cache, transform=transform)
    live = oc.SuperpixelDataset(photos, None, transform=transform, q_range=cached.q_range)
    alone = plain or transform or (lambda image: image)
    getters = {
        "plain": lambda index: alone(photos[index][0]),  # type: ignore[index]
        "cached": cached.__getitem__,
        "live": live.__getitem__,
    }
    jobs = {name: each(get, range(len(photos))) for name, get in getters.items()}
    times = side_by_side(jobs, ROUNDS)
    ratios = (summary(times[name] / times["plain"], "x") for name in ("cached", "live"))
    row(label, summary(1e6 * times["plain"] / len(photos)), *ratios, f"{cached.hit_rate:.1%}")


def presets(root: Path, scratch: Path) -> None:
    header("Preset", *COLUMNS)
    for name in oc.PRESETS:
        photos = first_of(name, root, 100 if name == "cifar100" else 20)
        compare(f"`{name}`", photos, transform_for(name, train=True), scratch, planned=False)


def with_v2(root: Path, scratch: Path) -> None:
    header("v2's resize, crop and flip", *COLUMNS)
    moves = [v2.Resize((256, 256)), v2.RandomCrop(224), v2.RandomHorizontalFlip()]
    finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    on_pillow = v2.Compose([*moves, v2.ToImage(), *finish])
    photos = first_of("cub", root, 20)
    compare("given as `transform=`", photos, on_pillow, scratch)
    compare("on tensors", photos, v2.Compose([v2.ToImage(), *moves, *finish]), scratch)
    folder = ImageFolder(root / "CUB_200_2011/images", on_pillow)
    theirs = torch.utils.data.Subset(folder, spread(len(folder), 20))
    compare("as an `ImageFolder`'s own", theirs, None, scratch)


def on_cub(root: Path, scratch: Path, transforms: dict[str, Transform]) -> None:
    header("Pipeline", *COLUMNS)
    photos = first_of("cub", root, 15)
    for label, transform in transforms.items():
        compare(label, photos, transform, scratch)


def libraries(root: Path, scratch: Path) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    crop, tensor = T.RandomResizedCrop(224), T.ToTensor()
    turn = T.RandomRotation(45, expand=True)
    slant = T.RandomAffine(15, shear=10), T.RandomPerspective()
    transforms = {
        "v1 random resized crop": T.Compose([crop, T.RandomHorizontalFlip(), tensor]),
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

        compare(label, photos, steps, scratch, plain=plain)


def users(root: Path, scratch: Path) -> None:
    on_cub(root, scratch, home_made())


def large(root: Path, scratch: Path) -> None:
    header("Sources", *COLUMNS)
    birds = oc.open_dataset("cub", root, "test")
    (folder := scratch / "large" / "birds").mkdir(parents=True)
    for index in range(2):
        birds[index][0].resize((4000, 3000)).save(folder / f"{index}.jpg", quality=90)
    photos = oc.open_dataset("folder", folder.parent)
    compare("12 megapixels", photos, transform_for("dogs", train=True), scratch)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sections = with_v2, presets, libraries, users, large
    run_sections(__doc__, {section.__name__: section for section in sections})
