"""A cache's summary, as plain data and as text."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..segment.grids import seed_grid
from ..text import format_bytes, plural, printable
from .format import FORMAT_VERSION
from .reader import CacheLike, as_cache

COLLAPSED = 0.25  # of a level's seeds
_NAMED = 20


def cache_info(cache: CacheLike) -> dict[str, Any]:
    """What `occamix-cache info --json` prints."""
    cache = as_cache(cache)
    grids = [seed_grid(cache.size, cache.size, q) for q in cache.q_values]
    seeds = np.array([grid.rows * grid.columns for grid in grids])
    counts = cache.counts
    collapsed = np.flatnonzero((counts < COLLAPSED * seeds).any(axis=1))
    collapsed = collapsed[np.argsort(counts[collapsed].min(axis=1), kind="stable")].tolist()
    return {
        "path": str(cache.path),
        "format_version": FORMAT_VERSION,
        "source": cache.source._asdict() if cache.source else None,
        "images": len(cache),
        "classes": len(cache.classes),
        **asdict(cache.settings),
        "bytes": cache.file_size,
        "bytes_per_map": round(cache.file_size / counts.size),
        "levels": [
            {
                "q": q,
                "seeds": int(seeds[level]),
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


def format_info(info: dict[str, Any]) -> str:
    source = info["source"]
    facts = {
        "dataset": "{name} ({split}) in {root}".format(**source) if source else "the user's own",
        "images": f"{info['images']:,}"
        + (f" in {info['classes']:,} classes" if info["classes"] > 1 else ""),
        "canvas": "{size}x{size}".format(**info),
        "q range": "{q_range[0]} to {q_range[1]}, for crops down to {min_crop:.0%}".format(**info),
        "SLIC": "compactness {compactness:g}, {backend} backend".format(**info),
        "file": f"{format_bytes(info['bytes'])}, {format_bytes(info['bytes_per_map'])} per map, "
        f"format {info['format_version']}",
    }
    lines = [info["path"], *(f"  {name:8} {fact}" for name, fact in facts.items())]
    lines += ["", "                  superpixels found", "      q  seeds     min  median   max"]
    lines += [
        "{q:7} {seeds:6} {min:7} {median:7} {max:5}".format(**level) for level in info["levels"]
    ]
    if info["collapsed"]:
        count = plural(info["collapsed_count"], "image")
        lines += ["", f"{count} collapsed to under {COLLAPSED:.0%} of the seeds at some level:"]
        lines += [
            "  row {row}, as few as {fewest}: {key}".format(**r) for r in info["collapsed"][:5]
        ]
        lines += ["Fine texture does this, in live SLIC too. See them with `inspect --index ROW`."]
    return "\n".join(map(printable, lines))
