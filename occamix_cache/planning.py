"""Choose a cache's canvas and levels from the views that a transform makes."""

import contextlib
import copy
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from .data.follow import follow
from .limits import MAX_CANVAS

_VIEWS = 256


class Plan(NamedTuple):
    aspect: Literal["keep", "square"]
    size: int  # the canvas's geometric-mean side
    min_crop: float  # levels are stored for views from this to 2 - this times an image's area


def plan(transforms: Sequence[Callable[..., object]], images: Sequence[Image.Image]) -> Plan | None:
    """The canvas that suits the transforms, run in order, or None if they cannot be followed."""
    with _seeded():
        transforms = copy.deepcopy(transforms)
        trails = [follow(transforms, images[n % len(images)].copy(), ())[1] for n in range(_VIEWS)]
    trails = [trail for trail in trails if not trail.unfollowed]
    if not trails:
        return None
    size = np.median([math.sqrt(math.prod(trail.size) / trail.area) for trail in trails])
    return Plan("keep", min(round(size), MAX_CANVAS), min(1, *(trail.area for trail in trails)))


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """Seed the global generators, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
