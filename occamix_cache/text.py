"""How names, sizes and times are worded, in the terminal and in pictures."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, so that a name stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_seconds(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_canvas(size: int, aspect: str) -> str:
    return f"{size}x{size}" if aspect == "square" else f"{size} px with proportions kept"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[object], most: int = 5) -> str:
    listed = ", ".join(printable(str(item)) for item in items[:most])
    return listed + (f" and {len(items) - most:,} more" if len(items) > most else "")
