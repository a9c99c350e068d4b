import numpy as np
import pytest
import torch
from helpers import bundled, photo
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import measure, segmentation
from skimage.util import regular_grid

from occamix_cache import OcCaMixError, slic
from occamix_cache.limits import MAX_Q, MAX_SLIC_SIDE
from occamix_cache.segment.grids import seed_grid
from occamix_cache.segment.levels import canvas_q, most_labels, nearest_level, plan_levels


def reference(image, q_values, compactness=10):
    return np.array([segmentation.slic(image, q, compactness) for q in q_values])


@pytest.mark.parametrize("size", [(32, 32), (224, 224), (256, 256), (300, 180), (37, 131)])
def test_labels_are_scikit_images(size):
    q_values = [15, 50, 200, 1000]
    images = [np.asarray(bundled(n).resize(size, Image.Resampling.BILINEAR)) for n in range(8)]
    same = [slic(image, q_values) == reference(image, q_values) for image in images]
    assert np.mean(same) >= 0.999


@given(
    st.integers(0, 500),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.integers(1, 300),
    st.sampled_from([0.5, 3, 10, 40]),
)
def test_any_shape_q_and_compactness(number, size, q, compactness):
    """Low compactness empties clusters and overfills others, and odd sizes leave part tiles."""
    image = np.asarray(photo(number, size))
    same = slic(image, [q], compactness=compactness) == reference(image, [q], compactness)
    assert same.mean() >= 0.99


def test_an_emptied_cluster_beside_a_part_tile():
    images = [np.asarray(photo(number, (68, 44))) for number in range(40)]
    for image in images:
        assert np.array_equal(slic(image, [300], compactness=1), reference(image, [300], 1))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (40, 40), (33, 64)])
@pytest.mark.parametrize("value", [0, 128])
def test_flat_and_tiny_images(shape, value):
    labels = slic(np.full((*shape, 3), value, np.uint8), [4, 16])
    assert np.array_equal(labels, reference(np.zeros((*shape, 3), np.uint8), [4, 16]))
    assert labels.min() == 1


def test_noise_stays_within_the_bounds_on_labels():
    noise = np.random.default_rng(0).integers(0, 256, (176, 176, 3), np.uint8)
    for q in 30, 1000, MAX_Q:
        labels = slic(noise, [q], compactness=0.01)
        assert 1 <= labels.min() <= labels.max() <= most_labels(176, q) < 32768


@pytest.mark.parametrize("q", [9, 64, 400])
def test_ties_in_flat_shapes_go_as_scikit_images_do(q):
    image = np.zeros((64, 96, 3), np.uint8)
    image[:, 40:], image[32:, :16] = (200, 30, 90), 255
    assert np.array_equal(slic(image, [q]), reference(image, [q]))


@pytest.mark.parametrize("shape", [(8, 40_000), (MAX_SLIC_SIDE, 2)])
def test_sides_past_32768(shape):
    assert np.array_equal(np.unique(slic(np.full((*shape, 3), 128, np.uint8), 1)), [1])
    image = np.asarray(photo(0, shape[::-1]))
    assert np.mean(slic(image, [40]) == reference(image, [40])) >= 0.999


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(1, MAX_Q), st.integers(0, 9))
def test_seed_grids_are_scikit_images(height, width, q, shift):
    height = max(height >> shift, 1)
    for shape in (height, width), (width, height):
        grid, (_, y, x) = seed_grid(*shape, q), regular_grid((1, *shape), q)
        assert grid[:4] == (y.start or 0, x.start or 0, y.step or 1, x.step or 1)


@pytest.mark.parametrize("height", [1, 2, 3, 4, 5, 8, 30, 111, 176])
def test_no_shape_can_pass_the_limit_on_labels(height):
    """Superpixels are at least half the mean size. Rounding matters most where that is tiny."""
    for width in range(1, min(MAX_SLIC_SIDE, 20 * MAX_Q // height), 13):
        grid = seed_grid(height, width, MAX_Q)
        smallest = max(1, int(0.5 * height * width / (grid.rows * grid.columns)))
        assert height * width // smallest < 32768


def test_regions_that_are_too_large_are_cut_as_scikit_image_cuts_them():
    image = np.random.default_rng(0).integers(0, 256, (90, 90, 3), np.uint8)
    image[20:64, 20:64] = 0  # one cluster takes it all
    clusters = segmentation.slic(image, 16, 0.5, enforce_connectivity=False)
    assert np.bincount(measure.label(clusters, connectivity=1).ravel()).max() > 3 * 90 * 90 / 16
    assert np.array_equal(slic(image, [16], compactness=0.5), reference(image, [16], 0.5))


def test_views_of_arrays_and_the_other_backend():
    image = np.asarray(photo(1))[::-1, ::2]
    assert np.array_equal(slic(image, [20]), slic(image, [20], backend="skimage"))


def test_one_q_gives_one_map():
    several = slic(photo(2), np.array([30, 200]))
    assert several.shape == (2, 60, 80) and several.dtype == np.int16
    for q in 200, np.int64(200), np.array(200), torch.tensor(200):
        assert np.array_equal(slic(photo(2), q), several[1])
    assert slic(photo(2), []).shape == (0, 60, 80)


def test_any_numeric_image_gives_the_labels_of_its_bytes():
    rgb = np.array(photo(3))
    rgb[0, :2], rgb[0, 2] = 0, 255
    with_nan = rgb / np.float32(255)
    with_nan[0, 0] = np.nan
    for image in (
        Image.fromarray(rgb).convert("RGBA"),
        rgb.astype(np.uint16) + 20_000,
        rgb.astype(np.int32) * 1000 - 70_000,
        with_nan,
        torch.from_numpy(rgb).permute(2, 0, 1) / 255,
    ):
        assert np.array_equal(slic(image, 40), reference(rgb, [40])[0])
    grey = rgb[..., 1]
    for image in grey, grey[..., None], grey * 0.01, Image.fromarray(grey.astype(np.uint16) * 4):
        assert np.array_equal(slic(image, 40), reference(np.dstack([grey] * 3), [40])[0])


BLACK = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("image", "q_values", "options", "message"),
    [
        ("photo.jpg", 5, {}, "found str"),
        (np.zeros((2, 8, 8, 3)), 5, {}, "one image"),
        (np.zeros((8, 8, 5)), 5, {}, "1, 3 or 4"),
        (np.zeros((0, 8, 3), np.uint8), 5, {}, "8x0"),
        (np.zeros((4097, 4097, 3), np.uint8), 5, {}, "Resize"),
        (np.zeros((1, MAX_SLIC_SIDE + 1), np.uint8), 5, {}, "65,535 on a side"),
        (BLACK, "50", {}, "q_values.*'50'"),
        (BLACK, 2.5, {}, "whole number"),
        (BLACK, [0], {}, "from 1 to"),
        (BLACK, [MAX_Q + 1], {}, "from 1 to"),
        (BLACK, 5, {"compactness": 0}, "compactness=10"),
        (BLACK, 5, {"backend": "cuda"}, "backend='skimage'"),
    ],
)
def test_bad_input(image, q_values, options, message):
    with pytest.raises(OcCaMixError, match=message):
        slic(image, q_values, **options)


@pytest.mark.parametrize(("size", "q_range", "grids"), [(256, (30, 100), 31), (32, (15, 50), 6)])
def test_every_grid_is_stored_once(size, q_range, grids):
    stored = plan_levels(size, q_range, 1, None)
    assert len({seed_grid(size, size, q) for q in stored}) == len(stored) == grids
    for q in range(q_range[0], q_range[1] + 1):
        level, mismatch = nearest_level((size, size), stored, q)
        assert (seed_grid(size, size, stored[level]), mismatch) == (seed_grid(size, size, q), 1)


def test_default_levels_are_even_in_log_q_and_cover_the_crops():
    stored = plan_levels(256, (30, 100), 0.08, 16)
    assert len(stored) == 16
    assert stored[0] < 30 and stored[-1] == canvas_q(100, 0.08) == 1083
    assert np.ptp(np.diff(np.log(stored))) < 0.05
