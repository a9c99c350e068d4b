"""Write a cache's maps as 16-bit PNGs, for other tools to read."""

import contextlib
import math
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

import joblib
import numpy as np
from PIL import Image, PngImagePlugin

from .adapters.protocols import Columns, MapDataset
from .adapters.samples import Samples
from .builder.progress import progress_bar
from .errors import OcCaMixError, UnreadableImageError
from .options import option
from .pixels import fingerprint, size_of
from .readers.catalogue import open_source
from .segmenters.masks import mask_names
from .store.reader import CacheLike, CacheReader, as_cache
from .text import first_few, plural, printable
from .validation import whole_number

Result = TypeVar("Result")

_SOFTWARE = "occamix-cache"
_FEWEST_FOR_THREADS = 128 * 128  # pixels a map; with fewer, threads only wait for one another


@dataclass(frozen=True)
class ExportReport:
    """What `export_maps` wrote."""

    folder: Path
    files: dict[int, PurePosixPath]  # for each row, its PNG under `folder`
    q_values: tuple[int, ...]  # the stored levels that were nearest to q, if the segmenter has one
    renamed: dict[int, str]  # for each row whose file does not mirror its key, that key

    def __str__(self) -> str:
        levels = f", stored at q = {first_few(self.q_values)}" if self.q_values else ""
        lines = [f"Wrote {plural(len(self.files), 'map')} to {self.folder}{levels}."]
        if self.renamed:
            lines += [f"{plural(len(self.renamed), 'key')} would collide or could not be a path:"]
            lines += [f"  {key} is {self.files[row]}" for row, key in self.renamed.items()]
        return "\n".join(map(printable, lines))


def export_maps(
    cache: CacheLike,
    output: str | os.PathLike[str],
    *,
    q: int | None = None,
    root: str | os.PathLike[str] | None = None,
    dataset: MapDataset | None = None,
    columns: Columns | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> ExportReport:
    """Write each image's map as a 16-bit grey PNG of its labels, at the photograph's own size.

    The files mirror the cache's keys: `cat/1.jpg` becomes `cat/1.png`. Where keys would collide,
    or one cannot be a path inside `output`, the name ends in `-rowN` and the report lists it.

    Args:
        cache: A cache or its path.
        output: The folder to write in.
        q: The number of superpixels wanted. The nearest stored level is written. A cache with
            one level needs none.
        root: Where the cache's dataset is, if it has moved. Only a cache in format 1 needs the
            photographs, as it does not record their sizes.
        dataset: The photographs, if the cache cannot open them by itself.
        columns: The keys or positions of the image and the target in a row of `dataset`.
        workers: The number of threads. Default: one for each core allowed. Tiny maps use one.
        overwrite: Replace the maps of an earlier export. No other file is ever replaced.
        progress: Show a progress bar.

    Returns:
        A report with `folder`, `files` as `{row: relative path}`, `q_values` and `renamed`.

    Example:
        >>> from occamix_cache import build_cache, export_maps, open_dataset
        >>> report = build_cache(open_dataset("sample"), "two.h5", limit=2, size=32, workers=1)
        >>> [str(file) for file in export_maps(report, "maps", q=50).files.values()]
        ['astronaut.png', 'chelsea.png']
    """
    reader, folder = as_cache(cache), Path(output).expanduser()
    if q is None and len(reader.q_values) > 1:
        raise OcCaMixError(
            f"{reader.path.name} has several levels, at q = {first_few(reader.q_values, 16)}. "
            f"Choose one with {option('q')}."
        )
    if q is not None and reader.settings.takes_q:
        bounds = *reader.q_range, *reader.q_values
        q = whole_number(f"q for {reader.path.name}", q, min(bounds), max(bounds))
    threads = -1 if workers in (None, -1) else whole_number(option("workers"), workers)
    rows = np.flatnonzero(reader.positions >= 0).tolist()  # the others have left the dataset
    names, renamed = mask_names({row: reader.keys[row] for row in rows})
    paths = {row: os.path.join(folder, *name.split("/")) for row, name in names.items()}
    parents = set(map(os.path.dirname, paths.values()))
    if folder.exists():
        _check_destinations(folder, parents, paths.values(), overwrite)

    sizes = {row: reader.image_size(row) for row in rows}
    if unknown := [row for row in rows if sizes[row] is None]:
        if dataset is None:
            photos = open_source(reader.source, root, fingerprints=reader.fingerprints)
            sizes |= _measure(reader, unknown, Samples(photos), threads, progress)
        else:  # a user's dataset may not be safe to read from several threads
            sizes |= _measure(reader, unknown, Samples(dataset, columns), 1, progress)

    def write(row: int) -> int:
        stored_q = reader.q_values[reader.level_named(q, row)]
        labels = reader.labels(row, q, sizes[row])
        _save(labels, paths[row], Title=printable(reader.keys[row]), q=str(stored_q))
        return stored_q

    if sum(math.prod(size or ()) for size in sizes.values()) < _FEWEST_FOR_THREADS * len(rows):
        threads = 1
    reader.prepare()
    try:
        for parent in parents:
            os.makedirs(parent, exist_ok=True)
        levels = set(_in_threads(write, rows, threads, "Exporting", progress))
    except OSError as error:
        raise OcCaMixError(
            f"Cannot write in {folder}: {error}. Put that right, and export again with "
            f"{option('overwrite', True)}."
        ) from error
    files = {row: PurePosixPath(name) for row, name in names.items()}
    return ExportReport(
        folder, files, tuple(sorted(levels)) if reader.settings.takes_q else (), renamed
    )


def _check_destinations(
    folder: Path, parents: Iterable[str], paths: Iterable[str], overwrite: bool
) -> None:
    inside = folder.resolve()
    for parent in parents:
        if not Path(os.path.realpath(parent)).is_relative_to(inside):
            raise OcCaMixError(
                f"{printable(parent)} is a link that leads outside {folder}. Export to a new "
                "folder."
            )
    for path in filter(os.path.lexists, paths):
        if not _is_exported(path):
            raise OcCaMixError(
                f"{printable(path)} exists and is not an exported map. Export to a new folder."
            )
        if not overwrite:
            raise OcCaMixError(
                f"{folder} holds an earlier export. Export to a new folder, or replace it with "
                f"{option('overwrite', True)}."
            )


def _is_exported(path: str) -> bool:
    with contextlib.suppress(OSError, SyntaxError), PngImagePlugin.PngImageFile(path) as image:
        return image.info.get("Software") == _SOFTWARE
    return False


def _measure(
    reader: CacheReader, rows: list[int], samples: Samples, threads: int, progress: bool
) -> dict[int, tuple[int, int]]:
    """The sizes of the rows' photographs, which are found by their pixels."""

    def measure(index: int) -> tuple[int, tuple[int, int]] | None:
        with contextlib.suppress(UnreadableImageError):
            image = samples.decode(index)[0]
            return fingerprint(image), size_of(image)
        return None

    indices = list(range(len(samples)))
    found = dict(filter(None, _in_threads(measure, indices, threads, "Measuring", progress)))
    wanted = {row: int(reader.fingerprints[row]) for row in rows}
    if missing := [reader.keys[row] for row in rows if wanted[row] not in found]:
        raise OcCaMixError(
            f"{reader.path.name} does not record its photographs' sizes, and the dataset lacks "
            f"{len(missing):,} of them ({first_few(missing, 3)}). Give the right {option('root')} "
            f"or {option('dataset')}, or run the build again to bring the cache up to date."
        )
    return {row: found[wanted[row]] for row in rows}


def _in_threads(
    work: Callable[[int], Result], items: list[int], threads: int, doing: str, progress: bool
) -> Iterator[Result]:
    """Threads can use every core here, since Pillow's codecs release the interpreter's lock."""
    with joblib.Parallel(threads, backend="threading", return_as="generator") as parallel:
        results = parallel(map(joblib.delayed(work), items))
        yield from progress_bar(doing, progress, results, total=len(items), delay=2)


def _save(labels: np.ndarray, path: str, **notes: str) -> None:
    """Write aside and then rename, so that an interruption leaves no half of a PNG."""
    text = PngImagePlugin.PngInfo()
    for name, value in {"Software": _SOFTWARE, **notes}.items():
        text.add_text(name, value)
    draft = os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.tmp")
    image = Image.fromarray(labels.astype(np.uint16, copy=False))
    try:
        image.save(draft, "PNG", pnginfo=text, compress_type=zlib.Z_RLE)  # quickest and smallest
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
