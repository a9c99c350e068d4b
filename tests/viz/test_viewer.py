"""The page's pictures, controls, address and layout."""

import base64
import io
import shutil

import numpy as np
import pytest
from browser import (
    FIREFOX,
    HEIGHT,
    KEYS,
    NOISE,
    WHITE,
    WIDTH,
    YELLOW,
    expect_view,
    go,
    mode,
    on_canvas,
    picture,
    point_at,
    settled,
)
from helpers import photo, save, tiny_network
from PIL import Image
from playwright.sync_api import expect

import occamix_cache as oc

PHONES = [(375, 553), (390, 720)]


@pytest.fixture(scope="module")
def previewed(stored, tmp_path_factory):
    file = tmp_path_factory.mktemp("previewed") / "c.html"
    page = oc.render_page(stored, q=[20, 60, 900], model=tiny_network(), top_n=5)
    file.write_text(page, encoding="utf-8")
    return file


def test_the_label_under_the_pointer_is_the_caches(show, stored):
    page = show()
    for level, q in enumerate(stored.q_values):
        page.locator("#level").fill(str(level))
        labels = stored.labels(0, q)
        expect(page.locator("#found")).to_have_text(f"{labels.max()} superpixels")
        for y, x in (0, 0), (31, 77), (79, 119):
            point_at(page, x, y)
            area = (labels == labels[y, x]).sum()
            expect(page.locator("#readout")).to_contain_text(
                f"Superpixel {labels[y, x]}: {area} px"
            )
    assert labels[79, 119] > 255


def test_mean_colours_and_labels(show, stored):
    page, labels = show(at="#q=20"), stored.labels(0, 20)
    inside = labels == labels[40, 60]
    mode(page, "Means").click()
    mean = np.median(on_canvas(page)[inside], axis=0)
    assert mean == pytest.approx(np.asarray(photo(0, (WIDTH, HEIGHT)))[inside].mean(0), abs=4)
    page.keyboard.press("m")
    expect_view(page, 0, 20, "Labels")
    assert np.median(on_canvas(page)[inside], axis=0) != pytest.approx(mean, abs=4)


def test_images_keep_their_proportions(show):
    page = show()
    for row, ratio in (0, WIDTH / HEIGHT), (YELLOW, HEIGHT / WIDTH):
        page.get_by_role("button", name=KEYS[row]).click()
        box = settled(page).locator("#view").bounding_box()
        assert box["width"] / box["height"] == pytest.approx(ratio, abs=0.01)


def test_the_address_holds_the_view(show, previewed, tmp_path):
    page = show(file=previewed)
    page.get_by_role("button", name=KEYS[3]).click()
    page.locator("#level").fill("0")
    page.locator("#top-n").fill("2")
    top_n = page.text_content("#top-n-value")
    mode(page, "Attention").click()
    before, address = picture(page), page.url
    (tmp_path / "away.html").write_text("<p>Away")

    def away_and_back():
        page.goto((tmp_path / "away.html").as_uri())
        if FIREFOX:
            page.evaluate("history.back()")
        else:  # where the navigation can end the evaluation before it has answered
            page.go_back()
        page.wait_for_selector("#stage")

    for leave in page.reload, away_and_back:
        leave()
        expect_view(page, 3, 20, "Attention")
        expect(page.locator("#top-n-value")).to_have_text(top_n)
        assert np.abs(picture(page) - before).mean() < 0.5

    sent = shutil.copy(previewed, tmp_path / "sent.html")
    expect_view(show(file=sent, at=address[address.index("#") :]), 3, 20, "Attention")
    page.evaluate("location.hash = 'row=6&q=800&mode=labels'")
    expect_view(page, 6, 900, "Labels")
    page.evaluate("location.hash = 'row=x&q=-1&mode=constructor&top_n=99999'")
    expect_view(page, 0, 60, "Mix")


@pytest.mark.parametrize("screen", [*PHONES, (740, 340), (1366, 657), (1920, 1080)], ids=str)
def test_the_picture_and_its_controls_are_in_view_together(show, previewed, screen):
    page = show(file=previewed, screen=screen, at="#row=1")
    page.get_by_role("button", name="Next image").click()
    page.get_by_role("button", name="Previous image").click()
    expect_view(page, 1, 60, "Mix")
    point_at(page, 60, 40)
    for part in "view", "readout", "next", "modes", "level", "top-n", "pasted", "search", "fewest":
        expect(page.locator(f"#{part}")).to_be_in_viewport(ratio=0.99)
    assert page.locator("#view").bounding_box()["height"] > 0.47 * screen[1]
    assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]
    assert page.evaluate("scrollY") == 0


@pytest.mark.parametrize("screen", PHONES, ids=str)
def test_a_phone_has_the_partners_whole_name_and_targets_for_a_finger(show, previewed, screen):
    page = show(file=previewed, screen=screen, at=f"#row={WHITE}")
    for row in range(len(KEYS)):
        target = go(page, f"row={row}").locator("#target")
        expect(target).to_be_in_viewport(ratio=0.99)
        assert target.evaluate("text => text.scrollWidth <= text.clientWidth")
    sides = page.locator("button, input").evaluate_all(
        "all => all.map(control => Math.min(control.offsetWidth, control.offsetHeight))"
    )
    assert len(sides) > 15 and min(sides) >= 44


@pytest.mark.parametrize("shrinks", [False, True], ids=["covers", "shrinks"])
def test_a_search_and_its_answer_show_above_a_phones_keyboard(show, shrinks):
    """Safari and Chrome lay the keyboard over the page. Some browsers shrink the page instead."""
    page, above_keyboard = show(index=[0, WHITE, YELLOW], screen=(375, 553)), 260
    page.locator("#search").click()
    if shrinks:
        page.set_viewport_size({"width": 375, "height": above_keyboard})
    for text, parts in {
        "plain": ["#gallery button >> nth=0", "#commands"],
        "noise": ["#verdict", "#commands"],
        "zebra": ["#verdict", "#reason"],
    }.items():
        page.keyboard.press("Escape")
        page.keyboard.type(text)
        for part in "#search", *parts:
            box = settled(page).locator(part).bounding_box()
            assert 0 <= box["y"] < box["y"] + box["height"] <= above_keyboard, (text, part)
        expect(page.locator("#search")).to_be_focused()


def test_dark(show):
    background = "getComputedStyle(document.body).backgroundColor"
    assert show().evaluate(background) == "rgb(255, 255, 255)"
    assert show(dark=True).evaluate(background) == "rgb(23, 25, 29)"


@pytest.mark.parametrize("row", [WHITE, YELLOW])
def test_borders_and_the_highlight_show_on_any_colour(show, row):
    page = show(at=f"#row={row}&q=20")
    plain = picture(page)[20:-20, 20:-20] @ (0.3, 0.6, 0.1)
    assert (np.abs(plain - np.median(plain)) > 70).mean() > 0.005
    point_at(page, 50, 30)
    expect(page.locator("#readout")).to_contain_text("Superpixel")
    change = np.abs(picture(page)[20:-20, 20:-20] @ (0.3, 0.6, 0.1) - plain)
    assert 0.02 < (change < 5).mean() < 0.2 and np.median(change) > 50


def test_the_arrows_do_what_the_legend_says_after_a_click_on_a_button(show, previewed):
    page = show(file=previewed)
    for control in "#modes [value=mix]", "#gallery button >> nth=0":
        page.locator(control).click()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowUp")
        expect_view(page, 1, 900, "Mix")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowDown")
        expect_view(page, 0, 60, "Mix")
    page.keyboard.press("-")
    assert int(page.text_content("#top-n-value")) < 5
    page.keyboard.press("/")
    page.keyboard.type("plain")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowLeft")
    expect_view(page, YELLOW, 60, "Mix")


def test_an_arrow_moves_the_slider_that_has_the_focus_and_nothing_else(show, previewed):
    page = show(file=previewed, at="#row=3")
    for slider, other in ("#level", "#top-n"), ("#top-n", "#level"):
        page.locator(slider).focus()
        start, fixed = int(page.input_value(slider)), page.input_value(other)
        for key, moved in ("Right", 1), ("Down", 0), ("Left", -1), ("Up", 0):
            page.keyboard.press(f"Arrow{key}")
            assert int(settled(page).input_value(slider)) == start + moved
            assert page.input_value(other) == fixed and "row=3&" in page.url


def test_the_q_slider_marks_the_training_range(show, dataset, tmp_path):
    settings = {"q_range": (30, 100), "min_crop": 0.1, "size": 128}
    cache = oc.SuperpixelCache(
        oc.build_cache(dataset[:1], tmp_path / "c.h5", workers=1, progress=False, **settings)
    )
    page = show(cache, dataset=dataset)
    expect(page.locator("#training")).to_have_text("Training draws 30 to 100")
    mark, track = (page.locator(part).bounding_box() for part in ("#training span", "#level"))
    assert mark["width"] < track["width"] / 2
    for x, q in (mark["x"], 30), (mark["x"] + mark["width"], 100):
        page.mouse.click(x, track["y"] + track["height"] / 2)
        nearest = min(cache.q_values, key=lambda stored: abs(stored - q))
        expect(page.locator("#q")).to_have_text(str(nearest))


def test_one_superpixel_is_singular(show, dataset, tmp_path):
    oc.build_cache(dataset[:1], tmp_path / "c.h5", q_values=[1], workers=1, progress=False)
    expect(show(tmp_path / "c.h5", dataset=dataset).locator("#found")).to_have_text("1 superpixel")


def test_names_stay_text(show):
    page = show()
    for key in KEYS:
        expect(page.locator("#key")).to_have_text(key.rpartition("/")[2])
        expect(page.locator("#key")).to_have_attribute("title", key)
        page.keyboard.press("ArrowRight")


def test_the_fewest_superpixels_are_one_click_away(show, stored):
    page = show()
    page.get_by_role("button", name="Fewest first").click()
    expect_view(page, NOISE, 60, "Borders")
    counts = page.locator("#gallery button").evaluate_all("all => all.map(b => +b.dataset.count)")
    assert counts == sorted(stored.counts[:, 1])


def test_a_selection_has_its_own_name_and_can_be_a_class(show, stored, inspect):
    selections = [], ["--key", "plain"], ["--key", KEYS[4]], ["--index", 4], ["--index", "4,5"]
    files = [inspect(stored.path, *selection) for selection in selections]
    assert [file.name for file in files[:2]] == ["c.html", "c-plain.html"]
    assert len(set(files)) == len(files)
    expect(show(file=files[0]).locator("#gallery button")).to_have_count(len(KEYS))
    expect(show(file=files[1]).locator("header")).to_contain_text("3 of 7 images")


def test_a_wrong_root_gets_a_warning_and_advice_that_works(show, stored, inspect, tmp_path):
    save(photo(50), tmp_path / "other/a/1.png")
    arguments = stored.path, "--output", tmp_path / "p.html", "--root"
    for wrong in tmp_path / "gone", tmp_path / "other":
        with pytest.warns(UserWarning, match="--root"):
            page = show(file=inspect(*arguments, wrong))
        expect(page.locator("#note")).to_contain_text("--root")
        expect(page.locator("#note")).not_to_contain_text("--download")
        assert picture(page).std() > 20
    expect(show(file=inspect(*arguments, stored.source.root)).locator("#note")).to_have_count(0)


def test_without_scripts_there_is_a_picture_and_a_reason(show):
    page = show(index=YELLOW, scripts=False)
    source, height, text = page.evaluate(  # Firefox takes no screenshot without scripts
        "[document.images[0].src, document.images[0].offsetHeight, document.body.innerText]"
    )
    pixels = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
    assert np.median(pixels, axis=(0, 1)) == pytest.approx((255, 214, 0), abs=10) and height > 400
    assert "need JavaScript" in text and "Borders" not in text
