import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from helpers import tiny_network
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision import models

from occamix_cache import OcCaMix, OcCaMixError, SuperpixelCutMix, SuperpixelGridCut


def by_hand(by, cells, details, own, score=F.cross_entropy):
    """The three losses as the manual defines them, for cells (B, K, h, w)."""
    other, pasted = own[details.partners], details.pasted
    whole = score(cells.mean((2, 3)), own.lerp(other, pasted[:, None]))
    shares = F.adaptive_avg_pool2d(details.masks[:, None].float(), cells.shape[2:])
    if by == "image":
        return whole
    if by == "cell":
        return (whole + score(cells, own[..., None, None].lerp(other[..., None, None], shares))) / 2
    total = 0
    for weights, target, areas in (1 - shares, own, 1 - pasted), (shares, other, pasted):
        for i in areas.nonzero()[:, 0]:
            logits = (cells[i] * weights[i]).sum((1, 2)) / weights[i].sum()
            total = total + areas[i] * score(logits[None], target[i, None]) / len(own)
    return total


def tiny_cells(model, images):
    return model[-1](model[:9](images).movedim(1, -1)).movedim(-1, 1)


def assert_same_training(loss, model, expected, twin):
    torch.testing.assert_close(loss, expected)
    (loss + expected).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


BCE = F.binary_cross_entropy_with_logits
NUMBERS = torch.tensor([0, 2, 1, 1, 0])
ONE_HOT, SOFT = F.one_hot(NUMBERS).float(), torch.linspace(0, 9, 15).view(5, 3).sin().softmax(1)
SEVERAL = (SOFT > 0.25).long()
# The targets as given, the rows that they stand for, the options, and the score.
TARGETS = {
    "numbers": (NUMBERS, ONE_HOT, {}, F.cross_entropy),
    "ignored": (
        NUMBERS.where(NUMBERS != 1, -100),
        ONE_HOT * (NUMBERS != 1)[:, None],
        {},
        F.cross_entropy,
    ),
    "soft": (SOFT, SOFT, {}, F.cross_entropy),
    "multi-hot": (SEVERAL, SEVERAL.float(), {}, BCE),
    "one logit": (NUMBERS > 0, (NUMBERS > 0).float()[:, None], {}, BCE),
    "binary by choice": (NUMBERS, ONE_HOT, {"binary": True}, BCE),
}


@pytest.mark.parametrize("by", ["cell", "region", "image"])
@pytest.mark.parametrize(("targets", "own", "options", "score"), TARGETS.values(), ids=TARGETS)
def test_each_loss_is_as_defined_for_each_form_of_target(batch, by, targets, own, options, score):
    model = tiny_network(own.shape[1])
    twin = copy.deepcopy(model)
    loss, logits, details = SuperpixelCutMix(model).run(
        batch._replace(targets=targets), by=by, **options
    )
    cells = tiny_cells(twin, details.images)
    torch.testing.assert_close(logits, cells.mean((2, 3)))
    assert_same_training(loss, model, by_hand(by, cells, details, own, score), twin)


@pytest.mark.parametrize("by", ["cell", "region"])
@pytest.mark.parametrize(
    "make",
    [
        lambda model: OcCaMix(model, p=1, shift=True),
        lambda model: SuperpixelCutMix(model, p=0),
        lambda model: SuperpixelGridCut(model, p=1, top_n=3),
    ],
    ids=["shifted", "unmixed", "filled"],
)
def test_the_losses_follow_any_mixer(batch, make, by):
    model = tiny_network()
    twin = copy.deepcopy(model)
    loss, _, details = make(model).run(batch._replace(targets=NUMBERS), by=by)
    expected = by_hand(by, tiny_cells(twin, details.images), details, ONE_HOT)
    assert_same_training(loss, model, expected, twin)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_a_multi_hot_dataset_keeps_its_loss_in_a_batch_of_single_labels(batch, on_cpu, monkeypatch):
    monkeypatch.setattr("occamix_cache.mix.devices.can_read", lambda _: on_cpu)
    mix = SuperpixelCutMix(tiny_network())
    for targets, score in (ONE_HOT, F.cross_entropy), (SEVERAL, BCE), (ONE_HOT, BCE):
        loss, logits, details = mix.run(batch._replace(targets=targets), by="image")
        torch.testing.assert_close(loss, score(logits, details.targets))


def test_the_loss_takes_one_pass_and_leaves_no_hooks(batch):
    model, passes = tiny_network(), []
    mix = SuperpixelCutMix(model)
    mix.loss(batch)
    with model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0]))):
        mix.loss(batch)
    assert passes == [5] and model[1].num_batches_tracked == 2
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def patches(tokens):
    return tokens[:, -16:].unflatten(1, (4, 4))


def hugging_face(kind, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = kind.config_class(image_size=64, patch_size=16, num_labels=3, **sizes, **options)
    return kind(config)


def timm_vit(**options):
    return timm.models.VisionTransformer(
        64, 16, 3, 3, embed_dim=16, depth=1, num_heads=2, **options
    )


def through_timms_head(model, images):
    cells = model.forward_features(images).movedim(1, -1)
    return model.forward_head(cells.flatten(0, 2)[..., None, None]).view(*cells.shape[:3], -1)


# Each model, and its cells' logits (B, h, w, K) written out by hand.
HEADS = {
    "densenet": (
        lambda: models.DenseNet(4, (1, 1, 1, 1), num_classes=3),
        lambda m, x: m.classifier(m.features(x).relu().movedim(1, -1)),
    ),
    "squeezenet": (
        lambda: models.squeezenet1_1(num_classes=3, dropout=0),
        lambda m, x: m.classifier[:3](m.features(x)).movedim(1, -1),
    ),
    "norm in the head": (
        lambda: timm.create_model("test_convnext", num_classes=3),
        through_timms_head,
    ),
    "hidden layer": (
        lambda: timm.create_model("mobilenetv3_small_050", num_classes=3),
        through_timms_head,
    ),
    "class token": (timm_vit, lambda m, x: m.head(patches(m.forward_features(x)))),
    "pooled tokens": (
        lambda: timm_vit(global_pool="avg"),
        lambda m, x: m.head(m.fc_norm(patches(m.forward_features(x)))),
    ),
    "hugging face": (
        lambda: hugging_face(transformers.ViTForImageClassification, intermediate_size=16),
        lambda m, x: m.classifier(patches(m.vit(x).last_hidden_state)),
    ),
    "norm in the backbone's pooler": (
        lambda: transformers.ConvNextForImageClassification(
            transformers.ConvNextConfig(hidden_sizes=[8] * 4, depths=[1] * 4, num_labels=3)
        ),
        lambda m, x: m.classifier(m.convnext.layernorm(m.convnext(x)[0].movedim(1, -1))),
    ),
    "dinov2": (
        lambda: hugging_face(transformers.Dinov2ForImageClassification),
        lambda m, x: m.classifier(patches(m.dinov2(x).last_hidden_state).repeat(1, 1, 1, 2)),
    ),
}


@pytest.mark.parametrize(("make", "cells_of"), HEADS.values(), ids=HEADS)
def test_each_cell_goes_through_the_models_own_head(batch, make, cells_of):
    model = make()
    twin = copy.deepcopy(model)
    loss, logits, details = SuperpixelCutMix(model).run(batch._replace(targets=NUMBERS))
    output = twin(details.images)
    whole = getattr(output, "logits", output)
    torch.testing.assert_close(logits, whole)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())

    cells = cells_of(twin, details.images).movedim(-1, 1)
    of_cells = 2 * by_hand("cell", cells, details, ONE_HOT) - by_hand(
        "image", cells, details, ONE_HOT
    )
    torch.testing.assert_close(loss, (F.cross_entropy(whole, details.targets) + of_cells) / 2)


def test_cells_do_not_reach_the_statistics_of_a_batch_norm_in_the_head(batch):
    model = nn.Sequential(*tiny_network()[:-1], nn.BatchNorm1d(8), nn.Linear(8, 3))
    twin = copy.deepcopy(model)
    _, logits, details = SuperpixelCutMix(model).run(batch)
    torch.testing.assert_close(logits, twin(details.images))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


class Pooled(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.body, self.fc, self.head = tiny_network()[:9], nn.Linear(8, 3), head

    def forward(self, images):
        return self.head(self.fc, self.body(images))


@pytest.mark.parametrize(
    "head",
    [
        lambda fc, x: fc(x.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)),
        lambda fc, x: fc(((x + 1e-6) ** 3).mean((2, 3)) ** (1 / 3)),
        lambda fc, x: fc(x.mean((2, 3))).log_softmax(1),
    ],
    ids=["gem", "gem by operators", "log_softmax"],
)
def test_cells_are_taken_before_any_pooling(batch, head):
    model = Pooled(head)
    loss, logits, details = SuperpixelCutMix(model).run(batch._replace(targets=NUMBERS))
    cells = model.fc(model.body(details.images).movedim(1, -1)).movedim(-1, 1)
    both, whole = (by_hand(by, cells, details, ONE_HOT) for by in ("cell", "image"))
    torch.testing.assert_close(loss, both + (F.cross_entropy(logits, details.targets) - whole) / 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pooled(lambda fc, x: fc(x.mean((2, 3))) * 10), "temperature"),
        (lambda: Pooled(lambda fc, x: fc(F.normalize(x.mean((2, 3))))), "F.normalize"),
        (lambda: timm_vit(patch_drop_rate=0.25), "patch dropout"),
        (lambda: timm_vit(patch_drop_rate=0.75), "patch dropout"),  # what is left fills a 2x2 grid
    ],
)
def test_cells_that_would_be_wrong_are_refused(batch, make, message):
    torch.manual_seed(0)
    mix = OcCaMix(make(), p=1)
    with pytest.raises(OcCaMixError, match=message):
        mix.loss(batch)
    mix.loss(batch, by="image").backward()


def test_cells_of_uneven_size_need_no_adaptive_pooling(monkeypatch):
    """MPS has none for them."""
    model, pool = tiny_network(), F.adaptive_avg_pool2d

    def as_on_mps(maps, grid):
        assert not (torch.tensor(maps.shape[-2:]) % torch.tensor(grid)).any()
        return pool(maps, grid)

    with monkeypatch.context() as patch:
        patch.setattr(F, "adaptive_avg_pool2d", as_on_mps)
        loss, _, details = SuperpixelCutMix(model).run((torch.rand(5, 3, 45, 59), NUMBERS))
    expected = by_hand("cell", tiny_cells(model, details.images), details, ONE_HOT)
    torch.testing.assert_close(loss, expected)


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.network, self.reentrant = tiny_network(), reentrant

    def forward(self, images):
        early = self.network[:3](images)
        pooled = checkpoint(self.network[3:10], early, use_reentrant=self.reentrant)
        return self.network[10:](pooled)


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_activation_checkpointing_gives_the_same_gradients_or_a_message(batch):
    model = Checkpointed(False)
    twin = copy.deepcopy(model.network)
    loss, _, details = SuperpixelCutMix(model).run(batch._replace(targets=NUMBERS))
    (loss + by_hand("cell", tiny_cells(twin, details.images), details, ONE_HOT)).backward()
    torch.testing.assert_close(model.network[0].weight.grad, twin[0].weight.grad)
    with pytest.raises(OcCaMixError, match="use_reentrant=False"):
        SuperpixelCutMix(Checkpointed(True)).loss(batch)


@pytest.mark.filterwarnings("ignore:`torch.jit.script")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(*tiny_network()[:9], nn.Flatten(), nn.Linear(512, 3)),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 3)),
        lambda: torch.jit.script(tiny_network()),
    ],
    ids=["flattened", "no map", "scripted"],
)
@pytest.mark.parametrize("by", ["cell", "region"])
def test_a_model_without_cells_is_refused_with_advice_that_works(batch, make, by):
    mix = SuperpixelCutMix(make())
    with pytest.raises(OcCaMixError, match='by="image"'):
        mix.loss(batch, by=by)
    loss, logits, details = mix.run(batch, by="image")
    torch.testing.assert_close(loss, F.cross_entropy(logits, details.targets))


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, {"by": "pixel"}, "'cell', 'region' or 'image'"),
        ({"model": None, "num_classes": 3}, {}, "first argument"),
        ({"num_classes": 4}, {}, r"logits \(5, 4\)"),
        ({}, {"model": tiny_network()}, "a wrapper of the mixer's own"),
    ],
)
def test_mistakes_are_explained(batch, options, call, message):
    with pytest.raises(OcCaMixError, match=message):
        SuperpixelCutMix(**{"model": tiny_network()} | options).loss(batch, **call)


def test_a_single_cell_is_refused():
    with pytest.raises(OcCaMixError, match="1x1 feature map"):
        SuperpixelCutMix(models.resnet18()).loss((torch.rand(2, 3, 32, 32), torch.arange(2)))


@pytest.mark.parametrize("by", ["cell", "region"])
def test_under_autocast_the_loss_is_float32_and_near(batch, by):
    model, losses = tiny_network(), []
    for enabled in False, True:
        with torch.autocast("cpu", enabled=enabled):
            losses.append(SuperpixelCutMix(model, generator=torch.Generator()).loss(batch, by=by))
    losses[1].backward()
    torch.testing.assert_close(*losses, atol=0.01, rtol=0)
    assert all(parameter.grad.any() for parameter in model.parameters())
