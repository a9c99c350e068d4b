"""Check a cache against its checksums, and against a dataset."""

import contextlib
from dataclasses import dataclass
from typing import Any

from ..adapters.samples import Samples
from ..errors import UnreadableImageError
from ..store.reader import CacheLike, as_cache
from ..text import plural, printable
from .report import progress_bar


@dataclass(frozen=True)
class Verification:
    rows: int
    maps: int
    damaged: dict[int, str]  # row: key
    covered: int | None = None  # of the dataset's images, if one was given
    dataset_size: int | None = None

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __str__(self) -> str:
        if self.ok:
            lines = [
                f"OK: all {plural(self.maps, 'map')} of {plural(self.rows, 'image')} are intact."
            ]
        else:
            lines = [f"Damaged: {len(self.damaged):,} of {plural(self.rows, 'row')}."]
            lines += [f"  row {row}: {printable(key)}" for row, key in self.damaged.items()]
            lines += ["Run the build command again: it segments only these."]
        if self.covered is not None:
            lines += [f"It covers {self.covered:,} of the dataset's {self.dataset_size:,} images."]
        return "\n".join(lines)


def verify_cache(cache: CacheLike, dataset: Any = None, *, progress: bool = True) -> Verification:
    """Check every map. With a dataset, also count its images that have an intact row."""
    cache = as_cache(cache)
    damaged = {row: cache.keys[row] for row in cache.damaged_rows()}
    totals = len(cache), len(cache) * len(cache.q_values)
    if dataset is None:
        return Verification(*totals, damaged)
    samples, covered = Samples(dataset), 0
    for index in progress_bar("Matching", progress, iterable=range(len(samples)), delay=2):
        with contextlib.suppress(UnreadableImageError):
            row = cache.find(samples.decode(index)[0])
            covered += row is not None and row not in damaged
    return Verification(*totals, damaged, covered, len(samples))
