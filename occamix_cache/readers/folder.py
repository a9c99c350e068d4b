"""Pictures in class folders or in one flat folder, which may be divided into splits."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import OcCaMixError
from ..options import option
from ..text import first_few, plural, printable
from .base import PhotoFiles, check_split
from .layout import DatasetNotFoundError, bad_line, not_found, read_lines, visible
from .splits import (
    NO_SPLITS,
    ambiguous,
    choose_split,
    contents,
    find_splits,
    hinted_role,
    matching,
    splits_around,
)
from .tree import Folder


def open_folder(root: Path, split: str) -> PhotoFiles:
    """`root` itself, or its folder for the split if it is divided into splits."""
    if not root.is_dir():
        raise _not_found(root)
    top = Folder(root)
    if splits := find_splits(top, split):
        return _read_split(choose_split(top, splits, split), splits)
    if split == NO_SPLITS:
        return _read(top, _labels(top), list(top.folders))
    check_split(f"{printable(str(root))}, which has no folders for splits", split, ["train"])
    labels = _labels(top)
    names = set(labels.values()) - {""}
    # A root that is one split of a dataset takes that dataset's class numbers.
    with contextlib.suppress(PermissionError):
        splits = splits_around(top) if names else []
        shared = names.intersection(_classes(splits))
        if len(shared) > (0 if hinted_role(top.name) else len(names) / 2):
            return _read_split(top, splits)
    return _read(top, labels, sorted(names))


def open_presplit(folders: Iterable[Path], split: str, class_name: str) -> PhotoFiles | None:
    """The first of `folders` with `split/CLASS/`, for classes that match the pattern."""
    for folder in folders:
        pictures = folder / split
        if pictures.is_dir() and any(re.match(class_name, e.name) for e in visible(pictures)):
            splits = [
                Folder(folder / name) for name in ("train", "test") if (folder / name).is_dir()
            ]
            return _read_split(Folder(pictures), splits)
    return None


def _classes(splits: Sequence[Folder]) -> list[str]:
    """The training split's folders. An empty one counts if another split has pictures for it."""
    training = matching(splits, "train")[:1]
    listed = {folder.name for split in training or splits for folder in contents(split).all_folders}
    filled = {name for split in training or splits for name in contents(split).folders}
    if listed - filled:
        filled.update(name for split in splits for name in contents(split).folders)
    return sorted(listed & filled)


def _read_split(split: Folder, splits: Sequence[Folder]) -> PhotoFiles:
    """One split, with the class numbers of them all."""
    folder, classes = contents(split), _classes(splits)
    for training in matching(splits, "train")[:1]:
        _check_links(contents(training))
    labels = _labels(folder)
    if len(folder.folders) == 1 and len((only := next(iter(folder.folders.values()))).folders) > 1:
        raise ambiguous(folder, only, f"the classes may be the folders in {only.name}")
    where = printable(str(folder.path))
    if "" in labels.values():
        if classes or any(contents(other).folders for other in splits):
            raise OcCaMixError(
                f"Expected class folders in {where}, as in the other splits, but found only "
                f"pictures. To read them with no labels, give {option('root', str(folder.path))}."
            )
        return _read(folder, labels, [], split.path.parent.name)
    names = set(labels.values())
    if unknown := sorted(names - set(classes)):
        advice = (
            "Correct their names, or add empty folders of those names to the training split. To "
            "read it as a dataset of its own, with other class numbers, give "
            f"{option('root', str(folder.path))} and {option('split', NO_SPLITS)}."
        )
        raise OcCaMixError(
            f"Expected the training split's classes in {where}, but found {first_few(unknown)}. "
            + advice
        )
    return _read(folder, labels, classes)


def _read(
    folder: Folder, labels: dict[str, str], classes: list[str], name: str | None = None
) -> PhotoFiles:
    """With no classes, all pictures are of one, which is called `name` or as the folder is."""
    numbers = {label: number for number, label in enumerate(classes)}
    targets = [numbers[label] if label else 0 for label in labels.values()]
    photos = PhotoFiles(folder.path, list(labels), targets, classes or [name or folder.name])
    photos.passed_over = list(folder.unknown_files())
    return photos


def _labels(folder: Folder) -> dict[str, str]:
    """Each picture's class name, which is empty in a flat folder."""
    if (path := folder.path / "val_annotations.txt").is_file() and list(folder.folders) == [
        "images"
    ]:
        return _tiny_imagenet_labels(folder, path)
    _check_links(folder)
    labels = {
        key: name for name, inner in folder.folders.items() for key in inner.pictures(f"{name}/")
    }
    loose = folder.loose
    if not labels and not loose:
        raise _no_pictures(folder)
    if labels and loose:
        where = printable(str(folder.path))
        found = f"{plural(len(loose), 'picture')} ({first_few(loose, 3)}) beside the class folders"
        if len(loose) >= len(labels):
            raise OcCaMixError(
                f"Expected {where} to hold either pictures or class folders, but found {found} "
                f"({first_few(list(folder.folders), 3)}). Move one kind or the other."
            )
        warnings.warn(f"Passing over {found} of {where}.", stacklevel=2)
    return labels or dict.fromkeys(loose, "")


def _check_links(folder: Folder) -> None:
    """Refuse a broken link among class folders, as it may be a class."""
    if folder.broken_links and folder.folders:
        raise OcCaMixError(
            f"Expected class folders in {printable(str(folder.path))}, but found links that lead "
            f"nowhere: {first_few(folder.broken_links)}. Leaving out a class would change the "
            "others' numbers. Restore what they point to, or remove them."
        )


def _tiny_imagenet_labels(folder: Folder, path: Path) -> dict[str, str]:
    listed: dict[str, str] = {}
    for number, line in read_lines(path):
        match = re.fullmatch(r"(\S+)\s+(\w+)(\s.*)?", line)
        if not match or listed.setdefault(f"images/{match[1]}", match[2]) != match[2]:
            raise bad_line(path, number, line, "a new picture's name, a tab and its class")
    keys = list(folder.folders["images"].pictures("images/"))
    if missing := [key for key in keys if key not in listed]:
        raise OcCaMixError(
            f"Expected {path} to give each picture's class, but it has no line for "
            f"{first_few(missing, 3)}. Restore it from the dataset's archive."
        )
    return {key: listed[key] for key in keys}


def _no_pictures(folder: Folder) -> DatasetNotFoundError:
    if unknown := list(folder.unknown_files()):
        return DatasetNotFoundError(
            f"Expected pictures under {printable(str(folder.path))}, but found only files that "
            f"Pillow does not read: {first_few(unknown, 3)}. Convert them, or register a Pillow "
            f"plug-in that reads them, or correct {option('root')}."
        )
    return _not_found(folder.path)


def _not_found(root: Path) -> DatasetNotFoundError:
    advice = " For CSV, Parquet or tar files, the dataset's name is table or shards."
    return DatasetNotFoundError(f"{not_found('pictures', root)}{advice if root.exists() else ''}")
