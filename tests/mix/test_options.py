"""`fast` and `shift`."""

import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_network

from occamix_cache import OcCaMix, OcCaMixError
from occamix_cache.mix.shift import choose_offsets, shifted

RECIPE = {"fast": True, "shift": True}


def many(batch, count):
    images = torch.rand(count, 3, 64, 64)
    return images, torch.arange(count), batch.superpixels[torch.arange(count) % 5]


@pytest.mark.parametrize(("count", "few"), [(2, 1), (15, 1), (16, 2), (37, 4)])
def test_fast_is_the_frozen_pass_over_a_few_partners(batch, count, few):
    model, batch, passes = tiny_network(count), many(batch, count), []
    mix = OcCaMix(model, p=1, fast=True)
    mix(batch)
    model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    fast = mix.details(batch)
    assert passes == [few] == [len(fast.partners.unique())]

    full = OcCaMix(model, p=1).details(batch, partners=fast.partners)
    others = fast.partners != torch.arange(count)
    assert others.sum() == count - (few == 1) and not fast.masks[~others].any()
    assert torch.equal(fast.images, full.images)
    assert torch.equal(fast.masks[others], full.masks[others])
    torch.testing.assert_close(fast.targets, full.targets)
    torch.testing.assert_close(fast.attention[fast.partners], full.attention[fast.partners])


def test_fast_draws_its_partners_from_the_whole_batch(batch):
    mix, batch = OcCaMix(tiny_network(16), p=0, fast=True), many(batch, 16)
    assert len(torch.cat([mix.details(batch).partners for _ in range(80)]).unique()) == 16
    with pytest.raises(OcCaMixError, match="Leave out partners="):
        mix.details(batch, partners=range(16))


def test_the_options_work_compiled_with_autocast_accumulation_and_validation(batch):
    graphs, model, batch = [], tiny_network(16), many(batch, 16)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    mix = OcCaMix(compiled, p=1, **RECIPE)
    for _ in range(3):
        with torch.autocast("cpu"):
            images, targets = mix(batch)
            F.cross_entropy(compiled.train()(images), targets).backward()
        with torch.no_grad():
            compiled.eval()(batch[0])
        assert (targets.diagonal() < 1).all()
    assert len(graphs) == 2 and all(parameter.grad.any() for parameter in model.parameters())


def test_the_options_read_nothing_from_the_device(batch):
    images, targets = OcCaMix(tiny_network().to("meta"), p=1, **RECIPE)(batch.to("meta"))
    assert (images.shape, targets.shape) == (batch.images.shape, (5, 3))


def test_shifted_is_padding_and_cropping():
    masks, offsets = torch.rand(3, 5, 9) < 0.5, torch.tensor([[2, -3], [0, 0], [-4, 8]])
    for mask, moved, (y, x) in zip(masks, shifted(masks, offsets), offsets.tolist(), strict=True):
        assert torch.equal(moved, F.pad(mask, (x, -x, y, -y)))


def test_shift_moves_the_partners_own_pixels_in_one_piece(batch):
    places = torch.stack(torch.meshgrid(*map(torch.arange, (5, 64, 64)), indexing="ij"), 1).float()
    options = {"p": 1, "num_classes": 3, "attention": lambda _: batch.images[:, 0, ::8, ::8]}
    batch = batch._replace(images=places)
    moved = OcCaMix(None, shift=True, **options).details(batch)
    still = OcCaMix(None, **options).details(batch, partners=moved.partners)
    for i, mask in enumerate(moved.masks):
        pasted = moved.images[i][:, mask].long()
        assert (pasted - places[i][:, mask]).unique(dim=1).shape == (3, 1)
        assert (pasted[0] == moved.partners[i]).all() and still.masks[i][tuple(pasted[1:])].all()
        assert torch.equal(moved.images[i][:, ~mask], places[i][:, ~mask])
    assert not torch.equal(moved.masks, still.masks)


def test_the_chosen_offset_spares_the_object_and_stays_in_the_frame():
    masks, attention = torch.zeros(1, 128, 128, dtype=torch.bool), torch.ones(1, 16, 16)
    masks[0, 48:80, 48:80], attention[0, 5:11, 5:11] = True, 10
    candidates = torch.tensor([[0, 0], [8, 8], [0, 76], [-44, 0]])
    assert choose_offsets(masks, attention, candidates).tolist() == [[-44, 0]]
