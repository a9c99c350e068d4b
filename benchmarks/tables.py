"""A build from a table or from shards, beside one from the same files in a folder."""

import csv
import io
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from common import COMMAND, header, row, run, run_sections
from PIL import Image

from occamix_cache import open_dataset
from occamix_cache.readers.base import PhotoFiles
from occamix_cache.store.reader import CacheReader

File = tuple[str, int, bytes]  # a name, a class number and the encoded image

LAYOUTS = {
    "Folder": ("folder", "pictures"),
    "CSV": ("table", "labels.csv"),
    "Parquet": ("table", "images.parquet"),
    "Shards": ("shards", "shards"),
}
SHARDS = 4
BUILD = (
    "import sys, occamix_cache as oc; "
    "oc.build_cache(oc.open_dataset(*sys.argv[1:3]), sys.argv[3], progress=False)"
)
# A small parent, since a child's peak starts from the memory of the process that started it.
MEASURE = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"
)


def birds(root: Path, count: int) -> Iterator[File]:
    """CUB's own JPEGs, repeated if need be."""
    cub = open_dataset("cub", root)
    assert isinstance(cub, PhotoFiles)
    for number in range(count):
        index = number % len(cub)
        yield f"{number:06}.jpg", cub.targets[index], (cub.folder / cub.keys[index]).read_bytes()


def tiny(root: Path, count: int) -> Iterator[File]:
    """CIFAR-100 as PNGs. Where there are too few, they are shifted, so that all differ."""
    cifar = open_dataset("cifar100", root)
    for number in range(count):
        shift, index = divmod(number, len(cifar))
        image, target = cifar[index]
        file = io.BytesIO()
        Image.fromarray(np.roll(image, divmod(shift, 8), (0, 1))).save(file, "PNG")
        yield f"{number:06}.png", target, file.getvalue()


def write_layouts(home: Path, files: Iterable[File]) -> int:
    """Each as its usual tool writes it. Gives the images' bytes."""
    import datasets
    import webdataset

    rows = sorted((f"c{target:03}/{name}", target, content) for name, target, content in files)
    for key, _, content in rows:
        (home / "pictures" / key).parent.mkdir(parents=True, exist_ok=True)
        (home / "pictures" / key).write_bytes(content)
    with (home / "labels.csv").open("w", newline="") as file:
        lines = [(f"pictures/{key}", key.partition("/")[0]) for key, _, _ in rows]
        csv.writer(file).writerows([("path", "label"), *lines])
    images = [{"bytes": content, "path": key} for key, _, content in rows]
    targets = [target for _, target, _ in rows]
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(max(targets) + 1)
    )
    datasets.disable_progress_bars()
    table = datasets.Dataset.from_dict({"image": images, "label": targets}, features)
    table.to_parquet(home / "images.parquet")
    (home / "shards").mkdir()
    pattern = str(home / "shards/train-%03d.tar")
    with webdataset.ShardWriter(pattern, maxcount=len(rows) // SHARDS, verbose=0) as shards:
        for key, target, content in rows:
            stem, _, extension = key.partition(".")
            shards.write({"__key__": stem, extension: content, "cls": target})
    return sum(len(content) for _, _, content in rows)


def build(home: Path, layout: str, way: str) -> tuple[float, float, float]:
    """Seconds, seconds of all processors, and the peak of the largest process in MB."""
    (name, root), output = LAYOUTS[layout], home / f"{layout}.h5"
    output.unlink(missing_ok=True)
    command = {
        "Command": [COMMAND, "build", "--dataset", name, "--root", home / root, "--output", output],
        "Python": [sys.executable, "-c", BUILD, name, home / root, output],
    }[way]
    start = time.perf_counter()
    processor, peak = map(float, run(sys.executable, "-c", MEASURE, *command).split())
    return time.perf_counter() - start, processor, peak / (1e6 if sys.platform == "darwin" else 1e3)


def compare(home: Path, files: Iterable[File], rounds: int, ways: Iterable[str]) -> None:
    print(f"The images take {write_layouts(home, files) / 1e6:,.0f} MB. Medians of {rounds}.\n")
    run(
        COMMAND, "build", "--dataset", "sample", "--output", home / "warm.h5"
    )  # compiles the kernel
    header("Through", "From", "Seconds", "Over the folder's", "Processor time over it", "Peak MB")
    for way in ways:
        taken = [[build(home, layout, way) for layout in LAYOUTS] for _ in range(rounds)]
        medians = np.median(taken, axis=0)
        for layout, (seconds, processor, peak) in zip(LAYOUTS, medians, strict=True):
            ratios = (f"{ratio:.2f}x" for ratio in (seconds, processor) / medians[0, :2])
            row(way, layout, f"{seconds:.1f}", *ratios, f"{peak:.0f}")
    with CacheReader(home / "Folder.h5") as folder:
        for layout in LAYOUTS:
            with CacheReader(home / f"{layout}.h5") as cache:
                assert np.array_equal(cache.fingerprints, folder.fingerprints), layout


def small(root: Path, scratch: Path) -> None:
    compare(scratch / "small", birds(root, 300), 3, ["Command", "Python"])


def large(root: Path, scratch: Path) -> None:
    compare(scratch / "large", tiny(root, 50_000), 1, ["Command", "Python"])


def heavy(root: Path, scratch: Path) -> None:
    """Enough bytes that the peak would show it if the images were held."""
    compare(scratch / "heavy", birds(root, 3000), 1, ["Command"])


if __name__ == "__main__":
    run_sections(__doc__, {"small": small, "large": large, "heavy": heavy})
