"""Ready-made masks: what each image's file is called, and reading one."""

import io
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ..labels import FIRST_RANKED, resized
from ..readers.decode import picture_suffixes
from .function import numbered

_VOID = 255
_LONGEST_NAME = 230  # bytes, which leaves room for a row's number within the usual 255
_UNSAFE = r"^\.*$|\x00"
_UNSAFE_ON_WINDOWS = r'^$|[\x00-\x1f\\:*?"<>|]|[. ]$|^(?i:con|prn|aux|nul|com\d|lpt\d)(?=\s*(\.|$))'


def open_mask(data: bytes) -> Image.Image:
    """A PNG that has been checked, but not yet decoded."""
    Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    return Image.open(io.BytesIO(data), formats=["PNG"])


def mask_labels(mask: Image.Image, canvas: tuple[int, int]) -> np.ndarray:
    """The mask on a canvas. 0 or black is background, and other values are kept if they fit."""
    values = resized(np.asarray(mask), canvas).astype(np.int32)
    if mask.mode == "P" and _has_void(mask):
        values[values == _VOID] = 0
    if values.ndim == 3:
        colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
        values = colours[..., 0]
        if (colours != colours[..., :1]).any():  # not grey, so each colour is a segment
            values = values << 16 | colours[..., 1] << 8 | colours[..., 2]
    return values.astype(np.int16) if values.max() < FIRST_RANKED else numbered(values - 1)


def _has_void(mask: Image.Image) -> bool:
    """Whether 255 stands apart from other segments' numbers, as on the rims in VOC and DAVIS."""
    areas = mask.histogram()
    return any(areas[1:_VOID]) and not areas[_VOID - 1]


def mask_names(keys: dict[int, str]) -> tuple[dict[int, str], dict[int, str]]:
    """A distinct relative path for each row, and the keys that their paths do not mirror."""
    suffixes, stems, changed = picture_suffixes(), {}, set()
    for row, key in keys.items():
        stem, suffix = os.path.splitext(key)
        wanted = stem if suffix.lower() in suffixes else key
        stems[row] = "/".join(map(_safe_name, wanted.split("/")))
        if stems[row] != wanted:
            changed.add(row)
    while True:  # twice, unless a key already looks like a changed name
        names = {
            row: f"{stem}-row{row}.png" if row in changed else f"{stem}.png"
            for row, stem in stems.items()
        }
        uses = Counter(map(_folded, names.values()))
        uses.update({_folded(above) for name in names.values() for above in _folders(name)})
        colliding = {row for row, name in names.items() if uses[_folded(name)] > 1}
        if not colliding:
            return names, {row: keys[row] for row in sorted(changed)}
        if colliding <= changed:  # only with a folder's name
            stems.update({row: f"{stems[row]}_" for row in colliding})
        changed |= colliding


def _folders(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _safe_name(name: str) -> str:
    short = name.encode(errors="surrogateescape")[:_LONGEST_NAME].decode(errors="surrogateescape")
    return re.sub(_UNSAFE_ON_WINDOWS if sys.platform == "win32" else _UNSAFE, "_", short)


def _folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()
