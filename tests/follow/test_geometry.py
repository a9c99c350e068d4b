"""Maps follow their images, checked on an image whose values are its own coordinates."""

import os
import random
from functools import partial
from operator import methodcaller

import numpy as np
import pytest
import timm.data
import torch
from helpers import seed_everything
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.ndimage import binary_erosion
from timm.data import auto_augment
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from occamix_cache.follow.geometry import Geometry
from occamix_cache.follow.run import follow

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

WIDTH, HEIGHT = 231, 180
CANVAS = 113, 137
YS, XS = np.indices((HEIGHT, WIDTH))
PLANES = np.float32([XS, YS, np.full_like(XS, 255)])  # the third marks real pixels
SMOOTH = {"interpolation": InterpolationMode.BILINEAR}


def source(as_tensor=False, plane=0):
    """Pillow holds floats in one channel only, so the planes go through one at a time."""
    return torch.tensor(PLANES[[plane]]) if as_tensor else Image.fromarray(PLANES[plane])


def errors(planes, geometry):
    """In canvas pixels, from where each real pixel says it was to where its label was read."""
    assert geometry.unsupported is None
    rows, columns = (geometry.look_up(np.uint8(c + 1)) for c in np.indices(CANVAS))
    real = binary_erosion(abs(planes[2] - 255) < 0.01, iterations=2)
    assert rows[real].all()
    assert not rows[binary_erosion(planes[2] < 130, iterations=2)].any()
    dx = columns - 0.5 - (planes[0] + 0.5) * CANVAS[1] / WIDTH
    dy = rows - 0.5 - (planes[1] + 0.5) * CANVAS[0] / HEIGHT
    return np.stack([dx[real], dy[real]], axis=1)


def assert_aligned(found):
    found = np.concatenate(found)
    assert len(found) > 500
    assert np.abs(found).max() <= 1
    assert np.abs(found.mean(axis=0)).max() < 0.1


def check(transform, as_tensor=False, seeds=range(3)):
    found = []
    for seed in seeds:
        planes = []
        for plane in 2, 1, 0:
            seed_everything(seed)
            alone = transform(source(as_tensor, plane))
            planes.insert(0, np.asarray(alone).squeeze())
        after = torch.rand(1), random.random()
        seed_everything(seed)
        view, geometry, _ = follow([transform], source(as_tensor))
        assert type(view) is type(alone) and np.array_equal(view, alone)
        assert (torch.rand(1), random.random()) == after
        found.append(errors(planes, geometry))
    assert_aligned(found)


def steps(T):
    return [
        T.Resize(100),
        T.Resize((300, 77)),
        T.Resize(70, InterpolationMode.NEAREST),
        T.CenterCrop(101),
        T.CenterCrop((203, 100)),
        T.RandomCrop(64, padding=9, fill=128),
        T.RandomCrop(250, pad_if_needed=True),
        T.RandomCrop(64, padding=(3, 30), padding_mode="reflect"),
        T.RandomResizedCrop(97),
        T.RandomHorizontalFlip(0.7),
        T.RandomVerticalFlip(0.7),
        T.Pad(7),
        T.Pad([5]),
        T.Pad((9, -4, 0, 12)),
        *(T.Pad((20, 9, 3, 30), padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
        T.RandomRotation(180),
        T.RandomRotation(50, expand=True, **SMOOTH),
        T.RandomRotation((90, 90), expand=True),
        T.RandomRotation(40, center=(30, 50), **SMOOTH),
        T.RandomRotation(40, expand=True, center=(30, 50), **SMOOTH),
        T.RandomAffine(30, (0.2, 0.2), (0.7, 1.4), (-20, 20, -10, 10), **SMOOTH),
        T.RandomAffine(30, shear=15, center=(0, 0), **SMOOTH),
        T.RandomPerspective(0.5, p=0.9),
        T.RandomApply([T.RandomRotation(20, **SMOOTH), T.CenterCrop(90)], p=0.7),
        T.RandomApply(torch.nn.ModuleList([T.RandomHorizontalFlip(1)]), p=0.7),
        T.RandomChoice([T.RandomVerticalFlip(1), T.Resize(64), T.Pad(5)]),
        T.RandomOrder([T.RandomHorizontalFlip(1), T.Pad((9, 0, 0, 0)), T.Resize((90, 90))]),
        T.Compose([T.Compose([T.Resize((163, 163))]), T.RandomCrop(140)]),
        torch.nn.Sequential(T.RandomHorizontalFlip(), T.CenterCrop(50)),
    ]


ONLY_V2 = [
    v2.RandomZoomOut(side_range=(1, 1.5)),
    v2.ScaleJitter((100, 100), (0.8, 1.2)),
    v2.RandomShortestSize([90, 120]),
    v2.RandomResize(90, 200),
]
TIMM = [
    timm.data.RandomResizedCropAndInterpolation(90, interpolation="random"),
    timm.data.ResizeKeepRatio(120, random_aspect_prob=0.5),
    timm.data.CenterCropOrPad((200, 100), padding_mode="reflect"),
    timm.data.RandomCropOrPad((200, 100)),
    timm.data.transforms.RandomPad((260, 260)),
    timm.data.TrimBorder(9),
]


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(
    "step", steps(v1) + steps(v2) + ONLY_V2 + TIMM, ids=lambda step: type(step).__name__
)
def test_each_step(step, as_tensor):
    check(step, as_tensor)


COMPOSABLE = [
    step
    for T in (v1, v2)
    for step in (
        T.Resize((150, 190)),
        T.RandomResizedCrop(170, (0.5, 1)),
        T.RandomCrop(120, padding=8, pad_if_needed=True),
        T.CenterCrop(131),
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.Pad(11, padding_mode="symmetric"),
        T.RandomRotation(60, expand=True, **SMOOTH),
        T.RandomAffine(20, (0.1, 0.1), (0.9, 1.2), 10, **SMOOTH),
        T.RandomPerspective(0.2),
    )
]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(COMPOSABLE), min_size=2, max_size=4),
    st.booleans(),
    st.integers(0, 999),
)
def test_random_compositions(chosen, as_tensor, seed):
    check(v1.Compose(chosen), as_tensor, [seed, seed + 1])


@pytest.fixture
def no_colour_changes(monkeypatch):
    """Colour operations would overwrite the coordinates."""
    for functional in v1.functional, v2.functional:
        for name in dir(functional):
            if name.startswith("adjust_") or name in (
                "posterize",
                "solarize",
                "autocontrast",
                "equalize",
                "invert",
            ):
                monkeypatch.setattr(functional, name, lambda image, *_, **__: image)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("T", [v1, v2])
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide", "AutoAugment"])
def test_torchvision_policies(no_colour_changes, name, T, as_tensor):
    check(getattr(T, name)(**SMOOTH), as_tensor, range(20))


@pytest.mark.parametrize(
    "name",
    ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY", "TranslateXRel", "TranslateYRel"],
)
def test_timm_operations(name):
    hparams = {
        "img_mean": 0,
        "translate_const": 50,
        "interpolation": Image.Resampling.BILINEAR,
    }
    operation = auto_augment.AugmentOp(name, prob=0.8, magnitude=7, hparams=hparams)
    check(auto_augment.RandAugment([operation], 1))
    check(auto_augment.AutoAugment([[operation]]))


@pytest.mark.parametrize("T", [v1, v2])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_on_one_side_of_an_image_that_is_cut_on_the_other(T, mode, monkeypatch):
    crop = Image.Image._crop  # Pillow 13 refuses the NumPy integers that torchvision gives it
    monkeypatch.setattr(Image.Image, "_crop", lambda x, im, box: crop(x, im, [*map(int, box)]))
    numbers = np.arange(1, 1 + 20 * 128, dtype=np.uint16).reshape(20, 128)
    planes = np.float32(numbers)
    images = [Image.fromarray(planes)] + [torch.tensor(planes)[None]] * (mode != "symmetric")
    for image in images:
        view, geometry, _ = follow([T.Pad([50, -3, -90, 2], padding_mode=mode)], image)
        assert not geometry.unsupported
        assert np.array_equal(geometry.look_up(numbers), np.squeeze(view))


def letterbox(image):
    square = Image.new(image.mode, (250, 240))
    square.paste(image, (7, 31))
    return square


@pytest.mark.parametrize(
    "function",
    [
        *(methodcaller("transpose", method) for method in Image.Transpose),
        methodcaller("rotate", 33, translate=(9, -4), center=(40, 70)),
        methodcaller("crop", (-9.6, 10.4, 150, 200)),
        methodcaller("crop", (-9.5, 10.5, 150, 200)),
        methodcaller("resize", (90, 140), Image.Resampling.BILINEAR, (20.5, 9, 200, 150)),
        methodcaller("transform", (99, 77), Image.Transform.EXTENT, (20, -9, 200, 150), 2),
        partial(ImageOps.fit, size=(100, 140), centering=(0.2, 0.9)),
        partial(ImageOps.pad, size=(200, 200)),
        partial(ImageOps.expand, border=(3, 9, 20, 0)),
        letterbox,
    ],
)
def test_pillows_own_functions(function):
    check(function, seeds=[0])


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize("F", [v1.functional, v2.functional])
def test_functions_that_were_imported_beforehand(F, as_tensor):
    functions = [
        F.hflip,
        partial(F.affine, angle=20, translate=[3, 9], scale=1.1, shear=12, **SMOOTH),
        partial(F.pad, padding=[4, 9], padding_mode="edge"),
        partial(F.rotate, angle=-11, **SMOOTH),
    ]
    check(v1.Compose([v1.Lambda(function) for function in functions]), as_tensor, [0])


@given(st.integers(0, 999))
def test_the_quick_look_up_of_affine_views_equals_the_general_one(seed):
    generator, geometry = np.random.default_rng(seed), Geometry((40, 50))
    for _ in range(2):
        matrix = generator.normal((1, 0, 0, 0, 1, 0), (0.4, 0.4, 9, 0.4, 0.4, 9))
        geometry = geometry.transformed((*matrix, 0, 0), (47, 43))
    general = geometry.transformed((1, 0, 0, 0, 1, 0, 0, 0), geometry.size, "edge")
    labels = np.arange(1, 601, dtype=np.uint16).reshape(20, 30)
    assert (geometry.look_up(labels) == general.look_up(labels)).mean() > 0.995


def test_a_later_change_to_a_step_is_followed():
    transform = v1.Compose([v1.CenterCrop(50)])
    check(transform)
    transform.transforms[0].size = (90, 70)
    transform.transforms.append(v1.RandomHorizontalFlip(1))
    assert follow([transform], source()).geometry.size == (90, 70)
    check(transform)


@pytest.mark.parametrize(
    ("step", "area"),
    [
        (v1.Compose([v1.Resize((256, 256)), v1.RandomCrop(224)]), (224 / 256) ** 2),
        (v1.Compose([v1.Resize((32, 32)), v1.RandomCrop(32, padding=4)]), 1),
        (v1.Compose([v1.Resize((100, 100)), v1.RandomRotation((45, 45), expand=True)]), 2),
        (v1.RandomAffine(0, scale=(2, 2)), 0.25),
    ],
)
def test_the_footprint(step, area):
    assert follow([step], source()).geometry.footprint().area == pytest.approx(area, rel=0.02)


@pytest.mark.parametrize(
    ("step", "area"),
    [
        (A.Resize(77, 100), 1),
        (A.RandomResizedCrop((97, 97), scale=(0.3, 0.3)), 0.3),
        (A.SmallestMaxSize(97, mask_interpolation=1, area_for_downscale="image_mask"), 1),
        (A.RandomCrop(90, 77), 1 / 6),
        (A.OneOf([A.HorizontalFlip(), A.Transpose(), A.RandomRotate90()], p=1), 1),
        (A.PadIfNeeded(360, 231, fill_mask=255), 2),
        (A.Affine(rotate=(-40, 40), scale=2, p=1), 0.25),
        (A.Rotate(30, p=1), 1),
        (A.Sequential([A.VerticalFlip(p=1), A.CenterCrop(90, 77), A.D4()], p=1), 1 / 6),
        (A.RandomCrop(200, 231, pad_if_needed=True), 200 / 180),
        (A.Sequential([A.ElasticTransform(p=1), A.HorizontalFlip(), A.Resize(99, 99)], p=1), 1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_albumentations(step, area):
    pipeline, found = A.Compose([step]), []
    before, image = repr(pipeline), np.dstack(PLANES)
    for seed in range(6):
        pipeline.set_random_seed(seed)
        alone = pipeline(image=image)["image"]
        pipeline.set_random_seed(seed)
        view, geometry, _ = follow([pipeline], image)
        assert np.array_equal(view, alone)
        assert geometry.footprint().area == pytest.approx(area, rel=0.1)
        found.append(errors(view.transpose(2, 0, 1), geometry))
    assert_aligned(found)
    assert repr(pipeline) == before
