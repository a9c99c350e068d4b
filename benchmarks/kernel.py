"""`slic` beside other implementations, on one core. Figures are medians, with their quartiles.

Colour conversion and connectivity are included. The others run ten iterations on one thread.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from common import canvases, each, header, row, run_sections, side_by_side, summary
from skimage.segmentation import slic as skimage_slic

from occamix_cache import slic

Segmenter = Callable[[np.ndarray, int], np.ndarray]

Q_VALUES = list(range(30, 101, 10))
OURS = "occamix-cache"


def fast_slic(image: np.ndarray, q: int) -> np.ndarray:
    from fast_slic.avx2 import SlicAvx2

    return SlicAvx2(num_components=q, compactness=10, num_threads=1).iterate(image)


def opencv_slic(image: np.ndarray, q: int) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)
    lab, side = cv2.cvtColor(image, cv2.COLOR_RGB2Lab), round(len(image) / q**0.5)
    job = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, side, 10)
    job.iterate(10)
    job.enforceLabelConnectivity(50)
    return job.getLabels()


def one_q_a_call(
    segmenter: Segmenter, images: list[np.ndarray], q_values: Sequence[int]
) -> Callable[[], None]:
    return each(lambda image: [segmenter(image, q) for q in q_values], images)


def compare(images: list[np.ndarray], peers: dict[str, Segmenter], rounds: int) -> None:
    """Print a table for eight values of q."""
    jobs = {OURS: each(partial(slic, q_values=Q_VALUES), images)}
    jobs |= {name: one_q_a_call(peer, images, Q_VALUES) for name, peer in peers.items()}
    maps = len(images) * len(Q_VALUES)
    times = {name: 1000 * seconds / maps for name, seconds in side_by_side(jobs, rounds).items()}
    header("SLIC", "ms per map", "Times ours")
    for name, values in times.items():
        row(name, summary(values), summary(values / times[OURS], "x"))


def kernel(root: Path, scratch: Path) -> None:
    """40 photographs at 256 px."""
    peers: dict[str, Segmenter] = {f"{OURS}, one q a call": slic, "fast-slic AVX2": fast_slic}
    compare(canvases(root, 40), peers, 5)


def slower(root: Path, scratch: Path) -> None:
    """The slower implementations too, on 8 photographs."""
    peers = {"fast-slic AVX2": fast_slic, "OpenCV": opencv_slic, "scikit-image": skimage_slic}
    compare(canvases(root, 8), peers, 3)


def sizes(root: Path, scratch: Path) -> None:
    """One q a call, so the colour conversion is not shared. Cells: fast-slic's time over ours."""
    q_values = 15, 50, 200, 1000
    header("Side", *(f"q = {q}" for q in q_values))
    for side, count in (32, 40), (64, 40), (128, 20), (256, 20), (512, 6), (1024, 4):
        images, cells = canvases(root, count, side), []
        for q in q_values:
            jobs = {
                OURS: one_q_a_call(slic, images, [q]),
                "peer": one_q_a_call(fast_slic, images, [q]),
            }
            times = side_by_side(jobs, 5)
            ms = np.median(1000 * times[OURS] / len(images))
            cells.append(f"{summary(times['peer'] / times[OURS], 'x')}; ours {ms:.3g} ms")
        row(side, *cells)


if __name__ == "__main__":
    run_sections(__doc__, {"kernel": kernel, "sizes": sizes, "slower": slower})
