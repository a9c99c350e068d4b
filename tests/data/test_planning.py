"""A cache that is planned from a transform fits it, and one that does not fit says how to."""

import os
import random
import re
import warnings

import numpy as np
import pytest
import torch
from helpers import SMALL, photo, photos
from torchvision import transforms as T

from occamix_cache import CacheMissError, CacheMissWarning, SuperpixelDataset, build_cache
from occamix_cache.planning import plan

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

IMAGES = [photo(0, (80, 60)), photo(1, (60, 80))]


@pytest.mark.parametrize(
    ("steps", "aspect", "size", "min_crop"),
    [
        ([T.Resize((64, 64)), T.RandomCrop(56)], "square", 64, (56 / 64) ** 2),
        ([T.Resize(120), T.RandomCrop((96, 32))], "keep", 139, 96 * 32 / (120 * 160)),
        ([T.RandomHorizontalFlip()], "keep", 69, 1),
        ([T.Pad(10)], "keep", 69, 2 - 100 * 80 / (80 * 60)),
        ([lambda x: x.effect_spread(9), T.Resize((40, 40))], "square", 40, 1),
        ([T.ToPILImage(), T.Resize((40, 40))], "square", 40, 1),
        ([T.ConvertImageDtype(torch.float32), T.Resize(30)], "keep", 35, 1),
    ],
)
def test_the_plan_of_a_transform(steps, aspect, size, min_crop):
    assert plan(steps, IMAGES) == (aspect, size, pytest.approx(min_crop, abs=0.002))


def test_a_transform_that_gives_no_single_view_has_no_plan():
    assert plan([T.FiveCrop(9)], IMAGES) is None


def test_planning_repeats_and_draws_none_of_the_users_random_numbers():
    def draws(planning):
        pipeline = A.Compose([A.RandomResizedCrop((32, 32))], seed=1)
        transforms = [T.RandomResizedCrop(48), pipeline]
        torch.manual_seed(planning), random.seed(planning), np.random.seed(planning)
        states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]
        chosen = plan(transforms, IMAGES) if planning else None
        assert (torch.get_rng_state().tolist(), random.getstate()) == states[:2]
        np.testing.assert_equal(np.random.get_state()[1:3], states[2])
        return chosen, pipeline(image=np.array(IMAGES[0]))["image"].tobytes()

    (_, unplanned), first, second = map(draws, range(3))
    assert first == second and first[1] == unplanned


@pytest.mark.parametrize(
    ("transform", "options", "problem"),
    [
        (T.RandomCrop((48, 32)), {"aspect": "square"}, "times as long as they are wide"),
        (T.RandomResizedCrop(48, (0.05, 0.2)), {}, "needs a level"),
        (T.Resize(96), {}, "stepped borders"),
    ],
)
def test_the_call_in_the_one_warning_cures_a_poor_fit(tmp_path, transform, options, problem):
    dataset, path = photos(4, (50, 130)), tmp_path / "it's.h5"
    build_cache(dataset, path, **SMALL | options)
    train = SuperpixelDataset(dataset, path, transform=transform)
    with pytest.warns(CacheMissWarning, match=problem) as caught:
        list(train)
    assert len(caught) == 1 and (train.misses > 0) == (problem != "stepped borders")

    cure = re.search(r"build_cache\(.*overwrite=True\)", str(caught[0].message))[0]
    quietly = cure.replace("overwrite", "workers=1, progress=False, overwrite")
    eval(quietly, {"build_cache": build_cache, "dataset": dataset, "transform": transform})
    train = SuperpixelDataset(dataset, path, transform=transform, on_miss="error")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for index in range(100):
            train[index % 4]
    assert (train.hits, train.q_range) == (100, SMALL["q_range"])


def test_a_stretch_that_no_canvas_fits_is_a_miss_even_when_turned(dataset, cache):
    transform = T.Compose([T.Resize((90, 30)), T.RandomRotation((45, 45))])
    with pytest.raises(CacheMissError, match=r"3\.0 times as long.*No canvas fits"):
        SuperpixelDataset(dataset, cache, transform=transform, on_miss="error")[0]
