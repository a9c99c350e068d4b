"""What the benchmarks share: their options, their photographs and their way of timing."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from occamix_cache import open_dataset
from occamix_cache.adapters.samples import spread
from occamix_cache.pixels import to_canvas

sys.path.append(str(Path(__file__).parents[1] / "examples"))  # for the paper's recipes
COMMAND = str(Path(sys.executable).with_name("occamix-cache"))
Item = TypeVar("Item")


def run_sections(
    description: str | None, sections: Mapping[str, Callable[[Path, Path], object]]
) -> None:
    """Run the chosen sections, each given the data's root and a scratch folder."""

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--root", type=Path, required=True, help="the folder with the datasets")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            print(f"\n## {name}\n", flush=True)
            sections[name](options.root.resolve(), Path(scratch))


def hardware() -> str:
    import torch

    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = "AVX-512" if "avx512f" in text else "AVX2" if "avx2" in text else platform.machine()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return (
        f"{name[1] if name else platform.processor()} ({vectors}), {os.cpu_count()} cores, {gpu}; "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )


def canvases(root: Path, count: int, size: int = 256) -> list[np.ndarray]:
    """Photographs from the test splits of CUB and Dogs."""
    splits = [open_dataset(name, root, "test") for name in ("cub", "dogs")]
    return [
        to_canvas(s[i][0], (size, size)).copy() for s in splits for i in spread(len(s), count // 2)
    ]


def kind_of(attention: object) -> str:
    """The kind of map that a traced `ModelAttention` names in its `repr`."""
    return repr(attention).partition(": ")[2].partition(" of ")[0]


def side_by_side(
    jobs: Mapping[str, Callable[[], object]], rounds: int, warm: bool = True
) -> dict[str, np.ndarray]:
    """Each job's seconds in each round. Jobs take turns, so that noise falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + warm):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: np.array(values[warm:]) for name, values in times.items()}


def summary(values: np.ndarray, unit: str = "") -> str:
    """The median, and the quartiles around it."""
    low, middle, high = np.percentile(values, (25, 50, 75))
    digits = max(0, 2 - int(np.floor(np.log10(abs(middle) or 1))))
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"


def run(*command: object, **environment: str) -> str:
    """Run a program to its end, and give its output."""
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | environment,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


def each(function: Callable[[Item], object], items: Iterable[Item]) -> Callable[[], None]:
    """A job that calls the function on every item."""

    def job() -> None:
        for item in items:
            function(item)

    return job
