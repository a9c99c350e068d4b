"""The mixes on a page and on a sheet are those that training makes."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from browser import go, mode, on_canvas, point_at, settled
from helpers import SMALL, photo, save, tiny_network
from playwright.sync_api import expect
from test_pictures import shows
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.viz.draw import with_borders

pytestmark = pytest.mark.filterwarnings("ignore::occamix_cache.CacheMissWarning")

SIDE = 64
VIEW = SIDE, SIDE
SHAPES = [(160, 90), (340, 100), (90, 160), (100, 420), (128, 96), (900, 100)]
CLASSES = ["cat"] * 4 + ["dog"] * 2
CENTRE = T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE), T.ToTensor()])


def brightness(images):
    return torch.nn.functional.adaptive_avg_pool2d(images.mean(1), 8)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """16:9 photographs and panoramas, upright and on their sides."""
    home = tmp_path_factory.mktemp("wide")
    for number, shape in enumerate(SHAPES):
        save(photo(number, shape), home / CLASSES[number] / f"{number}.png")
    return oc.open_dataset("folder", home)


def build(dataset, path, **options):
    return oc.SuperpixelCache(oc.build_cache(dataset, path, **SMALL | {"size": 72} | options))


@pytest.fixture(scope="module")
def kept(wide, tmp_path_factory):
    return build(wide, tmp_path_factory.mktemp("kept") / "c.h5", aspect="keep")


def mixers(model, top_n, **options):
    """By the page's mode."""
    attentive = partial(oc.OcCaMix, model, top_n=top_n, **options)
    return {
        "blob": oc.SuperpixelCutMix,
        "mix": attentive,
        "shifted": partial(attentive, shift=True),
    }


def trained(dataset, cache, row, partner, q, mixer, transform=CENTRE):
    """The pixels, mask and share that a training script gets by pasting `row` onto `partner`."""
    train = oc.SuperpixelDataset(dataset, cache, transform=transform, q_range=(q, q))
    batch = oc.collate([train[index] for index in sorted([row, partner])])
    mix = mixer(p=1, num_classes=3, generator=torch.Generator().manual_seed(row + partner))
    details, output = mix.details(batch, partners=[1, 0]), int(row < partner)
    pixels = (255 * details.images[output]).round().byte().movedim(0, 2).numpy()
    return pixels, details.masks[output].numpy(), float(details.pasted[output])


def partner_on(page):
    return int(settled(page).text_content("#partner").removeprefix("onto row "))


def pasted_on(page):
    return pytest.approx(float(settled(page).text_content("#pasted")), abs=0.00051)


def test_pasted_is_trainings_for_wide_photographs_and_panoramas(show, wide, kept):
    model, normal = tiny_network(), {"mean": (0.2, 0.5, 0.7), "std": (0.1, 0.2, 0.3)}
    page = show(kept, model=model, input_size=SIDE, top_n=[2, 11], **normal)
    transform = T.Compose([*CENTRE.transforms, T.Normalize(**normal)])
    for row in range(len(wide)):
        for q, top_n in (15, 2), (40, 11):
            for name, mixer in mixers(model, top_n).items():
                partner = partner_on(go(page, f"row={row}&q={q}&top_n={top_n}&mode={name}"))
                *_, pasted = trained(wide, kept, row, partner, q, mixer, transform)
                assert pasted == pasted_on(page), (row, q, name)


def test_the_page_says_which_views_training_segments_live(show, wide, kept):
    page, missed = show(kept, preview=True, input_size=SIDE, at="#q=40"), []
    for row in range(len(wide)):
        train = oc.SuperpixelDataset(wide, kept, transform=CENTRE, q_range=(40, 40))
        train[row]
        missed.append(train.misses > 0)
        expect(go(page, f"row={row}&q=40").locator("#live")).to_be_visible(visible=missed[-1])
    assert any(missed) and not all(missed)


@pytest.mark.parametrize("aspect", ["keep", "square"])
def test_a_page_and_a_sheet_draw_trainings_pixels(show, wide, tmp_path, aspect):
    cache, model = build(wide, tmp_path / "c.h5", aspect=aspect), tiny_network()
    options = {"model": model, "mean": [0], "std": [1], "input_size": SIDE, "top_n": 6}
    options |= {"index": [1, 4], "q": 30}
    page, sheet = show(cache, **options), oc.draw_sheet(cache, **options)
    transform = CENTRE if aspect == "keep" else T.Compose([T.Resize(VIEW), T.ToTensor()])
    for name, mixer in mixers(model, 6).items():
        pixels, mask, _ = trained(wide, cache, 1, 4, 30, mixer, transform)
        assert mask.any() and shows(sheet, with_borders(pixels, mask))
        assert np.abs(on_canvas(go(page, f"mode={name}"), VIEW) - pixels).max() <= 1
        box = page.locator("#view").bounding_box()
        assert box["width"] == pytest.approx(box["height"], abs=1)


def test_in_a_mix_the_pointer_reads_what_is_in_view(show, wide, kept):
    model = tiny_network()
    page = show(kept, index=[1, 4], model=model, mean=[0], std=[1], input_size=SIDE, top_n=6, q=30)
    _, mask, _ = trained(wide, kept, 1, 4, 30, mixers(model, 6)["shifted"])
    mode(page, "Shifted").click()
    for part, text in (mask, ", pasted"), (~mask, f"The partner: {(~mask).sum()} px"):
        for y, x in np.argwhere(part)[[0, -1]]:
            point_at(page, x, y, VIEW)
            expect(page.locator("#readout")).to_contain_text(text)


def test_the_partner_is_of_another_class_even_if_none_is_on_the_page(show, kept):
    for index in None, [0, 1]:
        page = show(kept, index=index, preview=True)
        for row in index or range(len(CLASSES)):
            partner = partner_on(go(page, f"row={row}"))
            assert CLASSES[partner] != CLASSES[row]
            share = float(page.text_content("#pasted"))
            expect(page.locator("#target")).to_contain_text(f"{CLASSES[row]} {share:.3f}")


def test_a_partner_of_the_same_class_leaves_the_target_whole(show, tmp_path):
    dataset = [(photo(number), 0) for number in range(2)]
    page = show(build(dataset, tmp_path / "c.h5"), dataset=dataset, preview=True)
    expect(page.locator("#target")).to_contain_text("same class, so the target stays class 0 1.000")


def test_stored_attention_needs_no_model(show, wide, inspect, tmp_path):
    cache = build(wide, tmp_path / "c.h5", attention=brightness)
    page = show(file=inspect(cache.path, "--input-size", SIDE, "--top-n", 3))
    expect(page.locator("#mixer")).to_contain_text('attention="cache"')
    for row in range(len(wide)):
        for name, mixer in mixers(None, 3, attention="cache").items():
            partner = partner_on(go(page, f"row={row}&q=40&mode={name}"))
            assert trained(wide, cache, row, partner, 40, mixer)[2] == pasted_on(page)
    expect(mode(show(file=inspect(cache.path, "--no-preview")), "Mix")).to_have_count(0)


def test_ready_made_masks_have_a_background_and_no_q(show, wide, tmp_path):
    for key, (width, height) in zip(wide.keys, SHAPES, strict=True):
        stripes = np.arange(width) * 12 // width
        labels = np.tile(np.where(stripes == 5, 0, 3 * stripes + 1).astype("u1"), (height, 1))
        save(T.ToPILImage()(labels), tmp_path / "masks" / key)
    report = oc.build_cache(wide, tmp_path / "c.h5", masks=tmp_path / "masks", progress=False)
    cache = oc.SuperpixelCache(report)
    page = show(cache, preview=True, input_size=SIDE, at="#mode=borders")
    expect(page.locator("#level")).to_have_count(0)
    expect(page.locator("#found")).to_have_text("11 superpixels")
    point_at(page, 5, 0, (1, 12))
    expect(page.locator("#readout")).to_contain_text("Background")
    mode(page, "Blob").click()
    *_, pasted = trained(wide, cache, 0, partner_on(page), cache.q_range[0], oc.SuperpixelCutMix)
    assert pasted == pasted_on(page) and "q=" not in page.url
    with pytest.raises(oc.OcCaMixError, match="Leave out q="):
        oc.draw_sheet(cache, q=30)


def test_a_model_of_another_size_gets_advice_that_works(kept):
    model = timm.create_model("test_vit", img_size=SIDE, dynamic_img_size=False)
    with pytest.raises(oc.OcCaMixError, match="give that as input_size=") as caught:
        oc.draw_sheet(kept, index=0, model=model, input_size=48)
    assert "forward=" not in str(caught.value)
    assert oc.draw_sheet(kept, index=0, model=model, input_size=SIDE).width > 2000
