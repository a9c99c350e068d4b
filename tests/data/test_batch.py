import copy
import pickle

import numpy as np
import pytest
import torch
from helpers import photo
from torch.utils.data import default_collate

from occamix_cache import Batch, OcCaMixError, Sample, collate
from occamix_cache.adapters.samples import Samples


def samples(*targets):
    maps = torch.ones(4, 4, dtype=torch.int16)
    return [Sample(torch.zeros(3, 4, 4), target, maps, 9) for target in targets]


def test_batches_and_samples_are_rebuilt_as_trainers_rebuild_them():
    for whole in collate(samples(0, 1)), samples(0)[0]:
        kind = type(whole)
        for again in kind(iter(whole)), kind(list(whole)), kind(*whole), kind(**whole._asdict()):
            assert type(again) is kind and all(a is b for a, b in zip(again, whole, strict=True))
        for again in copy.copy(whole), pickle.loads(pickle.dumps(whole)), whole._replace(q=1):
            assert type(again) is kind and torch.equal(again.superpixels, whole.superpixels)
    with pytest.raises(TypeError):
        Batch([1, 2])


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([[1, 0, 1], [0, 0.5, 0]], torch.tensor([[1, 0, 1], [0, 0.5, 0]])),
        ([[True, False], (False, True)], torch.eye(2)),
        ([np.array([0]), np.array([4])], torch.tensor([[0], [4]])),
        ([[0], [4]], torch.tensor([[0], [4]])),
    ],
)
def test_targets_are_stacked_image_by_image(targets, expected):
    rows = Samples([(photo(0), target) for target in targets])
    by_torch = default_collate([rows.read(n, strict=True)[1] for n in range(2)])
    for found in collate(samples(*targets)).targets, by_torch:
        assert found.dtype == expected.dtype and torch.equal(found, expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (samples("cat", "dog"), "found str: 'cat'"),
        (samples(["cat"], ["dog"]), "found list"),
        (samples(1, None), "found NoneType"),
        (samples([1, 5], [2]), "multi-hot"),
        ([(photo(0), 1)], "2 fields"),
    ],
)
def test_what_cannot_be_stacked_is_named(rows, message):
    with pytest.raises(OcCaMixError, match=message):
        collate(rows)
