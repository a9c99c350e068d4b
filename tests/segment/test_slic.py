import shutil
import sys

import numpy as np
import pytest
from helpers import REPOSITORY, bundled, command, photo, run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import segmentation

from occamix_cache import OcCaMixError, slic
from occamix_cache.limits import LABEL_LIMIT, MAX_Q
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
        assert 1 <= labels.min() <= labels.max() <= most_labels(176, q) < LABEL_LIMIT


def test_views_of_arrays_and_the_other_backend():
    image = np.asarray(photo(1))[::-1, ::2]
    assert np.array_equal(slic(image, [20]), slic(image, [20], backend="skimage"))


@pytest.mark.parametrize(
    ("image", "q_values", "options", "message"),
    [
        (np.zeros((8, 8), np.uint8), [5], {}, r"\(H, W, 3\) uint8"),
        (np.zeros((8, 8, 3)), [5], {}, "float64"),
        (np.zeros((8, 8, 3), np.uint8), 5, {}, "list of q"),
        (np.zeros((8, 8, 3), np.uint8), [0], {}, "from 1 to"),
        (np.zeros((8, 8, 3), np.uint8), [MAX_Q + 1], {}, "from 1 to"),
        (np.zeros((8, 8, 3), np.uint8), [5], {"compactness": 0}, "compactness"),
        (np.zeros((4097, 4097, 3), np.uint8), [5], {}, "at most"),
    ],
)
def test_bad_input(image, q_values, options, message):
    with pytest.raises(OcCaMixError, match=message):
        slic(image, q_values, **options)


CHECK = """
import numpy as np
from occamix_cache import open_dataset, slic
for photo, _ in open_dataset("sample"):
    image = np.asarray(photo.resize((120, 90)))
    assert (slic(image, [20, 300]) == slic(image, [20, 300], backend="skimage")).mean() > 0.999
"""


@pytest.mark.parametrize("features", ["", "+avx2,+fma"])
def test_processors_with_fewer_vector_instructions(features, tmp_path):
    from llvmlite.binding import get_host_cpu_features

    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    chip = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    assert "Compiling" in run(sys.executable, "-c", CHECK, NUMBA_CACHE_DIR=str(tmp_path), **chip)


def test_the_avx512_form_of_the_kernel_on_any_processor(tmp_path):
    wide = "from occamix_cache.segment import simd; simd.HAS_AVX512 = True"
    check = "from occamix_cache.segment import assign; assert assign._IN_REGISTERS"
    assert "Compiling" in run(
        sys.executable, "-c", f"{wide}{CHECK}{check}", NUMBA_CACHE_DIR=str(tmp_path)
    )


def test_workers_compile_once_between_them(tmp_path):
    build = "build", "--dataset", "sample", "--size", 32, "--workers", 2, "--overwrite"
    outputs = [command(*build, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "n")) for _ in range(2)]
    assert [output.count("Compiling") for output in outputs] == [1, 0]


def test_runs_with_nowhere_to_cache_its_code(tmp_path):
    shutil.copytree(
        REPOSITORY / "occamix_cache", tmp_path / "occamix_cache", ignore=lambda *_: ["__pycache__"]
    )
    # A file in each folder's place stops even root from writing there.
    (tmp_path / "occamix_cache/segment/__pycache__").touch()
    (home := tmp_path / "home").touch()
    nowhere = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    assert "Compiling" in run(sys.executable, "-c", CHECK, cwd=tmp_path, **nowhere)
    assert not list(tmp_path.rglob("*.nbi"))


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
    assert stored[0] < 30 and stored[-1] == canvas_q(100, 0.08) == 1062
    assert np.ptp(np.diff(np.log(stored))) < 0.05
