import pytest
import torch
from helpers import tiny_network

from occamix_cache import OcCaMix, OcCaMixError, SuperpixelGridCut, SuperpixelGridMean

NUMBERS, BITS = torch.tensor([0, 4, 2, 1, 4]), torch.tensor([0, 1, 1, 0, 1])
ONE_HOT, MULTI_HOT = torch.eye(5)[NUMBERS], torch.ones(5, 5).tril(-1)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (NUMBERS, ONE_HOT),
        (NUMBERS[:, None], ONE_HOT),
        (NUMBERS[:, None].to(torch.uint8), ONE_HOT),
        (ONE_HOT.double().softmax(1), ONE_HOT.softmax(1)),
        (MULTI_HOT, MULTI_HOT),
        (MULTI_HOT.long(), MULTI_HOT),
        (MULTI_HOT.bool(), MULTI_HOT),
        *((bits, BITS[:, None].float()) for bits in (BITS, BITS.bool(), BITS.float())),
        (BITS[:, None], BITS[:, None].float()),
        (BITS[:, None] / 4, BITS[:, None] / 4),
    ],
)
def test_each_form_is_mixed(batch, targets, expected):
    mix = OcCaMix(tiny_network(expected.shape[1]), p=1)
    details = mix.details(batch._replace(targets=targets))
    share = details.pasted[:, None]
    mixed = (1 - share) * expected + share * expected[details.partners]
    torch.testing.assert_close(details.targets, mixed)


def test_one_logit_is_smoothed_towards_a_half(batch):
    mix = OcCaMix(tiny_network(1), p=0, label_smoothing=0.1)
    _, targets = mix(batch._replace(targets=BITS))
    assert targets.flatten().tolist() == pytest.approx([0.05, 0.95, 0.95, 0.05, 0.95])


@pytest.mark.parametrize(
    ("classes", "targets", "message"),
    [
        (6, ONE_HOT, r"\(B, 6\).*found \(5, 5\)"),
        (5, NUMBERS.float(), r"\.long\(\)"),
        (5, NUMBERS[:, None].float(), r"\.long\(\)"),
        (5, NUMBERS.expand(5, 5), "from 0 to 1, but found 0 to 4"),
        (5, ONE_HOT * torch.nan, "from 0 to 1"),
        (1, NUMBERS, "an output for each class"),
        (5, torch.full((5,), -1), "no labels"),
        (5, torch.zeros(5, 64, 64).long(), r"\(5, 64, 64\)"),
    ],
)
def test_other_forms_are_refused(batch, classes, targets, message):
    with pytest.raises(OcCaMixError, match=message):
        OcCaMix(tiny_network(classes), p=0)(batch._replace(targets=targets))


@pytest.mark.parametrize("kind", [SuperpixelGridCut, SuperpixelGridMean])
def test_fills_need_no_labels(batch, kind):
    batch = batch._replace(targets=torch.tensor([-1, -1, 2, -1, -1]))
    images, targets = kind(top_n=3, p=1)(batch)
    assert targets is batch.targets and not torch.equal(images, batch.images)
    assert kind(top_n=3, num_classes=3)(batch)[1].nonzero().tolist() == [[2, 2]]
