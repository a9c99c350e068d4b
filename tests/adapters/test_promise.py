"""A wrapped row is the dataset's own, its map is aligned, and the dataset is left as it was."""

import gc
import pickle
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import photo, seed_everything
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from occamix_cache import OcCaMixError, SuperpixelDataset, build_cache
from occamix_cache.adapters import isolation

ROWS, SIDE = 12, 32
HABITS = "handler", "retry", "type checks", "memory", "lazy", "after", "rare", "in place", "renamed"


class Generated:
    """A dataset with any of the habits that users' datasets have. Row 5 is broken, if it can be."""

    def __init__(self, path, habits):
        self.path, self.habits, self.file, self.remembered, self.reads = path, habits, None, {}, 0
        steps = T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.ToTensor()])
        setattr(self, "augment" if "renamed" in habits else "transform", steps)

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        self.reads += 1
        while True:
            try:
                return self.view(index), index
            except BaseException:
                if "retry" not in self.habits:
                    return torch.zeros(3, SIDE, SIDE), index
                index = random.randrange(ROWS)

    def image(self, index):
        if index == 5 and {"handler", "retry"} & self.habits:
            return Image.open(self.path.with_name("cut.png"))  # fails once it is decoded
        if "lazy" not in self.habits:
            return photo(index, (SIDE, SIDE))
        self.file = self.file or h5py.File(self.path)
        return Image.fromarray(self.file["images"][index])

    def view(self, index):
        image = self.image(index)
        if "memory" in self.habits:
            image = self.remembered.setdefault(index, image)
        steps = self.augment if "renamed" in self.habits else self.transform
        if "type checks" in self.habits and type(steps) is not T.Compose:
            return torch.ones(3, 8, 8)
        if "rare" in self.habits and index == 7:
            return steps(image).roll(3, 2)
        view = steps(image)
        if "type checks" in self.habits and type(view) is torch.Tensor:
            view = view * 2
        if "in place" in self.habits:
            view.sub_(0.5)
        return view.double() / 0.25 if "after" in self.habits else view


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("generated") / "images.h5"
    with h5py.File(path, "w") as file:
        file["images"] = np.array([photo(index, (SIDE, SIDE)) for index in range(ROWS)])
    photo(99, (SIDE, SIDE)).save(cut := path.with_name("cut.png"))
    cut.write_bytes(cut.read_bytes()[:200])
    return path


def generate(path, seed):
    habits = set(random.Random(seed).sample(HABITS, seed % 6))
    dataset = Generated(path, habits)
    return [dataset, Subset(dataset, range(ROWS)), ConcatDataset([dataset])][seed % 3], habits


def state_of(dataset):
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return pickle.dumps((dataset, generators))


@pytest.mark.filterwarnings("ignore::occamix_cache.CacheMissWarning")
@pytest.mark.parametrize("seed", range(40))
def test_generated_datasets(path, seed, tmp_path):
    (dataset, habits), (twin, _) = generate(path, seed), generate(path, seed)
    before = state_of(dataset)
    options = {"q_values": [12], "size": SIDE, "workers": 1, "progress": False}
    wrapped = SuperpixelDataset(dataset, build_cache(dataset, tmp_path / "c.h5", **options))
    assert state_of(dataset) == before

    for index in [*range(ROWS)] * 2:
        seed_everything(seed + index)
        image, target = twin[index]
        seed_everything(seed + index)
        hits, sample = wrapped.hits, wrapped[index]
        assert torch.equal(sample.image, image) and sample.target == target
        if "rare" in habits and target == 7:
            assert wrapped.hits == hits or "renamed" in habits  # whose row is its own source
        elif image.std() > 0:
            assert wrapped.hits == hits + 1
            source = T.ToTensor()(photo(target, (SIDE, SIDE)))
            axes = max([(), (-1,), (-2,), (-1, -2)], key=lambda a: likeness(source.flip(a), image))
            stored = torch.tensor(wrapped.cache.read(wrapped.cache.find(T.ToPILImage()(source)), 0))
            assert torch.equal(sample.superpixels.int(), stored.int().flip(axes))


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_a_dataset_that_opens_its_file_lazily_is_built_by_several_workers(path, tmp_path):
    dataset = Generated(path, {"lazy"})
    assert build_cache(dataset, tmp_path / "c.h5", workers=2, progress=False).images == ROWS
    assert (dataset.file, dataset.reads) == (None, 0)


class InMemory:
    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.transform(self.images[index]), index


def cut_out(image):
    if isinstance(image, Image.Image):
        image.paste(0, (4, 4, 12, 12))
    else:
        image[4:12, 4:12] = 0
    return image


def shrink(image):
    image.thumbnail((SIDE // 2, SIDE // 2))
    return image


@pytest.mark.parametrize(
    ("hold", "step"),
    [
        (list, cut_out),
        (list, shrink),
        (np.array, cut_out),
        (lambda images: np.array(images)[..., 0], cut_out),
        (
            lambda images: torch.stack([T.ToTensor()(image) for image in images]),
            T.Compose([T.RandomCrop(SIDE - 4), T.Normalize(0.5, 0.2, inplace=True)]),
        ),
    ],
)
def test_steps_that_work_in_place_leave_images_in_memory_as_they_were(
    hold, step, tmp_path, monkeypatch
):
    monkeypatch.setattr(isolation, "_MOST_COPIED", 0)  # as for a large dataset
    dataset = InMemory(hold([photo(index, (SIDE, SIDE)) for index in range(ROWS)]), step)
    before = np.asarray(dataset.images).copy()
    cache = build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    wrapped = SuperpixelDataset(dataset, cache, on_miss="error")
    assert np.array_equal(dataset.images, before)
    assert [wrapped[index].target for index in range(ROWS)] == [*range(ROWS)]


@pytest.mark.parametrize("hold", [np.array, torch.tensor])
def test_a_dataset_that_overwrites_its_images_is_refused_and_keeps_them(hold, tmp_path):
    class Inverting(InMemory):
        def __getitem__(self, index):
            self.images[index] ^= 255
            return super().__getitem__(index)

    images = np.array([photo(index, (SIDE, SIDE)) for index in range(ROWS)])
    dataset = Inverting(hold(images), lambda image: image)
    with pytest.raises(OcCaMixError, match="same each time"):
        build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    SuperpixelDataset(dataset, None, q_range=(9, 9))
    assert np.array_equal(dataset.images, images)


class Forwarding(InMemory):
    def __getattr__(self, name):
        return getattr(self.images, name)


def test_a_wrapper_that_passes_attributes_on_can_be_copied(path, tmp_path):
    inner = Generated(path, {"lazy"})
    dataset = Forwarding(inner, lambda row: row[0])
    cache = build_cache(dataset, tmp_path / "c.h5", workers=2, progress=False)
    wrapped = SuperpixelDataset(dataset, cache)
    assert (inner.file, inner.reads) == (None, 0)
    wrapped.transform = lambda row: row[0][:, :24, :24]
    assert wrapped.transform is not dataset.transform


@pytest.mark.parametrize(
    "attributes",
    [
        {"dataset": [], "indices": {label: [0, 1] for label in range(ROWS)}},
        {"dataset": [], "indices": [3, 4]},
        {"features": {"mean": 0.5, "std": 0.2}},
    ],
)
def test_attributes_named_like_a_library_s_are_not_taken_for_them(attributes, tmp_path):
    dataset = InMemory([photo(index, (SIDE, SIDE)) for index in range(ROWS)], T.ToTensor())
    vars(dataset).update(attributes)
    cache = build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    assert list(SuperpixelDataset(dataset, cache).cache.keys) == [*map(str, range(ROWS))]


def test_an_image_folder_may_repeat_its_files(tmp_path):
    class Twice(ImageFolder):
        def __len__(self):
            return 2 * len(self.samples)

        def __getitem__(self, index):
            return super().__getitem__(index // 2)

    (folder := tmp_path / "images/class").mkdir(parents=True)
    for index in range(2):
        photo(index, (SIDE, SIDE)).save(folder / f"{index}.png")
    dataset = Twice(folder.parent, T.ToTensor())
    cache = build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    wrapped = SuperpixelDataset(dataset, cache)
    assert [wrapped[index].target for index in range(4)] == [0] * 4 and wrapped.hits == 4


class Scratch(Generated):
    def __del__(self):
        self.path.unlink(missing_ok=True)


def test_a_copy_closes_what_it_opened_and_deletes_nothing(path, tmp_path):
    dataset = Scratch(Path(shutil.copy(path, tmp_path)), {"lazy"})
    cache = build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    wrapped = SuperpixelDataset(dataset, cache)
    h5py.File(dataset.path, "r+").close()  # which a file that is open for reading refuses
    wrapped.transform = T.ToTensor()
    assert (wrapped[0].target, wrapped.hits) == (0, 1)
    del wrapped
    gc.collect()
    assert dataset.path.exists()
