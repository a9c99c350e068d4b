"""How large and how long a build will be, and whether the disk can take it."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from ..errors import OcCaMixError
from ..options import option
from ..store.format import Settings
from ..text import format_bytes
from .mapper import Mapper

_SAMPLE_PIXELS = 40e6  # of maps
_SAMPLE_SECONDS = 10
_BYTES_PER_MAP = 18  # its entries in HDF5's index and in the table of counts
_BYTES_PER_ROW = 44
_BYTES_PER_FILE = 8000
_SECONDS_TO_WRITE_A_MAP = 1e-5


class Estimate(NamedTuple):
    bytes: int
    seconds: float


def overhead(settings: Settings, count: int) -> int:
    """A cache's bytes beyond its maps."""
    return count * (len(settings.q_values) * _BYTES_PER_MAP + _BYTES_PER_ROW) + _BYTES_PER_FILE


def estimate(mapper: Mapper, count: int, workers: int) -> Estimate:
    """Scale up from a sample of the images."""
    settings, levels = mapper.settings, len(mapper.settings.q_values)
    most = min(200, max(8, int(_SAMPLE_PIXELS / settings.size**2 / levels)))
    sizes, times = [], [time.perf_counter()]
    for item in mapper.spread(most, count):
        maps = mapper.maps(item)
        sizes.append(sum(map(len, maps.chunks)) + len(maps.attention))
        times.append(time.perf_counter())
        if times[-1] - times[1] > _SAMPLE_SECONDS:
            break
    if not sizes:
        mapper.read(0)  # raises, with the reason
    start_up = times[1] - times[0]  # the first image also loads the kernel or the networks
    each = (times[-1] - times[1]) / max(1, len(sizes) - 1)
    seconds = start_up + count * (each / workers + levels * _SECONDS_TO_WRITE_A_MAP)
    return Estimate(sum(sizes) * count // len(sizes) + overhead(settings, count), seconds)


def free_space(output: Path) -> int:
    return shutil.disk_usage(next(p for p in output.parents if p.exists())).free


def require_space(output: Path, needed: float) -> None:
    if needed > (free := free_space(output)):
        raise OcCaMixError(
            f"The build needs about {format_bytes(needed)} more in {output.parent}, but only "
            f"{format_bytes(free)} is free. Free some space or choose another {option('path')}; "
            f"lower values of {option('levels')} and {option('size')} need less. "
            "Any finished work is kept."
        )


def require_space_to_start(output: Path, mapper: Mapper, count: int, new: int, saved: int) -> None:
    """Maps are on the disk twice for a moment: in blocks, of which `saved` bytes exist, and in
    the assembled file. `new` of the `count` images are not in an existing cache."""
    settings = mapper.settings
    uncompressed = len(settings.q_values) * (settings.size**2 * settings.dtype.itemsize + 100)
    if new and 2 * count * uncompressed + _BYTES_PER_FILE > free_space(output):
        size = estimate(mapper, count, 1).bytes
        require_space(output, size + max(0, size * new / count - saved))
