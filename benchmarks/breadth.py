"""Every feature, small and large, through the command and through Python."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import timm.data
import torch
from common import (
    COMMAND,
    canvases,
    each,
    fast_slic,
    header,
    row,
    run,
    run_sections,
    sample_times,
    side_by_side,
    summary,
)
from PIL import Image
from recipes import transform_for
from torchvision import transforms as T
from torchvision.transforms import v2
from variations import Variations

import occamix_cache as oc

HERE = str(Path(__file__).parent)


def seconds(job: Callable[[], Any], rounds: int = 3) -> str:
    return f"{np.median(side_by_side({'job': job}, rounds, warm=False)['job']):.2f}"


def sizes(root: Path, scratch: Path) -> None:
    """One q a call, so the colour conversion is not shared."""
    header("Canvas", "q", "ms per map", "fast-slic's time over ours")
    for size, q in (32, 15), (32, 200), (256, 15), (256, 1000), (1024, 15), (1024, 1000):
        images = canvases(root, 6 if size > 256 else 20, size)
        jobs = {
            "ours": each(partial(oc.slic, q_values=[q]), images),
            "peer": each(partial(fast_slic, q=q), images),
        }
        times = side_by_side(jobs, 7)
        row(
            size,
            q,
            summary(1000 * times["ours"] / len(images)),
            summary(times["peer"] / times["ours"], "x"),
        )


def large_photographs(root: Path, folder: Path) -> Path:
    """Dogs' photographs, enlarged to 12 megapixels."""
    folder.mkdir(exist_ok=True)
    dogs = oc.open_dataset("dogs", root, "test")
    for index in range(16):
        dogs[index][0].resize((4000, 3000), Image.Resampling.BICUBIC).save(
            folder / f"{index}.jpg", quality=92
        )
    return folder


def pipelines(root: Path, scratch: Path) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    photos = oc.open_dataset("cub", root, "test")
    cache = oc.build_cache(photos, scratch / "general.h5", min_crop=0.08, progress=False)
    album = A.Compose(
        [A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()]
    )

    def plain(call: Callable, index: int) -> Any:
        return call(photos[index][0])

    crop, tensor = T.RandomResizedCrop(224), T.ToTensor()
    header("Pipeline", "Plain sample, µs", "Cached over plain", "Live over plain", "From the cache")
    for name, transform in {
        "v1 random resized crop": T.Compose([crop, T.RandomHorizontalFlip(), tensor]),
        "v2 on tensors": v2.Compose(
            [v2.ToImage(), v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, True)]
        ),
        "rotation with `expand`": T.Compose(
            [T.RandomRotation(45, expand=True), T.Resize((224, 224)), tensor]
        ),
        "affine and perspective": T.Compose(
            [crop, T.RandomAffine(15, shear=10), T.RandomPerspective(), tensor]
        ),
        "RandAugment": T.Compose([crop, T.RandAugment(), tensor]),
        "TrivialAugment": T.Compose([crop, T.TrivialAugmentWide(), tensor]),
        "AutoAugment": T.Compose([crop, T.AutoAugment(), tensor]),
        "timm's `create_transform`": timm.data.create_transform(
            224, True, auto_augment="rand-m9-mstd0.5-inc1"
        ),
        "Albumentations": album,
    }.items():
        call = (lambda image: album(image=np.array(image))) if transform is album else transform
        cached = oc.SuperpixelDataset(photos, cache, transform=transform)
        row(
            name,
            *sample_times(cached, partial(plain, call), 25),
            f"{cached.hit_rate:.1%}",
        )

    large = oc.open_dataset(
        "folder",
        large_photographs(root, scratch / "large"),
        transform=transform_for("dogs", train=True),
    )
    cached = oc.SuperpixelDataset(large, oc.build_cache(large, scratch / "12.h5", progress=False))
    row("12-megapixel sources", *sample_times(cached, count=2), f"{cached.hit_rate:.1%}")


def commands(root: Path, scratch: Path) -> None:
    Variations(str(root), "50000").save_as_cifar(scratch / "cifar")
    sources = {
        "300 at 256 px": ("cub", root),
        "50,000 at 32 px": ("cifar100", scratch / "cifar"),
        "16 of 12 megapixels": ("folder", large_photographs(root, scratch / "large")),
    }
    columns = [feature_times(name, home, scratch / f"{name}.h5") for name, home in sources.values()]
    header("Seconds: command / Python", *sources)
    for feature in columns[0]:
        row(feature, *(column[feature] for column in columns))


def feature_times(name: str, home: Path, path: Path) -> dict[str, str]:
    photos, build = (
        oc.open_dataset(name, home),
        ("build", "--dataset", name, "--root", home, "--output", path),
    )
    rebuild = partial(oc.build_cache, photos, path, progress=False)
    features: dict[str, tuple[tuple, Callable[[], Any]]] = {
        "`build`": ((*build, "--overwrite"), partial(rebuild, overwrite=True)),
        "`build`, up to date": (build, rebuild),
        "`build --dry-run`": ((*build, "--dry-run"), partial(rebuild, dry_run=True)),
        "`info`": (("info", path), partial(oc.cache_info, path)),
        "`verify`": (("verify", path), partial(oc.verify_cache, path)),
        "`inspect`, page": (("inspect", path), partial(oc.render_page, path)),
        "`inspect`, sheet": (
            ("inspect", path, "--output", path.with_suffix(".png")),
            partial(oc.draw_sheet, path),
        ),
    }
    times = {
        feature: f"{seconds(partial(run, COMMAND, *arguments))} / {seconds(call)}"
        for feature, (arguments, call) in features.items()
    }
    return times | {
        "estimated over real size": f"{rebuild(dry_run=True).bytes / path.stat().st_size:.2f}"
    }


def start_up(root: Path, scratch: Path) -> None:
    first = "import numpy, occamix_cache as oc; oc.slic(numpy.zeros((8, 8, 3), 'u1'), [4])"
    python, fresh = partial(run, sys.executable, "-c"), str(scratch / "numba")
    header("In a new process", "Seconds")
    row("`occamix-cache --help`", seconds(partial(run, COMMAND, "--help"), 9))
    row("`import occamix_cache`", seconds(partial(python, "import occamix_cache"), 9))
    row(
        "the first `slic` on a machine, which compiles",
        seconds(partial(python, first, NUMBA_CACHE_DIR=fresh), 1),
    )
    row(
        "the first `slic` in any later process",
        seconds(partial(python, first, NUMBA_CACHE_DIR=fresh)),
    )


def watched_build(*arguments: Any) -> tuple[float, float, str]:
    """Seconds, the peak resident megabytes of all its processes together, and what it printed."""
    start, peak = time.perf_counter(), 0
    command = [COMMAND, "build", *map(str, arguments)]
    build = psutil.Popen(
        command, cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    while build.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [build, *build.children()]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if build.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, peak / 1e6, build.stdout.read()


OPEN = """
import sys, time
from occamix_cache import SuperpixelDataset
from variations import Variations
photos = Variations(*sys.argv[1:3])
start = time.perf_counter()
SuperpixelDataset(photos, sys.argv[3], on_miss="error")[-1 % len(photos)]
print(f"{time.perf_counter() - start:.2f}")
"""


def scale(root: Path, scratch: Path) -> None:
    header(
        "Images of 32 px",
        "Build, s",
        "µs per image",
        "Peak MB, all processes",
        "Open and serve one, s",
        "Update after 1% change",
    )
    for count in "50000", "500000":
        path = scratch / f"{count}.h5"
        build = (
            "--dataset=variations:Variations",
            "--root",
            root,
            "--output",
            path,
            "--q-range",
            15,
            50,
            "--min-crop=1",
        )
        took, peak, _ = watched_build(*build, "--split", count)
        opening = run(sys.executable, "-c", OPEN, root, count, path, PYTHONPATH=HERE).strip()
        update, _, printed = watched_build(*build, "--split", f"{count}+")
        row(
            f"{int(count):,}",
            f"{took:.1f}",
            f"{1e6 * took / int(count):.0f}",
            f"{peak:.0f}",
            opening,
            f"{update:.1f} s. {printed.splitlines()[1]}",
        )


def workers(root: Path, scratch: Path) -> None:
    """Whole commands. Links make a folder of several copies of the photographs."""
    cub = oc.open_dataset("cub", root)
    (scratch / "copies").mkdir()
    for copy in range(4):
        (scratch / "copies" / str(copy)).symlink_to(cub.folder)
    header("Photographs at 256 px", "One worker, s", "Two workers, s", "Ratio")
    for count in 300, 2000:
        build = (
            COMMAND,
            "build",
            "--dataset=folder",
            "--root",
            scratch / "copies",
            "--limit",
            count,
            "--min-crop=0.77",
            "--overwrite",
        )
        jobs = {n: partial(run, *build, "--output", scratch / "w.h5", "--workers", n) for n in "12"}
        times = side_by_side(jobs, 2, warm=False)
        row(
            count,
            *(f"{np.median(values):.1f}" for values in times.values()),
            f"{np.median(times['1'] / times['2']):.2f}x",
        )


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "sizes": sizes,
            "pipelines": pipelines,
            "commands": commands,
            "start-up": start_up,
            "scale": scale,
            "workers": workers,
        },
    )
