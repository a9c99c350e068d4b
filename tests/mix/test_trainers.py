"""The recipes for other libraries are run from docs/trainers.md, by test_docs.py."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from helpers import LOOPBACK, tiny_network
from torch._dynamo.testing import CompileCounter
from torch.nn.parallel import DistributedDataParallel
from torchvision import models

from occamix_cache import ModelAttention, OcCaMix, SuperpixelCutMix


def step(model, mix, batch):
    images, targets = mix(batch)
    loss = F.cross_entropy(model(images), targets)
    model.zero_grad()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.3 * parameter.grad
    return loss.item(), images is not batch.images


def test_training_lowers_the_loss(batch):
    model = tiny_network()
    mix = OcCaMix(model, top_n=3)
    losses = [step(model, mix, batch)[0] for _ in range(40)]
    assert sum(losses[-10:]) < 0.7 * sum(losses[:10])


def test_every_parameter_gets_its_gradient_under_autocast(batch):
    model = tiny_network()
    with torch.autocast("cpu", torch.bfloat16):
        details = OcCaMix(model, top_n=3, p=1).details(batch)
        loss = F.cross_entropy(model(details.images), details.targets)
    loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert details.attention.dtype == details.targets.dtype == torch.float32


@pytest.mark.parametrize("how", ["wrapped", "in place", "in parts"])
def test_a_compiled_model_is_not_recompiled(batch, how):
    torch.compiler.reset()
    model, counter = tiny_network(), CompileCounter()
    model = torch.nn.Sequential(model[:9], model[9:])

    class Network(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, images):
            return self.inner(images)

    model = Network(model) if how != "in parts" else Network(Network(model))
    if how == "wrapped":
        model = torch.compile(model, backend=counter)
    else:
        (model if how == "in place" else model.inner).compile(backend=counter)
    model(batch.images)
    assert counter.frame_count == 1
    mix = OcCaMix(model, top_n=3, p=1)
    for _ in range(4):
        assert step(model, mix, batch)[1]
    assert counter.frame_count == 1


@pytest.mark.parametrize("how", ["wrapped", "used before", "in place", "the whole step"])
def test_the_loss_is_the_same_compiled_and_stops_recompiling(batch, how):
    torch.compiler.reset()
    counter, twin = CompileCounter(), models.ResNet(models.resnet.BasicBlock, [1] * 4, 3)
    model = compiled = copy.deepcopy(twin)
    if how == "in place":
        model.compile(backend=counter)
    elif how != "the whole step":
        compiled = torch.compile(model, backend=counter)
    if how == "used before":
        compiled(batch.images)
    ours, theirs = (SuperpixelCutMix(m, generator=torch.Generator()).loss for m in (compiled, twin))
    ours = torch.compile(ours, backend=counter) if how == "the whole step" else ours
    frames = []
    for _ in range(4):
        losses = ours(batch), theirs(batch)
        sum(losses).backward()
        torch.testing.assert_close(*losses)
        frames.append(counter.frame_count)
    torch.testing.assert_close(model.conv1.weight.grad, twin.conv1.weight.grad)
    assert frames[1] == frames[3] and counter.op_count > 30


def test_attention_works_inside_a_compiled_function(batch):
    attend = ModelAttention(tiny_network())
    doubled = torch.compile(lambda images: 2 * attend(images), backend="eager")
    torch.testing.assert_close(doubled(batch.images), 2 * attend(batch.images))


def rank_main(rank, folder, batch):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = DistributedDataParallel(tiny_network())
    mix = OcCaMix(model, top_n=3)
    coins = [step(model, mix, batch)[1] for _ in range(12)]
    torch.save(
        (coins, [parameter.detach() for parameter in model.parameters()]), folder / f"{rank}.pt"
    )
    dist.destroy_process_group()


def test_two_processes_whose_coins_differ_end_with_equal_weights(batch, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    torch.multiprocessing.spawn(rank_main, (tmp_path, batch), nprocs=2)
    (coins, weights), (other_coins, other_weights) = (
        torch.load(tmp_path / f"{r}.pt") for r in (0, 1)
    )
    assert coins != other_coins
    assert all(map(torch.equal, weights, other_weights))
