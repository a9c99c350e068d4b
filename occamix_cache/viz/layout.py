"""Lay captioned pictures out in rows."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .lettering import LINE, write

_GAP = 8
_MIN_WIDTH, _MIN_COLUMN = 520, 160
_TITLE_COLOUR, _CAPTION_COLOUR = "#1b1f24", "#57606a"


class Panel(NamedTuple):
    picture: np.ndarray
    caption: str


class Strip(NamedTuple):
    title: str
    panels: Sequence[Panel]


def lay_out(strips: Sequence[Strip], note: str = "") -> Image.Image:
    """Each strip on a row under its title, with the note above them all."""
    heights = [max(len(panel.picture) for panel in strip.panels) for strip in strips]
    width = max(_MIN_COLUMN, *(p.picture.shape[1] for strip in strips for p in strip.panels))
    sheet_width = max(
        _MIN_WIDTH, max(len(strip.panels) for strip in strips) * (width + _GAP) + _GAP
    )
    notes = textwrap.wrap(note, sheet_width // 8)
    text_height = (len(notes) + sum(bool(s.title) for s in strips)) * LINE + _GAP
    sheet = Image.new(
        "RGB", (sheet_width, text_height + sum(heights) + len(strips) * (LINE + _GAP)), "white"
    )
    draw, y = ImageDraw.Draw(sheet), _GAP

    def write_line(text: str, colour: str) -> None:
        nonlocal y
        write(draw, _GAP, y, text, sheet_width - 2 * _GAP, colour)
        y += LINE

    for text in notes:
        write_line(text, "#a40e26")
    for strip, height in zip(strips, heights, strict=True):
        if strip.title:
            write_line(strip.title, _TITLE_COLOUR)
        for column, (picture, caption) in enumerate(strip.panels):
            x = _GAP + column * (width + _GAP)
            sheet.paste(Image.fromarray(picture), (x, y))
            write(draw, x, y + height, caption, width, _CAPTION_COLOUR)
        y += height + LINE + _GAP
    return sheet
