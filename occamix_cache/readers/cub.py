"""CUB-200-2011 (Wah et al. 2011)."""

import re
from pathlib import Path

from ..errors import OcCaMixError
from ..text import first_few
from .base import PhotoFiles, check_split
from .folder import open_presplit
from .layout import bad_line, not_found, places, read_lines


def open_cub(root: Path, split: str) -> PhotoFiles:
    check_split("CUB", split, ["train", "test"])
    folders = list(places(root, "cub"))
    for folder in folders:
        if (folder / "images.txt").is_file() and (folder / "images").is_dir():
            return _read_lists(folder, split)
    if photos := open_presplit(folders, split, r"\d{3}\."):
        return photos
    raise not_found("CUB_200_2011, with images.txt and images/", root)


def _read_lists(folder: Path, split: str) -> PhotoFiles:
    paths = _read_table(folder / "images.txt", r".+\.\w+", "a picture's path")
    classes = _read_table(folder / "classes.txt", r".+", "a class name")
    labels = _read_table(folder / "image_class_labels.txt", r"\d+", "a class number")
    flags = _read_table(folder / "train_test_split.txt", r"[01]", "0 or 1")
    for name, known, wanted in (
        ("image_class_labels.txt", labels, paths),
        ("train_test_split.txt", flags, paths),
        ("classes.txt", classes, map(int, labels.values())),
    ):
        if missing := sorted(set(wanted) - set(known)):
            raise OcCaMixError(
                f"Expected {folder / name} to agree with the other lists, but it has no line for "
                f"{first_few(missing)}. Restore the lists from the dataset's archive."
            )
    target_of = {number: target for target, number in enumerate(classes)}
    ids = [number for number in paths if (flags[number] == "1") == (split == "train")]
    keys = [paths[number].replace("\\", "/") for number in ids]
    targets = [target_of[int(labels[number])] for number in ids]
    return PhotoFiles(folder / "images", keys, targets, list(classes.values()))


def _read_table(path: Path, pattern: str, meaning: str) -> dict[int, str]:
    """The values of lines that read `NUMBER VALUE`, in the numbers' order."""
    table: dict[int, str] = {}
    for number, line in read_lines(path):
        match = re.fullmatch(rf"(\d+)\s+({pattern})", line)
        if not match or table.setdefault(int(match[1]), match[2]) != match[2]:
            raise bad_line(path, number, line, f"a new number, a space and {meaning}")
    return dict(sorted(table.items()))
