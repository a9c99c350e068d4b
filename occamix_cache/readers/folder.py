"""Pictures in class folders, or in one flat folder."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import OcCaMixError
from ..text import first_few, plural
from .base import PhotoFiles, check_split
from .layout import not_found, visible

SPLITS = ("train", "val", "valid", "validation", "test")
# HEIC is here so that, without a Pillow plug-in for it, such files are named and not overlooked.
_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".webp", ".avif", ".heic"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
)


def open_folder(root: Path, split: str) -> PhotoFiles:
    """`root` itself, or its folder for the split if it is divided into splits."""
    if not root.is_dir():
        raise not_found("pictures", root)
    folders = {entry.name.lower(): Path(entry) for entry in visible(root) if entry.is_dir()}
    splits = [name for name in SPLITS if name in folders]
    # Among many other folders, a lone "train" is a class of vehicle.
    if len(splits) > 1 or (splits and len(folders) == 1):
        check_split(str(root), split, splits)
        return _read_folder(folders[split])
    check_split(f"{root}, which has no folders for splits", split, ["train"])
    return _read_folder(root)


def open_presplit(folders: Iterable[Path], split: str, class_name: str) -> PhotoFiles | None:
    """The first of `folders` with `split/CLASS/`, for classes that match the pattern."""
    for folder in folders:
        pictures = folder / split
        if pictures.is_dir() and any(re.match(class_name, e.name) for e in visible(pictures)):
            return _read_folder(pictures)
    return None


def _read_folder(folder: Path) -> PhotoFiles:
    entries = visible(folder)
    loose = [e.name for e in entries if e.name.lower().endswith(_EXTENSIONS) and not e.is_dir()]
    classes = {e.name: list(_pictures(Path(e), e.name)) for e in entries if e.is_dir()}
    classes = {name: keys for name, keys in classes.items() if keys}
    keys = [key for members in classes.values() for key in members]
    if not keys:
        if not loose:
            raise not_found("pictures", folder)
        return PhotoFiles(folder, loose, [0] * len(loose), [folder.name])
    if loose:
        found = f"{plural(len(loose), 'picture')} ({first_few(loose, 3)}) beside the class folders"
        if len(loose) >= len(keys):
            raise OcCaMixError(
                f"Expected {folder} to hold either pictures or class folders, but found {found} "
                f"({first_few(list(classes), 3)}). Move one kind or the other."
            )
        warnings.warn(f"Passing over {found} of {folder}.", stacklevel=2)
    targets = [target for target, members in enumerate(classes.values()) for _ in members]
    return PhotoFiles(folder, keys, targets, list(classes))


def _pictures(folder: Path, key: str) -> Iterator[str]:
    for entry in visible(folder):
        if entry.is_dir():
            leads_back = entry.is_symlink() and folder.resolve().is_relative_to(
                Path(entry).resolve()
            )
            if not leads_back:
                yield from _pictures(Path(entry), f"{key}/{entry.name}")
        elif entry.name.lower().endswith(_EXTENSIONS):
            yield f"{key}/{entry.name}"
