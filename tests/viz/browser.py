"""What the page's tests share: the names in their cache, and ways to read the page."""

import io
import os

import numpy as np
from PIL import Image
from playwright.sync_api import expect

FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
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


def point_at(page, x, y, shape=(HEIGHT, WIDTH)):
    box = settled(page).locator("#view").bounding_box()
    page.mouse.move(
        box["x"] + (x + 0.5) * box["width"] / shape[1],
        box["y"] + (y + 0.5) * box["height"] / shape[0],
    )


def mode(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_view(page, row, q, name):
    expect(page.locator("#label")).to_contain_text(f"Row {row} ")
    expect(page.locator("#gallery [aria-current=true]")).to_have_attribute("aria-label", KEYS[row])
    expect(page.locator("#q")).to_have_text(str(q))
    expect(page.locator("#modes [aria-pressed=true]")).to_have_text(name)


def go(page, address):
    """Change the part from #, and wait until the page has taken it."""
    page.evaluate(
        """address => new Promise((done) => {
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = `${address}&`;
        })""",
        address,
    )
    return settled(page)
