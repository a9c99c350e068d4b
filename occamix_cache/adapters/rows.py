"""Which field of a row is its image, and which is its target."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image

from ..errors import OcCaMixError
from ..options import option
from ..pixels import ImageLike, as_planes, is_image
from ..readers.columns import Column, Columns
from ..text import first_few

NO_TARGET = -1
_IMAGE_NAMES = ("image", "img", "pixel_values")
_TARGET_NAMES = ("label", "labels", "target", "fine_label", "class")


class RowReader:
    """Splits rows into `(image, target)`, by the user's `columns` or else by the usual names.

    Training needs the right target and would lose any other field, so `strict` refuses rows that
    leave the target in doubt and warns of dropped fields. A build needs only the image.
    """

    def __init__(self, columns: Columns | None, strict: bool) -> None:
        self.columns, self.strict = columns, strict
        self._chosen: dict[tuple[Column, ...], Columns] = {}

    def __call__(self, row: Any) -> tuple[ImageLike, object]:
        if hasattr(row, "_asdict") and self._names_fields(row):
            row = row._asdict()
        elif not isinstance(row, tuple | list | Mapping):
            row = (row,)
        fields = tuple(row if isinstance(row, Mapping) else range(len(row)))
        image, column = self.columns_of(fields)
        target = NO_TARGET if column is None else row[column]
        if self.strict and type(target) is not int:
            target = training_target(target)
        return row[image], target

    def columns_of(self, fields: tuple[Column, ...]) -> Columns:
        if fields not in self._chosen:
            self._chosen[fields] = self._choose(fields)
        return self._chosen[fields]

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
                    f"Expected {option('columns', self.columns)} to name fields of each row, but "
                    f"found a row with {found}. Name two of those."
                )
            return self.columns
        images = [field for field in fields if field in (0, *_IMAGE_NAMES) or len(fields) == 1]
        others = [field for field in fields if field not in images]
        targets = [field for field in others if field in _TARGET_NAMES or fields == (0, 1)]
        if len(images) != 1 or (self.strict and others and len(targets) != 1):
            image = "pixel_values" if "pixel_values" in images else (*images, "IMAGE")[0]
            target = (*targets, "TARGET" if isinstance(image, str) else 1)[0]
            raise OcCaMixError(
                f"Expected rows of one image and one label, but found the fields {found}. Say "
                f"which they are, as in {option('columns', (image, target))}, or "
                f"{option('columns', (image, None))} if there is no label."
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
        advice = (
            "To mix label masks too, leave the dataset unwrapped, and for each batch call "
            "mix.details((images, labels)).paste(masks)."
        )
        if is_image(target) and len(as_planes(target)) == 3:
            advice = "For two views, call a SuperpixelTransform for each, in the dataset."
        raise OcCaMixError(
            f"Expected a label as each row's target, but found {type(target).__name__}, which "
            f"would not move with the view. Name a label, or None, with columns=. {advice}"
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
    if isinstance(target, Image.Image):
        return True
    if isinstance(target, Mapping):
        return any(map(_is_spatial, target.values()))
    if isinstance(target, list | tuple):
        return any(isinstance(part, list) or _is_spatial(part) for part in target)
    return len(getattr(target, "shape", ())) > 1
