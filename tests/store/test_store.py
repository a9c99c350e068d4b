import errno
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
from helpers import REPOSITORY, SMALL, damage, flip_bit, photo, photos
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from occamix_cache import (
    DamagedCacheError,
    OcCaMixError,
    SuperpixelCache,
    build_cache,
    cache_info,
    open_dataset,
    slic,
    verify_cache,
)
from occamix_cache.pixels import to_canvas
from occamix_cache.segment.grids import seed_grid
from occamix_cache.segment.levels import canvas_for, nearest_level
from occamix_cache.store.format import FORMAT_VERSION, Settings, pack
from occamix_cache.store.reader import CacheReader

# Each photograph's height and width, and its canvas at size 32.
CANVASES = {
    (60, 80): (28, 37),
    (120, 40): (55, 18),
    (64, 64): (32, 32),
    (31, 34): (31, 34),
    (2, 3): (26, 39),
    (25, 400): (8, 128),
    (900, 30): (128, 4),
    (1, 700): (1, 128),
}


def released(version):
    """Each was written by `build --dataset sample --size 32 --q-values 15,300 --limit 3`."""
    return REPOSITORY / f"tests/released/format-{version}.h5"


def content(path):
    """Everything that a cache can tell."""
    with CacheReader(path) as cache:
        tables = cache.fingerprints, cache.targets, cache.positions, cache.counts, cache.image_sizes
        maps = [cache.labels(row, q) for row in range(len(cache)) for q in cache.q_values]
        arrays = [array.tolist() for array in (*tables, *maps)]
        return cache.settings, cache.source, cache.keys, cache.classes, arrays


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A cache of the shapes in `CANVASES`, and the maps that it should hold."""
    images = [photo(number, shape[::-1]) for number, shape in enumerate(CANVASES)]
    path = tmp_path_factory.mktemp("mixed") / "mixed.h5"
    build_cache(images, path, q_values=[6, 40], size=32, workers=1, progress=False)
    canvases = map(to_canvas, images, CANVASES.values())
    return path, [slic(canvas, [6, 40]) for canvas in canvases]


def test_plain_h5py_reads_each_map_with_zeros_around_it(mixed):
    path, expected = mixed
    with h5py.File(path) as file:
        assert file["labels"].shape == (8, 2, 128, 128)
        assert np.array_equal(file["image_sizes"], list(CANVASES))
        assert np.array_equal(file["canvases"], list(CANVASES.values()))
        for row, level in np.ndindex(8, 2):
            padding = [(0, 128 - side) for side in file["canvases"][row]]
            assert np.array_equal(file["labels"][row, level], np.pad(expected[row][level], padding))
            assert file["counts"][row, level] == expected[row][level].max()


@pytest.mark.parametrize(("aspect", "canvas"), [("keep", (60, 80)), ("square", (80, 80))])
def test_images_of_one_shape_need_no_padding(aspect, canvas, tmp_path):
    report = build_cache(photos(2), tmp_path / "c.h5", q_values=[9], aspect=aspect, workers=1)
    with h5py.File(report.path) as file:
        assert np.array_equal(file["labels"][1], slic(to_canvas(photo(1), canvas), [9]))


@pytest.mark.parametrize("has_pread", [True, False])
@pytest.mark.parametrize("prepared", [False, True])
def test_every_way_of_reading_gives_the_maps(mixed, prepared, has_pread, monkeypatch):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    with CacheReader(mixed[0]) as cache:
        if prepared:
            cache.prepare()
        for row, level in np.ndindex(8, 2):
            labels = cache.read(row, level)
            assert np.array_equal(labels, mixed[1][row][level]) and labels.flags.c_contiguous
            narrow = cache.read(row, level, narrow=True)
            assert np.array_equal(narrow, labels) and narrow.flags.c_contiguous
        assert not cache.damaged_rows()


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 2048))
def test_a_canvas_has_its_images_proportions_and_chunks_in_one_line(height, width, size):
    short, long = sorted(canvas_for((height, width), size, "keep"))
    assert 1 <= short <= size and long <= 4 * size
    assert short == pytest.approx(long * min(height, width) / max(height, width), abs=1)


@given(
    st.sampled_from(list(CANVASES.values())),
    st.sets(st.integers(1, 99), min_size=1),
    st.integers(1, 120),
)
def test_the_nearest_level_equals_a_search_of_them_all(canvas, stored, q):
    stored = tuple(sorted(stored))
    best = min(
        stored, key=lambda s: (seed_grid(*canvas, s) != seed_grid(*canvas, q), max(s / q, q / s), s)
    )
    assert stored[nearest_level(canvas, stored, q)[0]] == best


def test_labels_takes_a_key_and_a_size(built):
    cache = SuperpixelCache(built)
    stored = cache.labels(4, 20)
    assert np.array_equal(cache.labels(cache.keys[4], 20), stored)
    tripled = cache.labels(4, 20, size=[3 * side for side in stored.shape])
    assert np.array_equal(tripled, stored.repeat(3, 0).repeat(3, 1))
    resized = Image.fromarray(stored).resize((13, 7), Image.Resampling.NEAREST)
    assert np.array_equal(cache.labels(4, 20, (7, 13)), resized)
    for arguments, message in (("x.png", 20), "class0/0000.png"), ((4, 20, 64), "height, width"):
        with pytest.raises(OcCaMixError, match=message):
            cache.labels(*arguments)


def test_labels_gives_the_nearest_level(tmp_path):
    report = build_cache(photos(2), tmp_path / "c.h5", q_values=[100, 30, 50], workers=1)
    cache = SuperpixelCache(report)
    assert (cache.q_values, cache.q_range, cache.find(photo(9))) == ((30, 50, 100), (30, 100), None)
    for asked, stored in (1, 30), (38, 30), (44, 50), (90, 100), (9000, 100):
        assert np.array_equal(
            cache.labels(1, asked), slic(to_canvas(photo(1), (60, 80)), [stored])[0]
        )
    with pytest.raises(OcCaMixError, match="from 0 to 1"):
        cache.labels(2, 30)


def test_labels_above_255_survive(tmp_path):
    cache = SuperpixelCache(build_cache(photos(1), tmp_path / "c.h5", q_values=[700], workers=1))
    expected = slic(to_canvas(photo(0), (60, 80)), 700)
    with h5py.File(cache.path) as file:
        assert np.array_equal(file["labels"][0, 0], expected) and expected.max() > 255
    assert np.array_equal(cache.labels(0, 700), expected)
    assert np.array_equal(CacheReader(cache.path).read(0, 0, narrow=True), expected)
    with pytest.raises(OverflowError):
        pack(np.full((1, 2, 2), 300), 0, Settings(2, (1,), (1, 1), 1, 10, "numba"))


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    path = build_cache(photos(3), tmp_path / "c.h5", q_values=[10, 20], size=24, workers=1).path
    expected, noticed = content(path), 0
    for place in np.random.default_rng(0).choice(path.stat().st_size * 8, 400, replace=False):
        flip_bit(path, *divmod(int(place), 8))
        try:
            assert content(path) == expected  # the bit was in unused space
        except OcCaMixError:
            noticed += 1
        flip_bit(path, *divmod(int(place), 8))
    assert noticed > 120


def test_verify_names_damaged_rows_and_counts_coverage(built, folder):
    photographs = open_dataset("folder", folder)
    assert verify_cache(built).ok
    damage(built, 4)
    result = verify_cache(built, [*photographs, (photo(99), 0)])
    assert (result.damaged, result.covered, result.dataset_size) == (
        {4: photographs.keys[4]},
        8,
        10,
    )
    with pytest.raises(DamagedCacheError, match="Row 4"):
        SuperpixelCache(built).labels(4, 20)


def test_files_that_are_not_caches(built, tmp_path):
    (tmp_path / "text.h5").write_text("hello")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["weights"] = [1]
    os.truncate(shutil.copy(built, tmp_path / "cut.h5"), 5000)
    with h5py.File(shutil.copy(built, tmp_path / "newer.h5"), "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    messages = {
        "text": "not HDF5",
        "other": "weights",
        "cut": "cut short",
        "newer": "Upgrade",
        "gone": "no such file",
    }
    for name, message in messages.items():
        with pytest.raises(OcCaMixError, match=message):
            SuperpixelCache(tmp_path / f"{name}.h5")


def test_reading_needs_no_lock_and_no_write_permission(built):
    fcntl = pytest.importorskip("fcntl")

    expected = content(built)
    built.chmod(0o444)
    with built.open("rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert content(built) == expected


def test_an_open_cache_is_not_disturbed_by_a_rebuild(built):
    with SuperpixelCache(shutil.copy(built, built.with_name("copy.h5"))) as copy:
        running = SuperpixelCache(built)
        build_cache(photos(5, start=50), built, overwrite=True, **SMALL)
        assert running.keys == copy.keys
        assert all(np.array_equal(running.labels(r, 20), copy.labels(r, 20)) for r in range(9))
    afresh = pickle.loads(pickle.dumps(running))
    assert (len(afresh), afresh.find(photo(51))) == (5, 1)


def test_a_closed_cache_says_so(built):
    with CacheReader(built) as cache:
        cache.prepare()
    with pytest.raises(OcCaMixError, match="closed"):
        cache.labels(0, 20)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_caches_of_every_released_format_open_whole(version):
    cache = SuperpixelCache(released(version))
    assert verify_cache(cache).ok and cache_info(cache)["format_version"] == version
    assert cache.keys == ["astronaut.png", "chelsea.png", "coffee.png"]
    assert (cache.q_values, cache.aspect) == ((15, 300), "square" if version == 1 else "keep")
    image = open_dataset("sample")[1][0]
    assert cache.find(image) == 1
    canvas = to_canvas(image, (32, 32) if version == 1 else (26, 39))
    assert np.array_equal(cache.labels(1, 15), slic(canvas, [15])[0])


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_format_is_updated_without_a_rebuild(version, tmp_path):
    path, sample = shutil.copy(released(version), tmp_path), open_dataset("sample")
    images = [sample[index] for index in range(4)]
    assert build_cache(images[:3], path, workers=1).up_to_date
    assert build_cache(images[1:], path, workers=1).segmented == 1
    with CacheReader(path) as new, CacheReader(released(version)) as old:
        assert (new.format_version, new.settings, new.damaged_rows()) == (3, old.settings, [])
        assert (new.image_size(0), new.image_size(3)) == ((300, 451), old.image_size(0))
        for row, level in np.ndindex(3, 2):
            assert np.array_equal(new.read(new.find(images[row][0]), level), old.read(row, level))


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("swapped", [(1, 0), (0, 1)], ids=["rows", "levels"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_file_overwritten_in_place_never_gives_a_wrong_map(version, swapped, prepared, tmp_path):
    """The new file has a sound chunk of another map where the old one had this map's."""
    path = tmp_path / "c.h5"
    path.write_bytes(released(version).read_bytes())
    with h5py.File(path) as file:
        places = [
            file["labels"].id.get_chunk_info_by_coord((*at, 0, 0)) for at in ((0, 0), swapped)
        ]
    (target, *victim), (source, *_) = sorted(
        zip(places, (0, swapped[0]), (0, swapped[1]), strict=True), key=lambda p: -p[0].size
    )
    os.utime(path, (0, 0))
    with CacheReader(path) as cache:
        if prepared:
            cache.prepare()
        cache.read(*victim)
        other = path.read_bytes()[source.byte_offset :][: source.size]
        with path.open("r+b") as file:
            file.seek(target.byte_offset)
            file.write(other)
        for read in lambda: cache.read(*victim), lambda: cache.keys:
            with pytest.raises(DamagedCacheError, match="written to while it was open"):
                read()


def test_a_chunk_of_another_row_or_level_is_damage(built):
    with h5py.File(built, "r+") as file:
        labels = file["labels"].id
        for wrong in (1, 0, 0, 0), (0, 1, 0, 0):
            labels.write_direct_chunk(wrong, labels.read_direct_chunk((0, 0, 0, 0))[1])
    assert list(verify_cache(built).damaged) == [0, 1]
    with pytest.raises(DamagedCacheError, match="Row 1"):
        CacheReader(built).read(1, 0)


def test_a_stale_file_handle_is_not_called_damage(built, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    cache = SuperpixelCache(built)
    monkeypatch.setattr("occamix_cache.store.file.SharedFile.read_at", stale)
    for read in lambda: cache.labels(0, 20), lambda: verify_cache(cache):
        with pytest.raises(DamagedCacheError, match=r"another machine.*Open it again"):
            read()


def test_no_coverage_fails_and_names_another_decoder(built, monkeypatch):
    result = verify_cache(built, photos(2, start=70))
    assert not result.ok and "covers none" in str(result) and "JPEG" not in str(result)
    monkeypatch.setattr("occamix_cache.store.versions._jpeg_library", lambda: "libjpeg 9.0")
    assert "this is libjpeg 9.0" in str(verify_cache(built, photos(2, start=70)))


def test_info_flags_an_image_that_collapses(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    path = build_cache(
        [(photo(3, (96, 96)), 0), (noise, 0)], tmp_path / "c.h5", q_values=[50], workers=1
    )
    info = cache_info(path)
    assert [(row["row"], row["fewest"]) for row in info["collapsed"]] == [(1, 1)]
    assert info["levels"][0]["max"] == SuperpixelCache(path).labels(0, 50).max()
