"""Which field of a row is its image, and which is its target."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Number

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from ..text import first_few
from .deferred import DeferredImage
from .protocols import Column, Columns

NO_TARGET = -1
_IMAGE_NAMES = ("image", "img", "pixel_values")
_TARGET_NAMES = ("label", "labels", "target", "fine_label", "class")


def checked_columns(columns: object) -> Columns | None:
    match columns:
        case None:
            return None
        case (str() | int() as image, str() | int() | None as target) if image != target:
            return image, target
    raise OcCaMixError(
        "Expected columns= as the keys or positions of a row's image and target, such as "
        f"('image', 'label'), or ('image', None) for no target, but found {columns!r}."
    )


class RowReader:
    """Splits rows into `(image, target)`, by the user's `columns` or else by the usual names.

    Training needs the right target and would lose any other field, so `strict` refuses rows that
    leave the target in doubt and warns of dropped fields. A build needs only the image.
    """

    def __init__(self, columns: Columns | None, strict: bool) -> None:
        self.columns, self.strict = columns, strict
        self._chosen: dict[tuple[Column, ...], Columns] = {}

    def __call__(self, row: object) -> tuple[object, object]:
        fields: tuple[Column, ...]
        if isinstance(row, tuple | list):
            if len(row) == 2 and self.columns is None and not hasattr(row, "_fields"):
                return row[0], row[1]
            if hasattr(row, "_asdict") and self._names_fields(row):
                return self(row._asdict())
            fields = tuple(range(len(row)))
        elif isinstance(row, Mapping):
            fields = tuple(row)
        else:
            return self((row,))
        if fields not in self._chosen:
            self._chosen[fields] = self._choose(fields)
        image, target = self._chosen[fields]
        return row[image], NO_TARGET if target is None else row[target]  # type: ignore[index]

    def _names_fields(self, row: Sequence[object]) -> bool:
        """Whether a named tuple is to be read by its names, and not by position."""
        if self.columns:
            return isinstance(self.columns[0], str)
        return any(name in _IMAGE_NAMES for name in getattr(row, "_fields", ()))

    def _choose(self, fields: tuple[Column, ...]) -> Columns:
        found = first_few([repr(field) for field in fields], 10)
        if self.columns:
            if any(column not in (*fields, None) for column in self.columns):
                raise OcCaMixError(
                    f"Expected columns={self.columns!r} to be fields of each row, but found a row "
                    f"with {found}."
                )
            return self.columns
        if "pixel_values" in fields and ("image" in fields or "img" in fields):
            raise OcCaMixError(
                "The dataset adds pixel_values with a transform of its own. Pass "
                "dataset.with_format(None), and give the steps to SuperpixelDataset as "
                "transform=. Or call a SuperpixelTransform inside with_transform."
            )
        images = [field for field in fields if field in (0, *_IMAGE_NAMES) or len(fields) == 1]
        others = [field for field in fields if field not in images]
        targets = [field for field in others if field in _TARGET_NAMES or fields == (0, 1)]
        if len(images) != 1 or (self.strict and others and len(targets) != 1):
            image = images[0] if images else "IMAGE"
            target = "TARGET" if isinstance(image, str) else 1
            raise OcCaMixError(
                f"Expected rows of an image and a label, but found the fields {found}. Say which "
                f"is which, as in columns={(image, target)!r}, or columns={(image, None)!r} if "
                "there is no label. To keep other fields, call a SuperpixelTransform in the "
                "dataset."
            )
        columns = images[0], targets[0] if len(targets) == 1 else None
        if self.strict and (dropped := [field for field in others if field not in targets]):
            warnings.warn(
                f"Samples hold {columns[0]!r} and {columns[1]!r}, and leave out "
                f"{first_few([repr(field) for field in dropped])}. Confirm that with "
                f"columns={columns!r}, or keep every field by calling a SuperpixelTransform in "
                "the dataset.",
                stacklevel=6,  # where the user makes the SuperpixelDataset
            )
        return columns


def training_target(target: object) -> object:
    """A target as it is collated. One that would have to move with the image is refused."""
    if _is_spatial(target):
        kind = "a second view" if isinstance(target, DeferredImage) else type(target).__name__
        raise OcCaMixError(
            f"Expected a label as each row's target, but found {kind}. Masks, boxes and other "
            "images would not move with the view. Name a label with columns=, or call a "
            "SuperpixelTransform in the dataset and move them yourself."
        )
    if isinstance(target, list | tuple) and all(isinstance(part, Number) for part in target):
        # torch would collate lists as (classes, B). A list of one may be a class number.
        return np.array(target, np.float32 if len(target) > 1 else None)
    return target


def class_number(target: object) -> int:
    """The target if it is one whole number, in whatever container, and otherwise `NO_TARGET`."""
    if type(target) is int and abs(target) < 2**63:
        return target
    try:
        values = np.asarray(None if _is_spatial(target) else target)
    except (TypeError, ValueError, RuntimeError):  # ragged, or a tensor that NumPy cannot hold
        return NO_TARGET
    is_class = values.size == 1 and values.dtype.kind in "biu"
    return values.astype(np.int64).item() if is_class else NO_TARGET


def _is_spatial(target: object) -> bool:
    if isinstance(target, DeferredImage | Image.Image):
        return True
    if isinstance(target, Mapping):
        return any(map(_is_spatial, target.values()))
    if isinstance(target, list | tuple):
        return any(isinstance(part, list) or _is_spatial(part) for part in target)
    return len(getattr(target, "shape", ())) > 1
