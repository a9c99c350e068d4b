import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from helpers import tiny_network
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from occamix_cache import (
    AttentiveCutMix,
    Batch,
    ModelAttention,
    OcCaMix,
    OcCaMixError,
    SuperpixelCutMix,
    SuperpixelGridCut,
    SuperpixelGridMean,
    SuperpixelGridMix,
    functional,
)

MIXERS = [OcCaMix, AttentiveCutMix, SuperpixelGridMix, SuperpixelGridMean, SuperpixelGridCut]
DEVICES = [
    "meta",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def algorithm_1(attention, labels, top_n, overlap="pixels"):
    """The paper's selection for one image, in plain loops."""
    attention, labels = attention.tolist(), labels.tolist()
    down, across, height, width = len(attention), len(attention[0]), len(labels), len(labels[0])
    cells = sorted(
        ((i, j) for i in range(down) for j in range(across)), key=lambda c: -attention[c[0]][c[1]]
    )
    chosen = set()
    for cell in cells[:top_n]:
        inside, areas = {}, {}
        for y in range(height):
            for x in range(width):
                label = labels[y][x]
                areas[label] = areas.get(label, 0) + 1
                if label and (y * down // height, x * across // width) == cell:
                    inside[label] = inside.get(label, 0) + 1
        if inside:
            chosen.add(
                max(
                    sorted(inside),
                    key=lambda k: inside[k] / (areas[k] if overlap == "share" else 1),
                )
            )
    return torch.tensor([[label in chosen for label in line] for line in labels])


@pytest.mark.parametrize("overlap", ["pixels", "share"])
def test_the_mixer_is_the_papers_method(batch, overlap):
    model = tiny_network()
    details = OcCaMix(model, top_n=4, p=1, overlap=overlap).details(batch)
    with torch.no_grad():
        features, weight = model.eval()[:9](batch.images), model[-1].weight
    for i, partner in enumerate(details.partners.tolist()):
        maps = [sum(weight[k, c] * features[partner, c] for c in range(8)) for k in range(3)]
        attention = torch.stack(maps).amax(0)
        torch.testing.assert_close(details.attention[partner], attention)
        mask = algorithm_1(attention, batch.superpixels[partner], 4, overlap)
        share = mask.sum().item() / mask.numel()
        target = [0.0] * 3
        target[batch.targets[i]] += 1 - share
        target[batch.targets[partner]] += share
        assert partner != i and 0 < share < 1
        assert torch.equal(details.masks[i], mask)
        assert torch.equal(
            details.images[i], ~mask * batch.images[i] + mask * batch.images[partner]
        )
        assert details.pasted[i].item() == share
        assert details.targets[i].tolist() == pytest.approx(target)


@given(
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.sampled_from(["pixels", "share"]),
    st.sampled_from([1, 8000]),
    st.integers(0, 10**6),
)
def test_selection_with_uneven_cells_ties_padding_and_large_labels(
    size, grid, overlap, spacing, seed
):
    torch.manual_seed(seed)
    labels, attention = (
        torch.randint(5, (2, *size), dtype=torch.int16) * spacing,
        torch.randint(4, (2, *grid)),
    )
    top_n = seed % attention[0].numel() + 1
    masks = functional.select_superpixels(attention.float(), labels, top_n, overlap=overlap)
    for i in range(2):
        assert torch.equal(masks[i], algorithm_1(attention[i], labels[i], top_n, overlap))


class Fast(OcCaMix):
    def __init__(self, model, **options):
        super().__init__(model, fast=True, shift=True, **options)


class Blobs(SuperpixelCutMix):
    def __init__(self, model, top_n, **options):
        super().__init__(model, **options)


@pytest.mark.parametrize("kind", [*MIXERS, Fast, Blobs])
class TestEveryMixer:
    def test_the_label_weight_is_the_share_really_replaced(self, kind, batch):
        images = batch.images + torch.rand_like(batch.images) + 1  # no two pixels are alike
        details = kind(tiny_network(5), top_n=3, p=1).details((images, torch.arange(5), *batch[2:]))
        replaced = (details.images != images).any(1)
        assert torch.equal(replaced, details.masks) and replaced.any()
        assert torch.equal(details.pasted, replaced.float().mean((1, 2)))
        kept = 1 - details.pasted if kind.needs_partners else torch.ones(5)
        torch.testing.assert_close(details.targets.diagonal(), kept)
        torch.testing.assert_close(details.targets.sum(1), torch.ones(5))

    def test_it_changes_no_input_pickles_and_repeats(self, kind, batch):
        mix, before = (
            kind(tiny_network(), top_n=3, generator=torch.Generator()),
            copy.deepcopy(batch),
        )
        twin, state = pickle.loads(pickle.dumps(mix)), torch.get_rng_state()
        for _ in range(6):
            assert all(map(torch.equal, mix(batch), twin.details(batch)[:2]))
        assert all(map(torch.equal, batch, before)) and torch.equal(torch.get_rng_state(), state)

    @pytest.mark.parametrize("device", DEVICES)
    @pytest.mark.parametrize("fields", [3, 2], ids=["with maps", "without"])
    def test_it_never_reads_from_the_device(self, kind, batch, device, fields):
        mix = kind(tiny_network().to(device), top_n=3, p=1, q_range=(20, 20))
        batch = batch.to(device)[:fields]
        mix.loss(batch)  # the first batch traces the model and fills caches, and may read
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            images, targets, *_ = mix.run(batch).details
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        assert (images.device.type, targets.device.type, targets.shape) == (device, device, (5, 3))

    def test_it_keeps_channels_last(self, kind, batch):
        images = batch.images.contiguous(memory_format=torch.channels_last)
        mixed, _ = kind(tiny_network(), top_n=3, p=1)(batch._replace(images=images))
        assert mixed.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_pasting_is_exact(dtype):
    images = (torch.randn(3, 3, 9, 37) * 10 ** torch.randint(4, (3, 3, 9, 37))).to(dtype)
    masks, partners = torch.rand(3, 9, 37) < 0.5, torch.tensor([2, 0, 0])
    expected = torch.where(masks[:, None], images[partners], images)
    assert torch.equal(functional.paste(images, masks, partners), expected)


def test_gradients_reach_the_pixels_that_are_shown():
    images, masks = torch.rand(2, 1, 1, 2, requires_grad=True), torch.tensor([[[1, 0]], [[0, 0]]])
    functional.paste(images, masks > 0, torch.tensor([1, 0])).sum().backward()
    assert images.grad.flatten().tolist() == [0, 1, 2, 1]


def test_a_nan_outside_the_mask_stays_in_its_image():
    images, masks = torch.rand(2, 3, 4, 4), torch.zeros(2, 4, 4, dtype=torch.bool)
    images[0, :, 0], images[0, :, 1], masks[:, 3] = torch.nan, torch.inf, True
    mixed = functional.paste(images, masks, torch.tensor([1, 0]))
    assert mixed[1].isfinite().all() and mixed[0, :, 0].isnan().all()


@pytest.mark.parametrize("overlap", ["pixels", "share"])
def test_the_selection_used_off_the_cpu_gives_the_same_masks(batch, monkeypatch, overlap):
    attention, labels = torch.rand(5, 7, 7), batch.superpixels * 500 - 500
    expected = functional.select_superpixels(attention, labels, 9, overlap=overlap)
    monkeypatch.setattr("occamix_cache.mix.devices.can_read", lambda _: False)
    assert torch.equal(
        functional.select_superpixels(attention, labels, 9, overlap=overlap), expected
    )


def test_the_fill_used_off_the_cpu_is_the_same(batch, monkeypatch):
    mix, batch = SuperpixelGridMean(top_n=999, p=1), (*batch[:2], batch.superpixels * 500 - 500)
    expected = mix.details(batch)
    monkeypatch.setattr("occamix_cache.mix.devices.can_read", lambda _: False)
    torch.testing.assert_close(mix.details(batch)[:3], expected[:3])


@pytest.mark.parametrize("kind", MIXERS)
def test_off_the_cpu_no_tensor_is_larger_than_the_batch(kind):
    class Sizes(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                sizes.append(result.untyped_storage().nbytes())
            return result

    images, labels, sizes = torch.rand(64, 3, 32, 32), torch.ones(64, 32, 32).short(), []
    batch = Batch(images, torch.arange(64), labels, torch.ones(64)).to("meta")
    attention = {"attention": lambda x: x[:, 0, :4, :4]} if issubclass(kind, OcCaMix) else {}
    with Sizes():
        kind(None, top_n=3, p=1, num_classes=64, **attention)(batch)
    assert images.nbytes <= max(sizes) < 1.01 * images.nbytes


@pytest.mark.parametrize(("side", "top_n"), [(2, 1), (4, 4), (7, 9), (14, 13)])
def test_top_n_suits_the_grid(side, top_n):
    labels = torch.arange(1, side * side + 1).view(1, side, side)
    assert functional.select_superpixels(torch.rand(1, side, side), labels).sum() == top_n


def test_a_batch_can_be_a_dict(batch):
    mixers = [OcCaMix(m, p=1, generator=torch.Generator()) for m in [tiny_network()] * 2]
    torch.testing.assert_close(mixers[0](batch), mixers[1](batch._asdict() | {"id": "x"}))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_any_batch_size(batch, count):
    details = OcCaMix(tiny_network(), top_n=3, p=1).details([part[:count] for part in batch])
    assert sorted(details.partners.tolist()) == list(range(count))
    assert ((details.partners != torch.arange(count)) & (details.pasted > 0)).all() == (count > 1)


def test_the_coin_and_unmixed_batches(batch):
    calls = []
    mix = OcCaMix(
        None,
        top_n=1,
        p=0.3,
        num_classes=3,
        attention=lambda x: calls.append(1) or x[:, 0, ::8, ::8],
    )
    results = [mix(batch) for _ in range(300)]
    unmixed = [targets for images, targets in results if images is batch.images]
    assert len(unmixed) == 300 - len(calls) == pytest.approx(210, abs=25)
    assert torch.equal(unmixed[0], F.one_hot(batch.targets).float())


def test_smoothing_soft_targets_and_given_partners(batch):
    model, logits, partners = tiny_network(), torch.randn(5, 3), [1, 0, 0, 0, 0]
    plain = OcCaMix(model, top_n=3, p=1).details(batch, partners=partners)
    smooth = OcCaMix(model, top_n=3, p=1, label_smoothing=0.1).details(batch, partners=partners)
    torch.testing.assert_close(
        F.cross_entropy(logits, smooth.targets),
        F.cross_entropy(logits, plain.targets, label_smoothing=0.1),
    )
    soft = OcCaMix(model, top_n=3, p=1).details(
        batch._replace(targets=F.one_hot(batch.targets).float()), partners=partners
    )
    assert torch.equal(soft.targets, plain.targets) and plain.partners.tolist() == partners


def test_pasted_is_exact_for_large_images_in_half_precision():
    images, labels = torch.rand(2, 3, 448, 448).half(), torch.zeros(2, 448, 448, dtype=torch.int16)
    labels[:, :223, :447] = 1
    mix = OcCaMix(None, top_n=1, p=1, num_classes=2, attention=lambda x: x[:, 0, :1, :2])
    details = mix.details(Batch(images, torch.arange(2), labels, torch.ones(2)))
    assert details.pasted.tolist() == pytest.approx([223 * 447 / 448**2] * 2, abs=1e-7)
    assert details.images.dtype == torch.float16


def test_gridmix_takes_n_whole_superpixels_evenly_and_never_padding(batch):
    labels = (
        torch.tensor([0, 2, 5, 6, 9])
        .repeat_interleave(torch.tensor([18, 2, 8, 12, 24]))
        .expand(5, 64, 64)
    )
    times = torch.zeros(10)
    for _ in range(100):
        for mask in (
            SuperpixelGridMix(top_n=2, p=1, num_classes=3)
            .details(batch._replace(superpixels=labels))
            .masks
        ):
            chosen = labels[0][mask].unique()
            assert len(chosen) == 2 and torch.equal(mask, torch.isin(labels[0], chosen))
            times[chosen] += 1
    assert times[0] == 0 and times[[2, 5, 6, 9]].min() > 210
    everything = SuperpixelGridMix(top_n=50, p=1, num_classes=3).details(
        batch._replace(superpixels=labels)
    )
    assert torch.equal(everything.masks, labels > 0)


def test_gridmean_and_gridcut_fill(batch):
    mean = SuperpixelGridMean(top_n=4, p=1, num_classes=3).details(batch)
    for label in batch.superpixels[0][mean.masks[0]].unique():
        region = batch.superpixels[0] == label
        colour = batch.images[0][:, region].mean(1, keepdim=True)
        torch.testing.assert_close(mean.images[0][:, region], colour.expand(-1, int(region.sum())))
    cut = SuperpixelGridCut(
        top_n=4, p=1, num_classes=3, mean=(0.5, 0.4, 0.3), std=(0.5, 0.2, 0.1)
    ).details(batch)
    assert cut.images.movedim(1, -1)[cut.masks].unique(dim=0).tolist() == [
        pytest.approx([-1, -2, -3])
    ]


def test_attentive_cutmix_takes_the_top_cells_of_a_separate_network(batch):
    attend = ModelAttention(tiny_network(7))
    details = AttentiveCutMix(tiny_network(), top_n=6, p=1, attention=attend).details(batch[:2])
    attention = attend(batch.images)[details.partners]
    top = attention >= attention.flatten(1).topk(6).values[:, -1, None, None]
    assert torch.equal(details.masks, top.repeat_interleave(8, 1).repeat_interleave(8, 2))
    assert details.pasted.tolist() == [6 / 64] * 5 and details.targets.shape == (5, 3)


def test_attention_from_the_true_class(batch):
    model = tiny_network()
    details = OcCaMix(
        model, top_n=3, p=1, attention=ModelAttention(model, true_class=True)
    ).details(batch)
    features = model.eval()[:9](batch.images)
    for i, target in enumerate(batch.targets):
        torch.testing.assert_close(
            details.attention[i], (model[-1].weight[target, :, None, None] * features[i]).sum(0)
        )


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"top_n": 0}, None, "top_n"),
        ({"top_n": 65}, None, "found 8x8"),
        ({"p": 50}, None, "from 0 to 1"),
        ({"overlap": "most"}, None, "'share'"),
        ({"features": "layer9"}, None, "a layer of the model"),
        ({"attention": tiny_network()}, None, "ModelAttention"),
        ({}, lambda b: b.images, "as a tuple"),
        ({}, lambda b: (b.images.movedim(1, -1), b.targets), "permute"),
        ({}, lambda b: (*b[:2], b.q), r"only \(images, targets\)"),
        ({}, lambda b: (*b[:2], b.superpixels - 2), "clamp"),
        ({"q_range": (9, 3)}, None, "lowest value first"),
        ({}, lambda b: {"pixel_values": b.images}, r"found \['pixel_values'\]"),
        ({}, lambda b: b._replace(targets=("cat", "dog")), "targets .* tuple of str"),
        ({}, lambda b: b._replace(targets=b.targets + 1), "from 0 to 2"),
        ({}, lambda b: b._replace(superpixels=b.superpixels[:, ::2]), r"\(5, 32, 64\)"),
        ({}, lambda b: b._replace(images=b.images.to("meta")), r"batch\.to"),
    ],
)
def test_mistakes_are_explained(batch, options, change, message):
    with pytest.raises(OcCaMixError, match=message):
        OcCaMix(tiny_network(), **{"top_n": 3, "p": 1} | options)(
            change(batch) if change else batch
        )
