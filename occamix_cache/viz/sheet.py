"""A contact sheet: images down, levels across."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..adapters.protocols import Columns, MapDataset
from ..errors import OcCaMixError
from ..options import option
from ..store.reader import CacheLike, CacheReader, as_cache
from ..text import plural
from .draw import dim_outside, resize, with_borders, with_heat
from .gallery import Entry, Gallery
from .layout import Panel, Strip, lay_out
from .selection import Names, Numbers, at_q, choose_levels, choose_rows, choose_view_q

if TYPE_CHECKING:
    from torch import nn

    from .preview import Mix, Preview, Previewer
    from .views import View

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
    columns: Columns | None = None,
    preview: bool | None = None,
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
        q: The stored levels nearest to these are shown, and mixes at these. Default: five levels,
            and mixes at the ends and the middle of the cache's `q_range`.
        max_images: How many images are taken from the whole cache, or from each class in `key`.
        root: Where the dataset is, if it has moved.
        dataset: The dataset, if the cache cannot open it by name.
        columns: The keys or positions of the image and the target in a row of `dataset`.
        preview: Whether to show the mixes that training makes. Default: with a model, or with
            stored attention.
        model: A classifier, whose attention OcCaMix's preview uses in place of any that is stored.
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
    _check_size(len(rows), len(levels))
    gallery = Gallery(cache, rows, dataset, root, columns)
    previews = {}
    if gallery.has_preview(preview, model is not None):
        from .preview import Previewer

        q_values = choose_view_q(cache, q)
        previewer = Previewer(gallery, q_values, model, top_n, input_size, mean, std)
        top_ns = _choose_top_n(previewer)
        _check_size(len(rows), len(levels) + len(q_values) * (1 + 3 * len(top_ns)))
        for one in previewer.previews(top_ns):
            previews[one.view.entry.row] = _preview_strips(previewer, one, top_ns)
    gallery.warn()
    strips = []
    for entry in gallery.entries:
        strips += [map_strip(cache, entry, levels), *previews.get(entry.row, [])]
    return lay_out(strips, gallery.note)


def _check_size(rows: int, panels_each: int) -> None:
    if rows > MAX_ROWS or rows * panels_each > MAX_PANELS:
        raise OcCaMixError(
            f"Expected at most {MAX_ROWS} images and {MAX_PANELS:,} pictures on a sheet, but found "
            f"{rows:,} images with {panels_each} pictures each. Lower {option('max_images')}, "
            "choose fewer, or make an HTML page."
        )


def map_strip(cache: CacheReader, entry: Entry, levels: Sequence[int]) -> Strip:
    """One image's borders at each level."""
    panels = [
        Panel(
            with_borders(entry.photo, cache.read(entry.row, level)),
            at_q(cache, cache.q_values[level], f"{cache.counts[entry.row, level]} found"),
        )
        for level in levels
    ]
    label = f"  ({entry.label})" if entry.label and entry.label not in entry.key else ""
    return Strip(f"Row {entry.row}: {entry.key}{label}", panels)


def _choose_top_n(previewer: "Previewer") -> list[int]:
    if not previewer.cell_count:
        return []
    usual, most = previewer.default_top_n, previewer.cell_count
    return previewer.top_n or sorted({max(1, usual // 3), usual, min(usual * 5 // 3, most)})


def _preview_strips(previewer: "Previewer", preview: "Preview", top_ns: list[int]) -> list[Strip]:
    """A strip of blobs, and one for each top_n, like the paper's Figures 3 to 5."""
    cache, view = previewer.gallery.cache, preview.view
    by_q = list(zip(previewer.q_values, preview.mixes, strict=True))
    where = f"at {previewer.views.size} px, onto row {preview.partner.entry.row}"
    blobs = [_mix_panel(at_q(cache, q, "blob"), mixes.blob) for q, mixes in by_q]
    strips = [Strip(f"SuperpixelCutMix {where}", blobs)]
    for at, top_n in enumerate(top_ns):
        panels = [_attention_panel(view, top_n)]
        for q, mixes in by_q:
            chosen = mixes.in_place[at].labels
            outlined = with_borders(dim_outside(view.pixels, chosen > 0), chosen)
            panels += [
                Panel(outlined, at_q(cache, q, "chosen")),
                _mix_panel("mix", mixes.in_place[at]),
                _mix_panel("shifted", mixes.shifted[at]),
            ]
        title = f"OcCaMix({previewer.attention_source}, top_n={top_n}) {where}"
        strips.append(Strip(title, panels))
    return strips


def _attention_panel(view: "View", top_n: int) -> Panel:
    """At the first q. Only stored attention differs with q, and by little."""
    attention = view.attention[0].numpy()
    heat = with_heat(view.pixels, attention)
    ranks = np.zeros(attention.shape, int)
    ranks.flat[view.ranked_cells(0)[:top_n]] = np.arange(top_n) + 1
    outlined = with_borders(heat, resize(ranks, heat.shape[:2]))
    return Panel(outlined, f"attention, top {plural(top_n, 'cell')}")


def _mix_panel(name: str, mix: "Mix") -> Panel:
    return Panel(with_borders(mix.pixels, mix.labels > 0), f"{name}, pasted = {mix.pasted:.2f}")
