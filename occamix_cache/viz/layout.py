"""Lay captioned pictures out in rows."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .lettering import LINE, write

_GAP = 8
_NARROWEST = 520
_INK, _FAINT = "#1b1f24", "#57606a"


class Panel(NamedTuple):
    picture: np.ndarray
    caption: str


class Strip(NamedTuple):
    title: str
    panels: Sequence[Panel]


def lay_out(strips: Sequence[Strip], note: str = "") -> Image.Image:
    """Each strip on a row under its title, with the note above them all."""
    height, width = np.max([p.picture.shape[:2] for s in strips for p in s.panels], axis=0).tolist()
    across = max(_NARROWEST, max(len(strip.panels) for strip in strips) * (width + _GAP) + _GAP)
    notes = textwrap.wrap(note, across // 8)
    down = (len(notes) + sum(bool(s.title) for s in strips)) * LINE + _GAP
    sheet = Image.new("RGB", (across, down + len(strips) * (height + LINE + _GAP)), "white")
    draw, y = ImageDraw.Draw(sheet), _GAP

    def line(text: str, colour: str) -> None:
        nonlocal y
        write(draw, _GAP, y, text, across - 2 * _GAP, colour)
        y += LINE

    for text in notes:
        line(text, "#a40e26")
    for strip in strips:
        if strip.title:
            line(strip.title, _INK)
        for column, (picture, caption) in enumerate(strip.panels):
            x = _GAP + column * (width + _GAP)
            sheet.paste(Image.fromarray(picture), (x, y))
            write(draw, x, y + height, caption, width, _FAINT)
        y += height + LINE + _GAP
    return sheet
