"""Check a cache against its checksums, and against a dataset."""

import contextlib
import os
from dataclasses import dataclass

from ..adapters.protocols import Columns, MapDataset
from ..adapters.samples import Samples
from ..errors import UnreadableImageError
from ..readers.catalogue import open_source
from ..store.reader import CacheLike, as_cache
from ..text import plural, printable
from .progress import progress_bar


@dataclass(frozen=True)
class Verification:
    """The result of `verify_cache`. It prints as a summary."""

    rows: int
    maps: int
    damaged: dict[int, str]  # row: key
    covered: int | None = None  # of the dataset's images, if one was given
    dataset_size: int | None = None
    decoder_note: str = ""

    @property
    def ok(self) -> bool:
        return not self.damaged and self.covered != 0

    def __str__(self) -> str:
        if not self.damaged:
            intact = f"{plural(self.maps, 'map')} of {plural(self.rows, 'image')} are intact."
            lines = [f"OK: all {intact}" if self.ok else f"All {intact}"]
        else:
            lines = [f"Damaged: {len(self.damaged):,} of {plural(self.rows, 'row')}."]
            lines += [f"  row {row}: {printable(key)}" for row, key in self.damaged.items()]
            lines += ["Run the build again: it segments only these."]
        if self.covered == 0:
            lines += [
                f"Failed: it covers none of the dataset's {self.dataset_size:,} images. Check that "
                "this is the dataset and the split that it was built from."
            ]
        elif self.covered is not None:
            lines += [f"It covers {self.covered:,} of the dataset's {self.dataset_size:,} images."]
        if self.decoder_note:
            lines += [printable(self.decoder_note)]
        return "\n".join(lines)


def verify_cache(
    cache: CacheLike,
    dataset: MapDataset | None = None,
    *,
    root: str | os.PathLike[str] | None = None,
    columns: Columns | None = None,
    progress: bool = True,
) -> Verification:
    """Check every map and table of a cache against its checksum.

    Args:
        cache: A `SuperpixelCache` or its path.
        dataset: If given, count how many of its images have an intact row.
        root: In place of `dataset`, the folder of the built-in dataset that the cache remembers.
        columns: The keys or positions of a row's image and target, as for `build_cache`.
        progress: Show progress on stderr.

    Returns:
        A result with `damaged` as `{row: key}`, `covered`, `dataset_size`, and `ok`, which is
        False if a row is damaged or none of the dataset's images is covered.

    Example:
        >>> from occamix_cache import build_cache, open_dataset, verify_cache
        >>> photos = open_dataset("sample")
        >>> report = build_cache(photos, "sample.h5", size=32, workers=1, progress=False)
        >>> result = verify_cache("sample.h5", photos)
        >>> result.ok, result.covered
        (True, 10)
    """
    cache = as_cache(cache)
    if dataset is None and root is not None:
        dataset = open_source(cache.source, root, fingerprints=cache.fingerprints)
    damaged = {row: cache.keys[row] for row in cache.damaged_rows()}
    totals = len(cache), len(cache) * len(cache.q_values)
    if dataset is None:
        return Verification(*totals, damaged)
    samples, covered = Samples(dataset, columns), 0
    for index in progress_bar("Matching", progress, iterable=range(len(samples)), delay=2):
        with contextlib.suppress(UnreadableImageError):
            row = cache.find(samples.decode(index)[0])
            covered += row is not None and row not in damaged
    note = cache.decoder_note() if covered < len(samples) else ""
    return Verification(*totals, damaged, covered, len(samples), note)
