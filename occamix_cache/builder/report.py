"""What a build is doing, and what it did."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..source import Source
from ..store.format import Settings
from ..text import format_bytes, format_seconds, plural, printable


def progress_bar(doing: str, shown: bool, **options: Any) -> Any:
    """In a batch job's log, where every update stays, it updates seldom."""
    every = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    return tqdm(desc=doing, unit="image", disable=not shown, mininterval=every, **options)


@dataclass(frozen=True)
class BuildReport:
    """It prints as a summary, and stands for the cache's path. A dry run gives estimates."""

    path: Path
    settings: Settings
    source: Source | None
    images: int
    bytes: int
    seconds: float
    segmented: int = 0
    removed: int = 0
    skipped: list[str] = field(default_factory=list)
    updated: bool = False  # a cache was there before
    dry_run: bool = False

    @property
    def up_to_date(self) -> bool:
        return self.updated and not (self.segmented or self.removed or self.dry_run)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        q_values, side = self.settings.q_values, self.settings.size
        name = printable(str(self.path))
        content = (
            f"{plural(self.images, 'image')}, {plural(len(q_values), 'level')} "
            f"(q {q_values[0]} to {q_values[-1]}), {side}x{side}"
        )
        size, time = format_bytes(self.bytes), format_seconds(self.seconds)
        if self.dry_run:
            return (
                f"Would build {name}: {content}, about {size} in about {time}.\n"
                f"It needs {format_bytes(2 * self.bytes)} free while it runs."
            )
        if self.up_to_date:
            lines = [f"{name} is up to date: {content}, {size}."]
        else:
            lines = [
                f"{'Updated' if self.updated else 'Built'} {name}: {content}, {size} in {time}."
            ]
            if self.updated or self.segmented < self.images:
                kept = self.images - self.segmented
                lines += [
                    f"Segmented {self.segmented:,}, reused {kept:,}, removed {self.removed:,}."
                ]
        if self.skipped:
            lines += [f"Skipped {plural(len(self.skipped), 'unreadable image')}:"]
            lines += [f"  {printable(reason)}" for reason in self.skipped]
        return "\n".join(lines)
