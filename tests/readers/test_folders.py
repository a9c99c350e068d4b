import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import make_folder, photo, save
from hypothesis import event, given, settings
from hypothesis import strategies as st

from occamix_cache import OcCaMixError, open_dataset


@pytest.mark.skipif(sys.platform != "linux", reason="Needs links, and names that are not UTF-8")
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


def tree(root, *paths):
    """Listing opens no picture, so empty files will do. A path that ends in / is a bare folder."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).mkdir(exist_ok=True) if path.endswith("/") else (root / path).touch()
    return root


def pets(*splits):
    return [f"{split}/{kind}/a.png" for split in splits for kind in ("cat", "dog")]


def labels(photos):
    return [photos.classes[target] for target in photos.targets]


@pytest.mark.parametrize(
    ("paths", "home"),
    [
        ([*pets("train"), "logs/", "folder.h5.parts/block", "runs/log.txt"], "train"),
        (pets("Training", "Testing"), "Training"),
        (pets("train", "eval"), "train"),
        (pets("train2017", "val2017"), "train2017"),
        ([*pets("training_set", "test_set"), "single_prediction/a.png"], "training_set"),
        (pets("seg_train/seg_train", "seg_test/seg_test"), "seg_train/seg_train"),
        (pets("train", "train_extra", "test"), "train"),
        ([*pets("train"), "test/a.png"], "train"),
        ([*pets("train"), "test/aardvark_or_unknown/a.png"], "train"),
    ],
)
def test_the_training_split_is_found(tmp_path, paths, home):
    photos = open_dataset("folder", tree(tmp_path, *paths))
    assert (photos.folder, photos.classes) == (tmp_path / home, ["cat", "dog"])
    assert photos.targets == [0, 1]


@pytest.mark.parametrize(
    "classes", [("bus", "car", "train"), ("bullet_train", "cat", "test_tube"), ("cat",)]
)
@pytest.mark.parametrize("picture", ["a.png", "images/a.png"])
def test_classes_that_sound_like_splits(tmp_path, classes, picture):
    tree(tmp_path, *(f"{name}/{picture}" for name in classes))
    split = "none" if "train" in classes and "/" in picture else "train"
    assert labels(open_dataset("folder", tmp_path, split)) == list(classes)


@pytest.mark.parametrize(
    "paths",
    [
        [*pets("train"), "logs/plot.png"],
        pets("train", "holdout"),
        pets("fold1", "fold2"),
        pets("download/train", "download/test"),
        pets("images"),
    ],
)
def test_a_doubtful_root_gets_advice_that_works(tmp_path, paths):
    with pytest.raises(OcCaMixError, match="two ways") as caught:
        open_dataset("folder", tree(tmp_path, *paths))
    inner = re.search("root='(.*?)'", str(caught.value))[1]
    assert labels(open_dataset("folder", inner)) == ["cat", "dog"]
    outer = sorted({path.partition("/")[0] for path in paths})
    assert open_dataset("folder", tmp_path, "none").classes == outer


@pytest.mark.parametrize(
    ("paths", "split", "message"),
    [
        (["cat/train/a.png", "cat/test/a.png", "dog/train/a.png"], "train", "inside each class"),
        ([*pets("train"), "test/a.png"], "test", "no labels"),
        ([*pets("train"), "val/Cat/a.png"], "val", "found Cat"),
        (pets("train", "test1", "test2"), "test", "test1, test2"),
        (pets("train/images", "val/images"), "train", "folders in images"),
    ],
)
def test_splits_whose_labels_are_unknown_are_refused(tmp_path, paths, split, message):
    with pytest.raises(OcCaMixError, match=message):
        open_dataset("folder", tree(tmp_path, *paths), split)


def test_a_class_has_one_number_in_every_split(tmp_path):
    tree(tmp_path, *pets("train"), "train/ant/", "train/empty/", "val/ant/a.png", "val/dog/a.png")
    for root, split, targets in (
        (tmp_path, "train", [1, 2]),
        (tmp_path, "validation", [0, 2]),
        (tmp_path / "train", "train", [1, 2]),
        (tmp_path / "val", "train", [0, 2]),
    ):
        photos = open_dataset("folder", root, split)
        assert (photos.classes, photos.targets) == (["ant", "cat", "dog"], targets)


@pytest.mark.parametrize(
    "names",
    [
        ("train", "testA", "testB"),
        ("train", "query", "gallery"),
        ("train", "train_masks", "sample"),
        ("trainA", "trainB", "testA", "testB"),
        ("seg_train", "seg_test", "seg_pred"),
        ("train", "train/b", "train/c", "phase1", "phase2"),
    ],
)
def test_flat_splits_are_not_taken_for_classes(tmp_path, names):
    tree(tmp_path, *(f"{name}.png" if "/" in name else f"{name}/a.png" for name in names))
    with pytest.raises(OcCaMixError, match="two ways"):
        open_dataset("folder", tmp_path)


@pytest.mark.parametrize(
    ("train", "other"),
    [
        ("seg_train", "seg_test"),
        ("train", "holdout"),
        ("train/train", "test/test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_a_split_given_as_the_root_keeps_its_class_numbers(tmp_path, train, other):
    tree(tmp_path, *pets(train, other), f"{train}/ant/a.png")
    assert open_dataset("folder", tmp_path / other).targets == [1, 2]
    assert open_dataset("folder", tmp_path / other, "none").targets == [0, 1]


def test_another_dataset_beside_the_root_numbers_nothing(tmp_path):
    tree(tmp_path, *pets("pets", "pets_train"), "zoo_train/ant/a.png", "zoo_train/cat/a.png")
    for root in "pets", "pets_train":
        assert open_dataset("folder", tmp_path / root).classes == ["cat", "dog"]


@pytest.mark.skipif(sys.platform == "win32", reason="Needs links")
def test_a_broken_link_to_a_class_is_refused(tmp_path):
    (tree(tmp_path, *pets("train", "val")) / "train/ant").symlink_to(tmp_path / "unmounted")
    for split in "train", "val":
        with pytest.raises(OcCaMixError, match="lead nowhere: ant"):
            open_dataset("folder", tmp_path, split)


def test_presplit_cub_keeps_its_numbers_when_a_class_is_missing(tmp_path):
    tree(tmp_path, "train/001.A/a.jpg", "train/002.B/a.jpg", "test/002.B/b.jpg")
    assert open_dataset("cub", tmp_path, "test").targets == [1]


def test_tiny_imagenet(tmp_path):
    tree(tmp_path, *(f"train/{n}/images/a.JPEG" for n in ("n01", "n02")), "test/images/t.JPEG")
    tree(tmp_path, "val/images/val_0.JPEG", "val/images/val_1.JPEG")
    listing = tmp_path / "val/val_annotations.txt"
    listing.write_text("val_1.JPEG\tn01\t0\t3\t9\t9\nval_0.JPEG\tn02\t0\t3\t9\t9\n")
    assert open_dataset("folder", tmp_path, "val").targets == [1, 0]
    with pytest.raises(OcCaMixError, match="found images"):
        open_dataset("folder", tmp_path, "test")
    listing.write_text("val_1.JPEG\tn01\t0\t3\t9\t9\n")
    with pytest.raises(OcCaMixError, match=r"no line for images/val_0"):
        open_dataset("folder", tmp_path, "val")


def test_files_that_pillow_cannot_read_are_listed(tmp_path):
    tree(tmp_path, "a/scan.dcm", "a/box.xml", "b/slide.czi", "folder.h5")
    with pytest.raises(OcCaMixError, match=r"does not read: a/scan.dcm"):
        open_dataset("folder", tmp_path)
    save(photo(0), tmp_path / "a/old.tga")
    photos = open_dataset("folder", tmp_path)
    assert (photos[0][0].tobytes(), photos.keys) == (photo(0).tobytes(), ["a/old.tga"])
    assert photos.passed_over == ["a/scan.dcm", "b/slide.czi"]


SPLIT_NAMES = {
    "train": ["train", "Train", "TRAINING", "training_set", "train2017", "seg_train"],
    "val": ["val", "Valid", "validation", "eval", "dev", "holdout"],
    "test": ["test", "Testing", "test_set", "seg_test", "unseen"],
}
CLASSES = ["ant", "Bee", "cat", "train", "bullet_train", "test_tube"]
STRAYS = ["logs/", "logs/run.txt", "plots/loss.png", "folder.h5.parts/x", "cover.png", ".git/a.png"]


@st.composite
def trees(draw):
    """Paths. A picture's name gives its true split and class."""
    classes = draw(st.lists(st.sampled_from(CLASSES), min_size=3, unique=True))
    inside = draw(st.sampled_from(["", "", "images/"]))
    if draw(st.integers(0, 4)) == 0:
        paths = [f"{name}/{inside}train-{name}.png" for name in classes]
        return paths + draw(st.lists(st.sampled_from([s for s in STRAYS if "plots" not in s])))
    paths = draw(st.lists(st.sampled_from(STRAYS), unique=True))
    for role in ["train", *draw(st.lists(st.sampled_from(["val", "test"]), unique=True))]:
        folder = draw(st.sampled_from(SPLIT_NAMES[role]))
        folder += draw(st.sampled_from(["", "", "", f"/{folder}"]))
        for number, name in enumerate(classes):
            states = ["full"] if role == "train" and number < 2 else ["full", "full", "empty", None]
            if state := draw(st.sampled_from(states)):
                picture = f"{inside}{role}-{name}.png" if state == "full" else ""
                paths.append(f"{folder}/{name}/{picture}")
    return paths


@pytest.mark.filterwarnings("ignore:Passing over")
@settings(max_examples=150)
@given(trees())
def test_any_tree_gives_its_true_labels_or_a_message(paths):
    with tempfile.TemporaryDirectory() as folder:
        root, numberings = tree(Path(folder), *paths), set()
        for role in SPLIT_NAMES:
            true = sorted(Path(path).stem for path in paths if f"/{role}-" in path)
            try:
                photos = open_dataset("folder", root, role)
            except OcCaMixError:
                event(f"{role}: {'a message' if true else 'absent'}")
                continue
            event(f"{role}: read")
            assert sorted(Path(key).stem for key in photos.keys) == true
            assert [Path(key).stem for key in photos.keys] == [
                f"{role}-{x}" for x in labels(photos)
            ]
            numberings.add(tuple(photos.classes))
        assert len(numberings) <= 1
