import gc
import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from helpers import photo, photos
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder, VisionDataset

from occamix_cache import OcCaMixError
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


def test_later_changes_take_effect(folder):
    first, second = ImageFolder(folder), ImageFolder(folder, LARGE)
    both = ConcatDataset([first, second])
    subset = Subset(both, [0])
    samples = Samples(subset)
    assert samples[0][1:] == (0, ())
    first.transform = SMALL
    assert samples[0][2] == (SMALL,) and samples[0][0].size == (80, 60)
    subset.indices = [17, 0]
    assert (len(samples), samples[0][1:]) == (2, (2, (LARGE,)))
    both.datasets[1] = first
    assert samples[0][2] == (SMALL,)
    subset.dataset, subset.indices = second, [3]
    assert (samples[0][1:], samples.key(0)) == ((1, (LARGE,)), "class1/0001.png")
    second.transform = None
    assert samples[0][2] == ()


def test_the_users_dataset_still_runs_its_transform(folder):
    dataset = ImageFolder(folder, SMALL)
    samples = Samples(dataset)
    assert (samples[0][0].height, dataset[0][0].height, dataset.transform) == (60, 8, SMALL)
    copy = pickle.loads(pickle.dumps(samples))
    copy.dataset.transform = LARGE
    assert (copy[0][2], samples[0][2]) == ((LARGE,), (SMALL,))


def test_a_dataset_that_delegates():
    base = Base(SMALL)
    base.classes = np.array(["a", "b"])
    samples = Samples(Delegating(Subset(Delegating(base), [1])))
    assert samples[0] == (IMAGE, 0, (SMALL,))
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
        assert Samples(dataset)[0] == (IMAGE, 0, (SMALL,))
    gc.collect()
    assert slotted[0][0].height == 8


@pytest.mark.parametrize(
    "row",
    [
        lambda self: (self.transform(IMAGE).flip(2), 0),
        lambda self: (torch.stack([self.transform(IMAGE)]), 0),
        lambda self: self.transform(IMAGE, IMAGE),
        lambda self: (self.transform(IMAGE), self.transform(IMAGE)),
        lambda self: (IMAGE, tv_tensors.Mask(torch.zeros(60, 80))),
        lambda self: (IMAGE, IMAGE.convert("1")),
        lambda self: (IMAGE, {"boxes": torch.zeros(1, 4)}),
        lambda self: (IMAGE, 3, "a.png"),
        lambda self: {"image": IMAGE, "category": np.int64(7), "id": 3},
        lambda self: {"image": IMAGE, "label": 1, "target": 2},
        lambda self: {"photo": IMAGE, "label": 1},
    ],
)
def test_refusals_point_to_the_transform(row):
    with pytest.raises(OcCaMixError, match="SuperpixelTransform"):
        Samples(Base(SMALL, row)).check_rows()


def test_a_stream_is_refused():
    class Stream(IterableDataset):
        __iter__ = iter
        __len__ = Base.__len__

    with pytest.raises(OcCaMixError, match="SuperpixelTransform"):
        Samples(Stream())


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
    samples = Samples([row], columns)
    assert samples[0] == (IMAGE, target, ()) and samples.decode(0) == (IMAGE, target)


@pytest.mark.parametrize("columns", ["image", ("image",), (0, 0), (None, 1), ("image", "lable")])
def test_wrong_columns_are_refused(columns):
    with pytest.raises(OcCaMixError, match="columns="):
        Samples([{"image": IMAGE, "label": 1}], columns)[0]


def test_fields_that_are_left_out_are_named_once():
    samples = Samples([{"image": IMAGE, "label": n, "id": 9} for n in range(3)])
    with pytest.warns(UserWarning, match="leave out 'id'") as caught:
        assert [samples[n][1] for n in range(3)] == [0, 1, 2]
    assert len(caught) == 1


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
