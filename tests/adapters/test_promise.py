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

from occamix_cache import SuperpixelDataset, build_cache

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


class Scratch(Generated):
    def __del__(self):
        self.path.unlink()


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
