"""The segmenter, masks and attention that a build was given, and the names that a cache records.

A cache's own record is never imported or downloaded. Only a built-in segmenter's name is reused.
"""

import os
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..errors import OcCaMixError
from ..options import option
from ..segmenters.classic import CLASSIC
from ..segmenters.function import Segmenter, takes_q
from ..store.format import MASKS, SLIC, Settings
from ..text import printable

Attention = Callable[..., object]  # a model, or a function from images to maps

SAM = "sam"
BUILT_IN = SLIC, *CLASSIC, SAM
_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


class Makers(NamedTuple):
    """The names go into the settings. A function or model is here only if it is the user's own."""

    segmenter_name: str = SLIC
    attention_name: str | None = None
    segmenter: Segmenter | None = None
    attention: Attention | None = None
    masks: Path | None = None

    @property
    def sam_model(self) -> str | None:
        """The Transformers model that segments, if one does."""
        if self.segmenter_name == SAM:
            return "facebook/sam2.1-hiera-tiny"
        is_model = self.segmenter is None and self.segmenter_name not in (*BUILT_IN, MASKS)
        return self.segmenter_name if is_model else None

    @property
    def takes_q(self) -> bool:
        return (
            not (self.masks or self.sam_model)
            if self.segmenter is None
            else takes_q(self.segmenter)
        )

    @property
    def runs_a_network(self) -> bool:
        return bool(self.sam_model or self.attention_name)


def choose_makers(
    segmenter: str | Segmenter | None,
    masks: str | os.PathLike[str] | None,
    attention: str | Attention | None,
    existing: Settings | None,
) -> Makers:
    if masks is not None and segmenter is not None:
        raise OcCaMixError(f"Give {option('masks')} or {option('segmenter')}, but not both.")
    if existing and masks is None and segmenter is None:
        segmenter = existing.segmenter
        if segmenter not in BUILT_IN:
            raise _not_given_again("masks" if segmenter == MASKS else "segmenter", segmenter)
    if existing and existing.attention and attention is None:
        raise _not_given_again("attention", existing.attention)

    makers = Makers()
    if masks is not None:
        makers = Makers(MASKS, masks=_checked_folder(masks))
    elif segmenter is not None:
        name, function = _named("segmenter", segmenter)
        is_model = ("/" in name or os.path.isdir(name)) and name != MASKS
        if function is None and name not in BUILT_IN and not is_model:
            raise OcCaMixError(
                f"Expected {option('segmenter')} to be {', '.join(BUILT_IN)}, a SAM 2 model such "
                f"as facebook/sam2.1-hiera-large, or package.module:function, but found {name!r}."
            )
        makers = Makers(name, segmenter=function)
    if attention is not None:
        name, function = _named("attention", attention)
        makers = makers._replace(attention_name=name, attention=function)
    return makers


def _not_given_again(parameter: str, name: str) -> OcCaMixError:
    what = "ready-made masks" if name == MASKS else f"the {parameter} {printable(name)}"
    return OcCaMixError(
        f"The cache at the output was built with {what}. Give {option(parameter)} again to update "
        f"it, or add {option('overwrite', True)} to replace it."
    )


def _checked_folder(masks: str | os.PathLike[str]) -> Path:
    if not (isinstance(masks, str | os.PathLike) and Path(masks).expanduser().is_dir()):
        raise OcCaMixError(
            f"Expected {option('masks')} to be a folder of PNGs, but found no folder at "
            f"{printable(str(masks))}."
        )
    return Path(masks).expanduser().absolute()


def _named(parameter: str, given: object) -> tuple[str, Callable[..., object] | None]:
    """The name to record, with the function if one was given or named."""
    if isinstance(given, str) and given:
        if not _IMPORT_PATH.fullmatch(given):
            return given, None
        try:
            given = pkgutil.resolve_name(given)
        except Exception as error:  # the user's module may raise anything
            raise OcCaMixError(
                f"Expected {option(parameter, given)} to name a function, but importing it raised "
                f"{error!r}. Check that its module can be imported from this folder."
            ) from error
    if not callable(given):
        raise OcCaMixError(
            f"Expected {option(parameter)} to be a name or a function, but found "
            f"{type(given).__name__}."
        )
    named = given.func if isinstance(given, partial) else given
    owner = named if hasattr(named, "__qualname__") else type(named)
    return f"{owner.__module__}:{owner.__qualname__}", given
