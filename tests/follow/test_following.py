"""A view is served only where its geometry was recorded or checked, whatever the steps do."""

import functools
import os
import random
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from helpers import REPOSITORY, photo, seed_everything
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps
from scipy.ndimage import binary_erosion
from torchvision import transforms as T
from torchvision.transforms import _functional_tensor, v2
from torchvision.transforms import functional as TF

from occamix_cache import SuperpixelTransform
from occamix_cache.follow import run
from occamix_cache.follow.run import follow

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

HOME_MADE = runpy.run_path(str(REPOSITORY / "benchmarks/pipelines.py"))["home_made"](48)
SIDE = 64
NUMBERS = np.arange(1, 1 + SIDE * SIDE, dtype=np.uint16).reshape(SIDE, SIDE)


def picture(number=0):
    return photo(number, (SIDE, SIDE))


def is_followed(*steps, image=None):
    return not follow([T.Compose(steps)], image or picture()).geometry.unsupported


@pytest.mark.parametrize("transform", HOME_MADE.values(), ids=HOME_MADE)
def test_home_made_pipelines_are_served_with_nothing_declared(dataset, cache, transform):
    served = SuperpixelTransform(transform, cache)
    for seed in range(100):
        seed_everything(seed)
        alone = transform(dataset[seed % 12][0])
        seed_everything(seed)
        assert torch.equal(served(dataset[seed % 12][0])[0], alone)
    assert served.hit_rate >= 0.99


def through_numpy(function):
    return lambda image: Image.fromarray(np.ascontiguousarray(function(np.array(image))))


def paste_mirror(image):
    image.paste(ImageOps.mirror(image))
    return image


def write_pixels(image):
    pixels, old = image.load(), np.array(image)
    for y, x in np.ndindex(old.shape[:2]):
        pixels[x, y] = tuple(old[y - 2, x])
    return image


def from_bytes(image):
    image.frombytes(np.array(image)[::-1].tobytes())
    return image


def mirror_a_third(array):
    array[:, :21] = array[:, 20::-1].copy()
    return array


def through_alias(tensor):
    array = tensor.numpy()
    array[:] = np.roll(array, 1, 1)
    return tensor


def hooked(step, function):
    step.register_forward_hook(lambda module, inputs, output: function(output))
    return step


def patched(step, function):
    step.transform = lambda image, _: function(image)
    return step


def rarely(step):
    return lambda image: step(image) if random.random() < 0.2 else image


SHIFT = np.float32([[1, 0, 1], [0, 1, 2]])
SLY_ON_PILLOW = [
    through_numpy(np.fliplr),
    through_numpy(np.rot90),
    through_numpy(mirror_a_third),
    through_numpy(lambda x: np.roll(x, 1, 1)),
    through_numpy(lambda x: cv2.warpAffine(x, SHIFT, x.shape[1::-1])),
    lambda x: ImageChops.offset(x, 3, 0),
    lambda x: Image.blend(x, ImageOps.flip(x), 0.9),
    lambda x: x.filter(ImageFilter.Kernel((5, 5), [1] + [0] * 24)),
    paste_mirror,
    write_pixels,
    from_bytes,
    hooked(T.ColorJitter(), TF.vflip),
    patched(v2.ColorJitter(), through_numpy(np.flipud)),
]
SLY_ON_TENSORS = [
    lambda x: x.flip(-1),
    lambda x: x.mT,
    lambda x: x.copy_(x.roll(2, -1)),
    lambda x: TF.hflip(x.permute(1, 2, 0)).permute(2, 0, 1).flip(0),
    through_alias,
    hooked(v2.Identity(), TF.hflip),
    patched(v2.ColorJitter(), TF.vflip),
]
PLAIN = [
    T.RandomHorizontalFlip(),
    v2.RandomVerticalFlip(),
    T.RandomCrop(SIDE, padding=5),
    v2.RandomCrop(SIDE, padding=5, padding_mode="reflect"),
    T.Lambda(TF.hflip),
]


def test_no_pipeline_of_sly_steps_gives_a_misaligned_hit():
    """All of these steps copy pixels, so a right geometry finds each of them in the source."""
    hits = 0
    for seed in range(400):
        random.seed(seed)
        first, second = (
            random.sample([*random.sample(PLAIN, 2), random.choice([rarely(step), step])], 3)
            for step in map(random.choice, (SLY_ON_PILLOW, SLY_ON_TENSORS))
        )
        transform = T.Compose([*first[seed % 2 :], T.PILToTensor(), *second[seed % 3 :]])
        seed_everything(seed)
        alone = transform(picture(seed))
        seed_everything(seed)
        view, geometry, _ = follow([transform], picture(seed))
        assert torch.equal(view, alone)
        if not geometry.unsupported:
            hits += 1
            numbers = geometry.look_up(NUMBERS)
            expected = np.asarray(picture(seed)).reshape(-1, 3)[numbers - 1]
            same = (expected == view.permute(1, 2, 0).numpy()).all(2)
            assert same[binary_erosion(numbers > 0)].all(), seed
    assert 100 < hits < 350


def on_white():
    image = Image.new("RGB", (SIDE, SIDE), "white")
    image.paste(photo(1, (20, 20)), (3, 9))
    return image


def drawing():
    image = Image.new("RGB", (SIDE, SIDE), "white")
    ImageDraw.Draw(image).polygon([(4, 9), (40, 20), (12, 50)], "black")
    return image


@pytest.mark.parametrize("make", [on_white, drawing, lambda: ImageOps.posterize(picture(), 2)])
def test_flat_areas_are_no_evidence(make):
    for step in *SLY_ON_PILLOW[:2], *SLY_ON_PILLOW[3:6]:
        assert not is_followed(step, image=make())
    assert is_followed(T.RandomRotation(9), T.ToTensor(), image=make())


def draw_hole(image):
    image = image.copy()
    ImageDraw.Draw(image).rectangle((9, 20, 40, 44), "grey")
    return image


def add_noise(tensor):
    tensor[:, 9:40, 20:50] = torch.randn(3, 31, 30)
    return tensor


@pytest.mark.parametrize(
    "steps",
    [
        [lambda x: x.thumbnail((40, 40)) or x],
        [draw_hole, T.RandomRotation(20)],
        [T.ToTensor(), add_noise, T.RandomRotation(20)],
        [T.ToTensor(), lambda x: add_noise(x * 2 - 1)],
        [lambda x: (np.float32(x) - (124, 116, 104)) / (58, 57, 56)],
        [lambda x: torch.from_numpy(np.array(x)).permute(2, 0, 1).bfloat16()],
        [T.Grayscale(), T.ToTensor(), lambda x: x.repeat(3, 1, 1)],
        [T.ColorJitter(0.4, 0.4, 0.4, 0.2), T.GaussianBlur(5), T.RandomCrop(40)],
        [T.ToTensor(), T.ColorJitter(0.4, 0.4, 0.4, 0.2), T.GaussianBlur(5), T.ToPILImage()],
        [v2.JPEG(50), v2.RandomChannelPermutation(), v2.RGB(), v2.RandomErasing(1)],
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.GaussianNoise(), v2.ToPureTensor()],
        [lambda x: A.Compose([A.Rotate(p=1), A.CLAHE(p=1)])(image=np.array(x))["image"]],
    ],
)
def test_steps_that_move_nothing_unrecorded_are_followed(steps):
    assert all(is_followed(*steps, image=picture(number)) for number in range(5))


def test_an_erased_area_does_not_hide_a_move_elsewhere():
    def swap_corners(tensor):
        tensor[:, [0, -1], 0] = tensor[:, [-1, 0], 0]
        return tensor

    for erase in add_noise, lambda x: x.index_fill(2, torch.arange(9, 20), 0):
        assert is_followed(T.ToTensor(), erase)
        assert not is_followed(T.ToTensor(), erase, swap_corners)


def test_a_decorated_step_is_followed_for_what_it_does(monkeypatch):
    forward = T.RandomHorizontalFlip.forward
    decorated = functools.wraps(forward)(lambda step, image: TF.vflip(forward(step, image)))
    monkeypatch.setattr(T.RandomHorizontalFlip, "forward", decorated)
    geometry = follow([T.RandomHorizontalFlip(1)], picture()).geometry
    assert np.array_equal(geometry.look_up(NUMBERS), NUMBERS[::-1, ::-1])


def test_a_replaced_kernel_is_a_miss(monkeypatch):
    changed = functools.wraps(_functional_tensor.hflip)(lambda image: image.flip(-2))
    monkeypatch.setattr(_functional_tensor, "hflip", changed)
    assert not is_followed(T.ToTensor(), T.RandomHorizontalFlip(1))


class Turn(A.DualTransform):
    def apply(self, image, **_):
        return cv2.warpAffine(image, cv2.getRotationMatrix2D((32, 32), 10, 1), (SIDE, SIDE))


def upend(image, **_):
    return image[::-1].copy()


def leave(mask, **_):
    return mask


class Upend(A.HorizontalFlip):
    def apply(self, image, **_):
        return image[::-1]


@pytest.mark.parametrize(
    "step",
    [
        Turn(p=1),
        Upend(p=1),
        A.Lambda(image=upend, mask=leave),
        A.SelectiveChannelTransform([A.VerticalFlip(p=1)], channels=[0]),
        A.ZoomBlur(p=1),
        A.MotionBlur(p=1),
        A.GlassBlur(p=1),
    ],
    ids=lambda step: type(step).__name__,
)
def test_steps_of_albumentations_that_move_pixels_unrecorded_are_misses(step):
    assert follow([A.Compose([step])], picture()).geometry.unsupported


def test_an_albumentations_step_can_be_declared():
    step = Upend(p=1)
    pipeline = A.Compose([A.OneOf([step], p=1)])
    assert follow([pipeline], picture(), [Upend]).geometry == ((SIDE, SIDE), (), False, None, None)
    assert pipeline[0][0] is step


def test_only_the_declared_one_of_two_like_functions_is_trusted():
    darken, mirror = through_numpy(lambda x: x // 3), through_numpy(np.fliplr)
    assert not follow([darken], picture(), [darken]).geometry.unsupported
    assert follow([mirror], picture(), [darken]).geometry.unsupported


def test_no_library_is_changed_while_a_transform_runs():
    owners = Image, Image.Image, TF, _functional_tensor, v2.functional, A.BasicTransform
    before, during = [dict(vars(owner)) for owner in owners], []
    assert is_followed(lambda x: during.extend(dict(vars(owner)) for owner in owners) or x)
    assert during == before


def test_the_hook_is_given_back_after_an_error():
    hooks = sys.gettrace(), sys.getprofile()
    with pytest.raises(ValueError, match="crop size"):
        follow([T.RandomCrop(999)], picture())
    assert (sys.gettrace(), sys.getprofile()) == hooks


@pytest.mark.parametrize("taken", [["trace"], ["profile"], ["trace", "profile"]])
def test_a_debugger_and_a_profiler_keep_their_hooks(taken):
    seen, before = [], (sys.gettrace(), sys.getprofile())
    try:
        sys.settrace(None)
        for name in taken:
            getattr(sys, f"set{name}")(lambda frame, *_: seen.append(frame.f_code.co_name))
        geometry = follow([TF.hflip], picture()).geometry
    finally:
        sys.settrace(before[0])
        sys.setprofile(before[1])
    assert "transpose" in seen
    if len(taken) == 2:
        assert "debugger" in geometry.unsupported
    else:
        assert np.array_equal(geometry.look_up(NUMBERS), NUMBERS[:, ::-1])


def test_a_debugger_sees_every_line_that_it_would_alone():
    def flip(image):
        return TF.hflip(image)

    class Flipped:
        def __getitem__(self, index):
            return self.transform(picture())

    def trace(frame, event, _):
        if frame.f_code.co_name in ("flip", "transpose"):
            seen.append((event, frame.f_lineno))
            return trace

    dataset, seen, before = Flipped(), [], sys.gettrace()
    dataset.transform = flip
    sys.settrace(trace)
    try:
        dataset[0]
        alone, seen = seen, []
        run.Follower().read_row(dataset, 0)
    finally:
        sys.settrace(before)
    assert seen == alone and len(seen) > 6


def test_a_watcher_that_fails_gives_a_miss(monkeypatch):
    monkeypatch.setitem(run._WATCHERS, ("PIL.Image", "transpose"), lambda *_: 1 / 0)
    view, geometry, _ = follow([TF.hflip], picture())
    assert view == ImageOps.mirror(picture()) and "ZeroDivisionError" in geometry.unsupported


def test_a_compiled_transform_runs_and_is_checked():
    image = TF.to_tensor(picture())
    for step, is_hit in (v2.RandomHorizontalFlip(1), False), (v2.Normalize([0.5], [0.2]), True):
        view, geometry, _ = follow([torch.compile(step, backend="eager")], image)
        assert torch.equal(view, step(image)) and (not geometry.unsupported) == is_hit


@pytest.mark.parametrize("is_live", [False, True])
def test_a_view_can_still_be_resized_in_place(dataset, cache, is_live):
    served = SuperpixelTransform(T.ToTensor(), None if is_live else cache, q_range=(20, 20))
    assert served(dataset[0][0])[0].resize_(3, 99, 99).shape == (3, 99, 99)


def test_a_transform_can_ask_for_a_smaller_decoding(tmp_path):
    def quickly(image):
        image.draft("RGB", (16, 16))
        return TF.hflip(image)

    picture().save(tmp_path / "a.jpg")
    view, geometry, _ = follow([quickly], Image.open(tmp_path / "a.jpg"))
    assert view == quickly(Image.open(tmp_path / "a.jpg")) and geometry.size == (16, 16)
    assert geometry.footprint().area == 1


def moved(array, generator):
    """Two pixels swapped, or a patch of any size swapped, flipped, rolled or shuffled."""
    side, array = len(array), array.copy()
    size = int(side ** generator.random() + 0.5)
    y, x, v, u = generator.integers(0, side - size + 1, 4)
    patch, other = array[y : y + size, x : x + size], array[v : v + size, u : u + size]
    kind = generator.integers(4) if size > 1 else 0
    if kind == 0:
        patch[:], other[:] = other.copy(), patch.copy()
    elif kind == 3:
        patch[:] = generator.permutation(patch.reshape(size * size, -1)).reshape(patch.shape)
    else:
        patch[:] = patch[:, ::-1].copy() if kind == 1 else np.roll(patch, 1, 0)
    return array


def move_in_place(tensor, move):
    tensor.numpy()[:] = move(tensor.numpy().transpose(1, 2, 0)).transpose(2, 0, 1)
    return tensor


def paste_moved(image, move):
    image.paste(Image.fromarray(move(np.array(image))))
    return image


@pytest.mark.parametrize("side", [32, 224])
def test_no_move_of_any_size_gives_a_misaligned_hit(side):
    """A hit is right only if the move exchanged equal pixels, and so changed nothing."""
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    images = [*(photo(number, (side, side)) for number in range(5)), Image.fromarray(noise)]
    changes = 0
    for seed in range(300):
        image = images[seed % 6]

        def move(array, seed=seed):
            return moved(array, np.random.default_rng(seed))

        steps = [
            [through_numpy(move)],
            [functools.partial(paste_moved, move=move), T.ToTensor()],
            [T.ToTensor(), functools.partial(move_in_place, move=move), T.Normalize(0.5, 0.2)],
            [np.array, move, lambda x: x / 127.5 - 1],
            [T.ToTensor(), lambda x: x * 3 - 1, functools.partial(move_in_place, move=move)],
        ][seed % 5]
        is_changed = not np.array_equal(move(np.array(image)), image)
        changes += is_changed
        assert is_followed(*steps, image=image.copy()) != is_changed, seed
    assert changes > 250


def test_threads_keep_their_own_records():
    barrier = threading.Barrier(2, timeout=30)

    def look_up(flip):
        steps = [lambda x: (barrier.wait(), x)[1], flip, lambda x: (barrier.wait(), x)[1]]
        return follow(steps, picture()).geometry.look_up(NUMBERS)

    with ThreadPoolExecutor(2) as pool:
        across, down = pool.map(look_up, [TF.hflip, TF.vflip])
    assert np.array_equal(across, NUMBERS[:, ::-1]) and np.array_equal(down, NUMBERS[::-1])
