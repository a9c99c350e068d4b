"""Maps that are not SLIC's, and attention that a cache has stored."""

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from occamix_cache import (
    AttentiveCutMix,
    OcCaMix,
    OcCaMixError,
    SuperpixelCutMix,
    SuperpixelDataset,
    SuperpixelGridMix,
    build_cache,
    collate,
)
from occamix_cache.labels import FIRST_RANKED

OPTIONS = {"p": 1, "num_classes": 2}
COUNTING = [
    OcCaMix(top_n=16, attention=lambda images: images[:, 0, ::8, ::8], **OPTIONS),
    SuperpixelGridMix(top_n=99, **OPTIONS),
]


def pasted_by(mix, labels):
    batch = torch.rand(2, 3, 32, 32), torch.arange(2), labels.expand(2, -1, -1)
    return torch.cat([mix.details(batch).masks for _ in range(10)])


@pytest.mark.parametrize("mix", [*COUNTING, SuperpixelCutMix(**OPTIONS)])
@pytest.mark.parametrize(("background", "foreground"), [(0, 1), (1, 2), (255, 3), (False, True)])
def test_a_background_is_never_pasted(mix, background, foreground):
    inside = F.pad(torch.ones(16, 16), (8, 8, 8, 8)) > 0
    masks = pasted_by(mix, torch.where(inside, foreground, background))
    assert torch.equal(masks.any(0), inside)


@pytest.mark.parametrize("mix", COUNTING)
def test_a_few_large_segments_do_not_replace_the_image(mix):
    masks = pasted_by(mix, (torch.arange(32) // 8 + 1).expand(32, 32))
    assert (masks.float().mean((1, 2)) == 0.75).all()


@pytest.fixture(scope="module")
def red_squares(tmp_path_factory):
    """Each image has a red square of its own, and the stored attention is redness."""
    rows = []
    for index in range(4):
        image = Image.new("RGB", (128, 128), "blue")
        image.paste("red", (8 + 20 * index, 16, 56 + 20 * index, 64))
        rows.append((image, index % 2))
    path = tmp_path_factory.mktemp("attention") / "red.h5"
    cache = build_cache(
        rows,
        path,
        size=128,
        attention=lambda x: F.avg_pool2d(x[:, 0], 8),
        workers=1,
        progress=False,
    )
    flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
    view = v2.Compose([v2.ToImage(), v2.RandomCrop(112), *flips, v2.ToDtype(torch.float32, True)])
    return SuperpixelDataset(rows, cache, transform=view)


@pytest.mark.parametrize("kind", [OcCaMix, AttentiveCutMix])
def test_stored_attention_follows_the_view_with_no_model_in_a_worker(red_squares, kind):
    mix = kind(attention="cache", top_n=2, **OPTIONS)
    loader = DataLoader(
        red_squares, 4, collate_fn=lambda rows: mix.details(collate(rows)), num_workers=1
    )
    for details in [*loader, *loader]:
        assert (details.pasted > 0).all()
        assert details.images[:, 0][details.masks].mean() > 0.9


def test_the_shift_spares_what_the_stored_attention_marks(red_squares):
    batch, hidden = collate([red_squares[index % 4] for index in range(32)]), []
    for shift in False, True:
        masks = OcCaMix(attention="cache", shift=shift, **OPTIONS).details(batch).masks
        hidden.append(batch.images[:, 0][masks].mean())
    assert hidden[1] < hidden[0] / 2


def test_a_lone_ranked_object_stands_out_from_its_background():
    inside = F.pad(torch.ones(8, 8), (20, 4, 20, 4)) > 0
    masks = pasted_by(OcCaMix(attention="cache", top_n=1, **OPTIONS), inside * FIRST_RANKED)
    assert torch.equal(masks.all(0), inside)


def test_missing_attention_is_named(batch):
    for form, message in (batch, "carry none"), (batch[:2], "no superpixels"):
        with pytest.raises(OcCaMixError, match=f"{message}.*attention="):
            OcCaMix(attention="cache", p=1, num_classes=3)(form)
    with pytest.raises(OcCaMixError, match="leave out fast"):
        OcCaMix(attention="cache", fast=True, **OPTIONS)
