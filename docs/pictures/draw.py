"""Draw method.jpg, sheet.jpg and viewer.jpg from scikit-image's photographs.

It downloads a pretrained ResNet-18, and needs Chromium on PATH.
"""

import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from playwright.sync_api import sync_playwright
from torch import Tensor, nn
from torchvision import transforms as T

import occamix_cache as oc
from occamix_cache.viz.draw import dim_outside, heat_colours, resize, with_borders
from occamix_cache.viz.views import IMAGENET

HERE = Path(__file__).parent
FILES = {"cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}
Q, TOP_N = 50, 9
BLOB_SEED, SHIFT_SEED = 9, 2  # of draws that are easy to read
VIEW, SCALE = 224, 2  # the mixes are made at 224 px, and drawn at twice that
SIDE = VIEW * SCALE


def enlarged(planes: Tensor) -> Tensor:
    return planes.repeat_interleave(SCALE, -1).repeat_interleave(SCALE, -2)


class Pair:
    """A batch of two photographs, of which the first is pasted onto the second."""

    def __init__(self, cache: oc.SuperpixelCache, *names: str) -> None:
        photos, rows = oc.open_dataset("sample"), [cache.keys.index(FILES[name]) for name in names]
        steps = [T.Resize(VIEW), T.CenterCrop(VIEW), T.ToTensor(), T.Normalize(*IMAGENET)]
        train = oc.SuperpixelDataset(photos, cache, transform=T.Compose(steps), q_range=(Q, Q))
        enlarge = T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE), T.PILToTensor()])
        self.names, self.batch = names, oc.collate([train[row] for row in rows])
        self.large = torch.stack([enlarge(photos[row][0]) for row in rows])
        self.donor = self.large[0].movedim(0, 2).numpy()

    def run(self, mixer: oc.Mixer, seed: int) -> oc.Details:
        torch.manual_seed(seed)
        return mixer.details(self.batch, partners=[1, 0])

    def attention(self, details: oc.Details) -> np.ndarray:
        cells, size = details.attention[0].numpy(), (SIDE, SIDE)
        heat = (0.4 * self.donor + 0.6 * resize(heat_colours(cells), size)).astype(np.uint8)
        ranks = (-cells).ravel().argsort().argsort().reshape(cells.shape)
        return with_borders(heat, resize(np.where(ranks < TOP_N, ranks + 1, 0), size), SIDE)

    def chosen(self, details: oc.Details) -> np.ndarray:
        dimmed = dim_outside(self.donor, enlarged(details.masks[1]).numpy())
        return with_borders(dimmed, enlarged(self.batch.superpixels[0]).numpy(), SIDE)

    def mixed(self, details: oc.Details) -> tuple[str, np.ndarray]:
        """The target as a caption, and the picture."""
        masks, share = enlarged(details.masks), float(details.pasted[1])
        offsets = None if details.offsets is None else SCALE * details.offsets
        pixels = details._replace(masks=masks, offsets=offsets).paste(self.large)[1].movedim(0, 2)
        caption = f"{share:.2f} {self.names[0]}, {1 - share:.2f} {self.names[1]}"
        return caption, with_borders(pixels.numpy(), masks[1].numpy(), SIDE)


def draw_method(cache: oc.SuperpixelCache, model: nn.Module) -> None:
    """The steps of one real mix by each method."""
    cat, coffee = Pair(cache, "cat", "coffee"), Pair(cache, "coffee", "rocket")
    blob = cat.run(oc.SuperpixelCutMix(model), BLOB_SEED)
    in_place = coffee.run(oc.OcCaMix(model, top_n=TOP_N, p=1), SHIFT_SEED)
    shifted = coffee.run(oc.OcCaMix(model, top_n=TOP_N, p=1, shift=True), SHIFT_SEED)
    save_groups(
        {
            "SuperpixelCutMix": [("A random blob", cat.chosen(blob)), cat.mixed(blob)],
            "OcCaMix, with shift=True": [
                (f"The top {TOP_N} cells of attention", coffee.attention(in_place)),
                ("Each chooses a superpixel", coffee.chosen(in_place)),
                coffee.mixed(shifted),
            ],
        }
    )


def save_groups(groups: dict[str, list[tuple[str, np.ndarray]]]) -> None:
    """One row of captioned pictures, with a heading over each group."""
    gap, group_gap, margin = 14, 50, 76
    count = sum(map(len, groups.values()))
    width = count * (SIDE + gap) + (len(groups) - 1) * group_gap + gap
    height = SIDE + 2 * margin
    figure, left = plt.figure(figsize=(width / 100, height / 100), dpi=100), gap
    for heading, panels in groups.items():
        figure.text(left / width, 1 - 54 / height, heading, size=28, weight="bold", color="#16191d")
        for caption, picture in panels:
            figure.figimage(picture, left, margin)
            figure.text(left / width, 32 / height, caption, size=22, color="#5b636e")
            left += SIDE + gap
        left += group_gap
    figure.savefig(HERE / "method.jpg", pil_kwargs={"quality": 88})


def draw_viewer(cache: oc.SuperpixelCache, model: nn.Module, file: Path) -> None:
    file.write_text(oc.render_page(cache, model=model), encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 790})
        page.goto(f"{file.as_uri()}#row={cache.keys.index('coffee.png')}&mode=mix&q=30")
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
