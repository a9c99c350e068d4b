import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from occamix_cache import SuperpixelCutMix
from occamix_cache.mix.blobs import blobs


def blob_in_loops(labels, point, share):
    height, width = labels.shape
    squares = {}
    for y, line in enumerate(labels.tolist()):
        for x, label in enumerate(line):
            square = (y + 0.5 - point[0] * height) ** 2 + (x + 0.5 - point[1] * width) ** 2
            squares.setdefault(label, []).append(square)
    taken, before = [], 0
    for label, values in sorted(squares.items(), key=lambda item: sum(item[1]) / len(item[1])):
        area = len(values) / labels.numel()
        if label and area <= 0.5:
            taken += [label] if before + area / 2 < share else []
            before += area
    return torch.isin(labels, torch.tensor(taken, dtype=labels.dtype))


@pytest.mark.parametrize("on_cpu", [True, False])
@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 4000]), st.integers(0, 10**6))
def test_blobs_are_the_nearest_superpixels(on_cpu, height, width, spacing, seed):
    torch.manual_seed(seed)
    labels = torch.randint(2 + seed % 7, (3, height, width), dtype=torch.int16) * spacing
    points, shares = torch.rand(3, 2), torch.rand(3, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("occamix_cache.mix.devices.can_read", lambda _: on_cpu)
        masks = blobs(labels, *points.split(1, 1), shares)
    for mask, each, point, share in zip(masks, labels, points.tolist(), shares, strict=True):
        assert torch.equal(mask, blob_in_loops(each, point, share.item()))


def test_every_batch_is_mixed_and_each_image_draws_a_uniform_share(batch):
    mix = SuperpixelCutMix(num_classes=3)
    pasted = torch.stack([mix.details(batch).pasted for _ in range(200)])
    assert pasted.std(1).min() > 0
    quartiles = pasted.quantile(torch.tensor([0.25, 0.5, 0.75]))
    assert quartiles.tolist() == pytest.approx([0.25, 0.5, 0.75], abs=0.04)


def test_a_large_image_is_measured_on_a_sample_and_pasted_in_whole_superpixels():
    labels = torch.arange(1, 65).view(1, 8, 8).repeat_interleave(28, 1).repeat_interleave(28, 2)
    mask = blobs(labels, *torch.tensor([0, 1, 4 / 64]).view(3, 1, 1))
    assert torch.equal(mask, torch.isin(labels, torch.tensor([7, 8, 15, 16])))
