"""How the image's and the target's columns are named."""

from typing import TypeAlias

from ..errors import OcCaMixError
from ..options import option

Column: TypeAlias = str | int
Columns: TypeAlias = tuple[Column, Column | None]  # a row's image, and its target if it has one


def checked_columns(columns: object) -> Columns | None:
    match columns:
        case None:
            return None
        case (str() | int() as image, str() | int() | None as target) if image != target:
            return image, target
    raise OcCaMixError(
        "Expected the names or positions of a row's image and target, as in "
        f"{option('columns', ('image', 'label'))}, or {option('columns', ('image', None))} for no "
        f"target, but found {columns!r}."
    )


def ask_for_columns(doubt: str, image: Column, target: Column | None) -> OcCaMixError:
    """`image` and `target` are the likeliest answer."""
    unlabelled = f", or {option('columns', (image, None))} for no labels" * (target is not None)
    return OcCaMixError(
        f"{doubt} Name the image and the target, as in "
        f"{option('columns', (image, target))}{unlabelled}."
    )
