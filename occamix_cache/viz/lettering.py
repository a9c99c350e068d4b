"""Write a name in any script on a picture."""

import shutil
import subprocess
from functools import cache
from itertools import groupby
from operator import itemgetter

from PIL import ImageDraw, ImageFont

SIZE = 13
LINE = 18
_UNASSIGNED = "\U0010fffd"


@cache
def _font(path: str | None) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, SIZE) if path else ImageFont.load_default(SIZE)  # type: ignore[return-value]


def _has_glyph(path: str | None, char: str) -> bool:
    font = _font(path)
    return char == " " or bytes(font.getmask(char)) != bytes(font.getmask(_UNASSIGNED))


@cache
def _font_and_text(char: str) -> tuple[str | None, str]:
    """The font for a character: Pillow's own or an installed one. With neither, its code."""
    if _has_glyph(None, char):
        return None, char
    if shutil.which("fc-match"):
        command = ["fc-match", "--format=%{file}", f"sans:scalable=true:charset={ord(char):x}"]
        path = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        try:
            if path and _has_glyph(path, char):
                return path, char
        except OSError:  # a bitmap font, with no such size
            pass
    return None, ascii(char)[1:-1]


def _font_runs(text: str) -> list[tuple[ImageFont.FreeTypeFont, str]]:
    groups = groupby(map(_font_and_text, text), key=itemgetter(0))
    return [(_font(path), "".join(part for _, part in group)) for path, group in groups]


def _text_width(text: str) -> float:
    return sum(font.getlength(part) for font, part in _font_runs(text))


def write(draw: ImageDraw.ImageDraw, x: float, y: int, text: str, width: int, colour: str) -> None:
    """One line with its top at `y`. If it is wider than `width`, its middle is left out."""
    whole, kept = text, min(len(text), width // 2)
    while kept > 2 and _text_width(text) > width:
        kept -= max(1, kept // 20)
        text = f"{whole[: kept // 2]}...{whole[-(kept - kept // 2) :]}"
    for font, part in _font_runs(text):
        draw.text((x, y + SIZE), part, fill=colour, font=font, anchor="ls")
        x += font.getlength(part)
