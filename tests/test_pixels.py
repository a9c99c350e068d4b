import numpy as np
import pytest
import torch
from helpers import photo
from PIL import Image

from occamix_cache import OcCaMixError
from occamix_cache.pixels import fingerprint, size_of, to_canvas, to_rgb


def grey():
    return np.asarray(photo(0).convert("L"))


def test_a_fingerprint_is_of_the_pixels_however_they_are_held():
    array = np.array(photo(0))
    forms = [
        photo(0),
        photo(0).convert("RGBA"),
        array,
        np.asfortranarray(array),
        torch.tensor(array).permute(2, 0, 1),
    ]
    assert len(set(map(fingerprint, forms))) == 1
    assert fingerprint(grey()) == fingerprint(np.dstack([grey()] * 3))
    assert fingerprint(array.reshape(80, 60, 3)) != fingerprint(array)
    large = photo(0, (1301, 1003))  # hashed in strips
    assert fingerprint(large) == fingerprint(np.asarray(large))
    array[31, 17, 2] ^= 1
    assert fingerprint(array) != fingerprint(photo(0))


def test_the_fingerprint_of_bytes_is_that_of_the_first_release():
    assert fingerprint(np.arange(60, dtype=np.uint8).reshape(2, 10, 3)) == 17042970493621589246


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint16) + 20050,
        lambda x: (x.astype(np.int32) * 257 - 32768).astype(np.int16),
        lambda x: x.astype(np.int64) + 10**12,
        lambda x: (x / 255).astype(np.float16),
        lambda x: x * 1e-9 - 3e-8,
        lambda x: Image.fromarray(x.astype(np.uint16) * 16),
        lambda x: Image.fromarray(x * np.float32(-1) * -7),
        lambda x: torch.tensor(x, dtype=torch.bfloat16)[None].requires_grad_(),
        lambda x: np.dstack([x / 255] * 3 + [np.full(x.shape, 9.0)]),
    ],
)
def test_a_numeric_image_is_segmented_whatever_its_scale(convert):
    values = grey().copy()
    values[0, :2] = 0, 255
    assert np.array_equal(to_canvas(convert(values), (30, 20)), to_canvas(values, (30, 20)))
    assert fingerprint(convert(values)) == fingerprint(values)


@pytest.mark.filterwarnings("error")
def test_values_that_are_not_finite_do_not_set_the_range():
    image = to_rgb(np.array([[np.nan, -np.inf, np.inf, 2, 3, 7]]))
    assert np.asarray(image)[0, :, 0].tolist() == [0, 0, 255, 0, 51, 255]
    assert not np.asarray(to_rgb(np.full((2, 2), np.nan))).any()


@pytest.mark.parametrize(
    ("image", "size"),
    [
        (np.zeros((3, 9, 4), np.uint8), (3, 9)),
        (torch.zeros(3, 9, 4), (9, 4)),
        (np.zeros((3, 9, 7), np.uint8), (9, 7)),
        (torch.zeros(9, 7, 3), (9, 7)),
        (torch.zeros(9, 3), (9, 3)),
    ],
)
def test_one_rule_gives_the_channel_order(image, size):
    assert size_of(image) == to_rgb(image).size[::-1] == size


@pytest.mark.parametrize(
    "image", ["a.jpg", (photo(0), photo(1)), np.zeros((9, 9, 7)), np.zeros((2, 3, 9, 9)), None]
)
def test_what_is_not_one_image_is_refused(image):
    with pytest.raises(OcCaMixError, match="Expected one image"):
        fingerprint(image)
