"""A cache's summary, as plain data and as text."""

from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np

from ..segment.grids import seed_grid
from ..text import format_bytes, format_canvas, plural, printable
from .format import NO_POSITION, SLIC
from .reader import CacheLike, as_cache

COLLAPSED = 0.25  # of a level's seeds
_NAMED = 20


Info: TypeAlias = dict[str, Any]  # JSON


def _seeds(size: int, q: int) -> int:
    """On a square canvas. One that keeps its image's proportions has about as many."""
    grid = seed_grid(size, size, q)
    return grid.rows * grid.columns


def is_collapsed(counts: np.ndarray, size: int, q: int) -> np.ndarray:
    """Which of these counts of superpixels are far below what q asks for."""
    return counts < COLLAPSED * _seeds(size, q)


def cache_info(cache: CacheLike) -> Info:
    """A cache's settings and statistics, as `occamix-cache info --json` prints them.

    Args:
        cache: A `SuperpixelCache` or its path.

    Example:
        >>> from occamix_cache import build_cache, cache_info, open_dataset
        >>> report = build_cache(open_dataset("sample"), "s.h5", size=32, workers=1, progress=False)
        >>> cache_info("s.h5")["images"]
        10
    """
    cache = as_cache(cache)
    counts = cache.counts
    by_level = [is_collapsed(counts[:, k], cache.size, q) for k, q in enumerate(cache.q_values)]
    is_slic = cache.settings.segmenter == SLIC
    collapsed = np.flatnonzero(np.any(by_level, axis=0) & is_slic)
    collapsed = collapsed[np.argsort(counts[collapsed].min(axis=1), kind="stable")].tolist()
    return {
        "path": str(cache.path),
        "format_version": cache.format_version,
        "source": cache.source._asdict() if cache.source else None,
        "images": len(cache),
        "extra": int(np.count_nonzero(cache.positions == NO_POSITION)),
        "classes": len(cache.classes),
        **asdict(cache.settings),
        "bytes": cache.file_size,
        "bytes_per_map": round(cache.file_size / counts.size),
        "levels": [
            {
                "q": q,
                "seeds": _seeds(cache.size, q) if is_slic else None,
                "min": int(counts[:, level].min()),
                "median": int(np.median(counts[:, level])),
                "max": int(counts[:, level].max()),
            }
            for level, q in enumerate(cache.q_values)
        ],
        "collapsed_count": len(collapsed),
        "collapsed": [
            {"row": row, "key": cache.key(row), "fewest": int(counts[row].min())}
            for row in collapsed[:_NAMED]
        ],
        "versions": cache.versions,
    }


def format_info(info: Info) -> str:
    """The text that `occamix-cache info` prints.

    Args:
        info: What `cache_info` gave.

    Example:
        >>> from occamix_cache import build_cache, cache_info, format_info, open_dataset
        >>> report = build_cache(open_dataset("sample"), "s.h5", size=32, workers=1, progress=False)
        >>> "32x32" in format_info(cache_info("s.h5"))
        True
    """
    source, is_slic = info["source"], info["segmenter"] == SLIC
    facts = {
        "dataset": "{name} ({split}) in {root}".format(**source) if source else "the user's own",
        "images": f"{info['images']:,}"
        + (f" in {info['classes']:,} classes" if info["classes"] > 1 else "")
        + (f", of which {info['extra']:,} have left the dataset" if info["extra"] else ""),
        "canvas": format_canvas(info["size"], info["aspect"]),
        "q range": "{q_range[0]} to {q_range[1]}, for crops down to {min_crop:.0%}".format(**info),
        "segmenter": info["segmenter"]
        + ", compactness {compactness:g}, {backend} backend".format(**info) * is_slic,
        "attention": info["attention"] or "none",
        "file": f"{format_bytes(info['bytes'])}, {format_bytes(info['bytes_per_map'])} per map, "
        f"format {info['format_version']}",
    }
    if not info["takes_q"]:
        del facts["q range"]
    lines = [info["path"], *(f"  {name:9} {fact}" for name, fact in facts.items())]
    lines += ["", "                  superpixels found", "      q  seeds     min  median   max"]
    for level in info["levels"]:
        asked = f"{level['q'] if info['takes_q'] else '-':>7} {level['seeds'] or '-':>6}"
        lines += [asked + " {min:7} {median:7} {max:5}".format(**level)]
    if info["collapsed"]:
        count = plural(info["collapsed_count"], "image")
        lines += ["", f"{count} collapsed to under {COLLAPSED:.0%} of the seeds at some level:"]
        lines += [
            "  row {row}, as few as {fewest}: {key}".format(**r) for r in info["collapsed"][:5]
        ]
        lines += [
            "Fine texture does this, in live SLIC too, and a higher compactness prevents it.",
            "See them with `occamix-cache inspect --index ROW`.",
        ]
    return "\n".join(map(printable, lines))
