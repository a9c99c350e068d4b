"""A build, beside a plain script that runs scikit-image."""

import sys
from pathlib import Path

import h5py
import numpy as np
from common import COMMAND, header, row, run, run_sections, side_by_side, summary

import occamix_cache as oc
from occamix_cache.readers.base import PhotoFiles

OURS = "occamix-cache"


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


if __name__ == "__main__":
    run_sections(__doc__, {"build": build})
