"""The page, driven in Chromium, or in Firefox with TEST_BROWSER=firefox."""

import base64
import functools
import io
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import photo, save, tiny_network
from occamix_cache.cli import app
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from torchvision import transforms as T
from typer.testing import CliRunner

import occamix_cache as oc
from occamix_cache import options
from occamix_cache.mix.functional import top_cells

FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
PROGRAMS = (
    ["firefox-esr", "firefox"] if FIREFOX else ["chromium", "chromium-browser", "google-chrome"]
)
WIDTH, HEIGHT = 120, 80
# A key joins its class to its file name with a slash, which closes the script tag.
MARKUP = "<b>'bold\"<!--</script><img src=x onerror=alert(1)>.png"
KEYS = [
    "042.Scissor_tailed_Flycatcher/bird's tail.png",
    "042.Scissor_tailed_Flycatcher/noise.png",
    MARKUP if os.name != "nt" else "b/bold.png",
    "plain/b {{ 7 }}.png",
    "plain/white.png",
    "plain/yellow.png",
    "鳥/Жук &amp;.png",
]
NOISE, WHITE, YELLOW = 1, 4, 5
SCREENS = [(390, 720), (740, 340), (1366, 657), (1920, 1080)]


@pytest.fixture(scope="module")
def new_page():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        pytest.skip(f"{PROGRAMS[0]} is not on PATH")

    @functools.cache
    def chromium():
        arguments = ["--disable-background-networking"]
        return playwright.chromium.launch(executable_path=program, args=arguments)

    @functools.cache
    def firefox(dark, scripts):  # it takes these two only as it starts
        preferences = {
            "layout.css.prefers-color-scheme.content-override": int(not dark),
            "javascript.enabled": scripts,
            "browser.sessionhistory.max_total_viewers": 0,  # Playwright loses a page that is kept
        }
        return playwright.firefox.launch(
            channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
        )

    def new(screen, dark, scripts):
        viewport = dict(zip(("width", "height"), screen, strict=True))
        if FIREFOX:
            return firefox(dark, scripts).new_page(viewport=viewport)
        return chromium().new_page(
            viewport=viewport, color_scheme="dark" if dark else "light", java_script_enabled=scripts
        )

    with sync_playwright() as playwright:
        yield new


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    home = tmp_path_factory.mktemp("viewer")
    images = [photo(number, (WIDTH, HEIGHT)) for number in range(len(KEYS))]
    images[NOISE] = Image.fromarray(np.random.default_rng(0).integers(0, 256, (80, 120, 3), "u1"))
    images[WHITE] = Image.new("RGB", (WIDTH, HEIGHT), "white")
    images[YELLOW] = Image.new("RGB", (HEIGHT, WIDTH), (255, 214, 0))
    for key, image in zip(KEYS, images, strict=True):
        save(image, home / "photos" / key)
    dataset = oc.open_dataset("folder", home / "photos")
    settings = {"size": 98, "aspect": "keep", "q_values": [20, 60, 900]}
    oc.build_cache(dataset, home / "c.h5", workers=1, progress=False, **settings)
    cache = oc.SuperpixelCache(home / "c.h5")
    assert cache.keys == KEYS and cache.labels(0, 20).shape == (HEIGHT, WIDTH)
    return cache


@pytest.fixture
def show(new_page, stored, tmp_path):
    """Opens a page. Afterwards there must have been no error, dialog or request."""
    pages, problems = [], []

    def open_page(
        cache=stored, *, file=None, at="", screen=(1200, 900), dark=False, scripts=True, **options
    ):
        if file is None:
            file = tmp_path / f"{len(pages)}.html"
            file.write_text(oc.render_page(cache, **options), encoding="utf-8")
        pages.append(page := new_page(screen, dark, scripts))
        page.on("console", lambda m: m.type != "error" or problems.append(m.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or problems.append(r.url))
        page.goto(file.as_uri() + at)
        return settled(page) if scripts else page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def inspect(monkeypatch):
    """Runs the command in this process, and gives the file that it wrote."""
    monkeypatch.setattr(options, "as_flags", True)

    def run(*arguments):
        result = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return Path(result.stdout.strip())

    return run


def settled(page):
    page.wait_for_selector("#stage[aria-busy=false]")
    return page


def picture(page):
    """The large picture as it is on the screen."""
    box = settled(page).locator("#view").bounding_box()
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB")).astype(int)


def on_canvas(page, shape=(HEIGHT, WIDTH)):
    """The large picture at the middle of each of the map's pixels."""
    shown = Image.fromarray(picture(page).astype("u1"))
    return np.asarray(shown.resize(shape[::-1], Image.Resampling.NEAREST)).astype(int)


def point_at(page, x, y):
    box = settled(page).locator("#view").bounding_box()
    page.mouse.move(
        box["x"] + (x + 0.5) * box["width"] / WIDTH, box["y"] + (y + 0.5) * box["height"] / HEIGHT
    )


def mode(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_view(page, row, q, name):
    expect(page.locator("#label")).to_contain_text(f"Row {row} ")
    expect(page.locator("#gallery [aria-current=true]")).to_have_attribute("aria-label", KEYS[row])
    expect(page.locator("#q")).to_have_text(str(q))
    expect(page.locator("#level")).to_have_value(str([20, 60, 900].index(q)))
    expect(page.locator("#modes [aria-pressed=true]")).to_have_text(name)


def test_the_label_under_the_pointer_is_the_caches(show, stored):
    page = show()
    for level, q in enumerate(stored.q_values):
        page.locator("#level").fill(str(level))
        labels = stored.labels(0, q)
        expect(page.locator("#found")).to_have_text(str(labels.max()))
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


def test_the_address_holds_the_view(show, tmp_path):
    page = show(model=tiny_network())
    page.get_by_role("button", name=KEYS[3]).click()
    page.locator("#level").fill("0")
    page.locator("#top-n").fill("7")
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
        expect(page.locator("#top-n")).to_have_value("7")
        assert np.abs(picture(page) - before).mean() < 0.5

    sent = shutil.copy(tmp_path / "0.html", tmp_path / "sent.html")
    expect_view(show(file=sent, at=address[address.index("#") :]), 3, 20, "Attention")
    page.evaluate("location.hash = 'row=6&q=800&mode=labels'")
    expect_view(page, 6, 900, "Labels")
    page.evaluate("location.hash = 'row=x&q=-1&mode=constructor&top_n=99999'")
    expect_view(page, 0, 60, "Mix")


@pytest.mark.parametrize(("canvas", "size", "aspect"), [(32, 32, "square"), (256, 224, "keep")])
def test_pasted_is_the_mixers(show, tmp_path, canvas, size, aspect):
    shape = (32, 32) if canvas == 32 else (300, 250)
    dataset, model = [(photo(n, shape), n) for n in range(3)], tiny_network()
    settings = {"size": canvas, "aspect": aspect, "q_values": [16, 49]}
    oc.build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False, **settings)
    page = show(tmp_path / "c.h5", dataset=dataset, model=model)
    expect(page.locator("#model")).to_contain_text(f"Sequential at {size}\xd7{size} px")

    normalise = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = T.Compose([T.Resize((size, size)), T.ToTensor(), normalise])
    for q in 16, 49:
        train = oc.SuperpixelDataset(
            dataset, tmp_path / "c.h5", transform=transform, q_range=(q, q), on_miss="error"
        )
        batch = oc.collate([train[row] for row in range(3)])
        for top_n in None, 1, 13:
            mix = oc.OcCaMix(model, top_n=top_n, p=1)
            pasted = mix.details(batch, partners=[1, 2, 0]).pasted.roll(1)  # by donor
            for row in range(3):
                page.evaluate(f"location.hash = 'row={row}&q={q}&top_n={top_n}'")
                expect(page.locator("#label")).to_contain_text(f"Row {row} ")
                shown = float(page.locator("#pasted").text_content())
                assert shown == pytest.approx(float(pasted[row]), abs=0.00051) and shown > 0


def test_the_preview_is_the_main_picture_and_follows_the_sliders(show, stored):
    page = show(index=[WHITE, YELLOW], model=tiny_network(), top_n=2, at="#q=20")
    expect_view(page, WHITE, 20, "Mix")
    expect(page.locator("#result")).to_contain_text("share of the mix that comes from this image")
    seen = set()
    for slider, value in ("#top-n", "2"), ("#top-n", "40"), ("#level", "1"):
        page.locator(slider).fill(value)
        for name in "Attention", "Chosen", "Mix":
            mode(page, name).click()
            seen.add((shown := picture(page)).tobytes())
            if name != "Attention":  # white where it is pasted; else dimmed, or yellow
                pasted = float(page.locator("#pasted").text_content())
                assert (shown[..., 2] > 150).mean() == pytest.approx(pasted, abs=0.03)
        assert (shown.max(axis=2) < 170).any()  # the outline
    assert len(seen) == 9


@pytest.mark.parametrize("screen", SCREENS, ids=str)
def test_the_picture_its_controls_and_the_readout_are_in_view_together(show, screen):
    page = show(screen=screen, model=tiny_network())
    page.get_by_role("button", name=KEYS[6]).click()
    page.get_by_role("button", name="Previous image").click()
    page.get_by_role("button", name="Next image").click()
    expect_view(page, 6, 60, "Mix")
    point_at(page, 60, 40)
    expect(page.locator("#readout")).to_contain_text("Superpixel")
    for part in "view", "readout", "next", "modes", "level", "top-n", "result", "search", "fewest":
        expect(page.locator(f"#{part}")).to_be_in_viewport(ratio=0.99)
    assert page.locator("#view").bounding_box()["height"] > 0.4 * screen[1]
    assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]
    assert page.evaluate("scrollY") == 0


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


def test_search_finds_names_classes_rows_and_paths(show, stored):
    page = show()
    for text, rows in (
        ("жук", [6]),
        ("Scissor-tailed", [0, 1]),
        ("5", [5]),
        (f"{stored.source.root}/{KEYS[4]}", [4]),
        ('"C:\\photos\\plain\\yellow.png"', [5]),
        ("PLAIN", [3, 4, 5]),
    ):
        page.locator("#search").fill("nothing like it")
        page.locator("#search").fill(text)
        expect(page.locator("#gallery button")).to_have_count(len(rows))
        expect(page.locator("#gallery [aria-current=true]")).to_have_count(1)
        assert any(f"Row {row} " in settled(page).text_content("#label") for row in rows)


@pytest.mark.skipif(os.name == "nt", reason="the command is split as a POSIX shell would")
def test_an_image_that_is_not_on_the_page_has_a_command_that_gets_it(show, stored, inspect):
    page = show(file=inspect(stored.path, "--index", "6"))
    for text, row in ("bird's tail", 0), ("4", 4), ("Scissor-tailed", 0):
        page.locator("#search").fill(text)
        expect(settled(page).get_by_text("Not on this page")).to_be_visible()
        expect(page.locator("#view")).to_be_hidden()
        program, verb, path, *rest = shlex.split(page.text_content("#command"))
        assert (program, verb, path) == ("occamix-cache", "inspect", str(stored.path))
        expect_view(show(file=inspect(stored.path, *rest)), row, 60, "Borders")
        page.bring_to_front()
    page.keyboard.press("Escape")
    expect_view(page, 6, 60, "Borders")
    page.evaluate("location.hash = 'row=2'")
    expect(page.locator("#command")).to_contain_text("--index 2")


def test_the_arrows_do_what_the_legend_says_after_any_click(show):
    page = show(model=tiny_network(), top_n=5)
    for control in "#modes [value=mix]", "#level", "#top-n", "#gallery button >> nth=0":
        page.locator(control).click()
        top_n = page.input_value("#top-n")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowUp")
        expect_view(page, 1, 900, "Mix")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowDown")
        expect_view(page, 0, 60, "Mix")
        assert page.input_value("#top-n") == top_n
    page.keyboard.press("-")
    expect(page.locator("#top-n-value")).to_have_text(str(int(top_n) - 1))
    page.keyboard.press("/")
    page.keyboard.type("plain")
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowLeft")
    expect_view(page, YELLOW, 60, "Mix")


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


def test_a_preview_refuses_what_the_mixer_refuses(tmp_path):
    dataset = [(photo(n, (32, 32)), n) for n in range(2)]
    oc.build_cache(dataset, tmp_path / "c.h5", workers=1, progress=False)
    preview = functools.partial(oc.render_page, tmp_path / "c.h5", dataset=dataset, top_n=17)
    with pytest.raises(oc.OcCaMixError) as refusal:
        top_cells(torch.zeros(1, 4, 4), 17)
    with pytest.raises(oc.OcCaMixError, match=r"at 32 px.*input_size=") as ours:
        preview(model=tiny_network())
    assert str(refusal.value) in str(ours.value)
    assert "at 64\xd764 px" in preview(model=tiny_network(), input_size=64)
