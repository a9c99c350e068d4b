"""Turn a build's options into settings, filling in defaults and refusing what cannot work."""

from collections.abc import Iterable
from numbers import Real
from typing import Literal

from ..adapters.samples import Samples
from ..errors import OcCaMixError
from ..limits import MAX_CANVAS, MAX_Q
from ..pixels import fingerprint
from ..readers.catalogue import preset_for
from ..segment import check_options
from ..segment.levels import plan_levels
from ..store.format import Settings
from ..validation import checked_q_range, whole_number

DEFAULT_LEVELS = 16
LARGEST_DEFAULT_SIZE = 256


def choose_settings(
    samples: Samples,
    earlier_size: int | None,
    *,
    q_range: tuple[int, int] | None,
    q_values: Iterable[int] | None,
    levels: int | Literal["all"] | None,
    size: int | None,
    min_crop: float | None,
    compactness: float,
    backend: str,
) -> Settings:
    preset = preset_for(samples.source)
    check_options(compactness, backend)
    if size is None:
        size = preset.size or earlier_size or _own_size(samples)
    size = whole_number("the canvas size", size, 1, MAX_CANVAS)

    if q_values is not None:
        if (q_range, levels, min_crop) != (None, None, None):
            raise OcCaMixError(
                "--q-values are stored as given, so they cannot go with --q-range, --levels or "
                "--min-crop. Leave out one or the other."
            )
        stored = tuple(sorted({whole_number("each q", q, 1, MAX_Q) for q in q_values}))
        if not stored:
            raise OcCaMixError("Expected at least one q value, but found none.")
        return Settings(size, stored, (stored[0], stored[-1]), 1.0, float(compactness), backend)

    q_range = checked_q_range(preset.q_range if q_range is None else q_range)
    min_crop = preset.min_crop if min_crop is None else min_crop
    if not (isinstance(min_crop, Real) and 0 < min_crop <= 1):
        raise OcCaMixError(
            f"Expected --min-crop as a share above 0 and up to 1, but found {min_crop!r}."
        )
    levels = DEFAULT_LEVELS if levels is None else levels
    most = None if levels == "all" else whole_number("--levels, if not 'all',", levels)
    stored = plan_levels(size, q_range, min_crop, most)
    return Settings(size, stored, q_range, float(min_crop), float(compactness), backend)


def _own_size(samples: Samples) -> int:
    size = 0
    for _, image in samples.spread(16):
        size = max(size, *image.size)
        if size >= LARGEST_DEFAULT_SIZE:
            break
    return min(size or LARGEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE)


def refuse_random(samples: Samples, count: int) -> None:
    """Images are found by their pixels, so a dataset must give the same ones every time."""
    pixels = 0
    for index, image in samples.spread(8, count):
        first = fingerprint(image)
        for _ in range(3):
            if fingerprint(samples.decode(index)[0]) != first:
                raise OcCaMixError(
                    f"Expected image {index} to be the same each time, but it changed: the "
                    "dataset augments at random, so nothing in its cache would ever match. Keep "
                    "the augmentation in its `transform` attribute, which is taken over, or give "
                    "it to SuperpixelDataset as transform=."
                )
        pixels += image.width * image.height
        if pixels > 8e6:  # large photographs take too long to decode this often
            return
