"""A contact sheet: images down, levels across."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..adapters.protocols import MapDataset
from ..errors import OcCaMixError
from ..options import option
from ..store.reader import CacheLike, CacheReader, as_cache
from .draw import dim_outside, panel_size, resize, with_borders, with_heat
from .gallery import Entry, Gallery
from .layout import Panel, Strip, lay_out
from .selection import Names, Numbers, as_list, choose_levels, choose_rows

if TYPE_CHECKING:
    from torch import nn

    from .preview import Preview, Previewer

MAX_ROWS = 100
MAX_PANELS = 1600
DEFAULT_LEVELS = 5


def draw_sheet(
    cache: CacheLike,
    *,
    index: Numbers = None,
    key: Names = None,
    q: Numbers = None,
    max_images: int = 6,
    root: str | os.PathLike[str] | None = None,
    dataset: MapDataset | None = None,
    model: "nn.Module | None" = None,
    top_n: Numbers = None,
    input_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Image.Image:
    """Draw stored maps as borders on their photographs: a row an image, a column a level.

    Args:
        cache: A cache, or its path.
        index: The row or rows to show.
        key: One or more images, each by its key, path or file name; or a class, by its name; or
            words that a key and its class contain.
        q: The stored levels nearest to these are shown. Default: five, spread over all.
        max_images: How many images are taken from the whole cache, or from each class in `key`.
        root: Where the dataset is, if it has moved.
        dataset: The dataset, if the cache cannot open it by name.
        model: A classifier. Adds its attention, the chosen superpixels and the mix.
        top_n: One or more values to preview. Default: `OcCaMix`'s own, a lower and a higher one.
        input_size: The side of the images that the model trains on. Default: the cache's size, up
            to the size that timm records for the model, or else 224.
        mean: As given to `Normalize` in training. Default: what timm records, or else ImageNet's.
        std: Likewise.

    Returns:
        An RGB Pillow image.

    Example:
        >>> from occamix_cache import build_cache, draw_sheet, open_dataset
        >>> report = build_cache(open_dataset("sample"), "small.h5", size=64, progress=False)
        >>> draw_sheet("small.h5", key="coffee", q=[30, 100]).save("sheet.png")
    """
    cache = as_cache(cache)
    rows = choose_rows(cache, index, key, max_images)
    levels = choose_levels(cache, q, DEFAULT_LEVELS)
    if len(rows) > MAX_ROWS or len(rows) * len(levels) > MAX_PANELS:
        raise OcCaMixError(
            f"Expected at most {MAX_ROWS} images and {MAX_PANELS:,} maps on a sheet, but found "
            f"{len(rows):,} images at {len(levels)} levels. Lower {option('max_images')}, choose "
            "fewer, or make an HTML page."
        )
    gallery = Gallery(cache, rows, dataset, root)
    previews = {}
    if model is not None:
        from .preview import Previewer

        previewer = Previewer(gallery, model, top_n, input_size, mean, std)
        low, high = cache.q_range
        wanted = as_list(q) or np.clip([low, (low + high) // 2, high], *_ends(cache)).tolist()
        previews = {
            preview.entry.row: _preview_strips(previewer, preview)
            for preview in previewer.previews(choose_levels(cache, wanted))
        }
    gallery.warn()
    strips = []
    for entry in gallery.entries:
        strips += [map_strip(cache, entry, levels), *previews.get(entry.row, [])]
    return lay_out(strips, gallery.note)


def _ends(cache: CacheReader) -> tuple[int, int]:
    return cache.q_values[0], cache.q_values[-1]


def map_strip(cache: CacheReader, entry: Entry, levels: Sequence[int]) -> Strip:
    """One image's borders at each level."""
    panels = [
        Panel(
            with_borders(entry.photo, cache.read(entry.row, level)),
            f"q = {cache.q_values[level]}: {cache.counts[entry.row, level]} found",
        )
        for level in levels
    ]
    label = f"  ({entry.label})" if entry.label and entry.label not in entry.key else ""
    return Strip(f"Row {entry.row}: {entry.key}{label}", panels)


def _preview_strips(previewer: "Previewer", preview: "Preview") -> list[Strip]:
    """A strip for each top_n, like the paper's Figures 3 to 5, as the model sees the images."""
    view, partner = previewer.view(preview.entry), previewer.view(preview.partner)
    usual, cell_count = previewer.default_top_n, len(preview.cells)
    counts = previewer.top_n or sorted({max(1, usual // 3), usual, min(usual * 5 // 3, cell_count)})
    heat = with_heat(view, preview.attention)
    strips = []
    for top_n in counts:
        cells = np.zeros(cell_count, int)
        cells[preview.cells[:top_n]] = np.arange(top_n) + 1
        cells = resize(cells.reshape(previewer.grid), panel_size(*previewer.size))
        panels = [Panel(with_borders(heat, cells), f"attention, top {top_n} cells")]
        for level, choices in preview.choices.items():
            labels = previewer.view_labels(preview.entry, level)
            mask = np.isin(labels, choices.labels[:top_n])
            chosen = with_borders(dim_outside(view, mask), labels * mask)
            mixed = with_borders(np.where(mask[..., None], view, partner), mask)
            panels += [
                Panel(chosen, f"q = {previewer.gallery.cache.q_values[level]}: chosen"),
                Panel(mixed, f"mix: pasted = {mask.mean():.2f}"),
            ]
        strips.append(Strip(f"{previewer.name} at {previewer.size[0]} px, top_n = {top_n}", panels))
    return strips
