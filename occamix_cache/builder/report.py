"""What a build did."""

from dataclasses import dataclass, field
from pathlib import Path

from ..options import option
from ..source import Source
from ..store.format import SLIC, Settings
from ..text import first_few, format_bytes, format_canvas, format_seconds, plural, printable


@dataclass(frozen=True)
class BuildReport:
    """What `build_cache` did. It prints as a summary, and stands for the cache's path.

    Attributes:
        path: The cache.
        settings: Its `size`, `aspect`, `q_range`, `q_values`, `min_crop`, `segmenter`,
            `attention`, `compactness` and `backend`.
        source: The dataset's `name`, `root` and `split`, if `open_dataset` can open it.
        images: The rows in the cache.
        bytes: The file's size; an estimate after a dry run.
        seconds: The time taken; an estimate after a dry run.
        segmented: Images that this build segmented. A repeated image counts once.
        reused: The dataset's other images, which had maps already.
        removed: Rows that were dropped, because of `prune` or because they were damaged.
        extra: Rows that were kept although their images are not in the dataset.
        skipped: Why each unreadable image was left out.
        passed_over: Files that the dataset's reader did not take for images.
        planned: The settings that were chosen from the transform, by name.
        notes: Anything else that needs attention, as sentences.
        updated: Whether a cache was there before.
        up_to_date: Whether that cache was left as it was.
        dry_run: Whether this is only an estimate.

    Example:
        >>> from occamix_cache import build_cache, open_dataset
        >>> report = build_cache(open_dataset("sample"), "s.h5", size=32, workers=1, progress=False)
        >>> report.images, report.segmented, report.up_to_date
        (10, 10, False)
    """

    path: Path
    settings: Settings
    source: Source | None
    images: int
    bytes: int
    seconds: float
    segmented: int = 0
    reused: int = 0
    removed: int = 0
    extra: int = 0
    skipped: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    planned: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    updated: bool = False
    up_to_date: bool = False
    dry_run: bool = False

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        lines = self._outcome()
        if self.planned:
            chosen = ", ".join(option(name, value) for name, value in self.planned.items())
            lines += [f"Chosen from the transform: {chosen}."]
        if self.extra:
            lines += [
                f"It keeps the maps of {plural(self.extra, 'image')} that this build did not find "
                f"in the dataset; {option('prune', True)} drops them."
            ]
        if self.passed_over:
            lines += [
                f"Passed over {plural(len(self.passed_over), 'file')} of a type that Pillow does "
                f"not read: {first_few(self.passed_over, 3)}."
            ]
        lines += map(printable, self.notes)
        if self.skipped:
            lines += [f"Skipped {plural(len(self.skipped), 'unreadable image')}:"]
            lines += [f"  {printable(reason)}" for reason in self.skipped]
        return "\n".join(lines)

    def _outcome(self) -> list[str]:
        settings, name = self.settings, printable(str(self.path))
        q_values = settings.q_values
        facts = [plural(self.images, "image")]
        if settings.segmenter != SLIC:
            facts += [f"from {settings.segmenter}"]
        if settings.takes_q:
            facts += [f"{plural(len(q_values), 'level')} (q {q_values[0]} to {q_values[-1]})"]
        facts += [format_canvas(settings.size, settings.aspect)]
        if settings.attention:
            facts += [f"attention from {settings.attention}"]
        content = printable(", ".join(facts))
        size, time = format_bytes(self.bytes), format_seconds(self.seconds)
        if self.dry_run:
            return [
                f"Would build {name}: {content}, about {size} in about {time}.",
                f"It needs {format_bytes(2 * self.bytes)} free while it runs.",
            ]
        if self.up_to_date:
            return [f"{name} is up to date: {content}, {size}."]
        lines = [f"{'Updated' if self.updated else 'Built'} {name}: {content}, {size} in {time}."]
        if self.updated or self.reused:
            removed = f", removed {self.removed:,}" if self.removed else ""
            lines += [f"Segmented {self.segmented:,}, reused {self.reused:,}{removed}."]
        return lines
