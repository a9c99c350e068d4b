"""`fast` and `shift`."""

import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_network

from occamix_cache import ModelAttention, OcCaMix
from occamix_cache.mix.shift import choose_offsets, shifted

RECIPE = {"fast": True, "shift": True}


def many(batch, count):
    images = torch.rand(count, 3, 64, 64)
    return images, torch.arange(count), batch.superpixels[torch.arange(count) % 5]


@pytest.mark.parametrize(("count", "few"), [(2, 1), (31, 1), (50, 3)])
def test_fast_attends_to_a_few_and_gives_the_rest_their_running_mean(batch, count, few):
    model, passes = tiny_network(count), []
    first, second = many(batch, count), many(batch, count)
    maps = [ModelAttention(model)(images[:few]) for images, _, _ in (first, second)]
    mix = OcCaMix(model, p=1, fast=True)
    mix(first)
    model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    fast = mix.details(second)
    mean = 0.9 * maps[0].mean(0) + 0.1 * maps[1].mean(0)
    assert passes == [few]
    torch.testing.assert_close(fast.attention, torch.cat([maps[1], mean.repeat(count - few, 1, 1)]))
    plain = OcCaMix(model, p=1, attention=lambda _: fast.attention)
    torch.testing.assert_close(plain.details(second, partners=fast.partners), fast)


def test_fast_survives_a_nan_and_a_change_of_size(batch):
    mix = OcCaMix(tiny_network(), p=1, fast=True)
    mix(batch._replace(images=batch.images * torch.nan))
    assert mix.details(batch).attention.isfinite().all()
    smaller = batch.images[..., :32], batch.targets, batch.superpixels[..., :32]
    assert mix.details(smaller).attention.shape == (5, 8, 4)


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
