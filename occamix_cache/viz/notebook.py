"""How a cache shows itself in a notebook."""

from html import escape

from ..store.info import cache_info, format_info
from ..store.reader import CacheReader
from .page import data_url
from .sheet import draw_sheet


def cache_html(cache: CacheReader) -> str:
    sheet = data_url(draw_sheet(cache, max_images=3), "jpeg", quality=90)
    return (
        f'<img src="{sheet}" alt="Stored superpixels" style="max-width: 100%">'
        f"<pre>{escape(format_info(cache_info(cache)))}</pre>"
    )
