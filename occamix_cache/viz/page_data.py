"""What the page's script reads: maps, pictures, names and mixes, packed for JSON."""

import base64
import io
import json
from typing import TYPE_CHECKING

import deflate
import numpy as np
from PIL import Image

from ..store.reader import CacheReader
from ..text import printable
from .draw import heat_colours
from .gallery import Entry
from .selection import class_name

if TYPE_CHECKING:
    from .preview import Mix, Mixes, Previewer
    from .views import View

Data = dict[str, object]

SHARP_UP_TO = 96  # px; such images are stored without loss, and enlarged without smoothing
MAX_NAMES = 200_000  # a page of a larger cache lists only its own images' names
_MAX_BARS = 40
_TOP_N_STOPS = (0, 1 / 3, 2 / 3, 1, 4 / 3, 5 / 3, 7 / 3, 10 / 3)  # times the default


def image_data(cache: CacheReader, entry: Entry, levels: list[int]) -> Data:
    return {
        **_identity(entry),
        "counts": cache.counts[entry.row, levels].tolist(),
        "maps": [_map_data(cache.read(entry.row, level)) for level in levels],
    }


def level_data(cache: CacheReader, level: int) -> Data:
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


def names_data(cache: CacheReader, shown: list[int]) -> str:
    """Rows with their keys and classes, so that a search knows what the page lacks."""
    keys = enumerate(cache.keys) if len(cache) <= MAX_NAMES else ((r, cache.key(r)) for r in shown)
    return _packed(json.dumps([(row, key, class_name(cache, row)) for row, key in keys]).encode())


def preview_data(previewer: "Previewer") -> tuple[Data, dict[int, Data]]:
    """What all the previews share, and each row's own."""
    top_ns = []
    if previewer.cell_count:
        stops = np.round(np.multiply(_TOP_N_STOPS, previewer.default_top_n)).astype(int)
        top_ns = sorted({*stops.clip(1, previewer.cell_count).tolist(), *previewer.top_n})
    photos: dict[int, str] = {}
    by_row: dict[int, Data] = {}
    for view, partner, mixes in previewer.previews(top_ns):
        by_row[view.entry.row] = {
            "partner": _identity(partner.entry),
            "views": [_view_data(view, at, own) for at, own in enumerate(mixes)],
        }
        for shown in view, partner:
            if shown.entry.row not in photos:
                photos[shown.entry.row] = photo_url(shown.pixels)
    shared: Data = {
        "transform": previewer.views.transform_name,
        "attention": printable(previewer.attention_source),
        "qValues": previewer.q_values,
        "topNs": top_ns,
        "topN": [*previewer.top_n, previewer.default_top_n][0] if top_ns else None,
        "photos": photos,
    }
    return shared, by_row


def _view_data(view: "View", at: int, mixes: "Mixes") -> Data:
    """The view's map, attention and mixes at the q of index `at`."""
    labels = view.samples[at].superpixels.numpy()
    # Numbered afresh, since with stored attention the labels are in the thousands.
    is_used = np.bincount(labels.ravel()) > 0
    is_used[0] = False
    numbers = is_used.cumsum()
    data: Data = {
        "map": _map_data(numbers[labels]),
        "count": int(numbers[-1]),
        "live": view.is_live[at],
        "mixes": {
            "blob": [_mix_data(mixes.blob, numbers)],
            "mix": [_mix_data(mix, numbers) for mix in mixes.in_place],
            "shifted": [_mix_data(mix, numbers) for mix in mixes.shifted],
        },
    }
    if view.attention:
        heat = heat_colours(view.attention[at].numpy())
        data |= {"heat": data_url(Image.fromarray(heat), "png"), "cells": view.ranked_cells(at)}
    return data


def _mix_data(mix: "Mix", numbers: np.ndarray) -> Data:
    pasted_labels = np.flatnonzero(np.bincount(mix.labels[mix.labels > 0]))
    return {
        "labels": numbers[pasted_labels].tolist(),
        "offset": mix.offset,
        "pasted": mix.pasted,
    }


def _identity(entry: Entry) -> Data:
    return {"row": entry.row, "key": entry.key, "label": entry.label}


def _map_data(labels: np.ndarray) -> Data:
    narrowest = labels.astype("u1" if labels.max() < 256 else "<u2")
    return {"height": len(labels), "width": labels.shape[1], "packed": _packed(narrowest.tobytes())}


def photo_url(photo: np.ndarray) -> str:
    is_small = max(photo.shape[:2]) <= SHARP_UP_TO
    return data_url(Image.fromarray(photo), "png" if is_small else "jpeg")


def data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _packed(data: bytes) -> str:
    return base64.b64encode(deflate.zlib_compress(data)).decode()
