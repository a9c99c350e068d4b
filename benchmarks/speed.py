"""The headline ratios, each taken side by side. Figures are medians, with their quartiles."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
import torch
import torch.nn.functional as F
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
from matplotlib.figure import Figure
from recipes import transform_for
from skimage.segmentation import slic as skimage_slic
from torch.utils.data import DataLoader, RandomSampler
from torchvision.models import resnet18

import occamix_cache as oc
from occamix_cache.data.live import view_pixels
from occamix_cache.functional import paste, select_superpixels

Q_VALUES = list(range(30, 101, 10))
CHART = Path(__file__).parents[1] / "docs/pictures/speed.png"
OURS = "occamix-cache"


def opencv_slic(image: np.ndarray, q: int) -> np.ndarray:
    lab, side = cv2.cvtColor(image, cv2.COLOR_RGB2Lab), round(len(image) / q**0.5)
    job = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, side, 10)
    job.iterate(10)
    job.enforceLabelConnectivity(50)
    return job.getLabels()


def kernel(root: Path, scratch: Path) -> None:
    """One core, 256 px, eight values of q, with colour conversion and connectivity."""
    cv2.setNumThreads(1)
    images = canvases(root, 40)
    pairs = [(image, q) for image in images for q in Q_VALUES]
    peers: dict[str, Callable] = {
        "fast-slic AVX2": fast_slic,
        "OpenCV": opencv_slic,
        "scikit-image": skimage_slic,
    }
    jobs = {
        OURS: each(lambda image: oc.slic(image, Q_VALUES), images),
        f"{OURS}, one q a call (live)": each(lambda pair: oc.slic(pair[0], pair[1:]), pairs),
        **{name: each(lambda pair, f=f: f(*pair), pairs) for name, f in peers.items()},  # type: ignore[misc]
    }
    times = {name: 1000 * seconds / len(pairs) for name, seconds in side_by_side(jobs, 5).items()}
    header("SLIC", "ms per map", "Times ours")
    for name, values in times.items():
        row(name, summary(values), summary(values / times[OURS], "x"))
    draw_chart({name: float(np.median(times[name])) for name in (OURS, *peers)})


def draw_chart(times: dict[str, float]) -> None:
    figure = Figure((7, 2.1), layout="constrained")
    axes = figure.subplots()
    rates = [1000 / value for value in times.values()]
    bars = axes.barh(list(times), rates, color=["#0b62d6"] + ["#9da7b1"] * (len(times) - 1))
    axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=4)
    axes.invert_yaxis()
    axes.set_title("SLIC maps per second: one core, 256x256, q from 30 to 100", loc="left", size=11)
    axes.tick_params(left=False, bottom=False, labelbottom=False)
    axes.spines[:].set_visible(False)
    figure.savefig(CHART, dpi=110)


def build(root: Path, scratch: Path) -> None:
    """The whole command with start-up: 500 CUB photographs, the preset's levels, two workers."""
    cub = oc.open_dataset("cub", root)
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
        "--q-values",
        levels,
    )
    script = sys.executable, Path(__file__).with_name("plain_build.py"), cub.folder, plain
    jobs = {
        OURS: lambda: run(*command, "--workers=2", "--overwrite", "--output", ours),
        "plain script": lambda: run(*script, 500, 256, levels, 2),
    }
    times = side_by_side(jobs, 3, warm=False)
    header("Build", "Seconds", "Times ours")
    for name, values in times.items():
        row(name, summary(values), summary(values / times[OURS], "x"))
    with h5py.File(ours) as first, h5py.File(plain) as second:
        same = [np.mean(a == b) for a, b in zip(first["labels"], second["labels"], strict=True)]
        print(f"\nThe files agree on {np.mean(same):.3%} of the pixels of {first['labels'].shape}.")


def wrapped(name: str, root: Path, scratch: Path) -> oc.SuperpixelDataset:
    photos = oc.open_dataset(name, root, transform=transform_for(name, train=True))
    return oc.SuperpixelDataset(
        photos, oc.build_cache(photos, scratch / f"{name}.h5", progress=False)
    )


def samples(root: Path, scratch: Path) -> None:
    header("Preset", "Plain sample, µs", "Cached over plain", "Live over plain")
    for name in oc.PRESETS:
        row(f"`{name}`", *sample_times(wrapped(name, root, scratch)))


def trainer(device: str) -> tuple[torch.nn.Module, Callable[[torch.Tensor, torch.Tensor], None]]:
    model = resnet18(num_classes=200).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9)

    def step(images: torch.Tensor, targets: torch.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(images), targets).backward()
        optimizer.step()

    return model, step


def mixing(root: Path, scratch: Path) -> None:
    """ResNet-18, a batch of 8 at 224 px, on the CPU."""
    dataset = wrapped("cub", root, scratch)
    batch = oc.collate([dataset[index] for index in range(8)])
    model, step = trainer("cpu")
    mix = oc.OcCaMix(model, top_n=9, p=1)
    *_, partners, attention = mix.details(batch)
    assert attention is not None

    def frozen_forward_and_step() -> None:
        with torch.no_grad():
            model.eval()(batch.images)
        model.train()
        step(batch.images, batch.targets)

    jobs = {
        "masks": lambda: paste(
            batch.images,
            select_superpixels(attention, batch.superpixels, 9).index_select(0, partners),
            partners,
        ),
        "pass": lambda: F.cross_entropy(model(batch.images), batch.targets).backward(),
        "mixed": lambda: step(*mix(batch)),
        "floor": frozen_forward_and_step,
    }
    times = side_by_side(jobs, 40)
    header("What", "ms", "Against", "ms", "Ratio")
    ms = {name: summary(1000 * values) for name, values in times.items()}
    row(
        "`select_superpixels` and `paste`",
        ms["masks"],
        "forward and backward",
        ms["pass"],
        summary(100 * times["masks"] / times["pass"], "%"),
    )
    row(
        "a step with `p=1`",
        ms["mixed"],
        "a plain step and a no-grad forward",
        ms["floor"],
        summary(times["mixed"] / times["floor"], "x"),
    )


class LiveOnScikitImage(torch.utils.data.Dataset):
    """As the paper trains."""

    def __init__(self, photos: Any) -> None:
        self.photos = photos

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> oc.Sample:
        (image, target), q = self.photos[index], int(torch.randint(30, 101, ()))
        labels = oc.slic(view_pixels(image), [q], backend="skimage")[0]
        return oc.Sample(image, target, torch.from_numpy(labels), q)


def throughput(root: Path, scratch: Path) -> None:
    """Images per second with two loader workers, through the loader alone and through training."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    size, count = (64, 3200) if device == "cuda" else (8, 160)
    cached = wrapped("cub", root, scratch)
    live = oc.SuperpixelDataset(cached.dataset, None, q_range=cached.q_range)
    model, step = trainer(device)

    def epoch(dataset: Any, train: bool) -> Callable[[], None]:
        sampler = RandomSampler(dataset, num_samples=count if train else 640)
        loader = DataLoader(
            dataset,
            size,
            sampler=sampler,
            num_workers=2,
            persistent_workers=True,
            pin_memory=device == "cuda",
        )

        def job() -> None:
            mix = oc.OcCaMix(
                model, top_n=9, num_classes=200, generator=torch.Generator().manual_seed(1)
            )
            for batch in loader:
                if train:
                    batch = [part.to(device, non_blocking=True) for part in batch]
                    step(*(mix(batch) if len(batch) > 2 else batch))
            if device == "cuda":
                torch.cuda.synchronize()

        return job

    datasets = {
        "no mixing": cached.dataset,
        "cached": cached,
        "live": live,
        "live on scikit-image": LiveOnScikitImage(cached.dataset),
    }
    loading, training = (
        side_by_side({name: epoch(d, train) for name, d in datasets.items()}, 3)
        for train in (False, True)
    )
    header(
        "Superpixels",
        "Loader alone, images/s",
        f"Training on the {'GPU' if device == 'cuda' else 'CPU'}, images/s",
    )
    for name in datasets:
        row(name, summary(640 / loading[name]), summary(count / training[name]))
    if device == "cuda":
        on_the_gpu(
            oc.OcCaMix(model, top_n=9, p=1),
            step,
            oc.collate([cached[i] for i in range(size)]).to(device),
        )


def on_the_gpu(mix: oc.OcCaMix, step: Callable, batch: oc.Batch) -> None:
    torch.cuda.set_sync_debug_mode("error")
    mix(batch)
    torch.cuda.set_sync_debug_mode("default")

    def finish(_: Any) -> None:
        torch.cuda.synchronize()

    jobs = {"mix": lambda: finish(mix(batch)), "all": lambda: finish(step(*mix(batch)))}
    times = side_by_side(jobs, 30)
    share = summary(100 * times["mix"] / times["all"], "%")
    print(f"\nThe mixer did not synchronise, and is {share} of a mixed step.")


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "kernel": kernel,
            "build": build,
            "samples": samples,
            "mixing": mixing,
            "throughput": throughput,
        },
    )
