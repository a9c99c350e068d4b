"""The script that a build is measured against: scikit-image, joblib and h5py, used plainly.

Usage: plain_build.py FOLDER OUTPUT COUNT SIZE Q,Q,... WORKERS
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from joblib import Parallel, delayed
from PIL import Image
from skimage.segmentation import slic


def segment(path: Path, size: int, q_values: list[int]) -> np.ndarray:
    image = np.asarray(
        Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    )
    return np.array([slic(image, q) for q in q_values], np.uint8)


def main(folder: str, output: str, count: str, side: str, levels: str, workers: str) -> None:
    paths, size = sorted(Path(folder).glob("*/*.jpg"))[: int(count)], int(side)
    q_values = [int(q) for q in levels.split(",")]
    shape = len(paths), len(q_values), size, size
    with h5py.File(output, "w") as file:
        labels = file.create_dataset(
            "labels", shape, "u1", chunks=(1, 1, size, size), compression="gzip"
        )
        jobs = (delayed(segment)(path, size, q_values) for path in paths)
        for row, maps in enumerate(Parallel(int(workers), return_as="generator")(jobs)):
            labels[row] = maps


if __name__ == "__main__":
    main(*sys.argv[1:])
