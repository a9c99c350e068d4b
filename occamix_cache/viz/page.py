"""The offline viewer: one HTML file with its script, its style and the maps inside."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader
from PIL import Image

from ..adapters.protocols import Columns, MapDataset
from ..errors import OcCaMixError
from ..options import option
from ..store.reader import CacheLike, CacheReader, as_cache
from ..text import format_canvas, plural, printable
from .draw import with_borders
from .gallery import Entry, Gallery
from .page_data import (
    SHARP_UP_TO,
    data_url,
    image_data,
    level_data,
    names_data,
    photo_url,
    preview_data,
)
from .selection import Names, Numbers, at_q, choose_levels, choose_rows, choose_view_q

if TYPE_CHECKING:
    from torch import nn

MAX_IMAGES = 2000
_STILL_SIDE = 512  # px, of the picture that shows when scripts are off
_IS_WINDOWS = os.name == "nt"


def render_page(
    cache: CacheLike,
    *,
    index: Numbers = None,
    key: Names = None,
    q: Numbers = None,
    max_images: int = 100,
    root: str | os.PathLike[str] | None = None,
    dataset: MapDataset | None = None,
    columns: Columns | None = None,
    preview: bool | None = None,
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
        q: The slider has the stored levels nearest to these, and mixes at these. Default: every
            level, and mixes at the ends and the middle of the cache's `q_range`.
        max_images: How many images are taken from the whole cache, or from each class in `key`.
            From the whole cache, a tenth of them are those with the fewest superpixels.
        root: Where the dataset is, if it has moved.
        dataset: The dataset, if the cache cannot open it by name.
        columns: The keys or positions of the image and the target in a row of `dataset`.
        preview: Whether to show the mixes that training makes. Default: with a model, or with
            stored attention.
        model: A classifier, whose attention OcCaMix's preview uses in place of any that is stored.
        top_n: Values to add to its slider, which starts at the first. Default: `OcCaMix`'s own.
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
    gallery = Gallery(cache, rows, dataset, root, columns)
    images = {entry.row: image_data(cache, entry, levels) for entry in gallery.entries}
    shared_preview = None
    if gallery.has_preview(preview, model is not None):
        from .preview import Previewer

        q_values = sorted(choose_view_q(cache, q))
        previewer = Previewer(gallery, q_values, model, top_n, input_size, mean, std)
        shared_preview, by_row = preview_data(previewer)
        for row, own in by_row.items():
            images[row]["preview"] = own
    gallery.warn()

    if command is None and dataset is None:
        command = ["occamix-cache", "inspect", str(cache.path)]
        command += ["--root", os.path.abspath(os.path.expanduser(root))] if root else []
    first_q = round(sum(cache.q_range) / 2)
    data = {
        "rows": len(cache),
        "names": names_data(cache, rows),
        "q": first_q,
        "qRange": cache.q_range if cache.settings.takes_q else None,
        "levels": [level_data(cache, level) for level in levels],
        "images": list(images.values()),
        "photos": {e.row: photo_url(e.photo) for e in gallery.entries if e.photo is not None},
        "preview": shared_preview,
        "sharpUpTo": SHARP_UP_TO,
        "command": command and list(command),
        "columns": f"columns={columns!r}, " if columns else "",
        "windows": _IS_WINDOWS,
    }
    holds = ("" if len(rows) == len(cache) else f"{len(rows):,} of ") + plural(len(cache), "image")
    summary = [holds, cache.settings.segmenter, format_canvas(cache.size, cache.aspect)]
    if cache.settings.attention:
        summary.append(f"attention from {cache.settings.attention}")
    first_level = min(levels, key=lambda level: abs(cache.q_values[level] - first_q))
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("viewer.html").render(
        name=printable(cache.path.name),
        summary=printable(" · ".join(summary)),
        note=gallery.note,
        preview_option=option("preview", True),
        still=_still(cache, gallery.entries[0], first_level),
        data=data,
    )


def _still(cache: CacheReader, entry: Entry, level: int) -> dict[str, str]:
    picture = with_borders(entry.photo, cache.read(entry.row, level), _STILL_SIDE)
    return {
        "url": data_url(Image.fromarray(picture), "jpeg"),
        "caption": at_q(cache, cache.q_values[level], f"row {entry.row}, {entry.key}"),
    }
