"""Turn a build's options into settings, filling in defaults and refusing what cannot work."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Literal, NamedTuple, get_args

from ..adapters.protocols import Transform
from ..adapters.samples import Samples
from ..errors import OcCaMixError
from ..limits import MAX_CANVAS, MAX_Q
from ..options import option
from ..pixels import fingerprint
from ..readers.catalogue import preset_for
from ..segment import check_options
from ..segment.levels import Aspect, plan_levels
from ..store.format import SLIC, Settings
from ..validation import checked_q_range, whole_number
from .makers import Makers

DEFAULT_LEVELS = 8
DEFAULT_COMPACTNESS = 10.0
LARGEST_DEFAULT_SIZE = 256
_PLANNING_IMAGES, _PLANNING_PIXELS = 32, 50e6
# Their recipes resize every image to a square, whereas that of Dogs crops it as it is.
_SQUARE_PRESETS = "cub", "cifar100", "cifar100-224", "voc2005", "sample"


class Options(NamedTuple):
    """The options of `build_cache` that decide the maps. None means not given."""

    q_range: tuple[int, int] | None = None
    q_values: Iterable[int] | None = None
    levels: int | Literal["all"] | None = None
    size: int | None = None
    aspect: Aspect | None = None
    min_crop: float | None = None
    compactness: float | None = None
    backend: str | None = None

    def filled_from(self, defaults: "Options") -> "Options":
        unset = [name for name in self._fields if getattr(self, name) is None]
        return self._replace(**{name: getattr(defaults, name) for name in unset})


def choose_settings(
    samples: Samples,
    given: Options,
    makers: Makers,
    existing: Settings | None,
    transform: Transform | None,
) -> tuple[Settings, dict[str, object]]:
    """The settings, and those of them that were planned from the transform.

    What is not given comes from the existing cache, or else the transform, or else the preset.
    """
    if given.q_values is not None and any(
        value is not None for value in (given.q_range, given.levels, given.min_crop)
    ):
        raise OcCaMixError(
            f"The values of {option('q_values')} are stored as given, so they cannot go with "
            f"{option('q_range')}, {option('levels')} or {option('min_crop')}. "
            "Leave out one or the other."
        )
    if transform is not None and not callable(transform):
        raise OcCaMixError(
            f"Expected a callable transform, but found {type(transform).__name__}. "
            "Put a list of steps in torchvision's Compose."
        )
    _refuse_unused(given, makers)
    if existing:
        return _made_by(makers, _like_existing(given, existing)), {}

    plannable = ["aspect", "size"] + ["min_crop"] * (given.q_values is None and makers.takes_q)
    unset = [name for name in plannable if getattr(given, name) is None]
    plan = _plan(samples, transform) if unset else Options()
    planned = {name: getattr(plan, name) for name in unset if getattr(plan, name) is not None}

    preset = preset_for(samples.source)
    is_square = samples.source is not None and samples.source.name in _SQUARE_PRESETS
    defaults = Options(
        q_range=preset.q_range,
        size=preset.size,
        aspect="square" if is_square else "keep",
        min_crop=preset.min_crop,
        compactness=DEFAULT_COMPACTNESS,
        backend="numba",
    )
    options = given.filled_from(plan).filled_from(defaults)
    if options.size is None:
        options = options._replace(size=_own_size(samples, options.aspect))
    return _made_by(makers, _checked(options)), planned


def _refuse_unused(given: Options, makers: Makers) -> None:
    unused: dict[str, str] = {}
    if makers.segmenter_name != SLIC:
        unused |= dict.fromkeys(["compactness", "backend"], "is not SLIC")
    if not makers.takes_q:
        unused |= dict.fromkeys(["q_values", "levels"], "takes no q, and so has one level")
    for name, reason in unused.items():
        if getattr(given, name) is not None:
            raise OcCaMixError(
                f"The segmenter {makers.segmenter_name} {reason}. Leave out {option(name)}."
            )


def _made_by(makers: Makers, settings: Settings) -> Settings:
    return replace(
        settings,
        segmenter=makers.segmenter_name,
        attention=makers.attention_name,
        takes_q=makers.takes_q,
        q_values=settings.q_values if makers.takes_q else (1,),
    )


def _like_existing(given: Options, existing: Settings) -> Settings:
    stored = Options(**{name: getattr(existing, name, None) for name in Options._fields})
    settings = _checked(given.filled_from(stored._replace(q_values=None)))
    same_range = (settings.q_range, settings.min_crop) == (existing.q_range, existing.min_crop)
    same_count = given.levels is None or len(settings.q_values) == len(existing.q_values)
    if same_range and same_count and given.q_values is None:
        return replace(settings, q_values=existing.q_values)
    return settings


def _plan(samples: Samples, transform: Transform | None) -> Options:
    """What suits the dataset's own transforms followed by `transform`; empty if unknown."""
    first = next(samples.spread(_PLANNING_IMAGES), None)
    if first is None:
        return Options()
    transforms = samples.read(first[0])[2]
    if transform is not None and transform not in transforms:
        transforms += (transform,)
    if not transforms:
        return Options()
    from ..planning import plan  # imports torch

    most = min(_PLANNING_IMAGES, max(4, int(_PLANNING_PIXELS / math.prod(first[1].size))))
    chosen = plan(transforms, [image for _, image in samples.spread(most)] or [first[1]])
    if chosen is None:
        return Options()
    return Options(size=chosen.size, aspect=chosen.aspect, min_crop=chosen.min_crop)


def _own_size(samples: Samples, aspect: Aspect | None) -> int:
    """The size at which a sample of the images lose no detail, up to a limit."""
    size = 0
    for _, image in samples.spread(16):
        own = max(image.size) if aspect == "square" else round(math.sqrt(math.prod(image.size)))
        if (size := max(size, own)) >= LARGEST_DEFAULT_SIZE:
            break
    return min(size or LARGEST_DEFAULT_SIZE, LARGEST_DEFAULT_SIZE)


def _checked(options: Options) -> Settings:
    """Settings from options whose defaults have been filled in."""
    aspect, compactness, backend = options.aspect, options.compactness, options.backend
    assert compactness is not None and backend is not None and options.q_range is not None
    check_options(compactness, backend)
    size = whole_number(option("size"), options.size, 1, MAX_CANVAS)
    if aspect is None or aspect not in get_args(Aspect):
        raise OcCaMixError(
            f"Expected {option('aspect', 'keep')} or {option('aspect', 'square')}, "
            f"but found {aspect!r}."
        )

    if options.q_values is not None:
        values = options.q_values if isinstance(options.q_values, Iterable) else [options.q_values]
        stored = tuple(sorted({whole_number("each q", q, 1, MAX_Q) for q in values}))
        if not stored:
            raise OcCaMixError(f"Expected at least one q in {option('q_values')}, but found none.")
        q_range, min_crop = (stored[0], stored[-1]), 1.0
    else:
        if not (isinstance(options.min_crop, Real) and 0 < options.min_crop <= 1):
            raise OcCaMixError(
                f"Expected {option('min_crop')} to be a share above 0 and up to 1, "
                f"but found {options.min_crop!r}."
            )
        q_range, min_crop = checked_q_range(options.q_range), float(options.min_crop)
        levels = DEFAULT_LEVELS if options.levels is None else options.levels
        name = f"{option('levels')}, if not 'all',"
        most = None if levels == "all" else whole_number(name, levels)
        stored = plan_levels(size, q_range, min_crop, most)
    return Settings(size, stored, q_range, min_crop, float(compactness), backend, aspect)


def refuse_random(samples: Samples, count: int) -> None:
    """Images are found by their pixels, so a dataset must give the same ones every time.

    A few rows may change, as many datasets give a random row in place of a corrupt file.
    """
    changed, tried, pixels = [], 0, 0
    for index, image in samples.spread(8, count):
        first = fingerprint(image)
        if any(fingerprint(samples.decode(index)[0]) != first for _ in range(3)):
            changed.append(index)
        tried, pixels = tried + 1, pixels + image.width * image.height
        if pixels > 8e6 and not changed:  # large photographs take too long to decode this often
            break
    if len(changed) > tried / 2:
        raise OcCaMixError(
            f"Expected image {changed[0]} to be the same each time, but it changed, so nothing in "
            "a cache would ever match. The dataset augments at random outside its transform, "
            "remembers rows that it has transformed, or changes its images in place. Move the "
            "augmentation into its `transform` attribute, and keep only untouched images."
        )
