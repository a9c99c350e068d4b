import os
import struct

import cv2
import numpy as np
import pytest
from helpers import SMALL, photo, save
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder

from occamix_cache import (
    OcCaMixError,
    SuperpixelCache,
    UnreadableImageError,
    build_cache,
    open_dataset,
    open_source,
)
from occamix_cache.pixels import fingerprint
from occamix_cache.source import Source

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)


def grey():
    return np.asarray(photo(0).convert("L"))


def sideways():
    image = photo(0).transpose(Image.Transpose.ROTATE_90)
    image.getexif()[0x0112] = 6
    return image


@pytest.mark.parametrize(
    ("name", "make", "is_grey", "tolerance"),
    [
        ("grey.png", lambda: photo(0).convert("L"), True, 0),
        ("grey-alpha.png", lambda: photo(0).convert("LA"), True, 0),
        ("16-bit.png", lambda: Image.fromarray(grey().astype(np.uint16) * 257), True, 0),
        ("16-bit.pgm", lambda: Image.fromarray(grey().astype(np.uint16) * 257), True, 0),
        ("float.tif", lambda: Image.fromarray(grey() / np.float32(255)), True, 0),
        ("alpha.png", lambda: photo(0).convert("RGBA"), False, 0),
        ("cmyk.tif", lambda: photo(0).convert("CMYK"), False, 0),
        ("palette.png", lambda: photo(0).quantize(), False, 4),
        ("sideways.png", sideways, False, 0),
        ("lossy.webp", lambda: photo(0), False, 8),
    ],
)
def test_ordinary_files_keep_their_picture(tmp_path, name, make, is_grey, tolerance):
    image = make()
    image.save(tmp_path / name, exif=image.getexif())
    read = open_dataset("folder", tmp_path)[0][0]
    expected = np.dstack([grey()] * 3) if is_grey else np.asarray(photo(0))
    assert read.mode == "RGB"
    assert np.abs(np.asarray(read) - expected.astype(int)).mean() <= tolerance


def test_truncated_and_huge_files_are_named(tmp_path):
    save(photo(0, (200, 200)), tmp_path / "cut.jpg")
    os.truncate(tmp_path / "cut.jpg", 3000)
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 13000 255\n")
    found = open_dataset("folder", tmp_path)
    with pytest.raises(UnreadableImageError, match=r"cut.jpg.*truncated"):
        found[0]
    with (
        pytest.raises(UnreadableImageError, match=r"huge.ppm.*limit"),
        pytest.warns(Image.DecompressionBombWarning),
    ):
        found[1]


def read_all(root, **options):
    return [np.asarray(image) for image, _ in open_dataset("folder", root, **options)]


def test_a_dataset_has_one_scale(tmp_path):
    tops = 250, 260, 30000, 50000, 65535
    for top in tops:
        save(Image.fromarray((RAMP * top).astype(np.uint16)), tmp_path / f"{top:05}.png")
    with pytest.warns(UserWarning, match="00250.png comes out flat") as caught:
        assert [image.max() for image in read_all(tmp_path)] == [1, 1, 117, 195, 255]
    assert len(caught) == 1
    assert [image.max() for image in read_all(tmp_path, value_range=(0, 510))][:3] == [
        125,
        130,
        255,
    ]


@pytest.mark.parametrize(
    ("name", "low", "high", "dtype", "bands"),
    [
        ("12-bit.png", 0, 4095, np.uint16, 1),
        ("12-bit-rgb.png", 0, 4095, np.uint16, 3),
        ("12-bit-rgb.tif", 0, 4095, np.uint16, 3),
        ("narrow.tif", 20050, 20305, np.uint16, 1),
        ("signed.tif", -1000, 200, np.int16, 1),
        ("float.tif", 0, 1.02, np.float32, 1),
    ],
)
def test_a_scale_that_the_type_does_not_settle_is_asked_for(
    tmp_path, name, low, high, dtype, bands
):
    planes = [RAMP, RAMP.T, 1 - RAMP][:bands]
    values = np.dstack(planes[::-1]) * (high - low) + low  # OpenCV writes blue first
    cv2.imwrite(
        str(tmp_path / name), (values if dtype is np.float32 else values.round()).astype(dtype)
    )
    with pytest.raises(OcCaMixError, match=rf"value_range=\({low}, {high}\)") as caught:
        build_cache(
            open_dataset("folder", tmp_path), tmp_path / "c.h5", skip_unreadable=True, **SMALL
        )
    assert not isinstance(caught.value, UnreadableImageError)
    (image,) = read_all(tmp_path, value_range=(low, high))
    assert np.abs(image - np.dstack(planes) * 255).max() <= 0.7


def test_the_range_that_is_suggested_is_the_sensors(tmp_path):
    save(Image.fromarray((RAMP * 3000 + 7).astype(np.uint16)), tmp_path / "scan.png")
    with pytest.raises(OcCaMixError, match=r"from 7 to 3007.*value_range=\(0, 4095\)"):
        read_all(tmp_path)


@pytest.mark.parametrize("value_range", [(5, 5), (9, 1), (0, float("nan")), 4095, "ab", (1, 2, 3)])
def test_a_bad_value_range_is_refused(value_range):
    with pytest.raises(OcCaMixError, match="a low and then a higher"):
        open_dataset("sample", value_range=value_range)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("value", "byte"), [(np.nan, 0), (np.inf, 255), (-np.inf, 0)])
def test_one_pixel_with_no_data_changes_no_other(tmp_path, value, byte):
    values, expected = grey() / np.float32(255), grey().copy()
    values[3, 3], expected[3, 3] = value, byte
    save(Image.fromarray(values), tmp_path / "tile.tif")
    assert np.array_equal(read_all(tmp_path)[0][..., 0], expected)


def test_transparency_is_put_on_white(tmp_path):
    ink = RAMP > 0.5
    alpha = Image.fromarray(ink * np.uint8(255))
    black = Image.new("L", alpha.size)
    save(Image.merge("RGBA", [black] * 3 + [alpha]), tmp_path / "rgba.png")
    save(Image.merge("LA", [black, alpha]), tmp_path / "la.png")
    palette = Image.fromarray(ink.astype(np.uint8))
    palette.putpalette(bytes(6))
    save(palette, tmp_path / "palette.png", transparency=0)
    deep = np.dstack([~ink * 30000] * 3 + [ink * 65535]).astype(np.uint16)
    cv2.imwrite(str(tmp_path / "deep.png"), deep)
    for image in read_all(tmp_path) + read_all(tmp_path, value_range=(0, 40000)):
        assert np.array_equal(image, np.dstack([~ink * 255] * 3))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_every_orientation_is_turned_once(tmp_path, suffix):
    for orientation in range(1, 9):
        image = photo(0)
        image.getexif()[0x0112] = orientation
        path = tmp_path / f"{orientation}.{suffix}"
        image.save(path, exif=image.getexif(), lossless=True)
        read = open_dataset("folder", tmp_path)[orientation - 1][0]
        assert np.array_equal(read, ImageOps.exif_transpose(image))
        assert np.array_equal(read, ImageOps.exif_transpose(read))


@pytest.mark.filterwarnings("ignore")
def test_odd_exif_spoils_no_photograph(tmp_path):
    orientation, text_resolution = (274, 3, 1, b"\6"), (282, 2, 3, b"72")
    entries = b"".join(struct.pack("<HHI4s", *entry) for entry in (orientation, text_resolution))
    save(photo(0), tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4))
    save(photo(0), tmp_path / "b.png", exif=b"Exif\0\0" + bytes(16))
    assert [image.shape for image in read_all(tmp_path)] == [(80, 60, 3), (60, 80, 3)]


def test_a_source_reopens_the_pixels_of_an_image_folder(tmp_path):
    root = tmp_path / "photos"
    save(turned := sideways(), root / "train/turned.jpg", exif=turned.getexif())
    save(Image.merge("RGBA", [*photo(1).split(), photo(2).convert("L")]), root / "car/alpha.png")
    save(Image.fromarray(grey().astype(np.uint16) * 2), root / "car/deep.png")
    cache = SuperpixelCache(build_cache(ImageFolder(root), tmp_path / "c.h5", **SMALL))
    assert [cache.find(image) for image, _ in open_source(cache.source)] == [0, 1, 2]

    format_1 = Source("folder", str(root), "train")
    known = np.array([fingerprint(image) for image, _ in ImageFolder(root)], np.uint64)
    reopened = open_source(format_1, fingerprints=known)
    assert [cache.find(image) for image, _ in reopened] == [0, 1, 2]


def test_a_source_remembers_its_value_range(tmp_path):
    save(Image.fromarray(grey().astype(np.uint16) * 16), tmp_path / "scans/a.png")
    scans = open_dataset("folder", tmp_path / "scans", value_range=(0, 4080))
    cache = SuperpixelCache(build_cache(scans, tmp_path / "c.h5", **SMALL))
    assert cache.source == scans.source
    assert cache.find(open_source(cache.source)[0][0]) == cache.find(grey()) == 0
