"""The offline viewer: one HTML file with its script, its style and the stored chunks inside."""

import base64
import io
import os
import zlib
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from ..errors import OcCaMixError
from ..store.info import cache_info
from ..store.reader import CacheLike, CacheReader, as_cache
from ..text import printable
from .draw import with_heat
from .gallery import Entry, load_gallery
from .selection import choose_levels, choose_rows

MOST_IMAGES = 2000
_MOST_BARS = 40
_LOSSLESS_UP_TO = 64  # px; these are enlarged, and JPEG's marks would show


def render_page(
    cache: CacheLike,
    *,
    index: Any = None,
    key: Any = None,
    q: Any = None,
    max_images: int = 100,
    root: str | os.PathLike[str] | None = None,
    dataset: Any = None,
    model: Any = None,
    top_n: Any = None,
) -> str:
    """The viewer's HTML. The options are those of `inspect`."""
    cache = as_cache(cache)
    rows, levels = choose_rows(cache, index, key, max_images), sorted(choose_levels(cache, q, None))
    if len(rows) > MOST_IMAGES:
        raise OcCaMixError(
            f"Expected at most {MOST_IMAGES:,} images in a page, but found {len(rows):,}. "
            "Lower --max-images."
        )
    gallery = load_gallery(cache, rows, dataset, root)
    images = {entry.row: _image(cache, entry, levels) for entry in gallery.entries}
    if model is not None:
        from .preview import previews

        for preview in previews(cache, gallery, model, q, top_n, dataset, root):
            images[preview.entry.row]["preview"] = _preview(cache, preview)

    info = cache_info(cache)
    data = {
        "size": cache.size,
        "labelBytes": cache.settings.dtype.itemsize,
        "levels": [info["levels"][k] | _histogram(cache.counts[:, k]) for k in levels],
        "images": list(images.values()),
    }
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("viewer.html").render(
        name=printable(cache.path.name), info=info, note=gallery.note, shown=len(rows), data=data
    )


def _image(cache: CacheReader, entry: Entry, levels: list[int]) -> dict[str, Any]:
    return {
        "row": entry.row,
        "key": entry.key,
        "label": entry.label,
        "photo": None if entry.photo is None else photo_url(entry.photo),
        "maps": [_base64(zlib.compress(cache.read(entry.row, level).data)) for level in levels],
    }


def _preview(cache: CacheReader, preview: Any) -> dict[str, Any]:
    """Masks are small, so the page gets those and lays the two photographs through them."""
    return {
        "partner": photo_url(preview.partner.photo),
        "partnerKey": preview.partner.key,
        "attention": photo_url(with_heat(preview.entry.photo, preview.attention)),
        "cells": {count: _mask_url(cells > 0) for count, cells in preview.cells.items()},
        "mixes": [
            {
                "q": cache.q_values[m.level],
                "topN": m.top_n,
                "mask": _mask_url(m.mask),
                "pasted": m.pasted,
            }
            for m in preview.mixes
        ],
    }


def _histogram(counts: np.ndarray) -> dict[str, Any]:
    width = int(counts.max()) // _MOST_BARS + 1
    return {"barWidth": width, "bars": np.bincount(counts // width).tolist()}


def photo_url(photo: np.ndarray) -> str:
    if len(photo) <= _LOSSLESS_UP_TO:
        return data_url(Image.fromarray(photo), "png")
    return data_url(Image.fromarray(photo), "jpeg", quality=88)


def _mask_url(mask: np.ndarray) -> str:
    return data_url(Image.fromarray(mask), "png", transparency=0)


def data_url(image: Image.Image, kind: str, **options: Any) -> str:
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{_base64(file.getvalue())}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
