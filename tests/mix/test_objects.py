"""Whole objects, shrunk until they fit and weighed by attention."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_network
from test_loss import assert_same_training, by_hand, tiny_cells
from test_mixing import DEVICES

from occamix_cache import ObjectCutMix, OcCaMixError, draw_batch
from occamix_cache.labels import FIRST_RANKED
from occamix_cache.mix import regions
from occamix_cache.mix.shift import choose_places, shifted, shifted_smoothly


def box(top, left, side, size=(64, 64)):
    mask = torch.zeros(size, dtype=torch.bool)
    mask[top : top + side, left : left + side] = True
    return mask


def ranked_map(*parts):
    """From pairs of a mask and its attention, from 0 to 1."""
    labels = torch.zeros(parts[0][0].shape, dtype=torch.int16)
    for mask, attention in parts:
        labels[mask] = FIRST_RANKED + int(attention * 9999)
    return labels


@pytest.fixture
def objects():
    """Each image has a square object of its own size."""
    maps = [ranked_map((box(32 - n, 32 - n, 2 * n), 1)) for n in (4, 8, 12, 16, 20)]
    return torch.rand(5, 3, 64, 64), torch.tensor([0, 2, 1, 1, 0]), torch.stack(maps)


@pytest.mark.parametrize("strength", [1, 0.1])
def test_the_object_is_what_is_attended_to_nearly_as_much_as_the_best(strength):
    head, body, twig = box(8, 8, 8), box(16, 8, 24), box(48, 0, 16)
    labels = ranked_map((head, strength), (body, 0.45 * strength), (twig, 0.35 * strength))
    masks, _ = ObjectCutMix(num_classes=2).select(None, None, labels[None])
    assert torch.equal(masks[0], head | body)


def test_foreground_is_that_of_each_pixels_own_area():
    labels = (torch.rand(40, 9, 7) * torch.linspace(1, 4, 40)[:, None, None]).short()
    labels[::2] = 3 - labels[::2]
    areas = (labels.flatten(1)[:, :, None] == labels.flatten(1)[:, None]).sum(2).view_as(labels)
    assert ((areas > 31) & (labels > 0)).any()
    assert torch.equal(regions.foreground(labels), (labels > 0) & (areas <= 31))


def test_an_image_with_no_object_gives_nothing_and_keeps_its_class():
    maps = torch.stack([ranked_map((box(24, 24, 16), 1)), torch.zeros(64, 64).short()])
    details = ObjectCutMix(num_classes=2).details((torch.rand(2, 3, 64, 64), torch.arange(2), maps))
    assert details.targets[0].tolist() == [1, 0] and not details.masks[0].any()
    assert details.masks[1].any() and details.targets[1, 1] > 0.5


@pytest.mark.parametrize(("side", "scale"), [(16, 1), (24, 0.85), (30, 0.7), (60, 0.55)])
def test_parts_shrink_only_as_far_as_they_must(side, scale):
    attention = box(22, 22, 20).float()[None]
    masks, candidates = box(32 - side // 2, 32 - side // 2, side)[None], [[0, 0], [0, 20]]
    offsets, scales = choose_places(masks, attention, torch.tensor(candidates))
    assert offsets.tolist() == [[0, 20]] and scales.tolist() == pytest.approx([scale])


def test_halving_is_pooling_about_the_centre():
    planes, offsets, half = torch.rand(1, 2, 8, 16), torch.tensor([[1, -3]]), torch.tensor([0.5])
    place = ..., slice(3, 7), slice(1, 9)
    torch.testing.assert_close(
        shifted_smoothly(planes, offsets, half)[place], F.avg_pool2d(planes, 2)
    )
    small = torch.randint(1, 99, (1, 4, 8))
    doubled = small.repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert torch.equal(shifted(doubled, offsets, half), F.pad(small, (1, 7, 3, 1)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_the_partners_object_is_pasted_and_nothing_else_changes(dtype):
    inside = box(10, 30, 30, (50, 90))
    maps = ranked_map((inside, 1)).expand(6, -1, -1)
    images = (inside * torch.arange(1, 7)[:, None, None, None] * 10).expand(-1, 3, -1, -1).to(dtype)
    details = ObjectCutMix(num_classes=6).details((images, torch.arange(6), maps))
    assert details.images.dtype == dtype and torch.equal(details.paste(images), details.images)
    assert (details.scales < 1).any()
    for i, mask in enumerate(details.masks):
        assert torch.equal(details.images[i][:, ~mask], images[i][:, ~mask])
        assert details.images[i][:, mask].median().round() == 10 * (details.partners[i] + 1)
        assert (details.paste(maps)[i][mask] == maps.max()).all()


def test_each_class_is_weighed_by_its_attention_in_view(objects):
    details = ObjectCutMix(num_classes=3).details(objects)
    is_object = objects[2] > 0
    attention = torch.where(is_object, 1, 0.2)
    attention /= attention.sum((1, 2), keepdim=True)
    for i, partner in enumerate(details.partners):
        mask = details.masks[i]
        theirs = attention[partner].max() * mask.sum() / details.scales[i] ** 2
        expected = theirs / (theirs + attention[i][~mask].sum())
        torch.testing.assert_close(details.pasted[i], expected, rtol=0.1, atol=0)  # a blurred rim
    own = F.one_hot(objects[1]).float()
    torch.testing.assert_close(
        details.targets, own.lerp(own[details.partners], details.pasted[:, None])
    )
    assert draw_batch(objects, details).mode == "RGB"


@pytest.mark.parametrize("enabled", [True, False])
def test_the_loss_by_region_is_half_the_images(objects, enabled):
    model = tiny_network()
    twin, mix = copy.deepcopy(model), ObjectCutMix(model)
    mix.mixup_enabled = enabled
    loss, _, details = mix.run(objects, by="region")
    cells, own = tiny_cells(twin, details.images), F.one_hot(objects[1]).float()
    expected = (by_hand("region", cells, details, own) + by_hand("image", cells, details, own)) / 2
    assert_same_training(loss, model, expected, twin)
    assert details.masks.any() == enabled


@pytest.mark.parametrize("device", DEVICES)
def test_it_stays_on_the_device(objects, device):
    images, targets = ObjectCutMix(num_classes=3)([part.to(device) for part in objects])
    assert (images.device.type, targets.device.type, targets.shape) == (device, device, (5, 3))


def test_missing_attention_is_named(batch):
    for form, message in (batch, "carry none"), (batch[:2], "no superpixels"):
        with pytest.raises(OcCaMixError, match=f"{message}.*attention="):
            ObjectCutMix(num_classes=3)(form)
