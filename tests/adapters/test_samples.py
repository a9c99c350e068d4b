import gc
from collections import UserDict, namedtuple
from functools import partial

import numpy as np
import pandas
import pytest
import torch
from helpers import photo, photos
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder, VisionDataset

from occamix_cache import (
    OcCaMixError,
    SuperpixelDataset,
    SuperpixelTransform,
    UnreadableImageError,
    open_dataset,
)
from occamix_cache.adapters.samples import Samples

SMALL, LARGE = T.Resize(8), T.Resize(16)
IMAGE = photo(0)


class Base(Dataset):
    def __init__(self, transform=None, row=lambda self: (self.transform(IMAGE), 0)):
        self.transform, self.row = transform, row

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.row(self)


class Delegating(Dataset):
    def __init__(self, base):
        self.base = base

    def __len__(self):
        return len(self.base)

    def __getitem__(self, index):
        return self.base[index]

    def __getattr__(self, name):
        return getattr(self.base, name)


def training(dataset, index=0, columns=None):
    return Samples(dataset, columns).read(index, strict=True)


def test_later_changes_take_effect(folder):
    first, second = ImageFolder(folder), ImageFolder(folder, LARGE)
    both = ConcatDataset([first, second])
    subset = Subset(both, [0])
    wrapped = SuperpixelDataset(subset, None, q_range=(4, 4))
    first.transform = SMALL
    assert wrapped[0].image.height == 8
    subset.indices = [17, 0]
    assert (len(wrapped), wrapped[0][:2]) == (2, second[8])
    wrapped.transform = T.Resize(12)
    assert (wrapped[0].image.height, wrapped[1].image.height, subset[0][0].height) == (12, 12, 16)


def test_a_librarys_dataset_gives_the_same_images_with_its_transform_taken_away(folder):
    dataset = Subset(ConcatDataset([ImageFolder(folder, SMALL), open_dataset("sample")]), [2, 10])
    samples = Samples(dataset)
    for index, transforms in enumerate([1, 0]):
        image, target = samples.decode(index)
        assert samples.read(index)[:2] == (image, target) and image.height >= 60
        assert len(samples.read(index)[2]) == transforms
    assert dataset[0][0].height == 8


def test_a_dataset_that_delegates():
    base = Base(SMALL)
    base.classes = np.array(["a", "b"])
    assert training(Delegating(Subset(Delegating(base), [1])))[:2] == (IMAGE, 0)
    assert Samples(Delegating(base)).classes == ["a", "b"]


def test_datasets_of_unusual_classes():
    class Rows(list):
        def __getitem__(self, index):
            return self.transform(super().__getitem__(index)), 0

    class Slotted(Base):
        __slots__ = ("image",)

        def __del__(self):
            self.row = None

    class Paired(VisionDataset):
        __len__ = Base.__len__

        def __getitem__(self, index):
            return self.transforms(IMAGE, -1)

    rows, slotted = Rows([IMAGE]), Slotted(SMALL, lambda self: (self.transform(self.image), 0))
    rows.transform, slotted.image = SMALL, IMAGE
    paired = Paired(transform=SMALL, target_transform=lambda target: target + 1)
    for dataset in rows, slotted, paired:
        image, target, transforms = training(dataset)
        assert (image, target, [transform.size for transform in transforms]) == (IMAGE, 0, [8])
    gc.collect()
    assert slotted[0][0].height == 8


def flip(image):
    return T.RandomHorizontalFlip(1)(image)


def rolled(image, shift):
    return np.roll(image, shift, 0)


@pytest.mark.parametrize("transform", [flip, partial(rolled, shift=9), SMALL.forward])
def test_any_callable_can_be_the_transform(transform):
    class Terse(Base):
        def __getitem__(this, index):
            return this.transform(IMAGE), 0

    assert training(Terse(transform))[0] == IMAGE


def test_the_source_is_what_the_transform_is_given():
    def cropped(self):
        return self.transform(LARGE(IMAGE.crop((0, 0, 50, 50)))), 0

    assert training(Base(SMALL, cropped))[0] == LARGE(IMAGE.crop((0, 0, 50, 50)))
    assert training(Base(None, lambda self: (LARGE(IMAGE), 0))) == (IMAGE, 0, (LARGE,))
    untraceable = T.Lambda(lambda image: np.array(image)[::2])
    assert training(Base(None, lambda self: (untraceable(IMAGE), 0)))[0].shape == (30, 80, 3)


@pytest.mark.parametrize(
    ("row", "advice", "columns"),
    [
        ((IMAGE, IMAGE), "two views", (0, None)),
        ((IMAGE, tv_tensors.Mask(torch.zeros(60, 80))), "paste", (0, None)),
        ((IMAGE, {"boxes": torch.zeros(1, 4)}), "or None, with columns=", (0, None)),
        ((IMAGE, 3, "a.png"), r"columns=\(0, 1\)", (0, 1)),
        ((3, IMAGE), "or None, with columns=", (1, 0)),
        ({"image": IMAGE, "kind": 7, "id": 3}, r"columns=\('image', None\)", ("image", None)),
        ({"photo": IMAGE, "label": 1}, r"columns=\('IMAGE', 'label'\)", ("photo", "label")),
    ],
)
def test_a_refused_row_is_read_once_its_advice_is_followed(row, advice, columns):
    with pytest.raises(OcCaMixError, match=advice):
        training([row])
    assert training([row], columns=columns)[0] == IMAGE


def processor(image):
    return UserDict(pixel_values=T.ToTensor()(image)[None])


@pytest.mark.parametrize(
    ("step", "advice", "remedy"),
    [
        (processor, r"\['pixel_values'\]\[0\]", lambda result: result["pixel_values"][0]),
        (lambda image: {"image": image}, r"result\['image'\]", lambda result: result["image"]),
        (lambda image: T.ToTensor()(image)[None], r"images\[0\]", lambda images: images[0]),
    ],
)
def test_a_refused_view_is_served_once_its_advice_is_followed(dataset, cache, step, advice, remedy):
    with pytest.raises(OcCaMixError, match=advice):
        SuperpixelDataset(dataset, cache, transform=step)[0]
    mended = SuperpixelDataset(dataset, cache, transform=T.Compose([step, remedy]))
    assert (mended[0].superpixels.shape, mended.hits) == ((64, 64), 1)


def test_a_stream_is_refused():
    class Stream(IterableDataset):
        __iter__ = iter
        __len__ = Base.__len__

    with pytest.raises(OcCaMixError, match=r"'shards'.*SuperpixelTransform"):
        Samples(Stream())


def test_the_limit_of_pixels_holds_for_arrays_and_tensors():
    array = np.broadcast_to(np.uint8(0), (40_000, 40_000, 3))
    for image in array, torch.zeros(1).expand(3, 40_000, 40_000):
        with pytest.raises(UnreadableImageError, match="past the limit"):
            Samples([image]).decode(0)
        with pytest.raises(UnreadableImageError, match="past the limit"):
            SuperpixelTransform(None, None, q_range=(9, 9))(image)


Row = namedtuple("Row", "id image label")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("row", "columns", "target"),
    [
        (IMAGE, None, -1),
        ({"photo": IMAGE}, None, -1),
        ({"img": IMAGE, "fine_label": 7}, None, 7),
        ({"image": IMAGE, "category": np.int64(7), "id": 3}, ("image", "category"), 7),
        ({"image": IMAGE, "id": 3}, ["image", None], -1),
        ((3, IMAGE, 7), (1, 2), 7),
        ((7, IMAGE), (1, 0), 7),
        (Row(3, IMAGE, 7), ("image", "label"), 7),
        (Row(3, IMAGE, 7), (1, 2), 7),
    ],
)
def test_columns(row, columns, target):
    assert training([row], 0, columns)[:2] == Samples([row], columns).decode(0) == (IMAGE, target)


@pytest.mark.parametrize("columns", ["image", ("image",), (0, 0), (None, 1), ("image", "lable")])
def test_wrong_columns_are_refused(columns):
    with pytest.raises(OcCaMixError, match="columns="):
        training([{"image": IMAGE, "label": 1}], 0, columns)


def test_fields_that_are_left_out_are_named_once():
    rows = [{"image": IMAGE, "label": n, "id": 9} for n in range(3)]
    with pytest.warns(UserWarning, match="leave out 'id'") as caught:
        assert [row.target for row in SuperpixelDataset(rows, None, q_range=(4, 4))] == [0, 1, 2]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_build_needs_only_the_image():
    rows = [(IMAGE, 3, "a.png"), {"image": IMAGE, "category": 7, "id": 3}, (IMAGE, IMAGE)]
    assert [Samples(rows).decode(n) for n in range(3)] == [(IMAGE, -1)] * 3


def test_one_whole_number_is_stored_as_a_class_in_any_container():
    classes = [4, np.uint8(4), np.array([4]), torch.tensor([4]), torch.tensor(4), [4]]
    others = [4.0, "4", None, [0, 1], [[1], [2, 3]], 2**70, torch.ones(1, requires_grad=True)]
    samples = Samples([(IMAGE, target) for target in classes + others])
    assert [samples.decode(n)[1] for n in range(len(samples))] == [4] * 6 + [-1] * 7


def test_keys_follow_subsets_or_are_indices():
    assert Samples(Subset(Subset(photos(5), [4, 3]), [1])).key(0) == "3"


def test_paths_in_a_list_or_a_data_frame_are_read(folder, built):
    theirs = ImageFolder(folder)
    frame = pandas.DataFrame(theirs.samples, columns=["path", "label"])
    for rows in theirs.samples, frame:
        wrapped = SuperpixelDataset(rows, built, on_miss="error")
        for sample, (image, target) in zip(wrapped, theirs, strict=True):
            assert np.array_equal(sample.image, image) and sample.target == target


@pytest.mark.parametrize(
    ("row", "is_named"),
    [
        (lambda get, index: get(8 - index), False),
        (lambda get, index: (get(index)[0].resize((9, 9)), get(index)[1]), True),
        (lambda get, index: (get(index)[0], 7), True),
    ],
    ids=["reordered", "resized", "relabelled"],
)
def test_an_image_folders_names_are_kept_only_for_rows_in_its_order(folder, row, is_named):
    class Subclass(ImageFolder):
        def __getitem__(self, index):
            return row(super().__getitem__, index)

    expected = Samples(ImageFolder(folder)).key(2) if is_named else "2"
    assert Samples(Subclass(folder)).key(2) == expected
