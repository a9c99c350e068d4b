"""`Details`, a mixer's state, and settings that change while it is in use."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import tiny_network
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from occamix_cache import (
    Mixer,
    ModelAttention,
    OcCaMix,
    OcCaMixError,
    SuperpixelCutMix,
    SuperpixelGridMix,
)


@pytest.mark.parametrize("shift", [False, True])
def test_paste_repeats_the_mix_on_any_tensor(batch, shift):
    details = OcCaMix(tiny_network(), p=1, shift=shift).details(batch)
    marks = (batch.images * 255).long()
    assert (details.offsets is not None) == shift
    assert torch.equal(details.paste(batch.images), details.images)
    assert torch.equal(details.paste(marks[:, 1]), (details.images[:, 1] * 255).long())
    assert torch.equal(details.paste(marks[:, None] > 99)[:, 0], details.images * 255 >= 100)
    with pytest.raises(OcCaMixError, match=r"\(5, \.\.\., 64, 64\)"):
        details.paste(marks[..., :32])


class Blend(Mixer):
    needs_superpixels, weight = False, 0.3

    def select(self, images, targets, superpixels):
        return torch.full_like(images[:, 0], self.weight), None


def test_a_soft_mask_blends_pixels_and_targets_alike(batch):
    mix = Blend(num_classes=5, p=1)
    details = mix.details((batch.images, torch.arange(5)))
    torch.testing.assert_close(
        details.images, batch.images.lerp(batch.images[details.partners], 0.3)
    )
    torch.testing.assert_close(details.targets.diagonal(), torch.full((5,), 0.7))
    assert torch.equal(details.paste(batch.superpixels), batch.superpixels)
    mix.weight = 255
    with pytest.raises(OcCaMixError, match="from 0 to 1"):
        mix(batch)


def test_v2_moves_the_maps_with_the_images(batch):
    for form in batch, batch.to("cpu"), batch._replace(superpixels=batch.superpixels + 0):
        flipped = v2.RandomHorizontalFlip(1)(form)
        assert torch.equal(flipped.images, batch.images.flip(-1))
        assert torch.equal(flipped.superpixels, batch.superpixels.flip(-1))
    assert torch.equal(v2.Normalize([0.5], [2])(batch).superpixels, batch.superpixels)


@pytest.mark.parametrize(
    "make",
    [
        lambda model, **options: OcCaMix(model, fast=True, shift=True, **options),
        lambda model, **options: SuperpixelGridMix(model, top_n=3, **options),
        lambda model, **options: SuperpixelCutMix(model, **options),
    ],
)
def test_a_saved_state_resumes_exactly(batch, make):
    model, file = tiny_network(), io.BytesIO()
    mix, resumed = make(model, p=0.8, generator=torch.Generator().manual_seed(1)), make(model)
    for _ in range(4):
        mix((batch.images.flip(0), batch.targets))
    torch.save(mix.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for _ in range(4):
        torch.testing.assert_close(
            resumed.details(batch[:2]), mix.details(batch[:2]), atol=0, rtol=0
        )
    with pytest.raises(OcCaMixError, match="state_dict"):
        resumed.load_state_dict(model.state_dict())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("p", 7),
        ("label_smoothing", -1),
        ("top_n", 0),
        ("q_range", 5),
        ("overlap", ""),
        ("num_classes", 0),
    ],
)
def test_a_setting_is_checked_when_it_is_changed(name, value):
    with pytest.raises(OcCaMixError, match=name):
        setattr(OcCaMix(tiny_network()), name, value)


@pytest.mark.parametrize("kind", [OcCaMix, SuperpixelCutMix])
def test_a_replaced_head_is_followed(batch, kind):
    model = tiny_network()
    mix = kind(model, p=1)
    for head in nn.Linear(8, 3), nn.Linear(8, 6), nn.Sequential(nn.Dropout(), nn.Linear(8, 4)):
        model[-1] = head
        _, logits, details = mix.run(batch)
        assert logits.shape == details.targets.shape == (5, mix.num_classes)
    assert mix.num_classes == 4


def test_bytes_are_mixed_unless_the_model_must_see_them(batch):
    images = (batch.images * 255).byte()
    assert SuperpixelCutMix(tiny_network())(images, batch.targets)[1].shape == (5, 3)
    with pytest.raises(OcCaMixError, match="ToDtype"):
        OcCaMix(tiny_network(), p=1)(images, batch.targets)


def in_a_worker(mix, batch):
    return next(iter(DataLoader([batch], None, collate_fn=mix, num_workers=1)))


def in_a_thread(mix, batch):
    with ThreadPoolExecutor() as pool:
        return pool.submit(mix, batch).result()


@pytest.mark.parametrize("elsewhere", [in_a_worker, in_a_thread])
def test_only_the_training_loop_may_attend_with_the_model_in_training(batch, elsewhere):
    with pytest.raises(OcCaMixError, match="SuperpixelCutMix"):
        elsewhere(OcCaMix(tiny_network().eval(), p=1), batch)
    separate = ModelAttention(tiny_network().eval())
    for mix in SuperpixelCutMix(num_classes=3), OcCaMix(num_classes=3, p=1, attention=separate):
        assert not torch.equal(elsewhere(mix, batch)[0], batch.images)


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_that_attend_at_once_get_their_own_maps_and_leave_compiling_on(batch, is_shared):
    model = tiny_network().eval()
    shared, graphs = ModelAttention(model), []
    expected = shared(batch.images)
    model.register_forward_pre_hook(lambda *_: time.sleep(0.005))

    def attend(image):
        return (shared if is_shared else ModelAttention(model))(image)

    with ThreadPoolExecutor(5) as pool:
        torch.testing.assert_close(torch.cat([*pool.map(attend, batch.images.split(1))]), expected)
    torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)(expected)
    assert graphs


def test_ranks_share_a_coin_where_deepspeed_has_sharded_the_weights(batch):
    tosses = []
    for rank in range(2):
        torch.manual_seed(rank)
        model = tiny_network()
        model[0].weight.ds_id = 0  # how ZeRO-3 marks a parameter
        mix = OcCaMix(model)
        tosses.append([mix.details(batch).attention is None for _ in range(12)])
    assert tosses[0] == tosses[1] and len(set(tosses[0])) == 2
