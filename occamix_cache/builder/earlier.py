"""A cache that is already at the output: when it may be updated, and when it is protected."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..errors import OcCaMixError
from ..source import Source
from ..store.format import Index, Settings
from ..store.reader import SuperpixelCache
from ..text import first_few

_WAYS_OUT = "Choose another --output, or add --overwrite to replace it."


def open_earlier(output: Path) -> SuperpixelCache | None:
    if not output.exists():
        return None
    try:
        return SuperpixelCache(output)
    except OcCaMixError as error:
        raise OcCaMixError(
            f"The output exists and cannot be updated. {error} {_WAYS_OUT}"
        ) from error


def check_same_build(
    earlier: SuperpixelCache, settings: Settings, source: Source | None, limit: int | None
) -> None:
    then, now = asdict(earlier.settings), asdict(settings)
    if earlier.source and source:
        then.update(dataset=earlier.source.name, split=earlier.source.split)
        now.update(dataset=source.name, split=source.split)
    changed = [name for name in now if now[name] != then[name]]
    if changed != ["q_values"]:  # otherwise they only follow from the rest
        changed = [name for name in changed if name != "q_values"]
    if changed:
        found = first_few([f"{name} {then[name]} and not {now[name]}" for name in changed])
        raise OcCaMixError(f"{earlier.path} exists, built with {found}. {_WAYS_OUT}")
    if limit is not None and limit < len(earlier):
        raise OcCaMixError(
            f"{earlier.path} holds {len(earlier):,} images, and --limit would cut it to "
            f"{limit:,}. {_WAYS_OUT}"
        )


def check_shares_images(earlier: SuperpixelCache, index: Index) -> None:
    if not np.isin(index.fingerprints, earlier.fingerprints).any():
        raise OcCaMixError(
            f"{earlier.path} was made for other images: it has none of this dataset's. "
            f"{_WAYS_OUT} The work just done is kept for --overwrite."
        )


def is_current(
    earlier: SuperpixelCache, index: Index, source: Source | None, classes: list[str]
) -> bool:
    if not np.array_equal(earlier.fingerprints, index.fingerprints):
        return False
    if source is None and earlier.source:  # it knows more about these images than the dataset
        return True
    return (
        (earlier.source, earlier.classes, earlier.keys) == (source, classes, index.keys)
        and np.array_equal(earlier.targets, index.targets)
        and np.array_equal(earlier.positions, index.positions)
    )
