"""`mix(images, targets)`: a batch that comes without superpixels."""

import numpy as np
import pytest
import timm.data
import timm.loss
import torch
from helpers import photos, tiny_network
from torch.utils.data import DataLoader, default_collate
from torchvision.transforms import v2

from occamix_cache import (
    AttentiveCutMix,
    OcCaMix,
    SuperpixelCutMix,
    SuperpixelGridCut,
    SuperpixelGridMean,
    SuperpixelGridMix,
    slic,
)
from occamix_cache.mix import batched_slic, mixer
from occamix_cache.mix.segmenting import segment

NORMALISE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture(params=["kernel", "batched"])
def segmenter(request, monkeypatch):
    monkeypatch.setattr("occamix_cache.mix.devices.can_read", lambda _: request.param == "kernel")


@pytest.fixture
def batched(monkeypatch):
    monkeypatch.setattr("occamix_cache.mix.devices.can_read", lambda _: False)


def as_bytes(count=6, size=(96, 96)):
    images = torch.stack([v2.functional.pil_to_tensor(image) for image, _ in photos(count, size)])
    images[0, :, 0, 0], images[1, :, 0, 0] = 0, 255
    return images


def by_kernel(images, q):
    return torch.from_numpy(np.stack([slic(image, q) for image in images]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x / 255,
        lambda x: x.double(),
        lambda x: NORMALISE(x / 255),
        lambda x: NORMALISE(x / 255).contiguous(memory_format=torch.channels_last),
        lambda x: (x / 255).requires_grad_(),
    ],
)
def test_the_cpu_gives_the_maps_of_the_bytes_however_they_were_scaled(convert):
    images = as_bytes()
    assert torch.equal(segment(convert(images), [40] * 6), by_kernel(images, 40))


@pytest.mark.parametrize(
    "kind", [OcCaMix, AttentiveCutMix, SuperpixelGridMix, SuperpixelGridMean, SuperpixelGridCut]
)
def test_a_pair_is_mixed_as_with_its_maps(kind):
    images, targets = as_bytes() / 255, torch.arange(6) % 3
    mix = kind(tiny_network(), top_n=3, p=1, q_range=(20, 20))
    mix.draw = lambda *shape: torch.full(shape, 0.5)
    partners = torch.arange(6).roll(1)
    details = mix.details((images, targets), partners=partners)
    expected = mix.details((images, targets, by_kernel(as_bytes(), 20)), partners=partners)
    torch.testing.assert_close(details, expected)
    assert details.masks.any()


def test_only_a_batch_that_is_mixed_is_segmented_with_a_q_for_each_image(monkeypatch):
    asked, images = [], as_bytes(6, (32, 32))
    monkeypatch.setattr(mixer, "segment", lambda x, q: asked.append(q) or segment(x, q))
    mix = SuperpixelCutMix(num_classes=6, p=0.5)
    mixed = sum(mix(images, torch.arange(6))[0] is not images for _ in range(80))
    assert 20 < len(asked) == mixed < 60 and len(set(asked[0])) > 1
    assert (np.min(asked), np.max(asked)) == (15, 50)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(1, 40, 40), (3, 1, 1), (2, 5, 90), (4, 70, 3), (6, 33, 47)])
def test_any_type_and_shape_is_mixed_with_true_targets(segmenter, dtype, shape):
    images = (torch.rand(3, *shape) * 60 + 64 * torch.arange(3).view(3, 1, 1, 1)).to(dtype)
    with torch.autocast("cpu"):
        mixed, targets = SuperpixelCutMix(num_classes=3)(images, torch.arange(3))
    shares = torch.stack([(mixed // 64 == k).float().mean((1, 2, 3)) for k in range(3)], 1)
    assert mixed.dtype == dtype
    torch.testing.assert_close(targets, shares)


def test_a_flat_image_or_a_nan_spoils_no_other_map(segmenter):
    images = as_bytes() / 255
    expected = segment(images, [30] * 6)
    images[4], images[5, :, 9:20] = 0.5, torch.nan
    labels = segment(images, [30] * 6)
    assert torch.equal(labels[:4], expected[:4]) and labels.min() == 1
    assert len(labels[4].unique()) > 15


@pytest.mark.parametrize(("side", "q"), [(32, 30), (224, 60)])
def test_the_batched_slic_follows_colour_as_the_kernel_does(batched, side, q):
    images = as_bytes(6, (side, side))
    ours, theirs = segment(NORMALISE(images / 255), [q]), by_kernel(images, q)
    jumps = images.float().diff().norm(dim=1)
    assert jumps[ours.diff() != 0].mean() > 0.85 * jumps[theirs.diff() != 0].mean()
    counts = [sum(len(labels.unique()) for labels in maps) for maps in (ours, theirs)]
    assert counts[0] / counts[1] == pytest.approx(1, abs=0.25)


def test_the_batched_slic_finds_an_edge_to_the_pixel(batched):
    y, x = torch.meshgrid(torch.arange(150), torch.arange(200), indexing="ij")
    disc = (y - 71) ** 2 + (x - 93) ** 2 < 47**2
    labels = segment(disc.float().expand(1, 3, -1, -1), [50])[0]
    assert not torch.isin(labels[disc], labels[~disc]).any()


def test_the_batched_slic_gives_the_same_maps_in_parts(batched, monkeypatch):
    expected = segment(as_bytes(), [50])
    monkeypatch.setattr(batched_slic, "_MEMORY", 1)
    assert torch.equal(segment(as_bytes(), [50]), expected)


def rows():
    view = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), NORMALISE])
    return [(view(image), index % 3) for index, (image, _) in enumerate(photos(16, (32, 32)))]


TIMM_LOOP = """
mixup_fn = timm.data.Mixup(mixup_alpha=0, cutmix_alpha=1, label_smoothing=0.1, num_classes=3)
train_loss_fn = timm.loss.SoftTargetCrossEntropy()
for epoch in range(2):
    if epoch >= 1:
        mixup_fn.mixup_enabled = False
    for input, target in DataLoader(dataset, 4):
        input, target = mixup_fn(input, target)
        train_loss_fn(model(input), target).backward()
        seen.append(target)
"""
TORCHVISION_LOOP = """
choices = [v2.MixUp(alpha=0.2, num_classes=3)]
choices.append(v2.CutMix(alpha=1.0, num_classes=3))
mixup_cutmix = v2.RandomChoice(choices)
collate_fn = lambda batch: mixup_cutmix(*default_collate(batch))
workers = {"num_workers": 1, "multiprocessing_context": "fork"}
loader = DataLoader(dataset * 3, 4, collate_fn=collate_fn, **workers)
for image, target in loader:
    torch.nn.CrossEntropyLoss()(model(image), target).backward()
    seen.append(torch.stack([(image == x).all(1).float().mean((1, 2)) for x, _ in dataset]).amax(0))
"""


def run_changed(loop, theirs, ours):
    assert loop.count(theirs) == 1
    libraries = {"timm": timm, "DataLoader": DataLoader, "default_collate": default_collate}
    scope = globals() | libraries | {"dataset": rows(), "model": tiny_network(), "seen": []}
    exec(loop.replace(theirs, ours), scope)
    return torch.stack(scope["seen"])


def test_one_changed_line_in_a_timm_loop():
    targets = run_changed(
        TIMM_LOOP, "timm.data.Mixup(mixup_alpha=0, cutmix_alpha=1, ", "SuperpixelCutMix("
    )
    mixed, switched_off = targets.amax(2).chunk(2)
    assert (mixed < 0.9).any(1).all()
    torch.testing.assert_close(switched_off, torch.full((4, 4), 0.9 + 0.1 / 3))


@pytest.mark.skipif("fork" not in torch.multiprocessing.get_all_start_methods(), reason="no fork")
def test_one_changed_line_in_torchvisions_reference_loop():
    largest_shares = run_changed(TORCHVISION_LOOP, "v2.CutMix(alpha=1.0, ", "SuperpixelCutMix(")
    pasted = (largest_shares >= 0.5).all(1) & (largest_shares.std(1) > 0)
    assert 0 < pasted.sum() < len(pasted)  # MixUp has the others
