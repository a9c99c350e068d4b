"""How a cache shows itself in a notebook."""

from html import escape

from ..store.info import cache_info, format_info
from ..store.reader import CacheReader
from .gallery import Gallery
from .layout import lay_out
from .page_data import data_url
from .selection import choose_levels, choose_rows
from .sheet import DEFAULT_LEVELS, map_strip


def cache_html(cache: CacheReader) -> str:
    gallery = Gallery(cache, choose_rows(cache, None, None, 3))
    levels = choose_levels(cache, None, DEFAULT_LEVELS)
    sheet = lay_out([map_strip(cache, entry, levels) for entry in gallery.entries], gallery.note)
    return (
        f'<img src="{data_url(sheet, "jpeg")}" alt="Stored superpixels" style="max-width: 100%">'
        f"<pre>{escape(format_info(cache_info(cache)))}</pre>"
    )
