import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import SMALL, photo, photos, save, tiny_network
from occamix_cache.cli import app
from PIL import Image, ImageDraw
from skimage.feature import match_template
from torchvision.transforms.functional import normalize
from typer.testing import CliRunner

from occamix_cache import (
    OcCaMix,
    OcCaMixError,
    SuperpixelCache,
    build_cache,
    draw_batch,
    draw_sheet,
    load_model,
    render_page,
)
from occamix_cache.pixels import to_canvas
from occamix_cache.store.reader import as_cache
from occamix_cache.viz import lettering
from occamix_cache.viz.draw import to_panel, with_borders
from occamix_cache.viz.gallery import Gallery
from occamix_cache.viz.selection import choose_rows
from occamix_cache.viz.views import IMAGENET


def shows(sheet, panel):
    """Whether the sheet has exactly this picture in it."""
    sheet = np.asarray(sheet)
    scores = match_template(sheet[..., 1].astype(float), panel[..., 1].astype(float))
    top, left = np.unravel_index(scores.argmax(), scores.shape)
    return np.array_equal(sheet[top : top + len(panel), left : left + panel.shape[1]], panel)


@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 214, 0), (0, 0, 0), (128, 128, 128)])
def test_borders_are_thin_and_show_on_any_colour(colour):
    pixels, labels = np.full((32, 32, 3), colour, np.uint8), np.repeat([[1, 2]] * 32, 16, axis=1)
    picture = with_borders(pixels, labels)
    brightness = picture @ (0.3, 0.6, 0.1)
    assert (np.abs(brightness[:, 127:129] - brightness[0, 0]).max(axis=1) > 120).all()
    assert (np.delete(picture, [127, 128], axis=1) == colour).all()


def test_small_images_stay_sharp():
    pixels = np.asarray(photo(0, (32, 16)))
    assert np.array_equal(to_panel(pixels), pixels.repeat(8, 0).repeat(8, 1))


def test_a_sheet_shows_the_chosen_stored_maps(built):
    cache = SuperpixelCache(built)
    sheet = draw_sheet(built, index=0, key="0004.png", q=[15, 40])
    for row, q, shown in (0, 15, True), (4, 40, True), (0, 25, False):
        labels = cache.labels(row, q)
        assert shows(sheet, with_borders(to_canvas(photo(row), labels.shape), labels)) == shown


def test_rows_are_chosen_by_key_path_name_class_or_words(built, folder):
    cache = as_cache(built)
    for key, rows in {
        "class1/0004.png": [4],
        "0004": [4],
        str(folder / "class1/0004.png"): [4],
        "D:\\photos\\class1\\0004.png": [4],
        "class1": [3, 5],  # a spread of two
        "CLASS2-0005": [7],
    }.items():
        assert choose_rows(cache, None, key, 2) == rows
    assert choose_rows(cache, None, None, 3) == [0, 4, 8]
    for key in "class9", "?", "":
        with pytest.raises(OcCaMixError, match="No image or class"):
            choose_rows(cache, None, key, 2)


def test_a_spread_includes_the_images_with_fewest_superpixels(tmp_path):
    dataset = photos(30, (48, 48))
    dataset[4] = Image.fromarray(np.random.randint(0, 256, (48, 48, 3), np.uint8)), 0
    rows = choose_rows(as_cache(build_cache(dataset, tmp_path / "c.h5", **SMALL).path), [], [], 10)
    assert rows == [0, 4, 6, 10, 13, 16, 19, 23, 26, 29]


def test_photographs_are_found_after_a_move_and_only_if_unchanged(built, folder, tmp_path):
    cache, moved = as_cache(built), shutil.move(folder, tmp_path / "moved")
    with pytest.warns(UserWarning, match="root="):
        sheet = draw_sheet(built, index=0, q=15)
    assert shows(sheet, with_borders(None, cache.labels(0, 15)))

    save(photo(77), moved / "class0/0000.png")
    save(photo(78), moved / "class0/000.png")  # every later image moves down one
    changed, same = (gallery := Gallery(cache, [0, 1], root=moved)).entries
    assert changed.photo is None and "1 of these 2" in gallery.note
    assert np.array_equal(same.photo, to_canvas(photo(3), cache.canvas(1)))


def test_a_cache_never_imports_what_it_names(built, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    cache = as_cache(built)
    cache.source = cache.source._replace(name="named:make")
    with pytest.warns(UserWarning, match="dataset="):
        render_page(cache)
    assert not (tmp_path / "ran").exists()


def test_a_dataset_of_the_users_own_is_given_again_in_any_order(dataset, cache):
    gallery = Gallery(as_cache(cache), [2], dataset[::-1])
    assert np.array_equal(gallery.entries[0].photo, dataset[2][0]) and not gallery.note


def test_other_scripts_are_written_as_letters_or_as_codes_and_never_as_boxes(monkeypatch):
    def written(text):
        picture = Image.new("L", (200, 20))
        lettering.write(ImageDraw.Draw(picture), 0, 0, text, 200, "white")
        return picture.tobytes()

    names = ["鳥", "犬", "Ж", "Я", "ب", "<b>", "\U0010fffd"]
    assert len(set(map(written, names))) == len(names)
    monkeypatch.setattr(shutil, "which", lambda _: None)
    lettering._font_and_text.cache_clear()
    assert written("鳥") == written("\\u9ce5")
    lettering._font_and_text.cache_clear()


def test_checkpoints_of_either_library(built, tmp_path):
    theirs = {
        "mobilenet_v3_small": torchvision.models.mobilenet_v3_small(num_classes=4),
        "resnet10t": timm.create_model("resnet10t", num_classes=4),
    }
    for name, model in theirs.items():
        torch.save(
            {"model": {f"module.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "w.pt"
        )
        assert all(
            map(torch.equal, load_model(name, tmp_path / "w.pt").parameters(), model.parameters())
        )
    arguments = built, "--model", "resnet10t", "--input-size", 96, "--checkpoint", tmp_path / "w.pt"
    arguments += "--mean", 0.5, 0.5, 0.5, "--top-n", "2,3", "--index", 0
    page = CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).stdout
    html = Path(page.strip()).read_text(encoding="utf-8")
    assert "CenterCrop(96)" in html and '"--input-size", "96"' in html
    for arguments, message in (
        (("resnet18", tmp_path / "w.pt"), "differs in"),
        (("resnet18", built), "state dict"),
        (("nope",), "timm"),
    ):
        with pytest.raises(OcCaMixError, match=message):
            load_model(*arguments)


@pytest.mark.parametrize(
    ("mean", "std", "told"),
    [
        (*IMAGENET, False),
        ((0.5,), (0.5,), False),
        ((0.2, 0.5, 0.7), (0.1, 0.2, 0.3), True),
    ],
)
def test_a_batch_and_its_details_are_drawn_unnormalised(dataset, batch, mean, std, told):
    batch = batch._replace(images=normalize(batch.images, mean, std))
    details = OcCaMix(tiny_network(), top_n=3, p=1).details(batch, partners=[1, 0, 0, 0, 0])
    options = {"max_images": 2} | ({"mean": mean, "std": std} if told else {})
    assert shows(
        draw_batch(batch, **options),
        with_borders(np.asarray(dataset[1][0]), batch.superpixels[1].numpy()),
    )
    assert shows(draw_batch(batch[:2], **options), to_panel(np.asarray(dataset[1][0])))
    mixed = np.where(details.masks[0, ..., None], dataset[1][0], dataset[0][0])
    assert shows(draw_batch(details, **options), to_panel(mixed))


def test_a_cache_displays_itself_in_a_notebook(tmp_path):
    html = SuperpixelCache(build_cache(photos(2), tmp_path / "&lt;.h5", **SMALL).path)._repr_html_()
    assert '<img src="data:image/jpeg' in html and "&amp;lt;.h5" in html and "&lt;.h5" not in html
