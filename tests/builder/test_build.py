import os
import shutil
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SMALL, damage, make_cub, photo, photos, save
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from occamix_cache import OcCaMixError, SuperpixelCache, build_cache, open_dataset
from occamix_cache.builder import worker


def rebuild(folder, path, **options):
    return build_cache(open_dataset("folder", folder), path, **SMALL | options)


@pytest.fixture
def segmented(monkeypatch):
    """A list that grows by one for each image that is really segmented."""
    calls, real = [], worker.slic
    monkeypatch.setattr(worker, "slic", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def test_two_workers_write_the_same_bytes_and_leave_nothing_else(built, folder, tmp_path):
    other = rebuild(folder, tmp_path / "out/two.h5", workers=2).path
    assert other.read_bytes() == built.read_bytes()
    assert os.listdir(tmp_path / "out") == ["two.h5"]


def test_arrays_reach_workers_whole(tmp_path):
    rows = [(np.asarray(image), target) for image, target in photos(6)]
    one, two = (
        build_cache(rows, tmp_path / f"{n}.h5", **SMALL | {"workers": n}).path for n in (1, 2)
    )
    assert one.read_bytes() == two.read_bytes()


def test_the_backends_agree(built, folder, tmp_path):
    ours, theirs = (
        SuperpixelCache(built),
        SuperpixelCache(rebuild(folder, tmp_path / "s.h5", backend="skimage")),
    )
    assert theirs.settings.backend == "skimage"
    assert all(ours.maps(row).chunks == theirs.maps(row).chunks for row in range(9))


def test_defaults_come_from_the_preset_or_the_images(tmp_path):
    make_cub(tmp_path / "cub")
    cub = build_cache(open_dataset("cub", tmp_path), tmp_path / "a.h5", dry_run=True).settings
    assert (cub.size, cub.q_range, cub.q_values[-1], len(cub.q_values)) == (256, (30, 100), 125, 16)
    for size, side in ((40, 30), 40), ((600, 400), 256):
        own = build_cache(photos(2, size), tmp_path / "a.h5", dry_run=True).settings
        assert (own.size, own.min_crop) == (side, 0.08)


def test_an_update_segments_only_what_is_new(built, folder, tmp_path, segmented):
    before = built.stat().st_ino
    assert rebuild(folder, built).up_to_date
    assert (built.stat().st_ino, segmented) == (before, [])

    save(photo(50), folder / "class0/0000.png")  # changed
    save(photo(51), folder / "another/new.png")
    (folder / "class1/0001.png").unlink()
    (folder / "class2/0002.png").rename(folder / "class2/renamed.png")
    report = rebuild(folder, built)
    assert (len(segmented), report.segmented, report.removed, report.up_to_date) == (2, 2, 2, False)
    assert built.read_bytes() == rebuild(folder, tmp_path / "clean.h5").path.read_bytes()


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
        ({"limit": 3}, "cut it to 3"),
    ],
)
def test_other_settings_need_overwrite(built, folder, options, message):
    before = built.read_bytes()
    with pytest.raises(OcCaMixError, match=f"{message}.*--overwrite"):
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
    with pytest.raises(OcCaMixError, match="--overwrite"):
        build_cache(photos(1), notes, **SMALL)
    assert notes.read_text() == "precious"


def test_an_unreadable_image_is_named_and_work_is_kept(folder, tmp_path, segmented):
    os.truncate(folder / "class2/0002.png", 300)
    with pytest.raises(OcCaMixError, match=r"0002\.png[\s\S]*--skip-unreadable"):
        rebuild(folder, tmp_path / "c.h5")
    assert len(segmented) == 6 and not (tmp_path / "c.h5").exists()
    report = rebuild(folder, tmp_path / "c.h5", skip_unreadable=True)
    assert len(segmented) == report.images == 8
    assert "0002.png" in str(report)
    assert SuperpixelCache(report).positions.tolist() == [0, 1, 2, 3, 4, 5, 7, 8]


def test_spoiled_blocks_and_those_of_other_settings_are_not_used(built, folder, tmp_path):
    path, last = tmp_path / "c.h5", folder / "class2/0008.png"
    whole = last.read_bytes()
    last.write_bytes(b"")
    for options in {}, {"compactness": 30}:
        with pytest.raises(OcCaMixError):
            rebuild(folder, path, **options)
        if not options:
            blocks = sorted(tmp_path.glob("c.h5.parts/*/*.npz"))
    os.truncate(blocks[0], 0)
    blocks[1].write_bytes(
        blocks[1].read_bytes()[:-400] + bytes(100) + blocks[1].read_bytes()[-300:]
    )
    last.write_bytes(whole)
    assert rebuild(folder, path).segmented == 3
    assert path.read_bytes() == built.read_bytes()
    assert not (tmp_path / "c.h5.parts").exists()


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
    assert build_cache(theirs, tmp_path / "c.h5", **SMALL).path.read_bytes() == built.read_bytes()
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
        (Augmenting(T.RandomHorizontalFlip()), {}, "augments at random"),
        (Augmenting(T.ToTensor()), {}, "before ToTensor"),
        (
            Augmenting(partial(lambda lock, image: image, threading.Lock())),
            {"workers": 2},
            "--workers 1",
        ),
        ([], {}, "empty"),
        ("photos/", {}, "map-style"),
        (iter(photos(1)), {}, "map-style"),
        (photos(1), {"q_range": (100, 30)}, "Give 30 then 100"),
        (photos(1), {"q_range": (0, 30)}, "from 1 to"),
        (photos(1), {"q_range": (30, 10**9)}, "to 5,000"),
        (photos(1), {"size": 10**5}, "to 2,048"),
        (photos(1), {"min_crop": 8}, "share"),
        (photos(1), {"levels": "many"}, "'all'"),
        (photos(1), {"q_values": [30]}, "cannot go with"),
    ],
)
def test_refusals_leave_nothing_behind(dataset, options, message, tmp_path):
    with pytest.raises(OcCaMixError, match=message):
        build_cache(dataset, tmp_path / "c.h5", **SMALL | options)
    assert not os.listdir(tmp_path)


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
