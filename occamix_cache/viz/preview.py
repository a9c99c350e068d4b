"""What OcCaMix would do with the stored maps, like the paper's Figures 3 to 5."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from ..errors import OcCaMixError
from ..mix.attention import ModelAttention
from ..mix.attentive import AttentiveCutMix, OcCaMix
from ..mix.functional import cell_labels
from ..readers.catalogue import preset_for
from ..store.reader import CacheReader
from .draw import CELL, IMAGENET_MEAN, IMAGENET_STD, enlarged, highlighted, with_borders, with_heat
from .gallery import Entry, Gallery, load_gallery
from .layout import Panel, Strip
from .selection import choose_levels, listed

_IMAGENET: dict[str, Any] = {
    "mean": IMAGENET_MEAN,
    "std": IMAGENET_STD,
    "input_size": (3, 224, 224),
}


class Mix(NamedTuple):
    level: int
    top_n: int
    mask: np.ndarray  # the chosen superpixels
    image: np.ndarray  # the partner, with them pasted on
    pasted: float


class Preview(NamedTuple):
    entry: Entry
    partner: Entry
    attention: np.ndarray
    cells: dict[int, np.ndarray]  # for each top_n, a map of the top cells' numbers, 0 elsewhere
    mixes: list[Mix]


def previews(
    cache: CacheReader,
    gallery: Gallery,
    model: nn.Module,
    q: Any,
    top_n: Any,
    dataset: Any,
    root: Any,
) -> Iterator[Preview]:
    """Each photograph's superpixels pasted onto the next one, by the real mixer."""
    entries = [entry for entry in gallery.entries if entry.photo is not None]
    if not entries:
        raise OcCaMixError(f"A preview needs the photographs. {gallery.note}")
    partners = [*entries[1:], entries[0]]
    if len(entries) == 1:
        other = (entries[0].row + len(cache) // 2) % len(cache)
        found = load_gallery(cache, [other], dataset, root).entries
        partners = [entry for entry in found if entry.photo is not None] or entries
    (low, high), usual = cache.q_range, preset_for(cache.source).top_n
    spread = {cache.level_for(value)[0] for value in (low, (low + high) // 2, high)}
    levels = choose_levels(cache, q, None) if listed(q) else sorted(spread)
    counts = listed(top_n) or sorted({max(1, usual // 3), usual, usual * 5 // 3})
    attend = ModelAttention(model)

    for entry, partner in zip(entries, partners, strict=True):
        images = torch.tensor(np.array([entry.photo, partner.photo])).permute(0, 3, 1, 2)
        attention = attend(_model_input(images[:1], model)).cpu()
        options: dict[str, Any] = {
            "p": 1,
            "num_classes": 1,
            "attention": lambda _, a=attention: a.expand(2, -1, -1),
        }
        options["generator"] = torch.Generator()  # leave the user's random numbers alone
        batch, cells, mixes = (images, torch.zeros(2, dtype=torch.long)), {}, []
        for count in counts:
            top = AttentiveCutMix(None, top_n=count, **options).details(batch).masks[1]
            cells[count] = (top * cell_labels(attention, cache.size, cache.size)).numpy()
            for level in levels:
                labels = torch.tensor(cache.read(entry.row, level).astype(np.int16))
                mixed = OcCaMix(None, top_n=count, **options).details(
                    (*batch, labels.expand(2, -1, -1))
                )
                image = mixed.images[1].permute(1, 2, 0).numpy()
                mixes.append(
                    Mix(level, count, mixed.masks[1].numpy(), image, float(mixed.pasted[1]))
                )
        yield Preview(entry, partner, attention[0].numpy(), cells, mixes)


def _model_input(images: Tensor, model: nn.Module) -> Tensor:
    """The whole canvas, at the size and normalisation that timm records, or else ImageNet's."""
    config = _IMAGENET | (getattr(model, "pretrained_cfg", None) or {})
    images = F.interpolate(images / 255, config["input_size"][1:], mode="bilinear", antialias=True)
    return normalize(images, config["mean"], config["std"]).to(next(model.parameters()))


def preview_strips(
    cache: CacheReader, gallery: Gallery, *options: Any
) -> dict[int, list[Strip]]:
    """For each row, a strip for each top_n."""
    strips: dict[int, list[Strip]] = {}
    for entry, _, attention, cells, mixes in previews(cache, gallery, *options):
        assert entry.photo is not None
        for count, top in cells.items():
            panels = [
                Panel(with_heat(entry.photo, attention), "attention"),
                Panel(
                    with_borders(highlighted(entry.photo, top > 0), top, CELL), f"top {count} cells"
                ),
            ]
            for mix in (mix for mix in mixes if mix.top_n == count):
                labels, q = cache.read(entry.row, mix.level), cache.q_values[mix.level]
                chosen = with_borders(highlighted(entry.photo, mix.mask), labels * mix.mask)
                panels += [
                    Panel(chosen, f"q = {q}, top_n = {count}: chosen"),
                    Panel(enlarged(mix.image), f"mixed: pasted = {mix.pasted:.2f}"),
                ]
            strips.setdefault(entry.row, []).append(Strip("", panels))
    return strips
