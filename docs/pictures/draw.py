"""Draw the README's sheet and screenshot from the sample dataset. Needs Chromium on PATH."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import occamix_cache as oc

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    cache = oc.build_cache(oc.open_dataset("sample"), Path(scratch, "sample.h5"))
    sheet = oc.draw_sheet(cache, key=["astronaut", "coffee"], q=[30, 65, 100, 260])
    sheet.save(HERE / "sheet.jpg", quality=90, subsampling=0)

    page_file = Path(scratch, "sample.html")
    page_file.write_text(oc.render_page(cache), encoding="utf-8")
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )
    page = browser.new_page(viewport={"width": 1072, "height": 740})
    page.goto(page_file.as_uri())
    page.get_by_role("button", name="motorcycle_left.png").click()
    page.mouse.move(330, 330)
    page.get_by_text("% of the image").wait_for()
    page.wait_for_selector("#stage[aria-busy=false]")
    page.screenshot(path=HERE / "viewer.jpg", quality=90)
