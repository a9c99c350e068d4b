import copy
import os
import pickle
import random
import shutil
import sys
import warnings

import numpy as np
import pytest
import timm.data
import torch
from helpers import SMALL, damage, make_cifar, photo, photos, run, seed_everything
from PIL import Image, ImageOps
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    random_split,
)
from torchvision import transforms as T
from torchvision.datasets import CIFAR100, ImageFolder
from torchvision.transforms import v2

from occamix_cache import (
    Batch,
    CacheMissError,
    CacheMissWarning,
    OcCaMixError,
    SuperpixelCache,
    SuperpixelDataset,
    SuperpixelTransform,
    build_cache,
    collate,
    open_dataset,
    slic,
)
from occamix_cache.segment.levels import canvas_q

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

NORMALISE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CROP = T.Compose([T.RandomResizedCrop(32, (0.6, 1)), T.RandomHorizontalFlip(), T.ToTensor()])


def test_a_whole_view_gets_the_stored_map(dataset, cache):
    wrapped = SuperpixelDataset(dataset, cache.path, transform=T.RandomHorizontalFlip(1))
    for index, sample in enumerate(wrapped):
        assert np.array_equal(sample.superpixels, cache.labels(index, sample.q)[:, ::-1])
        assert (sample.target, sample.superpixels.dtype) == (index % 3, torch.int16)
    assert (wrapped.hits, wrapped.hit_rate) == (12, 1)


def test_a_crop_gets_a_finer_level(dataset, cache):
    sample = SuperpixelDataset(dataset, cache, transform=T.CenterCrop(32), q_range=(25, 25))[3]
    finer = canvas_q(25, 0.25)
    assert 70 < finer <= 100
    assert np.array_equal(sample.superpixels, cache.labels(3, finer)[16:48, 16:48])


def test_q_is_uniform_and_inclusive(dataset, cache):
    wrapped = SuperpixelDataset(dataset, cache, q_range=(20, 23))
    values, counts = np.unique([wrapped[0].q for _ in range(800)], return_counts=True)
    assert values.tolist() == [20, 21, 22, 23] and counts.min() > 160


PIPELINES = {
    "v1": T.Compose(
        [
            T.RandomResizedCrop(48),
            T.RandAugment(),
            T.ColorJitter(0.4),
            T.ToTensor(),
            NORMALISE,
            T.RandomErasing(),
        ]
    ),
    "v2": v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(48),
            v2.TrivialAugmentWide(),
            v2.RandomPhotometricDistort(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    ),
    "auto": T.Compose(
        [T.RandomCrop(64, padding=8), T.AutoAugment(), T.RandomGrayscale(), T.PILToTensor()]
    ),
    "turn": T.Compose([T.RandomRotation(45, expand=True), T.Resize((48, 48)), T.ToTensor()]),
    "slant": T.Compose(
        [T.RandomAffine(15, scale=(0.75, 1.3)), T.RandomPerspective(0.3), T.ToTensor()]
    ),
    "timm": timm.data.create_transform(48, is_training=True),
    "timm-rand": timm.data.create_transform(
        48, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5
    ),
    "timm-noise": timm.data.create_transform(48, is_training=True, re_prob=1, re_mode="pixel"),
    "timm-auto": timm.data.create_transform(
        48, is_training=True, auto_augment="original", train_crop_mode="rkrr"
    ),
    "timm-eval": timm.data.create_transform(48),
}


@pytest.mark.parametrize("transform", PIPELINES.values(), ids=PIPELINES)
def test_real_pipelines_give_their_own_image_and_are_served(dataset, cache, transform):
    wrapped = SuperpixelDataset(dataset, cache, transform=transform)
    for seed in range(100):
        seed_everything(seed)
        alone = transform(dataset[seed % 12][0])
        seed_everything(seed)
        assert torch.equal(wrapped[seed % 12].image, alone)
    assert wrapped.hit_rate >= 0.99


def test_live_segmentation_is_slic_of_the_view_before_normalisation(dataset):
    crop = T.RandomCrop(64, padding=4, padding_mode="reflect")
    wrapped = SuperpixelDataset(
        dataset, None, transform=T.Compose([crop, T.ToTensor(), NORMALISE]), q_range=(15, 40)
    )
    seed_everything(1)
    view = np.asarray(crop(dataset[2][0]))
    seed_everything(1)
    sample = wrapped[2]
    assert np.array_equal(sample.superpixels, slic(view, [sample.q])[0])


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_any_numeric_view_is_segmented_live(dataset, dtype):
    grey = np.asarray(ImageOps.autocontrast(dataset[0][0].convert("L")))
    narrow = grey.astype(dtype) + 30_000
    if dtype is np.float32:
        narrow /= 65_535
        narrow[np.unravel_index(grey.argmin(), grey.shape)] = np.nan
        narrow[0, 0], grey = 30_000 / 65_535, np.where(np.indices(grey.shape).any(0), grey, 0)
    for view in narrow, torch.from_numpy(narrow)[None]:
        _, superpixels, _ = SuperpixelTransform(None, None, q_range=(20, 20))(view)
        assert np.array_equal(superpixels, slic(np.dstack([grey] * 3), [20])[0])


def test_padding_is_labelled_alike_with_and_without_a_cache(dataset, cache):
    transform = T.Compose([T.RandomRotation((30, 30)), T.Pad(3, fill=128), T.ToTensor()])
    cached, live = (
        SuperpixelDataset(dataset, source, transform=transform, q_range=(20, 20))[0].superpixels
        for source in (cache, None)
    )
    assert torch.equal(cached == 0, live == 0) and 0.2 < (live == 0).float().mean() < 0.4


def mirror(image):
    return Image.fromarray(np.fliplr(image))


def darken(image):
    return Image.fromarray(np.uint8(np.float32(image) ** 2 / 255))


class Mirror(T.ColorJitter):
    def forward(self, image):
        return mirror(image)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (T.Lambda(mirror), r"Lambda\(mirror\)"),
        (Mirror(), "Mirror"),
        (T.AugMix(), "AugMix"),
        (v2.ElasticTransform(), "Elastic"),
    ],
)
def test_an_unknown_step_is_segmented_live_and_named_once(dataset, cache, step, name):
    wrapped = SuperpixelDataset(dataset, cache, transform=T.Compose([step]))
    with pytest.warns(CacheMissWarning, match=f"{name}.*colour_only") as caught:
        samples = [wrapped[index] for index in range(3)]
    assert (len(caught), wrapped.hit_rate) == (1, 0)
    for sample in samples:
        assert np.array_equal(sample.superpixels, slic(np.asarray(sample.image), [sample.q])[0])


def test_a_step_can_be_declared_colour_only(dataset, cache):
    step = T.Lambda(darken)
    for declared in step, T.Lambda, darken:
        wrapped = SuperpixelDataset(
            dataset, cache, transform=step, colour_only=[declared], on_miss="error"
        )
        sample = pickle.loads(pickle.dumps(wrapped))[0]
        assert np.array_equal(sample.superpixels, cache.labels(0, sample.q))
    nested = T.Compose((T.RandomApply([darken], p=1), T.RandomHorizontalFlip(1)))
    wrapped = SuperpixelDataset(dataset, cache, transform=nested, colour_only=[darken])
    sample = wrapped[0]
    assert np.array_equal(sample.superpixels, cache.labels(0, sample.q)[:, ::-1])
    assert nested.transforms[0].transforms == [darken]

    lying = T.Compose([T.Lambda(lambda image: image.crop((0, 0, 9, 9))), T.Resize(64)])
    with pytest.raises(CacheMissError, match=r"changes the image's size(?!.*colour_only)"):
        SuperpixelDataset(dataset, cache, transform=lying, colour_only=[T.Lambda], on_miss="error")[
            0
        ]


def test_a_changed_image_never_gets_its_old_map(dataset, cache):
    changed = [dataset[0], (ImageOps.flip(dataset[1][0]), 1)]
    wrapped = SuperpixelDataset(changed, cache, transform=T.Pad(8, fill=128))
    with pytest.warns(CacheMissWarning, match="not in photos.h5"):
        sample = wrapped[1]
    assert np.array_equal(
        sample.superpixels[8:-8, 8:-8], slic(np.asarray(sample.image), [sample.q])[0, 8:-8, 8:-8]
    )
    assert not sample.superpixels[:8].any()
    with pytest.raises(CacheMissError):
        SuperpixelDataset(changed, cache, on_miss="error")[1]


def test_levels_out_of_range_and_damaged_maps_are_misses(built, folder):
    photographs = open_dataset("folder", folder)
    with pytest.raises(CacheMissError, match="needs a level"):
        SuperpixelDataset(photographs, built, transform=T.CenterCrop(10), on_miss="error")[0]
    damage(built, 1)
    with pytest.warns(CacheMissWarning, match="damaged"):
        sample = SuperpixelDataset(photographs, built, transform=T.Resize(48))[1]
    assert np.array_equal(sample.superpixels, slic(np.asarray(sample.image), [sample.q])[0])


def test_mistakes_are_refused_at_construction(dataset, cache):
    with pytest.raises(OcCaMixError, match=r"other images.*another split"):
        SuperpixelDataset(photos(5, start=100), cache)
    with pytest.raises(OcCaMixError, match=r"they change.*`transform` attribute"):
        SuperpixelDataset(Homemade(None, lambda _, x: np.roll(x, random.randint(1, 60), 0)), cache)
    with pytest.raises(OcCaMixError, match="written in Python"):
        SuperpixelDataset(dataset, cache, colour_only=[np.sqrt])
    with pytest.raises(OcCaMixError, match=r"open_dataset\('shards', 'a.tar'\)"):
        SuperpixelDataset("a.tar", cache)
    with pytest.raises(OcCaMixError, match="q_range"):
        SuperpixelDataset(dataset, None)
    with pytest.raises(OcCaMixError, match="Compose"):
        SuperpixelDataset(dataset, cache, transform=[T.ToTensor()])
    with pytest.raises(OcCaMixError, match="one size"):
        collate(
            [SuperpixelDataset(dataset, cache, transform=T.Resize(side))[0] for side in (32, 48)]
        )


def test_nested_datasets_keep_each_parts_own_transform(built, folder):
    small, large = (
        ImageFolder(folder, T.Resize((side, side)), lambda y: y + 10) for side in (32, 48)
    )
    first, _ = random_split(small, [4, 5])
    nested = Subset(ConcatDataset([first, large]), [0, 12, 3, 4])
    wrapped = SuperpixelDataset(nested, built, on_miss="error")
    assert [wrapped[index][:2] for index in range(4)] == [nested[index] for index in range(4)]
    assert [len(sample.superpixels) for sample in wrapped] == [32, 48, 32, 48]
    assert nested.dataset.datasets[1] is large and isinstance(large.transform, T.Resize)


def test_a_second_transform_runs_after_the_datasets_own(built, folder):
    pad = T.Pad(2)
    theirs = ImageFolder(folder, pad)
    assert SuperpixelDataset(theirs, built, transform=pad)[0].superpixels.shape == (64, 84)
    assert SuperpixelDataset(theirs, built, transform=T.Pad(1))[0].superpixels.shape == (66, 86)


def test_torchvisions_cifar_is_served_by_a_cache_of_ours(tmp_path, monkeypatch):
    make_cifar(tmp_path / "cifar-100-python")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    path = build_cache(open_dataset("cifar100", tmp_path), tmp_path / "c.h5", workers=1)
    transform = T.Compose([T.RandomCrop(32, padding=4), T.ToTensor()])
    wrapped = SuperpixelDataset(CIFAR100(tmp_path, transform=transform), path)
    assert len(list(wrapped)) == wrapped.hits == 6


@pytest.mark.parametrize(
    ("convert", "transform"),
    [
        (np.array, T.Compose([T.ToTensor(), T.RandomVerticalFlip(1)])),
        (T.PILToTensor(), v2.RandomVerticalFlip(1)),
    ],
)
def test_arrays_and_tensors(dataset, cache, convert, transform):
    sample = SuperpixelDataset([(convert(x), y) for x, y in dataset], cache, transform=transform)[4]
    assert np.array_equal(sample.superpixels, cache.labels(4, sample.q)[::-1])


def test_hugging_face_datasets(dataset, cache, tmp_path):
    import datasets

    rows = datasets.Dataset.from_dict(
        {"img": [x for x, _ in dataset], "fine_label": [y for _, y in dataset], "id": range(12)}
    )
    for form in rows, rows.with_format("torch"):
        wrapped = SuperpixelDataset(form, cache, transform=T.CenterCrop(48), on_miss="error")
        assert collate([wrapped[1], wrapped[2]]).targets.tolist() == [1, 2]
    assert (
        SuperpixelCache(build_cache(rows, tmp_path / "c.h5", **SMALL)).targets.tolist()
        == [0, 1, 2] * 4
    )
    theirs = rows.with_transform(lambda b: b | {"pixel_values": [*map(CROP, b["img"])]})
    with pytest.raises(OcCaMixError, match=r"columns=\('pixel_values', 'fine_label'\)"):
        SuperpixelDataset(theirs, cache)
    wrapped = SuperpixelDataset(theirs, cache, columns=("pixel_values", "fine_label"))
    assert (wrapped[1].image.shape, wrapped.hits) == ((3, 32, 32), 1)
    named = rows.cast_column("fine_label", datasets.ClassLabel(names=["a", "b", "c"]))
    assert SuperpixelDataset(named.remove_columns("id"), cache).classes == ["a", "b", "c"]
    with pytest.raises(OcCaMixError, match="Choose one"):
        SuperpixelDataset(datasets.DatasetDict(train=rows), cache)


class Homemade(Dataset):
    def __init__(self, transform, call):
        self.transform, self.call = transform, call

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.call(self.transform, np.array(photo(index, (64, 64)))), index


def test_albumentations_inside_a_dataset(cache):
    pipeline = A.Compose([A.HorizontalFlip(p=1), A.ColorJitter(), A.Normalize(), A.ToTensorV2()])
    sample = SuperpixelDataset(Homemade(pipeline, lambda t, x: t(image=x)["image"]), cache)[2]
    assert sample.image.shape == (3, 64, 64)
    assert np.array_equal(sample.superpixels, cache.labels(2, sample.q)[:, ::-1])


def test_a_transform_changed_after_wrapping_takes_effect(built, folder):
    theirs = ImageFolder(folder, T.Resize((32, 32)))
    train, other = (SuperpixelDataset(Subset(theirs, [0, 1]), built) for _ in range(2))
    given_twice = SuperpixelDataset(theirs, built, transform=theirs.transform)
    train.transform = T.Resize((48, 48))
    assert train[0].image == train.transform(theirs.loader(theirs.samples[0][0]))
    assert other[0].image.size == (32, 32) and other.transform is theirs.transform
    theirs.transform = T.Resize((40, 40))
    assert other[0].image == given_twice[0].image == theirs[0][0]


def test_a_transform_attribute_that_the_dataset_never_runs_is_still_run(dataset, cache):
    subset = Subset(dataset, [0])
    subset.transform = T.Resize(48)
    assert SuperpixelDataset(subset, cache, transform=subset.transform)[0].image.size == (48, 48)


def test_the_datasets_attributes_are_passed_on(built, folder):
    theirs = ImageFolder(folder, T.Resize(48))
    wrapped = SuperpixelDataset(theirs, built)
    assert (wrapped.targets, wrapped.class_to_idx) == (theirs.targets, theirs.class_to_idx)
    wrapped.target_transform, wrapped.q_range = float, (17, 17)
    assert (type(wrapped[0].target), wrapped[0].q) == (float, 17)
    assert not hasattr(SuperpixelDataset(Subset(theirs, [0]), built), "__getitems__")


def test_a_superpixel_transform_pickles_and_gives_the_datasets_sample(dataset, cache):
    served = pickle.loads(pickle.dumps(SuperpixelTransform(CROP, cache)))
    seed_everything(3)
    view, superpixels, q = served(dataset[5][0])
    seed_everything(3)
    sample = SuperpixelDataset(dataset, cache, transform=CROP)[5]
    assert torch.equal(view, sample.image) and torch.equal(superpixels, sample.superpixels)
    assert (q, served.hits, served.misses) == (sample.q, 1, 0)
    with pytest.raises(OcCaMixError, match=r"one image.*tuple"):
        SuperpixelTransform(T.FiveCrop(9), cache)(dataset[0][0])


def test_work_after_the_transform_is_kept_and_checked(cache):
    scaled = SuperpixelDataset(Homemade(T.ToTensor(), lambda t, x: t(x) * 2 - 1), cache)
    assert torch.equal(scaled[1].image, scaled.dataset[1][0]) and scaled.hits == 1
    flipped = SuperpixelDataset(Homemade(T.ToTensor(), lambda t, x: t(x).flip(2)), cache)
    with pytest.warns(CacheMissWarning, match="the dataset's own code"):
        assert torch.equal(flipped[1].image, flipped.dataset[1][0])


def test_views_are_counted_after_the_sharing_strategy_changes(dataset):
    wrapped = SuperpixelDataset(dataset, None, q_range=(9, 9))
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy("file_system")
    try:
        list(
            DataLoader(wrapped, 12, num_workers=1, collate_fn=len, multiprocessing_context="spawn")
        )
    finally:
        torch.multiprocessing.set_sharing_strategy(before)
    wrapped[1]
    assert wrapped.misses == 13


def epochs(wrapped, count=2, **options):
    torch.manual_seed(0)
    loader = DataLoader(wrapped, batch_size=3, num_workers=2, collate_fn=collate, **options)
    return [Batch(*map(torch.cat, zip(*loader, strict=True))) for _ in range(count)]


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_workers_keep_the_file_that_the_run_opened(dataset, cache, tmp_path, context):
    wrapped = SuperpixelDataset(dataset, shutil.copy(cache.path, tmp_path), transform=CROP)
    (expected,) = epochs(SuperpixelDataset(dataset, cache, transform=CROP), 1)
    build_cache(photos(3, start=90), wrapped.cache.path, overwrite=True, **SMALL)
    (found,) = epochs(wrapped, 1, multiprocessing_context=context)
    assert all(map(torch.equal, found, expected))
    assert (wrapped.hits, wrapped.misses) == (12, 0)


@pytest.mark.parametrize("persistent", [False, True])
def test_draws_differ_by_worker_and_epoch_and_repeat_under_one_seed(dataset, cache, persistent):
    wrapped = SuperpixelDataset(dataset, cache)
    first, second = epochs(wrapped, persistent_workers=persistent)
    assert not torch.equal(first.q, second.q)
    assert not torch.equal(first.q[:3], first.q[3:6])
    assert torch.equal(second.q, epochs(wrapped, persistent_workers=persistent)[1].q)


def test_samplers_pinning_default_collation_and_copies(dataset, cache):
    wrapped = copy.deepcopy(SuperpixelDataset(dataset, cache, transform=CROP))
    sampler = DistributedSampler(wrapped, 2, 1, shuffle=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that there is no accelerator to pin for
        (batch,) = epochs(wrapped, 1, sampler=sampler, pin_memory=True)
    assert batch.targets.tolist() == [1, 0, 2, 1, 0, 2] and wrapped.hits == 6
    assert all(part.is_meta for part in batch.to("meta", non_blocking=True))
    images, targets, superpixels, q = next(iter(DataLoader(wrapped, batch_size=4)))
    assert (images.shape, targets.shape, superpixels.shape, q.shape) == (
        (4, 3, 32, 32),
        (4,),
        (4, 32, 32),
        (4,),
    )


def test_a_miss_warns_once_across_workers_and_epochs(built, folder):
    script = f"""
from torch.utils.data import DataLoader
from occamix_cache import SuperpixelDataset, collate, open_dataset
photos = open_dataset("folder", {str(folder)!r})
wrapped = SuperpixelDataset(photos, {str(built)!r}, transform=lambda x: x.effect_spread(9))
for _ in range(3):
    list(DataLoader(wrapped, num_workers=2, collate_fn=collate))
print("misses:", wrapped.misses)
"""
    output = run(sys.executable, "-c", script)
    assert output.count("CacheMissWarning") == 1 and "misses: 27" in output
