import os
import re
import shutil
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import SMALL, damage, make_cub, photo, photos, save
from PIL import Image, ImageFile
from skimage.data import brick
from torch.utils.data import Subset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from occamix_cache import OcCaMixError, SuperpixelCache, build_cache, open_dataset, options
from occamix_cache.builder import mapper, parts, transfer, worker
from occamix_cache.store.reader import CacheReader


def maps_by_image(path):
    with CacheReader(path) as cache:
        return {int(image): cache.maps(row) for row, image in enumerate(cache.fingerprints)}


def rebuild(folder, path, **options):
    return build_cache(open_dataset("folder", folder), path, **SMALL | options)


@pytest.fixture
def segmented(monkeypatch):
    """A list that grows by one for each image that is really segmented."""
    calls, real = [], mapper.slic
    monkeypatch.setattr(mapper, "slic", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def test_two_workers_write_the_same_bytes_and_leave_nothing_else(built, folder, tmp_path):
    before = set(psutil.Process().children())
    other = rebuild(folder, tmp_path / "out/two.h5", workers=2).path
    assert other.read_bytes() == built.read_bytes()
    assert os.listdir(tmp_path / "out") == ["two.h5"]
    left = set(psutil.Process().children()) - before
    assert all("resource_tracker" in str(child.cmdline()) for child in left)


def test_workers_share_large_arrays(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 32, 32, 3), np.uint8)
    job = worker.Job(SimpleNamespace(pixels=pixels), 400, pixels[0, 0].copy(), tmp_path, False)
    first = transfer._load.__wrapped__(transfer.save_job(job, tmp_path))
    assert np.array_equal(first.mapper.pixels, pixels) and np.array_equal(first.known, job.known)
    base = first.mapper.pixels
    while not isinstance(base, np.memmap):
        base = base.obj if isinstance(base, memoryview) else base.base


def test_global_settings_reach_workers(tmp_path, monkeypatch):
    class Files:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            assert options.as_flags
            return Image.open(tmp_path / ("cut.jpg", "own.format")[index])

    def open_own_format(file, name):
        return Image.new("RGB", (9, 9), "red")

    save(photo(0), tmp_path / "cut.jpg")
    os.truncate(tmp_path / "cut.jpg", (tmp_path / "cut.jpg").stat().st_size - 60)
    (tmp_path / "own.format").write_bytes(b"OWN!")
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(options, "as_flags", True)
    Image.init()
    monkeypatch.setattr(Image, "ID", [*Image.ID, "OWN"])
    monkeypatch.setitem(Image.OPEN, "OWN", (open_own_format, lambda start: start == b"OWN!"))
    assert build_cache(Files(), tmp_path / "c.h5", **SMALL | {"workers": 2}).segmented == 2


def test_the_backends_agree(built, folder, tmp_path):
    ours = CacheReader(built)
    theirs = CacheReader(rebuild(folder, tmp_path / "s.h5", backend="skimage", limit=3))
    assert theirs.settings.backend == "skimage"
    for row, level in np.ndindex(theirs.counts.shape):
        assert np.array_equal(ours.read(row, level), theirs.read(row, level))


def test_a_repeated_image_is_segmented_once(tmp_path, segmented):
    report = build_cache(photos(3) * 40, tmp_path / "c.h5", **SMALL)
    assert (len(segmented), report.segmented, report.reused, report.images) == (3, 3, 117, 120)
    cache = SuperpixelCache(report)
    assert np.array_equal(cache.labels(118, 20), cache.labels(1, 20))


def test_defaults_come_from_the_preset_or_the_images(tmp_path):
    make_cub(tmp_path / "cub")
    cub = build_cache(open_dataset("cub", tmp_path), tmp_path / "a.h5", dry_run=True).settings
    assert (cub.size, cub.q_range, cub.q_values[-1], len(cub.q_values)) == (256, (30, 100), 126, 8)
    assert cub.aspect == "square"
    for size, side in ((40, 30), 35), ((600, 400), 256):
        own = build_cache(photos(2, size), tmp_path / "a.h5", dry_run=True).settings
        assert (own.size, own.aspect, own.min_crop) == (side, "keep", 0.08)


def test_the_transform_plans_what_is_not_given(folder, tmp_path):
    crop = T.Compose([T.Resize((40, 40)), T.RandomCrop(20)])
    plan = partial(build_cache, path=tmp_path / "c.h5", dry_run=True)
    for report in plan(photos(3), transform=crop), plan(ImageFolder(folder, crop)):
        settings = report.settings
        assert (settings.aspect, settings.min_crop) == ("square", pytest.approx(0.25, abs=0.03))
        assert 40 <= settings.size <= 48
        assert f"from the transform: aspect='square', size={settings.size}" in str(report)
    report = plan(photos(3), transform=crop, size=24, aspect="keep")
    assert (report.settings.size, report.settings.aspect) == (24, "keep")
    assert list(report.planned) == ["min_crop"]


def test_a_rebuild_keeps_the_files_settings(tmp_path):
    path, odd = tmp_path / "c.h5", {"levels": 3, "aspect": "square", "compactness": 25}
    first = build_cache(photos(2), path, **SMALL | odd).settings
    again = build_cache(photos(3), path, transform=T.Resize(20), q_range=(15, 40), workers=1)
    assert (again.settings, again.segmented, again.planned) == (first, 1, {})
    assert build_cache(photos(1), path, workers=1, overwrite=True).settings.compactness == 10


def test_columns_name_the_image_and_the_target(tmp_path):
    rows = [{"a": photo(9), "b": photo(n), "id": 7, "kind": n} for n in range(2)]
    cache = SuperpixelCache(build_cache(rows, tmp_path / "c.h5", columns=("b", "kind"), **SMALL))
    assert (cache.find(photo(1)), cache.targets.tolist()) == (1, [0, 1])


def test_an_update_segments_only_what_is_new_and_drops_nothing(built, folder, tmp_path, segmented):
    before, maps = built.stat().st_ino, maps_by_image(built)
    assert rebuild(folder, built).up_to_date
    assert (built.stat().st_ino, segmented) == (before, [])

    save(photo(50), folder / "class0/0000.png")  # changed
    save(photo(51), folder / "another/new.png")  # renumbers the classes
    (folder / "class1/0001.png").unlink()
    (folder / "class2/0002.png").rename(folder / "class2/renamed.png")
    report = rebuild(folder, built)
    assert (len(segmented), report.segmented, report.removed, report.extra) == (2, 2, 0, 2)
    assert maps.items() <= maps_by_image(built).items() and "prune=True" in str(report)
    with CacheReader(built) as cache:
        assert cache.keys == [
            *open_dataset("folder", folder).keys,
            "class0/0000.png",
            "class1/0001.png",
        ]
        assert [cache.classes[target] for target in cache.targets[9:]] == ["class0", "class1"]
        current = cache.labels(cache.find(photo(50)), 20)
        assert np.array_equal(cache.labels("class0/0000.png", 20), current)
    assert rebuild(folder, built).up_to_date

    assert (rebuild(folder, built, prune=True).removed, len(segmented)) == (2, 2)
    assert built.read_bytes() == rebuild(folder, tmp_path / "clean.h5").path.read_bytes()


def test_a_subset_or_an_outage_leaves_the_cache_alone(built, folder):
    before, dataset = built.read_bytes(), open_dataset("folder", folder)
    for subset in Subset(dataset, [7, 2]), [dataset[3]]:
        assert build_cache(subset, built, **SMALL).up_to_date
    assert rebuild(folder, built, limit=3).extra == 6
    for key in dataset.keys[1:]:
        (folder / key).write_bytes(b"")
    assert rebuild(folder, built, skip_unreadable=True).up_to_date
    assert built.read_bytes() == before


def test_a_subset_with_swapped_names_is_not_up_to_date(built, folder):
    expected = SuperpixelCache(built).labels("class0/0003.png", 20)
    (folder / "class0/0003.png").replace(folder / "class0/0000.png")
    assert rebuild(folder, built).segmented == 0
    assert np.array_equal(SuperpixelCache(built).labels("class0/0000.png", 20), expected)


def test_an_update_repairs_damage(built, folder, segmented):
    clean = built.read_bytes()
    damage(built, 2)
    assert rebuild(folder, built).segmented == len(segmented) == 1
    assert built.read_bytes() == clean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 32}, "size 48 and not 32"),
        ({"q_range": (15, 41)}, "q_range"),
        ({"levels": 2}, "q_values"),
        ({"aspect": "square"}, "aspect keep and not square"),
    ],
)
def test_other_settings_need_overwrite(built, folder, options, message):
    before = built.read_bytes()
    with pytest.raises(OcCaMixError, match=f"{message}.*overwrite=True"):
        rebuild(folder, built, **options)
    assert built.read_bytes() == before
    rebuild(folder, built, overwrite=True, **options)
    assert built.read_bytes() != before


def test_other_images_and_other_files_are_protected(built, tmp_path, segmented):
    before = built.read_bytes()
    with pytest.raises(OcCaMixError, match="other images"):
        build_cache(photos(3, start=70), built, **SMALL)
    assert built.read_bytes() == before
    build_cache(photos(3, start=70), built, overwrite=True, **SMALL)
    assert len(segmented) == 3

    (notes := tmp_path / "notes.h5").write_text("precious")
    with pytest.raises(OcCaMixError, match="overwrite=True"):
        build_cache(photos(1), notes, **SMALL)
    assert notes.read_text() == "precious"


def test_an_unreadable_image_is_named_and_work_is_kept(folder, tmp_path, segmented):
    os.truncate(folder / "class2/0002.png", 300)
    with pytest.raises(OcCaMixError, match=r"0002\.png[\s\S]*skip_unreadable=True"):
        rebuild(folder, tmp_path / "c.h5")
    assert len(segmented) == 6 and not (tmp_path / "c.h5").exists()
    report = rebuild(folder, tmp_path / "c.h5", skip_unreadable=True)
    assert len(segmented) == report.images == 8
    assert "0002.png" in str(report)
    assert CacheReader(report).positions.tolist() == [0, 1, 2, 3, 4, 5, 7, 8]


def test_spoiled_blocks_and_those_of_other_settings_are_not_used(built, folder, tmp_path):
    path, last = tmp_path / "c.h5", folder / "class2/0008.png"
    whole = last.read_bytes()
    last.write_bytes(b"")
    for other in {}, {"compactness": 30}:
        with pytest.raises(OcCaMixError):
            rebuild(folder, path, **other)
        if not other:
            blocks = sorted(tmp_path.glob("c.h5.parts/*/*.block"))
    os.truncate(blocks[0], 0)
    blocks[1].write_bytes(
        blocks[1].read_bytes()[:-400] + bytes(100) + blocks[1].read_bytes()[-300:]
    )
    last.write_bytes(whole)
    assert rebuild(folder, path).segmented == 3
    assert path.read_bytes() == built.read_bytes()
    assert rebuild(folder, path, compactness=30, overwrite=True).segmented == 1
    assert not (tmp_path / "c.h5.parts").exists()


def test_unfinished_work_outlasts_a_smaller_build_and_resumes_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_WINDOW", 20_000)
    path, images = tmp_path / "c.h5", photos(100, (20, 20))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("occamix_cache.builder.build.assemble", lambda *_: 1 / 0)
        build_cache(images, path, **SMALL)
    assert "unfinished build" in str(build_cache(images, path, limit=4, **SMALL))
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(100)]
    assert build_cache(shuffled, path, **SMALL).segmented == 0
    assert os.listdir(tmp_path) == ["c.h5"]
    assert path.read_bytes() == build_cache(shuffled, tmp_path / "d.h5", **SMALL).path.read_bytes()


def test_the_summary_gives_a_compactness_that_cures_collapse(tmp_path):
    options = {"q_values": [50], "size": 128, "workers": 1, "overwrite": True}
    (note,) = build_cache([brick()], tmp_path / "c.h5", **options).notes
    assert SuperpixelCache(tmp_path / "c.h5").counts.max() < 49 / 4
    cure = float(re.search(r"compactness=([\d.]+)", note)[1])
    assert not build_cache([brick()], tmp_path / "c.h5", compactness=cure, **options).notes


def test_the_summary_counts_files_that_were_passed_over(folder, tmp_path):
    (folder / "class0/scan.dcm").write_bytes(b"DICM")
    assert "Passed over 1 file" in str(rebuild(folder, tmp_path / "c.h5"))


def test_slow_images_are_saved_as_they_go(tmp_path, monkeypatch):
    """Workers write their own blocks, so neither lost work nor memory grows with a range."""
    monkeypatch.setattr(worker, "SAVE_EVERY", 0)
    blocks, real = [], worker.write_block
    monkeypatch.setattr(worker, "write_block", lambda *a: blocks.append(len(a[1])) or real(*a))
    build_cache(photos(100, (20, 20)), tmp_path / "c.h5", **SMALL)
    assert blocks == [1] * 100


def test_a_transform_is_taken_over_and_left_in_place(built, folder, tmp_path):
    transform = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
    theirs = ImageFolder(folder, transform=transform)
    report = build_cache(theirs, tmp_path / "c.h5", aspect="keep", **SMALL)
    assert maps_by_image(report) == maps_by_image(built)
    assert theirs.transform is transform


class Augmenting:
    def __init__(self, step):
        self.step = step

    def __len__(self):
        return 9

    def __getitem__(self, index):
        return self.step(photo(index)), 0


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (Augmenting(lambda x: x.rotate(np.random.rand() * 90)), {}, "augments at random"),
        (
            Augmenting(partial(lambda lock, image: image, threading.Lock())),
            {"workers": 2},
            "workers=1",
        ),
        ([], {}, "empty"),
        ("photos/", {}, "map-style"),
        (iter(photos(1)), {}, "map-style"),
        (photos(1), {"q_range": (100, 30)}, r"Give q_range=\(30, 100"),
        (photos(1), {"q_range": (0, 30)}, "from 1 to"),
        (photos(1), {"q_range": (30, 10**9)}, "to 5,000"),
        (photos(1), {"size": 10**5}, "to 2,048"),
        (photos(1), {"min_crop": 8}, "share"),
        (photos(1), {"aspect": "wide"}, "aspect='keep' or"),
        (photos(1), {"transform": [T.Resize(9)]}, "Compose"),
        (photos(1), {"levels": "many"}, "'all'"),
        (photos(1), {"q_values": [30]}, "cannot go with"),
    ],
)
def test_refusals_leave_nothing_behind(dataset, options, message, tmp_path):
    with pytest.raises(OcCaMixError, match=message):
        build_cache(dataset, tmp_path / "c.h5", **SMALL | options)
    assert not os.listdir(tmp_path)


def test_a_dataset_may_give_a_random_row_in_place_of_one_bad_file(tmp_path):
    class Replacing(Augmenting):
        def __getitem__(self, index):
            return photo(index or np.random.randint(1, 9)), 0

    assert build_cache(Replacing(None), tmp_path / "c.h5", **SMALL).images == 9


def test_a_dry_run_estimates_the_size_and_writes_nothing(tmp_path):
    dataset = photos(400, (48, 48))
    estimate = build_cache(dataset, tmp_path / "c.h5", dry_run=True, **SMALL)
    assert not os.listdir(tmp_path)
    assert estimate.bytes == pytest.approx(
        build_cache(dataset, tmp_path / "c.h5", **SMALL).bytes, rel=0.2
    )


def test_a_build_that_would_not_fit_is_refused_before_it_starts(tmp_path, monkeypatch, segmented):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(OcCaMixError, match=r"only 1\.0 MB is free"):
        build_cache(photos(5, (20, 20)) * 2000, tmp_path / "c.h5", **SMALL)
    assert len(segmented) <= 200 and not os.listdir(tmp_path)
