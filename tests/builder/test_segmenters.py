"""Caches from other segmenters, ready-made masks and attention: built, updated and served."""

import os
import sys
import warnings
from functools import partial

import h5py
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, command, damage, photo, photos, save, tiny_network
from PIL import Image
from torchvision import transforms as T

from occamix_cache import (
    CacheMissError,
    CacheMissWarning,
    ModelAttention,
    OcCaMix,
    OcCaMixError,
    SuperpixelCache,
    SuperpixelDataset,
    SuperpixelTransform,
    build_cache,
    cache_info,
    collate,
    export_maps,
    format_info,
    open_dataset,
    slic,
    verify_cache,
)
from occamix_cache.builder.attention import AttentionGrid
from occamix_cache.builder.sam import paint
from occamix_cache.labels import FIRST_RANKED, served_numbers
from occamix_cache.pixels import to_canvas
from occamix_cache.segmenters.classic import CLASSIC
from occamix_cache.segmenters.function import checked_labels
from occamix_cache.store.format import attention_on
from occamix_cache.store.reader import CacheReader

QUIET = {"workers": 1, "progress": False}


def stripes(pixels, q, per=1):
    """`q // per` upright stripes, numbered from 0."""
    height, width, _ = pixels.shape
    return np.tile(np.arange(width) * (q // per) // width, (height, 1))


def bright(pixels):
    return (pixels[..., 0] > 100).astype(int)


def rightwards(images):
    assert images.shape[1:] == (3, 224, 224) and 0 <= images.min() < images.max() <= 1
    return torch.arange(8.0).expand(len(images), 8, 8)


def leftwards(images):
    return -rightwards(images)


def same_partition(first, second):
    pairs = np.unique(np.stack([np.ravel(first), np.ravel(second)]), axis=1).shape[1]
    return pairs == len(np.unique(first)) == len(np.unique(second))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "c.h5"


def test_a_functions_maps_are_stored_and_named(path):
    options = {"segmenter": stripes, "attention": rightwards, "q_values": [4, 20]}
    cache = SuperpixelCache(build_cache(photos(3), path, **options | QUIET))
    assert cache.segmenter.endswith(":stripes") and cache.attention_source.endswith(":rightwards")
    assert np.array_equal(cache.labels(1, 4), stripes(np.zeros((60, 80, 3)), 4) + 1)
    assert cache.counts.tolist() == [[4, 20]] * 3 and verify_cache(cache, photos(3)).covered == 3
    assert not cache_info(cache)["collapsed"] and ":stripes" in format_info(cache_info(cache))


def test_a_dask_cluster_runs_a_function_and_a_model(path, tmp_path):
    from distributed import LocalCluster

    options = {"segmenter": stripes, "attention": tiny_network(), "q_values": [4], **QUIET}
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(
        n_workers=1, threads_per_worker=3, processes=False, protocol="tcp", **local
    ) as cluster:
        build_cache(photos(9), path, scheduler=cluster.scheduler_address, **options)
    here = build_cache(photos(9), tmp_path / "here.h5", **options)
    assert path.read_bytes() == here.path.read_bytes()


def test_a_function_without_q_has_one_level_and_a_background(path, tmp_path):
    cache = SuperpixelCache(build_cache(photos(2), path, segmenter=bright, **QUIET))
    expected = bright(np.asarray(photo(1)))
    assert cache.counts.shape == (2, 1) and np.array_equal(cache.labels(1), expected)
    assert np.array_equal(SuperpixelTransform(None, cache)(photo(1))[1], expected)
    export_maps(cache, tmp_path / "maps")
    assert np.array_equal(Image.open(tmp_path / "maps/1.png"), expected)


def test_a_functions_values_are_numbered_from_1_unless_they_are_background():
    for given, stored in ([0, 7, 2**40], [1, 2, 3]), ([-1, 0, 1], [0, 1, 2]), ([False], [0]):
        assert checked_labels(torch.tensor([given]), (1, len(given))).tolist() == [stored]


def test_views_get_levels_by_their_counts(path):
    build_cache(photos(1), path, segmenter=partial(stripes, per=4), q_values=[20, 40, 160], **QUIET)
    for q, count in (1, 5), (9, 10), (40, 40), (900, 40):
        served = SuperpixelTransform(None, path, q_range=(q, q), on_miss="error")(photo(0))[1]
        assert served.max() == count


@pytest.mark.parametrize("name", CLASSIC)
def test_a_classic_segmenter_follows_q_and_segments_its_own_misses(name, path):
    images = [photo(number, (96, 72)) for number in range(4)]
    cache = SuperpixelCache(build_cache(images, path, segmenter=name, q_values=[20, 80], **QUIET))
    assert np.allclose(np.log(cache.counts.mean(0) / (20, 80)), 0, atol=0.5)
    assert same_partition(cache.labels(0, 20), CLASSIC[name](np.array(images[0]), 20))
    with pytest.warns(CacheMissWarning):
        live = SuperpixelTransform(None, cache, q_range=(20, 20))(photo(9))[1]
    assert live.min() == 1 and same_partition(live, CLASSIC[name](np.array(photo(9)), 20))

    report = build_cache([*images, photo(5, (300, 1)), photo(6, (2, 2))], path, **QUIET)
    assert (report.segmented, report.settings.segmenter) == (2, name)
    assert SuperpixelCache(path).counts.min() > 0


def test_nothing_that_a_cache_names_is_imported_or_replaced_by_slic(folder, path, tmp_path):
    (tmp_path / "own_module.py").write_text("def halves(pixels): return pixels[..., 0] // 128")
    options = "--dataset=folder", "--root", folder, "--output", path, "--workers=2"
    assert "own_module:halves" in command(
        "build", *options, "--segmenter=own_module:halves", cwd=tmp_path
    )
    with pytest.raises(CacheMissError, match=r"not in c\.h5.*own_module:halves"):
        SuperpixelTransform(None, path)(photo(70))
    with pytest.raises(OcCaMixError, match=r"own_module:halves\. Give segmenter= again"):
        build_cache(open_dataset("folder", folder), path, **QUIET)
    with pytest.raises(OcCaMixError, match="segmenter own_module:halves and not slic"):
        build_cache(open_dataset("folder", folder), path, segmenter="slic", **QUIET)
    assert "own_module" not in sys.modules


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"segmenter": lambda p, q: stripes(p, q)}, {"segmenter": lambda p, q: stripes(p, q, 2)}),
        ({"attention": lambda x: rightwards(x)}, {"attention": lambda x: leftwards(x)}),
    ],
)
def test_a_changed_function_of_the_same_name_is_noticed(before, after, path, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("occamix_cache.builder.build.assemble", lambda *_: 1 / 0)
        build_cache(photos(3), path, **SMALL | before)
    with pytest.raises(OcCaMixError, match=r"no longer gives.*c\.h5\.parts"):
        build_cache(photos(3), path, **SMALL | after)
    assert build_cache(photos(3), path, overwrite=True, **SMALL | after).segmented == 3
    with pytest.raises(OcCaMixError, match="no longer gives"):
        build_cache(photos(4), path, **SMALL | before)
    assert build_cache(photos(4), path, **SMALL | after).segmented == 1
    clean = build_cache(photos(4), tmp_path / "clean.h5", **SMALL | after)
    assert path.read_bytes() == clean.path.read_bytes()


def test_a_random_segmenter_can_be_resumed_after_it_fails(path):
    def scatter(pixels):
        if fails and np.array_equal(pixels, photo(2)):
            raise KeyError("oops")
        return np.random.randint(0, 5, pixels.shape[:2])

    fails = True
    with pytest.raises(OcCaMixError, match=r"scatter failed on image 2: KeyError\('oops'\)"):
        build_cache(photos(4), path, segmenter=scatter, **QUIET)
    fails = False
    assert build_cache(photos(4), path, segmenter=scatter, **QUIET).segmented == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segmenter": "slick"}, "slic, felzenszwalb"),
        ({"segmenter": "no_such_module:f"}, "importing it raised"),
        ({"segmenter": 3}, "a name or a function"),
        ({"segmenter": lambda p: p}, r"shape \(60, 80\), but found uint8 of shape \(60, 80, 3\)"),
        ({"segmenter": lambda p: p[..., 0] / 2}, "integer labels"),
        ({"segmenter": lambda p: None}, "found NoneType"),
        (
            {"segmenter": lambda p: np.arange(p.size // 3).reshape(p.shape[:2]), "size": 200},
            "16,383",
        ),
        ({"segmenter": bright, "levels": 3}, "one level. Leave out levels="),
        ({"segmenter": "watershed", "compactness": 3}, "not SLIC"),
        ({"segmenter": "slic", "masks": "."}, "not both"),
        ({"masks": "no/such/folder"}, "no folder at"),
        ({"attention": lambda x: x}, r"\(B, h, w\).*Tensor\(1, 3, 224, 224\)"),
        ({"attention": lambda x: x[:, 0] * torch.nan}, "NaN"),
        ({"attention": "resnet1818"}, "resnet1818"),
    ],
)
def test_refusals_leave_nothing_behind(options, message, path):
    with pytest.raises(OcCaMixError, match=message):
        build_cache(photos(2), path, **options | QUIET)
    assert not os.listdir(path.parent)


def test_masks_are_the_inverse_of_export(folder, path, tmp_path):
    save(photo(40), folder / "class0/0000.jpg")  # its mask's name collides
    dataset = open_dataset("folder", folder)
    first = SuperpixelCache(
        build_cache(dataset, tmp_path / "a.h5", q_values=[300], size=48, **QUIET)
    )
    export_maps(first, tmp_path / "maps", q=300)
    second = SuperpixelCache(build_cache(dataset, path, masks=tmp_path / "maps", size=48, **QUIET))
    assert (second.segmenter, second.counts.tolist()) == ("masks", first.counts.tolist())
    assert all(np.array_equal(second.labels(row), first.labels(row, 300)) for row in range(10))


@pytest.mark.parametrize(
    ("function", "levels"),
    [
        (lambda pixels, threshold=128: pixels[..., 0] > threshold, 1),
        (lambda pixels, q=128: pixels[..., 0] > q, 2),
        (lambda pixels, count: pixels[..., 0] > count, 2),
    ],
)
def test_an_optional_parameter_is_given_q_only_by_name(path, function, levels):
    options = {**QUIET, "q_values": (9, 30)} if levels > 1 else QUIET
    cache = SuperpixelCache(build_cache(photos(1), path, segmenter=function, **options))
    assert cache.counts.shape == (1, levels)


def test_every_kind_of_png_gives_its_values(path, tmp_path):
    values = np.zeros((60, 80), np.uint8)
    values[10:30], values[40:, 50:] = 7, 255
    grey, palette = Image.fromarray(values), Image.fromarray(values)
    palette.putpalette(list(np.random.default_rng(0).integers(0, 256, 768)))
    numbers = np.searchsorted([0, 7, 255], values)
    kinds = [
        *((grey.convert(mode), values) for mode in ("L", "LA", "RGB", "RGBA")),
        (palette, values * (values != 255)),  # void
        (Image.fromarray(values // 255 * 255).convert("P"), values // 255 * 255),
        (Image.fromarray(values > 0), values > 0),
        (Image.fromarray(values.astype(np.uint16) * 9), values.astype(int) * 9),
        (Image.fromarray(values.astype(np.uint16) * 257), numbers),
        (Image.fromarray(np.dstack([values, 0 * values, values // 2])), numbers),
    ]
    for row, (mask, _) in enumerate(kinds):
        save(mask, tmp_path / f"masks/{row}.png")
    images = photos(1) * len(kinds)  # one image may have several masks
    cache = SuperpixelCache(build_cache(images, path, masks=tmp_path / "masks", **QUIET))
    for row, (_, expected) in enumerate(kinds):
        assert np.array_equal(cache.labels(row), expected)
        assert cache.counts[row, 0] == len(np.unique(expected)) - 1
        assert np.array_equal(CacheReader(path).read(row, 0, narrow=True), expected)


def test_bad_masks_are_named_and_edited_ones_are_read_again(path, tmp_path):
    masks = tmp_path / "masks"
    build = partial(build_cache, photos(3), path, masks=masks, **QUIET)
    for row in range(2):
        save(Image.new("L", (80, 60), 1), masks / f"{row}.png")
    with pytest.raises(OcCaMixError, match=r"2\.png, but found no such file"):
        build()
    save(Image.new("L", (60, 80), 1), masks / "2.png")
    with pytest.raises(OcCaMixError, match=r"2\.png to be 80x60.*found 60x80"):
        build()
    save(Image.new("L", (80, 60), 1), masks / "2.png", format="JPEG")
    with pytest.raises(OcCaMixError, match="not a sound PNG"):
        build()
    save(Image.new("L", (80, 60), 1), masks / "2.png")
    assert build().segmented == 1 and build().up_to_date

    save(Image.new("L", (80, 60), 5), masks / "1.png")
    report = build()
    assert (report.segmented, report.images, SuperpixelCache(path).labels(1).max()) == (1, 3, 5)
    (masks / "0.png").unlink()
    assert len(build(skip_unreadable=True).skipped) == 1 and len(SuperpixelCache(path)) == 3


def assert_ranked_by_column(labels, sign):
    """Within a segment's width, as the means are of whole segments and of a coarse grid."""
    numbers = labels[labels > 0].unique()
    columns = [float((labels == number).nonzero()[:, 1].float().mean()) for number in numbers]
    assert labels.dtype == torch.int16 and numbers.min() >= FIRST_RANKED
    assert sign * np.corrcoef(numbers, columns)[0, 1] > 0.95


def test_served_labels_rise_with_attention_through_the_views_geometry(path):
    options = {"q_values": [30], **QUIET}
    cache = SuperpixelCache(build_cache(photos(2), path, attention=rightwards, **options))
    assert same_partition(cache.labels(1, 30), slic(photo(1), 30))
    with h5py.File(path) as file:
        assert np.array_equal(file["attention"][1], cache.attention(1))
    assert cache.attention(1)[5, [0, -1]].tolist() == [0, 255]
    assert_ranked_by_column(SuperpixelTransform(None, cache)(photo(1))[1], 1)

    flip = T.Compose([T.RandomHorizontalFlip(1), T.Pad(3)])
    served = SuperpixelTransform(flip, cache, on_miss="error")(photo(1))[1]
    damage(path, 1)
    with pytest.warns(CacheMissWarning, match="damaged"):
        live = SuperpixelTransform(flip, path)(photo(1))[1]
    for labels in served, live:
        assert_ranked_by_column(labels, -1)
        assert not labels[:3].any() and labels[3:-3, 3:-3].all()


def test_served_labels_are_in_step_with_the_mean_attention(path):
    def steep(images):
        return rightwards(images) ** 3

    cache = SuperpixelCache(build_cache(photos(1), path, attention=steep, q_values=[30], **QUIET))
    labels = SuperpixelTransform(None, cache)(photo(0))[1].numpy()
    attention = attention_on(labels.shape, cache.attention(0)) / 255
    for number in np.unique(labels):
        mean = attention[labels == number].mean()
        assert number / FIRST_RANKED - 1 == pytest.approx(mean, abs=0.03)


@pytest.mark.parametrize("count", [0, 1, 500, FIRST_RANKED - 1])
@pytest.mark.parametrize("attention", [0, 255])
def test_served_labels_stay_distinct_however_many_and_small(count, attention):
    labels = (np.arange(128 * 128) % (count + 1)).reshape(128, 128)
    numbers = served_numbers(labels, np.full((4, 4), attention, np.uint8))
    assert len(numbers) == count + 1 and numbers[0] == 0
    assert (np.diff(numbers.astype(int)) > 0).all() and (numbers[1:] >= FIRST_RANKED).all()


def test_the_mixer_pastes_what_the_stored_attention_ranks_highest(path):
    build_cache(photos(2), path, segmenter=stripes, attention=leftwards, q_values=[8], **QUIET)
    train = SuperpixelDataset(photos(2), path, transform=T.ToTensor())
    mix = OcCaMix(None, num_classes=3, attention="cache", p=1)
    masks = mix.details(collate([train[0], train[1]])).masks
    assert masks[..., :10].all() and not masks[..., 40:].any()


def test_a_miss_that_has_no_attention_is_an_error(path):
    build_cache(photos(1), path, attention=rightwards, **SMALL)
    for transform, image in (None, photo(9)), (lambda x: np.asarray(x)[::-1, ::2], photo(0)):
        with warnings.catch_warnings(action="error"), pytest.raises(CacheMissError, match="Stored"):
            SuperpixelTransform(transform, path)(image)
    with pytest.raises(OcCaMixError, match="Give attention= again"):
        build_cache(photos(2), path, **SMALL)


def test_a_model_gets_its_own_size_and_normalisation(tmp_path):
    import timm
    import transformers

    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    dino = transformers.Dinov2Model(transformers.Dinov2Config(image_size=518, **shape))
    dino.save_pretrained(tmp_path)
    processor = {"crop_size": 112, "image_mean": [0.2] * 3, "image_std": [0.1] * 3}
    transformers.BitImageProcessor(**processor).save_pretrained(tmp_path)
    vit = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=1)
    imagenet = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    for given, model, side, statistics in [
        (str(tmp_path), dino, 112, (0.2, 0.1)),
        (vit, vit, 64, (0.5, 0.5)),
        (plain := tiny_network(), plain, 224, imagenet),
    ]:
        pixels = T.ToTensor()(to_canvas(photo(1), (side, side)).copy())
        maps = ModelAttention(model)(T.Normalize(*statistics)(pixels)[None])
        expected = AttentionGrid(lambda _, maps=maps: maps)(photo(1))
        assert np.abs(AttentionGrid(given)(photo(1)) - expected.astype(int)).max() <= 1


def test_sam_paints_parts_over_wholes_and_drops_the_rest():
    masks = torch.zeros(7, 64, 64, dtype=torch.bool)
    part, whole, repeat, backdrop, doubtful, speck, unstable = masks
    part[10:20, 10:20] = whole[10:40, 10:30] = repeat[10:41, 10:30] = backdrop[:, 12:] = True
    doubtful[50:, :10] = speck[30, 20] = unstable[50:, 50:] = True
    logits = 10 * masks.float() - 5
    logits[6] /= 10
    labels = paint(logits, torch.tensor([0.6, 0.9, 0.8, 0.9, 0.1, 0.9, 0.9]), (64, 64))
    assert np.array_equal(labels, whole.int() + part.int())
    assert not paint(logits, torch.zeros(7), (30, 40)).any()
    close_up = F.pad(torch.ones(1, 56, 56), (4, 4, 8, 0), value=-1)
    assert np.array_equal(paint(5 * close_up, torch.ones(1), (64, 64)), close_up[0] > 0)


def test_a_saved_sam_model_builds_one_level(path, tmp_path, monkeypatch):
    import transformers

    stages = {"embed_dim_per_stage": [8, 16, 32, 64], "blocks_per_stage": [1, 1, 2, 1]}
    backbone = {"hidden_size": 8, "global_attention_blocks": [3], **stages}
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": transformers.Sam2HieraDetConfig(**backbone),
            "backbone_channel_list": [64, 32, 16, 8],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
    )
    transformers.Sam2Model(config).save_pretrained(tmp_path / "sam")
    monkeypatch.setattr("occamix_cache.builder.sam._LEAST_STABILITY", 0)  # as it is untrained
    cache = SuperpixelCache(build_cache(photos(2), path, segmenter=str(tmp_path / "sam"), **QUIET))
    assert cache.counts.shape == (2, 1) and cache.counts[0, 0] == cache.labels(0).max() > 0
    with pytest.raises(CacheMissError, match="not run live"):
        SuperpixelTransform(None, cache)(photo(9))
    transformers.Dinov2Config().save_pretrained(tmp_path / "dino")
    with pytest.raises(OcCaMixError, match="Expected a SAM 2 model"):
        build_cache(photos(2), path, segmenter=str(tmp_path / "dino"), overwrite=True, **QUIET)
