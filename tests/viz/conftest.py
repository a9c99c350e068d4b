"""Pages are driven in Chromium, or in Firefox with TEST_BROWSER=firefox."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from browser import FIREFOX, HEIGHT, KEYS, NOISE, WHITE, WIDTH, YELLOW, settled
from helpers import photo, save
from occamix_cache.cli import app
from PIL import Image
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import occamix_cache as oc
from occamix_cache import options

PROGRAMS = (
    ["firefox-esr", "firefox"] if FIREFOX else ["chromium", "chromium-browser", "google-chrome"]
)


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


@pytest.fixture(scope="session")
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
