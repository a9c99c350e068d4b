"""What the mixers make of a gallery's images. Each image is mixed in a batch with one partner."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..adapters.samples import spread
from ..data.batch import Batch, collate
from ..errors import OcCaMixError
from ..mix.attentive import OcCaMix
from ..mix.blobs import SuperpixelCutMix
from ..mix.functional import default_top_n, top_cells
from ..mix.mixer import Mixer
from ..options import option
from ..validation import whole_number
from .gallery import Entry, Gallery
from .selection import Numbers, as_list
from .views import View, ViewMaker

_SPARE_PARTNERS = 8  # rows of the cache that are tried where the gallery has no partner to offer


class Mix(NamedTuple):
    """An image pasted onto its partner."""

    pixels: np.ndarray  # (H, W, 3) bytes
    labels: np.ndarray  # (H, W): the image's superpixels where they land, and 0 elsewhere
    offset: list[int]  # down and right
    pasted: float


class Mixes(NamedTuple):
    """At one q. OcCaMix has a mix in place and a shifted one for each top_n."""

    blob: Mix
    in_place: list[Mix]
    shifted: list[Mix]


class Preview(NamedTuple):
    view: View
    partner: View
    mixes: Sequence[Mixes]  # for each q


class Previewer:
    """Runs SuperpixelCutMix and, given a model or stored attention, OcCaMix.

    Attributes:
        attention_source: As it would be written in a call to `OcCaMix`.
        top_n: The values asked for.
        cell_count: Of the attention's grid, or 0 without attention.
    """

    def __init__(
        self,
        gallery: Gallery,
        q_values: list[int],
        model: nn.Module | None,
        top_n: Numbers,
        input_size: int | None,
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
    ) -> None:
        self.gallery, self.q_values = gallery, q_values
        self.views = ViewMaker(gallery, q_values, model, input_size, mean, std)
        self.attention_source = 'attention="cache"' if model is None else self.views.model_name
        self.top_n = [whole_number(option("top_n"), count) for count in as_list(top_n)]
        self.default_top_n = self.cell_count = 0
        try:
            first = next(filter(None, map(self.views, gallery.entries)), None)
            if first and first.attention:
                attention = first.attention[0][None]
                self.default_top_n, self.cell_count = default_top_n(attention), attention.numel()
                top_cells(attention, max(self.top_n, default=1))  # refuses too high a top_n
        except OcCaMixError as error:
            # Where the model itself failed, the mixer's advice names options that a preview lacks.
            reason = f"It raised {error.__cause__!r}" if error.__cause__ else str(error).rstrip(".")
            raise OcCaMixError(
                f"Cannot preview {self.attention_source} at {self.views.size} px. {reason}. "
                f"If it trains at another size, give that as {option('input_size')}."
            ) from error

    def previews(self, top_ns: Sequence[int]) -> Iterator[Preview]:
        """One for each image that has its photograph, in no set order."""
        waiting = {entry.row: entry for entry in self.gallery.entries}
        while waiting:
            view = self.views(waiting.pop(next(iter(waiting))))
            if view is None:
                continue
            candidates = map(self.views, self._partners(view.entry, list(waiting.values())))
            partner = next(filter(None, candidates), view)
            onto_partner, onto_view = _mix_pair(view, partner, top_ns)
            yield onto_partner
            if waiting.pop(partner.entry.row, None):
                yield onto_view

    def _partners(self, entry: Entry, waiting: list[Entry]) -> Iterator[Entry]:
        """Other images: those of another class first, and of each kind the waiting ones first."""
        cache = self.gallery.cache
        is_other_class = cache.targets != cache.targets[entry.row]
        is_other_row = np.arange(len(cache)) != entry.row
        middle = len(waiting) // 2  # neighbours tend to look alike
        for fits in is_other_class, is_other_row:
            yield from (other for other in waiting[middle:] + waiting[:middle] if fits[other.row])
            rows = np.roll(np.flatnonzero(fits), -entry.row)
            for at in spread(len(rows), _SPARE_PARTNERS):
                yield self.gallery.entry(int(rows[at]))


def _mix_pair(first: View, second: View, top_ns: Sequence[int]) -> list[Preview]:
    """Each pasted onto the other. The batch is in the order of their rows."""
    if first.entry.row > second.entry.row:
        return _mix_pair(second, first, top_ns)[::-1]
    by_q = [_mix_at(first, second, at, top_ns) for at in range(len(first.samples))]
    onto_second, onto_first = zip(*by_q, strict=True)
    return [Preview(first, second, onto_second), Preview(second, first, onto_first)]


def _mix_at(first: View, second: View, at: int, top_ns: Sequence[int]) -> list[Mixes]:
    """The first on the second, and the second on the first, at the q of index `at`."""

    def attend(_: Tensor) -> Tensor:  # so that the model runs once for all these mixes
        return torch.stack([first.attention[at], second.attention[at]])

    batch = collate([first.samples[at], second.samples[at]])
    run = partial(_run, batch, first.entry.row + second.entry.row)
    blobs = run(SuperpixelCutMix)
    in_place = [run(partial(OcCaMix, attention=attend, top_n=n)) for n in top_ns]
    shifted = [run(partial(OcCaMix, attention=attend, top_n=n, shift=True)) for n in top_ns]
    return [
        Mixes(blobs[side], [both[side] for both in in_place], [both[side] for both in shifted])
        for side in (0, 1)
    ]


def _run(batch: Batch, seed: int, mixer: Callable[..., Mixer]) -> list[Mix]:
    generator = torch.Generator().manual_seed(seed)
    details = mixer(p=1, num_classes=2, generator=generator).details(batch, partners=[1, 0])
    labels = details.paste(batch.superpixels) * details.masks
    return [
        Mix(
            details.images[output].movedim(0, 2).numpy(),
            labels[output].numpy(),
            [0, 0] if details.offsets is None else details.offsets[output].tolist(),
            float(details.pasted[output]),
        )
        for output in (1, 0)
    ]
