"""The frozen pass leaves no trace on the model, the batch or the trainer."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from helpers import LOOPBACK, tiny_network
from torch import nn

from occamix_cache import ModelAttention, OcCaMix, SuperpixelCutMix


def test_the_model_is_left_as_it_was(batch):
    model = tiny_network()
    model[1].eval()
    state, modes = copy.deepcopy(model.state_dict()), [m.training for m in model.modules()]
    mix = OcCaMix(model, top_n=3, p=1)
    assert not any(part.requires_grad for part in mix.details(batch)[:6])
    with pytest.raises(RuntimeError):
        mix(batch._replace(images=batch.images[:, :2]))
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert [m.training for m in model.modules()] == modes
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert not isinstance(mix, nn.Module)


class Meddler(nn.Module):
    """Normalises in place, observes as quantisation does, and caches when it is evaluated."""

    def __init__(self):
        super().__init__()
        self.register_buffer("highest", torch.zeros(()))
        self.cache, self.latest = {}, None

    def forward(self, images):
        self.highest.copy_(images.max())
        self.cache["images"] = self.latest = images
        return images.sub_(0.5)


def test_buffers_caches_and_the_batch_are_left_as_they_were(batch):
    meddler, before = Meddler(), batch.images.clone()
    OcCaMix(nn.Sequential(meddler, tiny_network()), p=1)(batch)
    assert (meddler.highest, meddler.cache, meddler.latest) == (0, {}, None)
    assert torch.equal(batch.images, before)


def test_the_models_own_hooks_run(batch):
    model = tiny_network()
    expected = ModelAttention(model)(batch.images * 2 - 1)
    model.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2 - 1)
    assert torch.equal(ModelAttention(model)(batch.images), expected)


def test_a_lazy_layer_stays_initialised(batch):
    model = nn.Sequential(tiny_network()[:-1], nn.LazyLinear(3))
    OcCaMix(model, p=1)(batch)
    assert (model[1].in_features, model[1].training) == (8, True)


def test_a_model_that_turns_autocasts_cache_on_keeps_its_gradients(batch):
    model = tiny_network()
    model.forward = torch.autocast("cpu", cache_enabled=True)(model.forward)  # as accelerate does
    with torch.autocast("cpu"):
        images, targets = OcCaMix(model, p=1)(batch)
        F.cross_entropy(model(images), targets).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def train_on_two_ranks(rank, store, batch):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=120), 2, rank)
    torch.manual_seed(0)
    plain, mesh = tiny_network(), init_device_mesh("cpu", (2,))
    sharded = copy.deepcopy(plain)
    for module in sharded[0], sharded[-1], sharded:
        fully_shard(module, mesh=mesh)
    expected = ModelAttention(plain)(batch[0])
    torch.testing.assert_close(ModelAttention(sharded)(batch[0]), expected)

    # Each rank has other images. Every wrapper must give the mean of the ranks' gradients.
    alone, half = copy.deepcopy(plain), [part[rank::2] for part in batch]
    shared = nn.parallel.DistributedDataParallel(plain)
    for by in "cell", "region":
        for model in alone, sharded, plain, shared:
            model.zero_grad()
            SuperpixelCutMix(model, generator=torch.Generator()).loss(half, by=by).backward()
            for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
                if model is alone:
                    dist.all_reduce(ours.grad.div_(2))
                found = ours.grad.full_tensor() if model is sharded else ours.grad
                torch.testing.assert_close(found, theirs.grad)

    torch.manual_seed(rank)  # so the ranks' coins differ
    for model, options in (sharded, {}), (shared, {"forward": lambda x, _: shared(x)}):
        for fast in False, True:
            mix = OcCaMix(model, fast=fast, **options)
            optimizer, mixed = torch.optim.SGD(model.parameters(), 0.01), 0
            for step in range(12):
                count = 1 if rank and step % 3 else 5
                images, targets = mix([part[:count] for part in batch])
                mixed += bool(targets.amax(1).min() < 1)
                F.cross_entropy(model(images), targets).backward()
                optimizer.step()
                optimizer.zero_grad()
            assert rank or 0 < mixed < 12
    dist.destroy_process_group()


@pytest.mark.skipif(
    not hasattr(torch.cpu.Stream, "record_event"), reason="this torch has no FSDP2 on a CPU"
)
def test_no_rank_is_left_waiting_under_fsdp_or_ddp(batch, tmp_path):
    torch.multiprocessing.spawn(train_on_two_ranks, (tmp_path / "store", tuple(batch)), 2)
