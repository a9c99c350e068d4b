"""The offline viewer: one HTML file with its script, its style and the maps inside."""

import base64
import io
import os
import shlex
import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from isal import isal_zlib
from jinja2 import Environment, PackageLoader
from PIL import Image

from ..adapters.protocols import MapDataset
from ..errors import OcCaMixError
from ..options import option
from ..store.reader import CacheLike, CacheReader, as_cache
from ..text import plural, printable
from .draw import heat_colours, with_borders
from .gallery import Entry, Gallery
from .selection import Names, Numbers, choose_levels, choose_rows

if TYPE_CHECKING:
    from torch import nn

    from .preview import Preview

MAX_IMAGES = 2000
_MAX_BARS = 40
_SHARP_UP_TO = 96  # px; such images are stored without loss, and enlarged without smoothing
_STILL_SIDE = 512  # px, of the picture that shows when scripts are off


def render_page(
    cache: CacheLike,
    *,
    index: Numbers = None,
    key: Names = None,
    q: Numbers = None,
    max_images: int = 100,
    root: str | os.PathLike[str] | None = None,
    dataset: MapDataset | None = None,
    model: "nn.Module | None" = None,
    top_n: Numbers = None,
    input_size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    command: Sequence[str] | None = None,
) -> str:
    """Make the viewer: the HTML of one page that works offline.

    Args:
        cache: A cache, or its path.
        index: The row or rows to show.
        key: One or more images, each by its key, path or file name; or a class, by its name; or
            words that a key and its class contain.
        q: The stored levels nearest to these are on the slider. Default: all.
        max_images: How many images are taken from the whole cache, or from each class in `key`.
            From the whole cache, a tenth of them are those with the fewest superpixels.
        root: Where the dataset is, if it has moved.
        dataset: The dataset, if the cache cannot open it by name.
        model: A classifier. Adds its attention, the chosen superpixels and the mix.
        top_n: Where its slider starts; of several values, the first. Default: `OcCaMix`'s own.
        input_size: The side of the images that the model trains on. Default: the cache's size, up
            to the size that timm records for the model, or else 224.
        mean: As given to `Normalize` in training. Default: what timm records, or else ImageNet's.
        std: Likewise.
        command: The arguments that the page offers, with `--key` or `--index` added, for an image
            that it lacks. Default: `occamix-cache inspect` on this cache.

    Returns:
        The HTML. Save it as UTF-8.

    Example:
        >>> from pathlib import Path
        >>> from occamix_cache import build_cache, open_dataset, render_page
        >>> report = build_cache(open_dataset("sample"), "small.h5", size=64, progress=False)
        >>> _ = Path("page.html").write_text(render_page("small.h5"), encoding="utf-8")
    """
    cache = as_cache(cache)
    rows, levels = choose_rows(cache, index, key, max_images), sorted(choose_levels(cache, q))
    if len(rows) > MAX_IMAGES:
        raise OcCaMixError(
            f"Expected at most {MAX_IMAGES:,} images in a page, but found {len(rows):,}. "
            f"Lower {option('max_images')}, or choose fewer."
        )
    gallery = Gallery(cache, rows, dataset, root)
    entries = {entry.row: entry for entry in gallery.entries}
    images = {row: _image_data(cache, entry, levels) for row, entry in entries.items()}
    model_data = None
    if model is not None:
        from .preview import Previewer

        previewer = Previewer(gallery, model, top_n, input_size, mean, std)
        for preview in previewer.previews(levels):
            images[preview.entry.row]["preview"] = _preview_data(preview)
            entries[preview.partner.row] = preview.partner
        model_data = {
            "name": printable(previewer.name),
            "size": previewer.size,
            "grid": previewer.grid,
            "topN": previewer.top_n[0] if previewer.top_n else previewer.default_top_n,
        }
    gallery.warn()

    if command is None and dataset is None:
        command = ["occamix-cache", "inspect", str(cache.path)]
        command += ["--root", os.path.abspath(os.path.expanduser(root))] if root else []
    first_level = min(levels, key=lambda k: abs(cache.q_values[k] - sum(cache.q_range) / 2))
    data = {
        "rows": len(cache),
        "q": cache.q_values[first_level],
        "levels": [_level_data(cache, level) for level in levels],
        "images": list(images.values()),
        "photos": {row: _photo_url(e.photo) for row, e in entries.items() if e.photo is not None},
        "model": model_data,
        "labelBytes": cache.read(rows[0], first_level).itemsize,
        "sharpUpTo": _SHARP_UP_TO,
        "command": command and printable(_join_arguments(command)),
        "windows": os.name == "nt",
    }
    holds = ("" if len(rows) == len(cache) else f"{len(rows):,} of ") + plural(len(cache), "image")
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("viewer.html").render(
        name=printable(cache.path.name),
        holds=holds,
        summary=f"{holds} · {cache.size} px canvas",
        note=gallery.note,
        still=_still(cache, gallery.entries[0], first_level),
        data=data,
    )


def _image_data(cache: CacheReader, entry: Entry, levels: list[int]) -> dict[str, object]:
    height, width = cache.canvas(entry.row)
    maps = (cache.read(entry.row, level) for level in levels)
    return {
        "row": entry.row,
        "key": entry.key,
        "label": entry.label,
        "height": height,
        "width": width,
        "counts": cache.counts[entry.row, levels].tolist(),
        "maps": [_base64(isal_zlib.compress(labels.data)) for labels in maps],
    }


def _preview_data(preview: "Preview") -> dict[str, object]:
    partner = preview.partner
    return {
        "partner": {"row": partner.row, "key": partner.key, "label": partner.label},
        "heat": data_url(Image.fromarray(heat_colours(preview.attention)), "png"),
        "cells": preview.cells.tolist(),
        "choices": [choices.labels.tolist() for choices in preview.choices.values()],
        "pixels": [choices.pixels.tolist() for choices in preview.choices.values()],
    }


def _level_data(cache: CacheReader, level: int) -> dict[str, object]:
    """The level's q, and its histogram of counts over the whole cache."""
    counts = cache.counts[:, level]
    bar_width = int(counts.max()) // _MAX_BARS + 1
    return {
        "q": cache.q_values[level],
        "min": int(counts.min()),
        "median": int(np.median(counts)),
        "max": int(counts.max()),
        "barWidth": bar_width,
        "bars": np.bincount(counts // bar_width).tolist(),
    }


def _still(cache: CacheReader, entry: Entry, level: int) -> dict[str, str]:
    picture = with_borders(entry.photo, cache.read(entry.row, level), _STILL_SIDE)
    return {
        "url": data_url(Image.fromarray(picture), "jpeg"),
        "caption": f"Row {entry.row}: {entry.key}, at q = {cache.q_values[level]}",
    }


def _join_arguments(arguments: Sequence[str]) -> str:
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _photo_url(photo: np.ndarray) -> str:
    is_small = max(photo.shape[:2]) <= _SHARP_UP_TO
    return data_url(Image.fromarray(photo), "png" if is_small else "jpeg")


def data_url(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{_base64(file.getvalue())}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
