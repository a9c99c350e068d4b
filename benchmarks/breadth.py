"""Building and its upkeep, small and large, through the command and through Python."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from common import COMMAND, header, row, run, run_sections, side_by_side, summary
from PIL import Image
from torchvision import transforms as T
from variations import Variations

import occamix_cache as oc

HERE = str(Path(__file__).parent)


def seconds(job: Callable[[], object], rounds: int = 3, output: Path | None = None) -> str:
    """The median of up to `rounds` runs, or of as many as begin within two seconds.

    The folder `output` is deleted after each.
    """
    times: list[float] = []
    while len(times) < rounds and sum(times) < 2:
        times += side_by_side({"job": job}, 1, warm=False)["job"].tolist()
        if output and output.exists():
            shutil.rmtree(output)
    return f"{np.median(times):.2f}"


def large_photographs(root: Path, folder: Path) -> Path:
    """Dogs' photographs, enlarged to 12 megapixels."""
    folder.mkdir(exist_ok=True)
    dogs = oc.open_dataset("dogs", root, "test")
    for index in range(16):
        dogs[index][0].resize((4000, 3000), Image.Resampling.BICUBIC).save(
            folder / f"{index}.jpg", quality=92
        )
    return folder


def photographs(root: Path, scratch: Path) -> None:
    commands("300 at 256 px", "cub", root, scratch)


def thumbnails(root: Path, scratch: Path) -> None:
    Variations(str(root), "50000").save_as_cifar(scratch / "cifar")
    commands("50,000 at 32 px", "cifar100", scratch / "cifar", scratch)


def large(root: Path, scratch: Path) -> None:
    commands("16 of 12 megapixels", "folder", large_photographs(root, scratch / "large"), scratch)


def commands(title: str, name: str, home: Path, scratch: Path) -> None:
    path, maps, photos = scratch / f"{name}.h5", scratch / "maps", oc.open_dataset(name, home)
    build = "build", "--dataset", name, "--root", home, "--output", path
    rebuild = partial(oc.build_cache, photos, path, progress=False)
    features: dict[str, tuple[tuple[object, ...], Callable[[], object]]] = {
        "`build`": ((*build, "--overwrite"), partial(rebuild, overwrite=True)),
        "`build`, up to date": (build, rebuild),
        "`build --dry-run`": ((*build, "--dry-run"), partial(rebuild, dry_run=True)),
        "`info`": (("info", path), partial(oc.cache_info, path)),
        "`verify`": (("verify", path), partial(oc.verify_cache, path)),
        "`export`": (
            ("export", path, "--q=50", "--output", maps),
            partial(oc.export_maps, path, maps, q=50, progress=False),
        ),
        "`inspect`, page": (("inspect", path), partial(oc.render_page, path)),
        "`inspect`, sheet": (
            ("inspect", path, "--output", path.with_suffix(".png")),
            partial(oc.draw_sheet, path),
        ),
    }
    header(title, "Command, s", "Python, s")
    for feature, (arguments, call) in features.items():
        jobs = partial(run, COMMAND, *arguments), call
        row(feature, *(seconds(job, output=maps) for job in jobs))
    print(f"\nEstimated over real size: {rebuild(dry_run=True).bytes / path.stat().st_size:.2f}")


def proportions(root: Path, scratch: Path) -> None:
    """The same images and levels on both kinds of canvas."""
    header("Images", "`aspect`", "Command, s", "Python, s", "MB")
    path = scratch / "proportions.h5"
    for title, name, home in (
        ("300 at 256 px", "cub", root),
        ("16 of 12 megapixels", "folder", large_photographs(root, scratch / "large")),
    ):
        build = COMMAND, "build", "--dataset", name, "--root", home, "--output", path, "--overwrite"
        rebuild = partial(oc.build_cache, oc.open_dataset(name, home), path, overwrite=True)
        for aspect in "square", "keep":
            row(
                title,
                f"`{aspect}`",
                seconds(partial(run, *build, "--aspect", aspect)),
                seconds(partial(rebuild, aspect=aspect, progress=False)),
                f"{path.stat().st_size / 1e6:.1f}",
            )


def planning(root: Path, scratch: Path) -> None:
    """Whole calls that build a cache of one image, so that little but the planning is timed."""
    header("Images", "Transform", "Planned, s", "With the same settings given, s")
    for title, photos, side in (
        ("32 px", oc.open_dataset("cifar100", root), 32),
        ("CUB", oc.open_dataset("cub", root), 224),
        (
            "12 megapixels",
            oc.open_dataset("folder", large_photographs(root, scratch / "large")),
            448,
        ),
    ):
        transform = T.Compose([T.RandomResizedCrop(side), T.RandAugment(), T.ToTensor()])
        path = scratch / "planned.h5"
        build = partial(oc.build_cache, photos, path, limit=1, overwrite=True, progress=False)
        planned = build(transform=transform).planned
        row(
            title,
            f"`RandomResizedCrop({side})`, `RandAugment`",
            seconds(partial(build, transform=transform)),
            seconds(partial(build, **planned)),
        )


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


def variations_build(root: Path, split: str, path: Path) -> list[str]:
    """The command that builds so many images of 32 px, with CIFAR-100's settings."""
    dataset = "--dataset=variations:Variations", f"--root={root}", f"--split={split}"
    settings = "--q-range", "15", "50", "--min-crop=1", "--aspect=square"
    return [COMMAND, "build", *dataset, *settings, f"--output={path}"]


def watched_build(root: Path, split: str, path: Path) -> tuple[float, float]:
    """Seconds, and the peak resident megabytes of all its processes together."""
    start, peak = time.perf_counter(), 0
    command = variations_build(root, split, path)
    build = psutil.Popen(command, cwd=HERE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while build.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [build, *build.children()]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if build.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, peak / 1e6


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
    )
    for count in 25_000, 250_000:
        path = scratch / f"{count}.h5"
        took, peak = watched_build(root, str(count), path)
        opening = run(sys.executable, "-c", OPEN, root, count, path, PYTHONPATH=HERE).strip()
        row(f"{count:,}", f"{took:.1f}", f"{1e6 * took / count:.0f}", f"{peak:.0f}", opening)


def upkeep(root: Path, scratch: Path) -> None:
    """Whole commands, five times each. The resumed builds had stopped just before their end."""
    clean, stopped = scratch / "clean" / "c.h5", scratch / "stopped" / "c.h5"

    def timed(*command: object) -> float:
        start = time.perf_counter()
        run(*command, PYTHONPATH=HERE)
        return time.perf_counter() - start

    def carry_on(start: Path, split: str) -> float:
        copy = shutil.copytree(start.parent, scratch / "copy")
        took = timed(*variations_build(root, split, copy / start.name))
        shutil.rmtree(copy)
        return took

    def one_round() -> list[float]:
        clean.unlink(missing_ok=True)
        times = [timed(*variations_build(root, "50000", clean)), timed(COMMAND, "verify", clean)]
        for start, split in (clean, "50000+changed"), (stopped, "50000"):
            times += carry_on(start, split), carry_on(start, f"{split}+shuffled")
        return times

    broken = variations_build(root, "50000+broken", stopped)
    subprocess.run(broken, cwd=HERE, capture_output=True, check=False)
    build, verify, *others = np.transpose([one_round() for _ in range(5)])
    header("50,000 images of 32 px", "Seconds", "Of a clean build", "Shuffled over in order")
    row("A clean build", summary(build), "100%", "")
    row("`verify`", summary(verify), summary(100 * verify / build, "%"), "")
    titles = "An update after 1% change", "A resumed build"
    for title, ordered, shuffled in zip(titles, others[::2], others[1::2], strict=True):
        share = summary(100 * ordered / build, "%")
        row(title, summary(ordered), share, summary(shuffled / ordered, "x"))


def workers(root: Path, scratch: Path) -> None:
    """Whole commands."""
    build = COMMAND, "build", "--dataset=cub", "--root", root, "--output", scratch / "w.h5"
    header("Photographs at 256 px", "One worker, s", "Two workers, s", "Ratio")
    for count in 30, 300:
        limited = *build, "--overwrite", "--limit", count
        times = side_by_side(
            {n: partial(run, *limited, "--workers", n) for n in "12"}, 2, warm=False
        )
        row(
            count,
            *(f"{np.median(values):.1f}" for values in times.values()),
            f"{np.median(times['1'] / times['2']):.2f}x",
        )


if __name__ == "__main__":
    sections = (
        photographs,
        thumbnails,
        large,
        proportions,
        planning,
        upkeep,
        start_up,
        scale,
        workers,
    )
    run_sections(__doc__, {section.__name__.replace("_", "-"): section for section in sections})
