"""The images that a run trains on, and those on which it is scored."""

import contextlib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np
from methods import METHODS
from recipes import transform_for, view_size
from torch.utils.data import Dataset, Subset

import occamix_cache as oc

DEFAULT_HOLDOUT = 0.2


def open_data(options: Namespace) -> tuple[Dataset, Subset, int]:
    """The two parts with their transforms, and the number of classes."""

    def open_split(split: str, *, train: bool) -> tuple[Subset, list[str], Sequence[int]]:
        transform = transform_for(
            options.dataset, train=train, size=options.size, min_crop=options.min_crop
        )
        photos = oc.open_dataset(
            options.dataset,
            options.root,
            split,
            download=options.download,
            columns=options.columns,
            images=options.images,
            transform=transform,
        )
        count = min(options.limit or len(photos), len(photos))
        indices = [i * len(photos) // count for i in range(count)]
        return Subset(cast(Dataset, photos), indices), photos.classes, photos.targets

    train, classes, all_targets = open_split("train", train=True)
    if len(classes) < 2:
        raise oc.OcCaMixError(f"Expected two or more classes in {options.root}, but found one.")
    has_superpixels = METHODS[options.mix].has_superpixels or options.stored_attention
    cache = options.cache if has_superpixels and not options.live else None
    if cache:  # of the whole split, so that it serves any holdout
        # A cache that exists keeps its canvas, so one that was costly serves views of other sizes.
        keeps_canvas = cache.exists() or options.size == view_size(options.dataset)
        size = None if keeps_canvas else _canvas(options)
        workers = None if options.workers else 1
        contents = {"segmenter": options.segmenter, "attention": options.stored_attention}
        print(
            oc.build_cache(
                train, cache, q_range=options.q_range, size=size, workers=workers, **contents
            )
        )

    test = None
    if options.evaluate_on or (options.dataset in oc.PRESETS and not options.holdout):
        test = open_split(options.evaluate_on or "test", train=False)[0]
    elif not options.holdout:
        with contextlib.suppress(oc.MissingSplitError):
            test = open_split("val", train=False)[0]
    share = 0 if test else options.holdout or DEFAULT_HOLDOUT
    train.indices, held = hold_out(train.indices, all_targets, share, options.per_class)
    if test is None:
        if not held:
            raise oc.OcCaMixError("Expected a class with two images, to hold one out for scoring.")
        print(f"Holding out {len(held):,} training images for validation.")
        test = Subset(open_split("train", train=False)[0].dataset, held)

    if has_superpixels:
        return oc.SuperpixelDataset(train, cache, q_range=options.q_range), test, len(classes)
    return train, test, len(classes)


def hold_out(
    indices: Sequence[int], targets: Sequence[int], share: float, most: int | None
) -> tuple[list[int], list[int]]:
    """Up to `most` of each class for training, and `share` of it apart. Every run gets the same."""
    members = defaultdict(list)
    for index in np.random.default_rng(0).permutation(indices).tolist():
        members[int(targets[index])].append(index)
    kept, held = [], []
    for group in members.values():
        count = min(len(group) - 1, int(np.ceil(share * len(group))))
        held += group[:count]
        kept += group[count:][:most]
    return sorted(kept), sorted(held)


def _canvas(options: Namespace) -> int | None:
    """A preset's canvas grows with the view. Any other is planned from the transform."""
    preset = oc.PRESETS.get(options.dataset)
    if preset is None or preset.size is None:
        return None
    return round(preset.size * options.size / view_size(options.dataset))
