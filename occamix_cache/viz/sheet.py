"""A contact sheet: images down, levels across."""

import os
from typing import Any

from PIL import Image

from ..errors import OcCaMixError
from ..store.reader import CacheLike, as_cache
from .draw import with_borders
from .gallery import Entry, load_gallery
from .layout import Panel, Strip, lay_out
from .selection import choose_levels, choose_rows

MOST_ROWS = 100
MOST_PANELS = 1600


def draw_sheet(
    cache: CacheLike,
    *,
    index: Any = None,
    key: Any = None,
    q: Any = None,
    max_images: int = 6,
    root: str | os.PathLike[str] | None = None,
    dataset: Any = None,
    model: Any = None,
    top_n: Any = None,
) -> Image.Image:
    """Draw stored maps as borders on their photographs. The options are those of `inspect`."""
    cache = as_cache(cache)
    rows, levels = choose_rows(cache, index, key, max_images), choose_levels(cache, q, 5)
    if len(rows) > MOST_ROWS or len(rows) * len(levels) > MOST_PANELS:
        raise OcCaMixError(
            f"Expected at most {MOST_ROWS} images and {MOST_PANELS:,} maps on a sheet, but found "
            f"{len(rows):,} images at {len(levels)} levels. Choose fewer, or write an .html page."
        )
    gallery = load_gallery(cache, rows, dataset, root)
    previews = {}
    if model is not None:
        from .preview import preview_strips

        previews = preview_strips(cache, gallery, model, q, top_n, dataset, root)

    strips = []
    for entry in gallery.entries:
        maps = [(cache.q_values[level], cache.read(entry.row, level)) for level in levels]
        panels = [
            Panel(with_borders(entry.photo, labels), f"q = {value}: {labels.max()} found")
            for value, labels in maps
        ]
        strips += [Strip(_title(entry), panels), *previews.get(entry.row, [])]
    return lay_out(strips, gallery.note)


def _title(entry: Entry) -> str:
    label = f"  ({entry.label})" if entry.label and entry.label not in entry.key else ""
    return f"Row {entry.row}: {entry.key}{label}"
