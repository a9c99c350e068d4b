"""One build, once its settings are chosen and its output is locked.

Resuming, updating and repairing are all this one path. They differ only in which images
already have maps.
"""

import errno
import os
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import joblib
import numpy as np

from ..errors import OcCaMixError, UnreadableImageError
from ..options import option
from ..store.format import SLIC, Index
from ..store.reader import CacheReader
from . import space
from .assemble import assemble
from .collapse import collapse_note
from .existing import check_shares_images, is_current, with_rows
from .mapper import Mapper
from .parts import Parts
from .pool import Runner, open_pool
from .progress import progress_bar
from .report import BuildReport
from .sameness import check_same_results
from .settings import refuse_random
from .worker import ROW, Job


@dataclass
class Build:
    output: Path
    mapper: Mapper
    existing: CacheReader | None
    _: KW_ONLY
    writable: bool
    overwrite: bool
    prune: bool
    skip_unreadable: bool
    progress: bool

    def __post_init__(self) -> None:
        self.samples, self.settings = self.mapper.samples, self.mapper.settings
        self.parts = Parts(self.output, self.settings)
        self.prune |= self.overwrite

    def run(self, count: int, workers: int, scheduler: str | None) -> BuildReport:
        """Build from the dataset's first `count` images."""
        if not self.writable:
            return self._run(count, workers, None)
        try:
            self.parts.begin()
            report = self._run(count, workers, scheduler)
        finally:
            self.parts.tidy()
        if self.prune:
            self.parts.remove_all()
        elif (folder := self.parts.folder.parent).exists():
            report.notes.append(
                f"{folder} keeps the work of an unfinished build of other images or settings; "
                f"{option('prune', True)} deletes it."
            )
        return report

    def _run(self, count: int, workers: int, scheduler: str | None) -> BuildReport:
        existing, parts = self.existing, self.parts
        runs_kernel = (self.settings.segmenter, self.settings.backend) == (SLIC, "numba")
        threads = max(1, joblib.cpu_count() // workers) if self.mapper.makers.runs_a_network else 1
        # Workers start now, and are ready by the time that this process has made its checks.
        with open_pool(
            workers, scheduler, load_kernel=runs_kernel and existing is None, threads=threads
        ) as runner:
            refuse_random(self.samples, count)
            check_same_results(self.mapper, count, existing, parts, overwrite=self.overwrite)
            intact, known = np.arange(0), parts.inputs
            if existing:
                intact = np.delete(np.arange(len(existing)), existing.damaged_rows())
                known = np.concatenate([known, existing.index.inputs[intact]])
            if self.writable and (new := count - len(intact)) > 0:
                space.require_space_to_start(self.output, self.mapper, count, new, parts.bytes)
            folder = parts.folder if self.writable else None
            job = Job(self.mapper, count, np.sort(known), folder, self.skip_unreadable)
            index, skipped = self._segment(job, runner)

        segmented = len(np.setdiff1d(index.inputs, known))
        report = self._store(job, index, intact)
        return replace(
            report, segmented=segmented, reused=len(index.keys) - segmented, skipped=skipped
        )

    def _segment(self, job: Job, runner: Runner) -> tuple[Index, list[str]]:
        """Segment every image that lacks maps; return the rows, and what was skipped."""
        rows = np.empty(job.count, ROW)
        skipped: dict[int, str] = {}
        try:
            with progress_bar("Segmenting", self.progress, total=job.count) as bar:
                for done in runner(job):
                    rows[done.indices.start : done.indices.stop] = done.rows
                    skipped |= done.skipped
                    bar.update(len(done.indices))
        except UnreadableImageError as error:
            raise UnreadableImageError(
                f"{error}\nPut that right, or add {option('skip_unreadable', True)} to leave the "
                "image out. Finished work is kept."
            ) from error
        if len(skipped) == job.count:
            raise OcCaMixError(f"None of the dataset's images can be read. The first: {skipped[0]}")
        positions = np.delete(np.arange(job.count), list(skipped))
        keys = [self.samples.key(position) for position in positions.tolist()]
        fingerprints, targets, sizes, masks = (rows[name][positions] for name in ROW.names or ())
        index = Index(fingerprints, keys, targets, positions, sizes, masks)
        return index, [skipped[position] for position in sorted(skipped)]

    def _store(self, job: Job, index: Index, intact: np.ndarray) -> BuildReport:
        """Write the cache, unless the existing one will do."""
        existing, extra, removed = self.existing, 0, 0
        if existing:
            has_left = np.isin(existing.fingerprints, index.fingerprints, invert=True)
            left = int(has_left.sum())
            if not (self.prune and left) and self._will_do(existing, index, intact):
                self.parts.remove_stored(existing.index.inputs)
                return replace(self._report(len(existing)), extra=left, up_to_date=True)
            if not self.writable:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if not self.overwrite:
                check_shares_images(existing, index)
            kept = intact[:0] if self.prune else intact[has_left[intact]]
            index = with_rows(index, self.samples.classes, existing, kept)
            extra, removed = len(kept), left - len(kept)

        assemble(self.output, job, index, self.parts, existing, intact, self.progress)
        self.parts.remove_stored(index.inputs)
        with CacheReader(self.output) as cache:
            notes = [note] if (note := collapse_note(cache, self.samples)) else []
        return replace(self._report(len(index.keys)), extra=extra, removed=removed, notes=notes)

    def _will_do(self, existing: CacheReader, index: Index, intact: np.ndarray) -> bool:
        if not self.writable:  # the workers found every image in it, and names may differ
            return True
        is_whole = len(intact) == len(existing)
        return is_whole and is_current(existing, index, self.samples.source, self.samples.classes)

    def _report(self, rows: int) -> BuildReport:
        about = self.output, self.settings, self.samples.source, rows
        return BuildReport(*about, self.output.stat().st_size, 0, updated=self.existing is not None)
