"""A cache that is already at the output: when it is protected, current, or to be updated."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ..errors import OcCaMixError
from ..options import option
from ..source import Source
from ..store.format import NO_POSITION, Index, Settings
from ..store.reader import CacheReader
from ..text import first_few


def _ways_out() -> str:
    return f"Choose another {option('path')}, or add {option('overwrite', True)} to replace it."


def open_existing(output: Path, stack: ExitStack, *, strict: bool) -> CacheReader | None:
    """The cache there, open until `stack` ends. Unless `strict`, any other file counts as none."""
    if not output.exists():
        return None
    try:
        return stack.enter_context(CacheReader(output))
    except OcCaMixError as error:
        if not strict:
            return None
        raise OcCaMixError(
            f"The output exists and cannot be updated. {error} {_ways_out()}"
        ) from error


def check_same_build(existing: CacheReader, settings: Settings, source: Source | None) -> None:
    then, now = asdict(existing.settings), asdict(settings)
    if existing.source and source:
        for facts, of in (then, existing.source), (now, source):
            facts.update(dataset=of.name, split=of.split, value_range=of.value_range)
    changed = [name for name in now if now[name] != then[name]]
    # These two usually follow from the rest.
    changed = [name for name in changed if name not in ("q_values", "takes_q")] or changed
    if changed:
        found = first_few([f"{name} {then[name]} and not {now[name]}" for name in changed])
        raise OcCaMixError(f"{existing.path} exists, built with {found}. {_ways_out()}")


def check_shares_images(existing: CacheReader, index: Index) -> None:
    if not np.isin(index.fingerprints, existing.fingerprints).any():
        note = f"{existing.decoder_note()} {_ways_out()}".lstrip()
        raise OcCaMixError(
            f"{existing.path} was made for other images: it has none of this dataset's. {note} "
            "Finished work is kept."
        )


def is_current(
    existing: CacheReader, index: Index, source: Source | None, classes: list[str]
) -> bool:
    """Whether the cache already describes this dataset, or a larger one that contains it."""
    rows = int(np.count_nonzero(existing.positions != NO_POSITION))  # these come first
    stored, wanted = existing.index.inputs[:rows], index.inputs
    if len(wanted) < rows:
        if source is None or existing.source is None:  # keys on one side are only indices
            return bool(np.isin(wanted, stored).all())
        named = set(zip(existing.keys, stored.tolist(), strict=False))
        return named.issuperset(zip(index.keys, wanted.tolist(), strict=True))
    if not np.array_equal(stored, wanted):
        return False
    if source is None and existing.source:  # it knows more about these images than the dataset
        return True
    if source and existing.format_version == 1:  # which recorded no more than this
        source = Source(source.name, source.root, source.split)
    return (
        (existing.source, existing.classes, existing.keys[:rows]) == (source, classes, index.keys)
        and np.array_equal(existing.targets[:rows], index.targets)
        and np.array_equal(existing.positions[:rows], index.positions)
    )


def with_rows(index: Index, classes: list[str], existing: CacheReader, rows: np.ndarray) -> Index:
    """The index, followed by these rows of the cache, whose images have left the dataset."""
    targets = existing.targets[rows]
    if existing.classes and existing.classes != classes:
        numbers = {name: number for number, name in enumerate(classes)}
        renumbered = {old: numbers.get(name, -1) for old, name in enumerate(existing.classes)}
        targets = np.array([renumbered.get(old, -1) for old in targets.tolist()], np.int64)
    return Index(
        np.concatenate([index.fingerprints, existing.fingerprints[rows]]),
        [*index.keys, *(existing.keys[row] for row in rows.tolist())],
        np.concatenate([index.targets, targets]),
        np.concatenate([index.positions, np.full(len(rows), NO_POSITION)]),
        np.concatenate([index.image_sizes, existing.image_sizes[rows]]),
        np.concatenate([index.mask_hashes, existing.mask_hashes[rows]]),
    )
