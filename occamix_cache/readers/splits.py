"""Decide, once for a whole root, whether its folders are splits or classes."""

import re
from collections import Counter
from collections.abc import Iterable

from ..errors import OcCaMixError
from ..options import option
from ..text import first_few, printable
from .base import check_split
from .tree import Folder

NO_SPLITS = "none"  # the split that says that a root's folders are classes, whatever they look like
_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_NAME = re.compile(rf"({'|'.join(_ROLES)})[\W_]*(set|data|images?|imgs?|split)?[\W_]*\d*")
# How the folders that lie beside a training split are often named.
_BESIDE_A_SPLIT = re.compile(
    r"(train|test|val|eval|hold|held|quer|gallery|probe|unseen|unlabel|label|mask|annot|gt|"
    r"ground|sample|pred|infer|submi|public|private|final|extra|image|img|output|result).*"
)
_MOST_SPLITS = 10  # more folders than this are classes, whatever some are called


class AmbiguousLayoutError(OcCaMixError):
    """A root's folders may be classes or may be something else."""


def role_of(name: str) -> str | None:
    """The split that a name such as `Training`, `val2017` or `test_set` stands for."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return _ROLES[match[1]] if match else None


def words(name: str) -> list[str]:
    """A name's runs of letters, in lower case. `testA` has two."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def hinted_role(name: str) -> str | None:
    """As `role_of`, and for names such as `seg_train`, which may also be a `bullet_train`."""
    return role_of(name) or next((_ROLES[word] for word in words(name) if word in _ROLES), None)


def family(name: str) -> tuple[str, ...]:
    """What the names of one dataset's splits share: `seg_train` and `seg_test` give `seg`."""
    return tuple(word for word in words(name) if word not in _ROLES)


def contents(split: Folder) -> Folder:
    """The split, or the one folder of the same name in it, as unpacking an archive often leaves."""
    return split.folders[split.name] if list(split.folders) == [split.name] else split


def find_splits(root: Folder, wanted: str) -> list[Folder]:
    """The root's splits, or none if its folders are classes. What could be either is refused."""
    folders = list(root.folders.values())
    if wanted == NO_SPLITS or not folders:
        return []
    named = [folder for folder in folders if hinted_role(folder.name)]
    plain = [folder for folder in named if role_of(folder.name)]
    others = len(folders) - len(named)
    if plain and wanted != "train" and wanted in root.folders:  # the user calls it a split
        return [folder for folder in folders if folder in named or folder.name == wanted]
    if len(plain) == len(folders):
        return plain

    several = len({hinted_role(folder.name) for folder in named}) > 1
    with_classes = [folder for folder in named if len(contents(folder).folders) > 1]
    if with_classes and several and (others <= len(named) or len(plain) > 1):
        return named
    if role_of(root.name) and len(folders) > 1 and not with_classes:  # the root is itself a split
        return []
    are_related = len({family(folder.name) for folder in named}) < len(named)
    if (
        (plain and not _is_vehicle(plain, folders))
        or with_classes
        or (several and (are_related or not others))
    ):
        suspect = (with_classes or plain or named)[0]
        raise ambiguous(root, suspect, f"{suspect.name} may be a split or a class")
    _check_are_classes(root, folders)
    return []


def _is_vehicle(plain: list[Folder], folders: list[Folder]) -> bool:
    """Whether the only folder with a split's name is a flat `train` that looks like a class."""
    train = plain[0]
    others = [folder for folder in folders if folder is not train]
    if len(plain) > 1 or train.name.lower() != "train" or train.folders or len(others) < 2:
        return False
    if len(folders) > _MOST_SPLITS:
        return True
    if any(_BESIDE_A_SPLIT.fullmatch(word) for folder in others for word in words(folder.name)):
        return False
    return len(train.loose) <= sum(1 for folder in others for _ in folder.pictures())


def splits_around(root: Folder) -> list[Folder]:
    """The splits of the dataset that `root` may be one split of, with `root` among them."""
    path = root.path.parent if root.path.parent.name == root.name else root.path  # as in test/test
    beside = [f for f in Folder(path.parent).all_folders if hinted_role(f.name)]
    if hinted_role(root.name):
        return [f for f in beside if role_of(f.name) or family(f.name) == family(root.name)]
    return [*beside, root] if len(matching(beside, "train")) == 1 else []


def _check_are_classes(root: Folder, folders: list[Folder]) -> None:
    """Refuse folders whose own subfolders look like the real classes, or like splits."""
    inner = Counter(name for folder in folders for name in folder.folders)
    for folder in folders:
        if split := max(filter(role_of, folder.folders), key=inner.__getitem__, default=None):
            if inner[split] > 1:
                raise AmbiguousLayoutError(
                    f"Expected SPLIT/CLASS/ under {printable(str(root.path))}, but found "
                    f"{printable(folder.name)}/{split}/, with a split inside each class. Put the "
                    f"splits outside, or read them all as one with {option('split', NO_SPLITS)}."
                )
            raise ambiguous(root, folder, f"{folder.name} holds {split}, which may be a split")
        if len(folder.folders) > 1 and (
            len(folders) == 1 or any(inner[name] > 1 for name in folder.folders)
        ):
            names = first_few(list(folder.folders), 3)
            raise ambiguous(root, folder, f"the classes may be those in {folder.name} ({names})")


def ambiguous(root: Folder, inner: Folder, doubt: str) -> AmbiguousLayoutError:
    return AmbiguousLayoutError(
        f"{printable(str(root.path))} can be read in two ways: {printable(doubt)}. To read "
        f"{printable(inner.name)} alone, give {option('root', str(inner.path))}. If the classes "
        f"are {first_few(list(root.folders), 4)}, give {option('root', str(root.path))} and "
        f"{option('split', NO_SPLITS)}."
    )


def matching(splits: Iterable[Folder], wanted: str) -> list[Folder]:
    """The splits of this very name, or else in another case, or else of the same role."""
    splits = list(splits)
    return (
        [split for split in splits if split.name == wanted]
        or [split for split in splits if split.name.lower() == wanted.lower()]
        or [
            s for s in splits if wanted.lower() in _ROLES and hinted_role(s.name) == role_of(wanted)
        ]
    )


def choose_split(root: Folder, splits: list[Folder], wanted: str) -> Folder:
    found = matching(splits, wanted)
    if len(found) != 1:
        check_split(printable(str(root.path)), wanted, [split.name for split in found or splits])
    return found[0]
