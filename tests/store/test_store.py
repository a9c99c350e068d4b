import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
from helpers import REPOSITORY, SMALL, damage, flip_bit, photo, photos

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
from occamix_cache.store.format import FORMAT_VERSION, pack


def content(path):
    """Everything that a cache can tell."""
    with SuperpixelCache(path) as cache:
        tables = [cache.fingerprints, cache.targets, cache.positions, cache.counts]
        maps = [cache.labels(row, q) for row in range(len(cache)) for q in cache.q_values]
        return (
            cache.settings,
            cache.source,
            cache.keys,
            cache.classes,
            [a.tolist() for a in tables + maps],
        )


def test_plain_h5py_reads_each_rows_map_at_each_q(dataset, cache):
    with h5py.File(cache.path) as file:
        assert tuple(file["q_values"]) == cache.q_values
        for row, (image, _) in enumerate(dataset):
            expected = slic(to_canvas(image, (64, 64)), cache.q_values)
            assert np.array_equal(file["labels"][row], expected)
            assert np.array_equal(file["counts"][row], expected.max(axis=(1, 2)))
            assert cache.find(image) == row


@pytest.mark.parametrize(("prepared", "in_memory"), [(False, 0), (True, 0), (True, 10**9)])
def test_every_way_of_reading_equals_h5pys(cache, prepared, in_memory, monkeypatch):
    monkeypatch.setattr("occamix_cache.store.chunks.MOST_IN_MEMORY", in_memory)
    with SuperpixelCache(cache.path) as fresh, h5py.File(cache.path) as file:
        if prepared:
            fresh.prepare()
        for row, level in np.ndindex(file["labels"].shape[:2]):
            assert np.array_equal(
                fresh.labels(row, cache.q_values[level]), file["labels"][row, level]
            )


def test_labels_gives_the_nearest_level(tmp_path):
    report = build_cache(photos(2), tmp_path / "c.h5", q_values=[100, 30, 50], workers=1)
    cache = SuperpixelCache(report)
    assert (cache.q_values, cache.q_range, cache.find(photo(9))) == ((30, 50, 100), (30, 100), None)
    for asked, stored in (1, 30), (38, 30), (44, 50), (90, 100), (9000, 100):
        assert np.array_equal(
            cache.labels(1, asked), slic(to_canvas(photo(1), (80, 80)), [stored])[0]
        )
    with pytest.raises(OcCaMixError, match="from 0 to 1"):
        cache.labels(2, 30)


def test_labels_above_255_survive(tmp_path):
    cache = SuperpixelCache(build_cache(photos(1), tmp_path / "c.h5", q_values=[700], workers=1))
    assert cache.labels(0, 700).max() == slic(to_canvas(photo(0), (80, 80)), [700]).max() > 255
    with pytest.raises(OverflowError):
        pack(np.full((1, 2, 2), 300), np.dtype("u1"))


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    path = build_cache(photos(3), tmp_path / "c.h5", q_values=[10, 20], size=24, workers=1).path
    expected, noticed = content(path), 0
    for place in np.random.default_rng(0).choice(path.stat().st_size * 8, 1000, replace=False):
        flip_bit(path, *divmod(int(place), 8))
        try:
            assert content(path) == expected  # the bit was in unused space
        except OcCaMixError:
            noticed += 1
        flip_bit(path, *divmod(int(place), 8))
    assert noticed > 300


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
    import fcntl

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
    with SuperpixelCache(built) as cache:
        cache.prepare()
    with pytest.raises(OcCaMixError, match="closed"):
        cache.labels(0, 20)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_caches_of_every_released_format_open_whole(version):
    """Each was written by `build --dataset sample --size 32 --q-values 15,300 --limit 3`."""
    cache = SuperpixelCache(REPOSITORY / f"tests/released/format-{version}.h5")
    assert verify_cache(cache).ok
    assert (cache.keys, cache.q_values) == (
        ["astronaut.png", "chelsea.png", "coffee.png"],
        (15, 300),
    )
    image = open_dataset("sample")[1][0]
    assert cache.find(image) == 1
    assert np.array_equal(cache.labels(1, 15), slic(to_canvas(image, (32, 32)), [15])[0])


def test_info_flags_an_image_that_collapses(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    path = build_cache(
        [(photo(3, (96, 96)), 0), (noise, 0)], tmp_path / "c.h5", q_values=[50], workers=1
    )
    info = cache_info(path)
    assert [(row["row"], row["fewest"]) for row in info["collapsed"]] == [(1, 1)]
    assert info["levels"][0]["max"] == SuperpixelCache(path).labels(0, 50).max()
