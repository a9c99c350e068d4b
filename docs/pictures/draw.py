"""Draw method.jpg, sheet.jpg and viewer.jpg from scikit-image's photographs.

It downloads a pretrained ResNet-18, and needs Chromium on PATH.
"""

import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from playwright.sync_api import sync_playwright
from torch import nn
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.viz.draw import dim_outside, heat_colours, resize, with_borders
from occamix_cache.viz.preview import IMAGENET

HERE = Path(__file__).parent
DONOR, PARTNER = "coffee.png", "rocket.jpg"
Q, TOP_N, SIDE = 50, 9, 448


def draw_method(cache: oc.SuperpixelCache, model: nn.Module) -> None:
    """The steps of one real mix at 224 px, drawn at twice that size."""
    photos, rows = oc.open_dataset("sample"), [cache.keys.index(key) for key in (DONOR, PARTNER)]
    transform = T.Compose([T.Resize(224), T.CenterCrop(224), T.ToTensor(), T.Normalize(*IMAGENET)])
    train = oc.SuperpixelDataset(photos, cache, transform=transform, q_range=(Q, Q))
    batch = oc.collate([train[row] for row in rows])
    details = oc.OcCaMix(model, top_n=TOP_N, p=1).details(batch, partners=[1, 0])

    enlarge = T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE)])
    donor, partner = (np.asarray(enlarge(photos[row][0])) for row in rows)
    labels, mask = (
        resize(part.numpy(), (SIDE, SIDE)) for part in (batch.superpixels[0], details.masks[1])
    )
    attention = details.attention[0].numpy()
    heat = (0.4 * donor + 0.6 * resize(heat_colours(attention), (SIDE, SIDE))).astype(np.uint8)
    ranks = (-attention).ravel().argsort().argsort().reshape(attention.shape)
    top_cells = resize(np.where(ranks < TOP_N, ranks + 1, 0), (SIDE, SIDE))
    pasted = float(details.pasted[1])
    panels = [
        ("Image", "one of a batch", donor),
        ("Attention", f"the model's top {TOP_N} cells", with_borders(heat, top_cells, SIDE)),
        (
            "Superpixels",
            "cached; each cell chooses one",
            with_borders(dim_outside(donor, mask > 0), labels, SIDE),
        ),
        (
            "Mix",
            f"target: {pasted:.2f} coffee, {1 - pasted:.2f} rocket",
            np.where(mask[..., None], donor, partner),
        ),
    ]

    gap, footer = 20, 100
    width, height = 4 * SIDE + 5 * gap, SIDE + gap + footer
    figure = plt.figure(figsize=(width / 100, height / 100), dpi=100)
    for column, (title, caption, picture) in enumerate(panels):
        left = gap + column * (SIDE + gap)
        figure.figimage(picture, left, footer)
        figure.text(left / width, 60 / height, title, size=20, weight="bold", color="#16191d")
        figure.text(left / width, 24 / height, caption, size=17, color="#5b636e")
    figure.savefig(HERE / "method.jpg", pil_kwargs={"quality": 88})


def draw_viewer(cache: oc.SuperpixelCache, model: nn.Module, file: Path) -> None:
    file.write_text(oc.render_page(cache, model=model), encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 790})
        page.goto(f"{file.as_uri()}#row={cache.keys.index('motorcycle_left.png')}&mode=chosen")
        page.wait_for_selector("#stage[aria-busy=false]")
        page.screenshot(path=HERE / "viewer.jpg", quality=88)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        path = oc.build_cache(
            oc.open_dataset("sample"), Path(scratch, "sample.h5"), aspect="keep"
        ).path
        with oc.SuperpixelCache(path) as cache:
            model = oc.load_model("resnet18.a1_in1k")
            draw_method(cache, model)
            sheet = oc.draw_sheet(cache, key=["astronaut", "coffee"], q=[30, 65, 100, 260])
            sheet.save(HERE / "sheet.jpg", quality=88, subsampling=0)
            draw_viewer(cache, model, Path(scratch, "sample.html"))
