"""Kill builds of real photographs at random moments, and flip bits in their cache."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from common import COMMAND, header, row, run, run_sections

import occamix_cache as oc
from occamix_cache.store.reader import CacheReader

KILLS, FLIPS = 50, 1000


def kills(root: Path, scratch: Path) -> None:
    """Each kill hits the whole process group or only the parent, and the same command follows."""
    chance, clean, path = random.Random(0), scratch / "clean.h5", scratch / "killed.h5"
    build = [COMMAND, "build", "--dataset=cub", f"--root={root}", "--output"]
    start = time.perf_counter()
    run(*build, clean)
    longest = time.perf_counter() - start
    killed = finished = wrong = 0
    while killed < KILLS or not path.exists():
        path.unlink(missing_ok=True)
        process = subprocess.Popen(
            [*build, str(path)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            wrong += process.wait(chance.uniform(0, longest) if killed < KILLS else None) != 0
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                chance.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)
            killed += process.wait() != 0
        if path.exists():
            finished += 1
            wrong += path.read_bytes() != clean.read_bytes()
    header(
        "Kills", "Files that reached the final name", "Failed, or not byte for byte a clean build"
    )
    row(killed, finished, wrong)


def content(path: Path) -> object:
    with CacheReader(path) as cache:
        arrays = cache.fingerprints, cache.targets, cache.positions, cache.counts, cache.image_sizes
        tables = [array.tolist() for array in arrays]
        maps = [cache.labels(r, q).tobytes() for r in range(len(cache)) for q in cache.q_values]
        return cache.settings, cache.keys, cache.classes, tables, maps


def flips(root: Path, scratch: Path) -> None:
    """In the small file, most of the bits are HDF5's own structure."""
    header("Cache", "Flips", "Refused with an error", "Changed nothing", "Wrong and unnoticed")
    for name, count in ("dogs", 5), ("cifar100", 4):
        path = oc.build_cache(
            oc.open_dataset(name, root), scratch / f"{name}.h5", limit=count, progress=False
        ).path
        whole, expected, outcomes = path.read_bytes(), content(path), []
        for place in random.Random(0).sample(range(8 * len(whole)), FLIPS):
            flipped = bytearray(whole)
            flipped[place // 8] ^= 1 << place % 8
            path.write_bytes(flipped)
            try:
                outcomes.append("same" if content(path) == expected else "wrong")
            except oc.OcCaMixError:
                outcomes.append("refused")
        row(
            f"{count} images of `{name}`", FLIPS, *map(outcomes.count, ("refused", "same", "wrong"))
        )


if __name__ == "__main__":
    run_sections(__doc__, {"kills": kills, "flips": flips})
