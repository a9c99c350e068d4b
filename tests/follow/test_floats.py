"""The stand-ins for `to_tensor` and `normalize` give what torchvision gives, bit for bit."""

import numpy as np
import pytest
import torch
from helpers import photo
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import functional as TF

from occamix_cache.follow import floats
from occamix_cache.follow.run import follow

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def assert_same_as_alone(*steps, image=None):
    transform, image = T.Compose(steps), image or photo(0, (37, 21))
    view, alone = follow([transform], image).view, transform(image)
    torch.testing.assert_close(view, alone, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert (type(view), view.requires_grad) == (type(alone), alone.requires_grad)
    return view


@pytest.mark.parametrize("seed", range(20))
def test_the_usual_input_is_done_here_and_is_equal(seed, monkeypatch):
    chance = np.random.default_rng(seed)
    image = photo(seed, tuple(chance.integers(1, 90, 2).tolist()))
    mean, std = (chance.normal(size=(2, 3)) * 10.0 ** chance.integers(-3, 3)).tolist()
    made = []
    for name in "_compiled_split", "_compiled_rescale":
        own = getattr(floats, name)
        monkeypatch.setattr(floats, name, lambda *a, own=own: (made.append(a[-1]), own(*a))[1])
    view = assert_same_as_alone(T.ToTensor(), T.Normalize(mean, std), image=image)
    assert any(np.shares_memory(view.numpy(), array) for array in made)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "HSV", "I", "F"])
def test_other_modes(mode):
    assert_same_as_alone(T.ToTensor(), image=photo(0, (37, 21)).convert(mode))


@pytest.mark.parametrize(
    "step",
    [
        torch.Tensor.double,
        torch.Tensor.bfloat16,
        torch.Tensor.requires_grad_,
        tv_tensors.Image,
        lambda x: x.permute(1, 2, 0).contiguous().permute(2, 0, 1),
        lambda x: x[:, 2:9, 3:20],
        lambda x: x.log().neg().sub(1).sqrt(),
    ],
)
def test_other_tensors(step):
    assert_same_as_alone(T.ToTensor(), step, T.Normalize(MEAN, STD))


@pytest.mark.parametrize(
    "statistics",
    [(0.5, 0.2), ([0.5], [0.2]), ((0, 1, 2), STD), (torch.tensor(MEAN), np.array(STD))],
)
def test_other_statistics(statistics):
    assert_same_as_alone(T.ToTensor(), T.Normalize(*statistics))


def test_in_place_stays_in_place():
    def check(tensor):
        assert TF.normalize(tensor, MEAN, STD, inplace=True) is tensor
        return tensor

    assert_same_as_alone(T.ToTensor(), check)


def test_another_default_type():
    torch.set_default_dtype(torch.float64)
    try:
        assert assert_same_as_alone(T.ToTensor(), T.Normalize(MEAN, STD)).dtype == torch.float64
        untried = floats.quick_normalize(TF.normalize)
        assert_same_as_alone(T.ToTensor(), lambda x: untried(x.float(), MEAN, STD))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("zero", [0.0, 1e-60])
def test_a_deviation_of_zero_is_still_refused(zero):
    with pytest.raises(ValueError, match="std evaluated to zero"):
        follow([T.ToTensor(), T.Normalize(MEAN, (1.0, zero, 1.0))], photo(0, (8, 8)))


def test_a_library_that_computes_otherwise_keeps_its_function():
    def by_reciprocal(image):
        return TF.pil_to_tensor(image) * (1 / 255)

    image = photo(0, (37, 21))
    view = follow([floats.quick_to_tensor(by_reciprocal)], image).view
    assert view.equal(by_reciprocal(image)) and not view.equal(TF.to_tensor(image))
