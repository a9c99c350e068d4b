import sys
from pathlib import PurePosixPath

import numpy as np
import pytest
from helpers import REPOSITORY, SMALL, command, photo, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from occamix_cache import OcCaMixError, SuperpixelCache, build_cache, export_maps, open_dataset
from occamix_cache.readers.base import Photos
from occamix_cache.segmenters.masks import mask_names

FORMAT_1 = REPOSITORY / "tests/released/format-1.h5"


class Named(Photos):
    def __init__(self, *keys):
        super().__init__(keys, [0] * len(keys), ["all"])

    def read(self, index):
        return photo(index, (50 + index, 90))


def files_under(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_the_command_mirrors_the_keys_at_each_photographs_size(built, folder, tmp_path):
    output = command("export", built, "--q", 30, "--output", tmp_path / "maps", "--workers", 2)
    assert "Wrote 9 maps" in output and files_under(tmp_path / "maps") == files_under(folder)
    with SuperpixelCache(built) as cache:
        for key in cache.keys:
            with Image.open(tmp_path / "maps" / key) as image:
                assert image.mode == "I;16"
                assert np.array_equal(image, cache.labels(key, 30, (60, 80)))


def test_threads_write_the_same_files(tmp_path):
    images = [photo(number, (200, 150)) for number in range(6)]
    cache = build_cache(images, tmp_path / "c.h5", **SMALL)
    one, two = (export_maps(cache, tmp_path / str(n), q=20, workers=n) for n in (1, 2))
    assert len(one.files) == 6
    for file in one.files.values():
        assert (one.folder / file).read_bytes() == (two.folder / file).read_bytes()


def test_keys_stay_inside_and_apart(tmp_path):
    keys = "a.jpg", "A.png", "../up.jpg", f"{tmp_path}/abs.jpg", "b", "b.png/c", "x" * 300, "ok.v1"
    cache = build_cache(Named(*keys), tmp_path / "c.h5", **SMALL)
    report = export_maps(cache, tmp_path / "deep/maps", q=20)
    assert list(report.renamed) == [0, 1, 2, 3, 4, 6] and "A.png is A-row1.png" in str(report)
    assert len(files_under(report.folder)) == len(files_under(tmp_path)) - 1 == len(keys)
    for row, file in report.files.items():
        with Image.open(report.folder / file) as image:
            assert (image.size, image.info["Title"]) == ((50 + row, 90), keys[row])


PARTS = ["a", "A", ".png", ".jpg", "/", "/", "..", ".", "-row0", "-row1", "_", "\\", "C:", "nul"]


@pytest.mark.parametrize("platform", ["linux", "win32"])
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=5).map("".join), max_size=8))
def test_any_keys_get_distinct_paths_inside(platform, keys):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        files = list(map(PurePosixPath, mask_names(dict(enumerate(keys)))[0].values()))
    names = {str(file).lower() for file in files}
    assert len(names) == len(keys)
    for file in files:
        assert not file.is_absolute() and ".." not in file.parts
        assert not names & {str(parent).lower() for parent in file.parents}
        if platform == "win32":
            assert not set(str(file)) & set("\\:")
            assert "nul" not in [part.partition(".")[0] for part in file.parts]


def test_only_an_earlier_export_is_replaced_and_only_when_asked(built, folder, tmp_path):
    first = export_maps(built, tmp_path / "maps", q=15)
    with pytest.raises(OcCaMixError, match="overwrite=True"):
        export_maps(built, first.folder, q=40)
    second = export_maps(built, first.folder, q=40, overwrite=True)
    with Image.open(first.folder / first.files[0]) as image:
        assert first.q_values < second.q_values == (int(image.info["q"]),)
    with pytest.raises(OcCaMixError, match="not an exported map"):
        export_maps(built, folder, q=40, overwrite=True)
    with pytest.raises(OcCaMixError, match="but found 900"):
        export_maps(built, tmp_path / "other", q=900)
    with pytest.raises(OcCaMixError, match="Cannot write"):
        export_maps(built, built, q=40)


@pytest.mark.skipif(sys.platform == "win32", reason="Links need a privilege")
def test_a_link_does_not_lead_outside(built, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/class1").symlink_to(tmp_path)
    with pytest.raises(OcCaMixError, match="leads outside"):
        export_maps(built, tmp_path / "maps", q=20)


def test_rows_of_removed_images_are_left_out(built, folder, tmp_path):
    save(photo(50, (30, 20)), folder / "class0/0000.png")
    build_cache(open_dataset("folder", folder), built, **SMALL)
    report = export_maps(built, tmp_path / "maps", q=20)
    with Image.open(report.folder / "class0/0000.png") as image:
        assert (image.size, len(report.files), report.renamed) == ((30, 20), 9, {})


def test_format_1_takes_its_sizes_from_the_photographs(tmp_path):
    with pytest.raises(OcCaMixError, match="does not record"):
        export_maps(FORMAT_1, tmp_path, q=15, dataset=Named("other"))
    report = export_maps(FORMAT_1, tmp_path, q=300)
    with SuperpixelCache(FORMAT_1) as cache, Image.open(tmp_path / "chelsea.png") as image:
        assert np.array_equal(image, cache.labels(1, 300, (300, 451))) and len(report.files) == 3
