"""Stanford Dogs (Khosla et al. 2011)."""

from pathlib import Path

from ..errors import OcCaMixError
from .base import PhotoFiles, check_split
from .folder import open_presplit
from .layout import not_found, places

_BREED = r"n\d{8}"


def open_dogs(root: Path, split: str) -> PhotoFiles:
    check_split("Stanford Dogs", split, ["train", "test"])
    folders = list(places(root, "dog", "stanford", "images", "lists"))
    lists = [path for folder in folders if (path := folder / f"{split}_list.mat").is_file()]
    if lists:
        keys, targets = _read_list(lists[0])
        breeds = {target: key.split("/")[0] for key, target in zip(keys, targets, strict=True)}
        classes = [breeds.get(target, str(target)) for target in range(max(targets) + 1)]
        for folder in folders:
            if (folder / breeds[targets[0]]).is_dir():
                return PhotoFiles(folder, keys, targets, classes)
    if photos := open_presplit(folders, split, _BREED):
        return photos
    what = f"Stanford Dogs, with Images/ and {split}_list.mat (from lists.tar)"
    raise not_found(what, root)


def _read_list(path: Path) -> tuple[list[str], list[int]]:
    from scipy.io import loadmat

    try:
        table = loadmat(path)
        keys = [str(row[0][0]) for row in table["file_list"]]
        return keys, [int(label) - 1 for label in table["labels"].ravel()]
    except Exception as error:  # a damaged MATLAB file raises many kinds
        raise OcCaMixError(
            f"Expected file_list and labels in {path}, but could not read them: {error!r}. "
            "Restore the file from lists.tar."
        ) from error
