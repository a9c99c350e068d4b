import pytest
import torch
from helpers import SMALL, make_folder, photos, seed_everything
from hypothesis import settings
from torchvision.transforms import ToTensor

from occamix_cache import SuperpixelCache, SuperpixelDataset, build_cache, collate, open_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    seed_everything(0)


@pytest.fixture(scope="session")
def dataset():
    return photos(12, (64, 64))


@pytest.fixture(scope="session")
def cache(dataset, tmp_path_factory):
    """Of `dataset`, with the default settings. Tests must not change it."""
    path = tmp_path_factory.mktemp("cache") / "photos.h5"
    return SuperpixelCache(build_cache(dataset, path, q_range=(15, 40), workers=1, progress=False))


@pytest.fixture
def batch(dataset, cache):
    wrapped = SuperpixelDataset(dataset, cache, transform=ToTensor())
    return collate([wrapped[index] for index in range(5)])


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "photos")


@pytest.fixture
def built(folder, tmp_path):
    """The path of a cache of `folder`, for this test alone."""
    return build_cache(open_dataset("folder", folder), tmp_path / "photos.h5", **SMALL).path
