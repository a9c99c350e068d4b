"""The page, driven in Chromium."""

import shutil

import numpy as np
import pytest
from helpers import photo, save, tiny_network
from playwright.sync_api import expect, sync_playwright

from occamix_cache import SuperpixelCache, build_cache, open_dataset, render_page

# A key joins its class to its file name with a slash, which closes the script tag.
KEYS = [
    "<b>'bold\"<!--</script><img src=x onerror=alert(1)>.png",
    "plain/a.png",
    "plain/b {{ 7 }}.png",
    "鳥/Жук &amp;.png",
]


@pytest.fixture(scope="module")
def browser():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    home = tmp_path_factory.mktemp("viewer")
    for number, key in enumerate(KEYS):
        save(photo(number, (96, 96)), home / "photos" / key)
    return SuperpixelCache(
        build_cache(
            open_dataset("folder", home / "photos"),
            home / "c.h5",
            q_values=[20, 60, 900],
            workers=1,
        )
    )


@pytest.fixture
def show(browser, stored, tmp_path):
    """Opens a page. Afterwards there must have been no error, dialog or request."""
    page, problems, path = (
        browser.new_page(viewport={"width": 1200, "height": 900}),
        [],
        tmp_path / "p.html",
    )
    page.on("console", lambda m: m.type != "error" or problems.append(m.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message) or dialog.dismiss())
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or problems.append(r.url)
    )

    def open_page(**options):
        path.write_text(render_page(stored, **options), encoding="utf-8")
        page.goto(path.as_uri())
        expect(page.locator("#q")).not_to_be_empty()
        return page

    yield open_page
    page.close()
    assert problems == []


def colour_at(page, canvas, x, y):
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    read = """(canvas, point) => {
        const [x, y] = point.map((cell) => (cell + 0.5) * canvas.width / 96);
        return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
    }"""
    return canvas.evaluate(read, [int(x), int(y)])[:3]


def test_the_label_under_the_pointer_is_the_caches(show, stored):
    page = show()
    box = page.locator("#view").bounding_box()
    for level, q in enumerate(stored.q_values):
        page.locator("#level").fill(str(level))
        labels = stored.labels(0, q)
        expect(page.locator("#q")).to_have_text(str(q))
        expect(page.locator("#found")).to_have_text(str(labels.max()))
        for y, x in (0, 0), (31, 77), (80, 12), (95, 95):
            page.mouse.move(
                box["x"] + (x + 0.5) * box["width"] / 96, box["y"] + (y + 0.5) * box["height"] / 96
            )
            area = (labels == labels[y, x]).sum()
            expect(page.locator("#readout")).to_contain_text(
                f"Superpixel {labels[y, x]}: {area} px"
            )
    assert labels[95, 95] > 255


def test_modes(show, stored):
    page, labels, pixels = show(), stored.labels(0, 60), np.asarray(photo(0, (96, 96)))
    view = page.locator("#view")
    ys, xs = np.nonzero(labels == labels[50, 50])
    page.get_by_label("Mean colours").check()
    mean = colour_at(page, view, xs[0], ys[0])
    assert mean == pytest.approx(pixels[ys, xs].mean(0), abs=4)
    page.keyboard.press("m")
    expect(page.get_by_label("Labels")).to_be_checked()
    assert colour_at(page, view, xs[0], ys[0]) == colour_at(page, view, xs[-1], ys[-1]) != mean


def test_keys_search_and_names_as_text(show):
    page = show()
    title = page.locator("#key")
    for key in KEYS:
        expect(title).to_have_text(key)
        page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowUp")
    expect(page.locator("#q")).to_have_text("900")

    page.keyboard.press("/")
    page.keyboard.type("PLAIN")
    expect(page.locator("#gallery button:visible")).to_have_count(2)
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowLeft")
    expect(title).to_have_text(KEYS[2])
    expect(page.get_by_role("button", name=KEYS[2])).to_be_focused()
    page.locator("#search").fill("жук")
    expect(page.locator("#label")).to_have_text("Row 3 · 鳥")
    page.locator("#search").fill("nothing")
    expect(page.locator("#matches")).to_contain_text("0 of")


def test_narrow_and_dark(show):
    page, background = show(), "getComputedStyle(document.body).backgroundColor"
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) == "rgb(17, 20, 24)"


def test_a_cap_and_no_photographs(show, tmp_path):
    page = show(max_images=2, root=tmp_path / "gone")
    expect(page.locator("header")).to_contain_text("2 of 4 images")
    expect(page.locator("#note")).to_contain_text("without photographs")
    assert len({tuple(colour_at(page, page.locator("#view"), x, x)) for x in range(0, 96, 8)}) > 4


def test_the_preview(show):
    page = show(model=tiny_network(), q=20, top_n=784)  # every cell, so nearly all is pasted
    expect(page.locator("#mixes figcaption")).to_have_text(
        ["attention", "top 784 cells", "q = 20, top_n = 784", "pasted = 1.00"]
    )
    pasted = colour_at(page, page.locator("#mixes canvas").last, 20, 70)
    assert pasted == pytest.approx(photo(0, (96, 96)).getpixel((20, 70)), abs=20)
