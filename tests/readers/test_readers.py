import hashlib
import http.server
import os
import pickle
import shutil
import tarfile
import threading
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    make_all_datasets,
    make_cifar,
    make_cub,
    make_dogs,
    make_folder,
    make_voc,
    photo,
    save,
)
from PIL import Image

from occamix_cache import OcCaMixError, UnreadableImageError, open_dataset
from occamix_cache.pixels import fingerprint
from occamix_cache.readers import catalogue
from occamix_cache.readers.download import Archive


@pytest.mark.parametrize(
    "home", ["", "CUB_200_2011", "CUB_200_2011/CUB_200_2011", "cub2002011/CUB_200_2011"]
)
def test_cub_layouts(tmp_path, home):
    keys = make_cub(tmp_path / home)
    train, test = (open_dataset("cub", tmp_path, split) for split in ("train", "test"))
    assert (train.keys, test.keys) == (keys[::2], keys[1::2])
    assert [target for _, target in train] == [0, 0, 1, 1]
    assert train.classes == ["001.Albatross", "002.Auklet"]


@pytest.mark.parametrize(
    ("name", "home", "kind"), [("cub", "CUB", "001.Bird"), ("dogs", "dogs", "n02085620-pug")]
)
def test_folders_that_are_already_split(tmp_path, name, home, kind):
    for number, split in enumerate(("train", "test")):
        save(photo(number), tmp_path / home / split / kind / f"{split}.jpg")
    save(photo(2), tmp_path / "train/other/unrelated.jpg")
    assert open_dataset(name, tmp_path, "test").keys == [f"{kind}/test.jpg"]
    assert open_dataset(name, tmp_path).keys == [f"{kind}/train.jpg"]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\t").replace("\n", "  \n\n"),
        lambda text: "\n".join(reversed(text.splitlines())),
        lambda text: text.replace("/", "\\"),
    ],
)
def test_cub_lists_as_editors_save_them(tmp_path, resave):
    keys = make_cub(tmp_path)
    for path in tmp_path.glob("*.txt"):
        path.write_text(resave(path.read_text()), newline="")
    train = open_dataset("cub", tmp_path)
    assert (train.keys, train.targets) == (keys[::2], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 1\n2 yes\n", "line 2"),
        (b"1 1\n1 0\n", "line 2"),
        (b"\n", "is empty"),
        (b"1 1\n", "no line for 2, 3"),
        ("1 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_broken_cub_lists_are_explained(tmp_path, content, message):
    make_cub(tmp_path)
    (tmp_path / "train_test_split.txt").write_bytes(content)
    with pytest.raises(OcCaMixError, match=message):
        open_dataset("cub", tmp_path)


@pytest.mark.parametrize(
    ("images", "lists"),
    [
        ("Images", ""),
        ("stanford_dogs/Images", "stanford_dogs/lists"),
        ("stanford-dogs-dataset/images/Images", "stanford-dogs-dataset"),
    ],
)
def test_dogs_layouts(tmp_path, images, lists):
    keys = make_dogs(tmp_path / images, tmp_path / lists)
    train = open_dataset("dogs", tmp_path)
    assert (train.keys, [target for _, target in train]) == (keys[::2], [0, 0, 1, 1])
    assert train.classes == ["n02080000-breed0", "n02081000-breed1"]


@pytest.mark.parametrize("home", ["", "cifar-100-python", "cifar100"])
def test_cifar_layouts(tmp_path, home):
    make_cifar(tmp_path / home)
    test = open_dataset("cifar100", tmp_path, "test")
    assert np.array_equal(test[1][0], photo(7, (32, 32)))
    assert (test[1][1], test.classes[1], len(set(test.keys))) == (1, "bee", 6)


def test_a_cifar_pickle_can_run_nothing(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    make_cifar(tmp_path)
    (tmp_path / "meta").write_bytes(pickle.dumps(Maker()))
    with pytest.raises(OcCaMixError, match="mkdir"):
        open_dataset("cifar100", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("home", "lists", "root"),
    [
        ("voc2005", "voc2005/imgsets", ""),
        ("", "VOCdevkit/imgsets", ""),
        ("", "imgsets", "VOC2005_1"),
    ],
)
def test_voc_layouts(tmp_path, home, lists, root):
    make_voc(tmp_path / home, tmp_path / lists)
    test = open_dataset("voc2005", tmp_path / root, "test")
    assert [target for _, target in test] == [0, 1, 2, 3]
    assert (test.keys[1], test.classes[1]) == ("source1/test1.png", "bicycles")
    assert len(open_dataset("voc2005", tmp_path / root, "trainval")) == 8


def test_voc_without_the_devkit(tmp_path):
    make_voc(tmp_path, tmp_path / "imgsets")
    shutil.rmtree(tmp_path / "imgsets")
    with pytest.raises(OcCaMixError, match="--split all"):
        open_dataset("voc2005", tmp_path)
    assert open_dataset("voc2005", tmp_path, "all").targets == sorted([0, 1, 2, 3] * 3)


def test_one_root_holds_them_all(tmp_path):
    make_all_datasets(tmp_path)
    sizes = {name: len(open_dataset(name, tmp_path)) for name in catalogue.PRESETS}
    assert sizes == {"cub": 8, "dogs": 4, "cifar100": 6, "cifar100-224": 6, "voc2005": 4}


def test_folders_pass_over_litter_and_keep_any_name(tmp_path):
    names = [
        "a/B.JPG",
        "a/deep/er.webp",
        "a/scan.TIFF",
        "птицы/鳥 1.png",
        os.fsdecode(b"\xff/x.png"),
    ]
    for name in [*names, ".ipynb_checkpoints/x.png", "__MACOSX/a/x.png", "a/@eaDir/x.png"]:
        save(photo(0), tmp_path / name)
    for name in "a/._B.JPG", "a/Thumbs.db", ".DS_Store", "notes.txt":
        (tmp_path / name).write_text("litter")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    found = open_dataset("folder", tmp_path)
    assert (found.keys, found.targets) == (names, [0, 0, 0, 1, 2])


def test_flat_split_and_mixed_folders(tmp_path):
    make_folder(tmp_path / "train"), make_folder(tmp_path / "val", 3)
    assert [len(open_dataset("folder", tmp_path, split)) for split in ("train", "val")] == [9, 3]
    assert open_dataset("folder", tmp_path / "train/class0").targets == [0, 0, 0]
    with pytest.raises(OcCaMixError, match="train, val"):
        open_dataset("folder", tmp_path, "test")
    save(photo(0), tmp_path / "val/preview.png")
    with pytest.warns(UserWarning, match="preview.png"):
        assert len(open_dataset("folder", tmp_path / "val")) == 3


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
        ("16-bit.png", lambda: Image.fromarray(grey() * np.uint16(257)), True, 0),
        ("12-bit.tif", lambda: Image.fromarray(grey() * np.uint16(16)), True, 1),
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


@pytest.fixture
def served(tmp_path, monkeypatch):
    """CUB's archive on a local server; gives a function that declares its checksum."""
    make_cub(tmp_path / "site/CUB_200_2011")
    with tarfile.open(archive := tmp_path / "site/cub.tgz", "w:gz") as file:
        file.add(tmp_path / "site/CUB_200_2011", "CUB_200_2011")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def declare(name="cub.tgz", md5=None):
        md5 = md5 or hashlib.md5(archive.read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        monkeypatch.setitem(catalogue.ARCHIVES, "cub", (Archive(url, md5),))

    yield declare
    server.shutdown()
    server.server_close()


def test_download_shows_progress_and_happens_once(served, tmp_path, capsys):
    served()
    assert len(open_dataset("cub", tmp_path / "data", download=True)) == 4
    assert "100%" in capsys.readouterr().err
    served("gone.tgz")
    assert len(open_dataset("cub", tmp_path / "data", download=True)) == 4


@pytest.mark.parametrize(
    ("fault", "message"), [({"md5": "0" * 32}, "does not match"), ({"name": "gone"}, "404")]
)
def test_a_failed_download_leaves_nothing(served, tmp_path, fault, message):
    served(**fault)
    with pytest.raises(OcCaMixError, match=message):
        open_dataset("cub", tmp_path / "data", download=True)
    assert not list((tmp_path / "data").iterdir())


def test_voc_has_no_download(tmp_path):
    with pytest.raises(OcCaMixError, match="no download"):
        open_dataset("voc2005", tmp_path, download=True)
