"""Notice when SLIC merges whole images into a few superpixels, and find the cure."""

from dataclasses import replace

import numpy as np

from ..adapters.samples import Samples, spread
from ..options import option
from ..store.format import NO_POSITION, SLIC
from ..store.info import is_collapsed
from ..store.reader import CacheReader
from .mapper import slic_levels

COMMON = 0.1  # of the images
_TRIED = 8  # images
_FACTORS = 2, 4, 8, 16, 32  # times the build's compactness


def collapse_note(cache: CacheReader, samples: Samples) -> str | None:
    """A sentence if it is common at the middle of the q range, with a compactness that works."""
    if cache.settings.segmenter != SLIC:
        return None
    level = cache.level_for(sum(cache.q_range) // 2)[0]
    q, in_dataset = cache.q_values[level], cache.positions != NO_POSITION
    collapsed = is_collapsed(cache.counts[in_dataset, level], cache.size, q)
    if collapsed.mean() < COMMON:
        return None
    positions = cache.positions[in_dataset][collapsed].tolist()
    note = (
        f"On {len(positions):,} of {len(collapsed):,} images SLIC found very few superpixels, "
        "which leaves little to mix. Fine texture does this."
    )
    trials = [
        replace(cache.settings, q_values=(q,), compactness=cache.settings.compactness * factor)
        for factor in _FACTORS
    ]
    for at in spread(len(positions), _TRIED):
        image = samples.decode(positions[at])[0]
        while trials and is_collapsed(np.max(slic_levels(image, trials[0])), cache.size, q):
            del trials[0]
    if not trials:
        return f"{note} Try a much higher {option('compactness')}."
    cure = option("compactness", float(f"{trials[0].compactness:g}"))
    return f"{note} Build with {cure} and {option('overwrite', True)}, which cured those tried."
