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
from helpers import (
    make_all_datasets,
    make_cifar,
    make_cub,
    make_dogs,
    make_voc,
    photo,
    save,
)

from occamix_cache import OcCaMixError, open_dataset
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
    with pytest.raises(OcCaMixError, match="split='all'"):
        open_dataset("voc2005", tmp_path)
    assert open_dataset("voc2005", tmp_path, "all").targets == sorted([0, 1, 2, 3] * 3)


def test_one_root_holds_them_all(tmp_path):
    make_all_datasets(tmp_path)
    sizes = {name: len(open_dataset(name, tmp_path)) for name in catalogue.PRESETS}
    assert sizes == {"cub": 8, "dogs": 4, "cifar100": 6, "cifar100-224": 6, "voc2005": 4}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """CUB's archive on a local server; gives a function that declares its checksum."""
    make_cub(tmp_path / "site/CUB_200_2011")
    with tarfile.open(archive := tmp_path / "site/cub.tgz", "w:gz") as file:
        file.add(tmp_path / "site/CUB_200_2011", "CUB_200_2011")
    faults = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(100 if faults and faults.pop() else -1))

    handler = partial(Handler, directory=tmp_path / "site")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def declare(name="cub.tgz", md5=None, cut_short=0):
        faults.extend([True] * cut_short)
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


def test_a_broken_connection_is_retried(served, tmp_path):
    served(cut_short=2)
    assert len(open_dataset("cub", tmp_path / "data", download=True)) == 4


def test_an_incomplete_copy_in_the_way_is_named(served, tmp_path):
    served()
    (tmp_path / "data/CUB_200_2011").mkdir(parents=True)
    with pytest.raises(OcCaMixError, match="incomplete copy"):
        open_dataset("cub", tmp_path / "data", download=True)


def test_an_archive_writes_only_plain_files_inside_its_folder(served, tmp_path):
    with tarfile.open(tmp_path / "site/cub.tgz", "w:gz") as file:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for member in link, tarfile.TarInfo("link/outside"), tarfile.TarInfo("../../outside"):
            file.addfile(member)
    served()
    with pytest.raises(OcCaMixError, match="outside its folder"):
        open_dataset("cub", tmp_path / "data", download=True)
    assert not (tmp_path / "outside").exists()


def test_voc_has_no_download(tmp_path):
    with pytest.raises(OcCaMixError, match="no download"):
        open_dataset("voc2005", tmp_path, download=True)
