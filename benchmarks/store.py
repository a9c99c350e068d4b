"""What a cache costs and gives: its size, its segmenters, and its stored attention.

`--before PYTHON` names the interpreter of another release, to compare with in the section `size`.
Pretrained weights come from the Hugging Face Hub.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import header, row, run, run_sections, side_by_side, summary
from fidelity import attention_on, seeded_batch
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.functional import select_superpixels

DINO = "facebook/dinov2-small"
TO_TENSOR = T.Compose([T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
CROP = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), TO_TENSOR])
# Run by either release, as `SCRIPT JOB CASE ROOT CACHE`.
SCRIPT = """
import sys, time
import occamix_cache as oc

job, case, root, path = sys.argv[1:]
photos = oc.open_dataset("cub", root)
if case == "folder":
    photos = oc.open_dataset("folder", photos.folder)
transform = None
if case == "planned" or job == "sample":
    import torch
    from torchvision import transforms as T

    paper = T.Compose([T.Resize((256, 256)), T.RandomCrop(224)])
    transform = T.Compose([paper if case == "cub" else T.RandomResizedCrop(224), T.ToTensor()])
if job == "build":
    oc.build_cache(photos, path, transform=transform, overwrite=True, progress=False)
else:
    train = oc.SuperpixelDataset(photos, path, transform=transform)
    seconds = []
    for _ in range(8):
        torch.manual_seed(0)
        start = time.perf_counter()
        for index in range(100):
            train[index]
        seconds.append(time.perf_counter() - start)
    print(min(seconds))
"""


def size(before: str | None, root: Path, scratch: Path) -> None:
    """CUB's photographs under its preset, as a folder, and planned on `RandomResizedCrop(224)`.

    A build is a whole process with start-up. A sample is the best of 8 passes over 100 views.
    """
    if before is None:
        print("Give --before PYTHON.")
        return

    def script(python: str, job: str, case: str) -> str:
        path = scratch / f"{python == before}.h5"
        return run(python, "-P", "-c", SCRIPT, job, case, root, path)

    header("Cache", "kB an image", "Size over before", "Build over before", "Sample over before")
    for case in "cub", "folder", "planned":
        pythons = {"now": sys.executable, "before": before}
        builds = {name: partial(script, python, "build", case) for name, python in pythons.items()}
        times = side_by_side(builds, 3, warm=case == "cub")
        ours, theirs = (float(script(python, "sample", case)) for python in pythons.values())
        now, then = (oc.cache_info(scratch / f"{is_before}.h5") for is_before in (False, True))
        row(
            case,
            f"{now['bytes'] / now['images'] / 1000:.0f}",
            f"{now['bytes'] / then['bytes']:.3f}",
            summary(times["now"] / times["before"], "x"),
            f"{ours / theirs:.2f}x",
        )


def segmenters(root: Path, scratch: Path) -> None:
    """A dry run's estimate for one process, on CUB's photographs with its preset."""
    photos = oc.open_dataset("cub", root)
    oc.export_maps(oc.build_cache(photos, scratch / "one.h5", q_values=[50]), scratch / "masks")
    header("Build", "Seconds an image", "kB an image")
    names = "slic", "felzenszwalb", "quickshift", "watershed", "sam"
    choices = [{"segmenter": name} for name in names] + [{"masks": scratch / "masks"}]
    for choice in [*choices, {"attention": DINO}]:
        build = partial(oc.build_cache, photos, scratch / "x.h5", dry_run=True, workers=1, **choice)
        report = build()
        name = " ".join(f"--{key} {Path(value).name}" for key, value in choice.items())
        row(name, f"{report.seconds / len(photos):.3f}", f"{report.bytes / len(photos) / 1000:.1f}")


def pasted(root: Path, scratch: Path) -> None:
    """Default caches of folders, with the same 1,500 random crops, q and attention as live."""
    header("Photographs", "Mean `pasted`, cached over live", "From the cache")
    for name in "cub", "dogs":
        named = oc.open_dataset(name, root)
        photos = [named[index] for index in range(len(named))]  # a list has no preset
        cache = oc.build_cache(photos, scratch / f"{name}.h5", workers=1, progress=False)
        cached, live = (
            oc.SuperpixelDataset(photos, source, transform=CROP, q_range=(30, 100))
            for source in (cache, None)
        )
        shares = []
        for start in range(0, 1500, 20):
            batches = [seeded_batch(views, range(start, start + 20)) for views in (cached, live)]
            attention = attention_on(batches[0].images, 7)
            masks = [select_superpixels(attention, batch.superpixels, 9) for batch in batches]
            shares.append(torch.stack(masks).float().mean((2, 3)).numpy())
        ours, theirs = np.concatenate(shares, 1)
        ratio = ours.sum() / theirs.sum()
        # Views of one photograph are not independent, so the error is taken over photographs.
        totals = np.bincount(np.arange(len(ours)) % len(photos), ours - ratio * theirs)
        error = np.sqrt((totals**2).sum()) / theirs.sum()
        row(name, f"{ratio:.3f} ± {error:.3f}", f"{cached.hit_rate:.1%}")


def boxes(root: Path, scratch: Path) -> None:
    """Where DINOv2's stored attention pastes from, in CUB's test photographs at 224x224."""
    photos = oc.open_dataset("cub", root, "test")
    home = next(root.rglob("bounding_boxes.txt")).parent
    names = dict(line.split() for line in (home / "images.txt").read_text().splitlines())
    lines = map(str.split, (home / "bounding_boxes.txt").read_text().splitlines())
    box_of = {names[number]: np.array(box, float) for number, *box in lines}
    cache = oc.build_cache(photos, scratch / "b.h5", attention=DINO, workers=1, progress=False)
    whole = T.Compose([T.Resize((224, 224)), TO_TENSOR])
    views = oc.SuperpixelDataset(photos, cache, transform=whole)
    mix = oc.OcCaMix(None, attention="cache", num_classes=len(photos.classes), p=1)
    torch.manual_seed(0)
    results = []
    for index, key in enumerate(photos.keys):
        mask = mix.details(oc.collate([views[index]] * 2)).masks[0].float()
        x, y, width, height = box_of[key] * 224 / np.tile(photos[index][0].size, 2)
        inside = mask[round(y) : round(y + height), round(x) : round(x + width)]
        results.append(
            [float(inside.sum() / mask.sum()), inside.numel() / 224**2, float(mask.mean())]
        )
    header("Pasted pixels inside the box", "The box's share of the image", "Mean `pasted`")
    row(*(f"{value:.3f}" for value in np.mean(results, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--before")
    options, sys.argv[1:] = parser.parse_known_args()
    others = {section.__name__: section for section in (segmenters, pasted, boxes)}
    run_sections(__doc__, {"size": partial(size, options.before), **others})
