"""PASCAL VOC 2005 (Everingham et al. 2005). An image in several classes takes the first."""

import re
from pathlib import Path

from ..errors import OcCaMixError
from ..options import option
from .base import PhotoFiles, check_split
from .layout import bad_line, not_found, places, read_lines

CLASSES = ("motorbikes", "bicycles", "people", "cars")
_OBJECTS = ("PASmotorbike", "PASbicycle", "PASperson", "PAScar")
_LISTS = {
    "train": ["train"],
    "val": ["val"],
    "trainval": ["train", "val"],
    "test": ["test1"],
    "test1": ["test1"],
}


def open_voc2005(root: Path, split: str) -> PhotoFiles:
    check_split("VOC 2005", split, [*_LISTS, "all"])
    folders = list(places(root, "voc", "pascal", "devkit", "imgsets"))
    home = next((f for f in folders if f.name == "VOC2005_1" and (f / "PNGImages").is_dir()), None)
    if home is None:
        raise not_found("VOC 2005, with VOC2005_1/PNGImages", root)
    found = _from_annotations(home) if split == "all" else _from_lists(folders, home, split)
    return PhotoFiles(home / "PNGImages", list(found), list(found.values()), CLASSES)


def _from_lists(folders: list[Path], home: Path, split: str) -> dict[str, int]:
    lists = next(
        (f for f in [*folders, home.parent / "imgsets"] if any(f.glob("imgset_VOC*"))), None
    )
    if lists is None:
        raise OcCaMixError(
            f"Expected imgsets/, which defines the splits, beside {home}, but found only the "
            f"images. Copy it from the VOC 2005 development kit, or give {option('split', 'all')}."
        )
    found: dict[str, int] = {}
    for part in _LISTS[split]:
        for target, name in enumerate(CLASSES):
            path = lists / f"imgset_VOC{name}_{part}.txt"
            for number, line in read_lines(path):
                match = re.fullmatch(r"\S*Annotations/(\S+)\.txt", line.replace("\\", "/"))
                if not match:
                    raise bad_line(path, number, line, "VOC2005_1/Annotations/FOLDER/NAME.txt")
                found.setdefault(f"{match[1]}.png", target)
    return found


def _from_annotations(home: Path) -> dict[str, int]:
    found = {}
    for path in sorted(home.glob("Annotations/*/[!.]*.txt")):
        text = path.read_text(encoding="latin1")
        if targets := [target for target, name in enumerate(_OBJECTS) if name in text]:
            found[f"{path.parent.name}/{path.stem}.png"] = targets[0]
    return found
