import shutil

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import SMALL, command, photo, photos, save, tiny_network
from PIL import Image, ImageDraw
from skimage.feature import match_template
from torchvision.transforms.functional import normalize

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
from occamix_cache.viz import lettering
from occamix_cache.viz.draw import BORDER, IMAGENET_MEAN, IMAGENET_STD, enlarged, with_borders
from occamix_cache.viz.gallery import load_gallery
from occamix_cache.viz.preview import previews
from occamix_cache.viz.selection import choose_rows


def shows(sheet, panel):
    """Whether the sheet has exactly this picture in it."""
    sheet = np.asarray(sheet)
    scores = match_template(sheet[..., 1].astype(float), panel[..., 1].astype(float))
    top, left = np.unravel_index(scores.argmax(), scores.shape)
    return np.array_equal(sheet[top : top + len(panel), left : left + panel.shape[1]], panel)


def test_borders_are_thin_and_small_images_stay_sharp():
    pixels, labels = (
        np.asarray(photo(0, (32, 32))),
        np.repeat([[1, 2]], 16, axis=1).repeat(32, axis=0),
    )
    expected = pixels.repeat(8, 0).repeat(8, 1)
    expected[:, 127] = BORDER
    assert np.array_equal(with_borders(pixels, labels), expected)


def test_a_sheet_shows_the_chosen_stored_maps(built):
    cache = SuperpixelCache(built)
    sheet = draw_sheet(built, index=0, key="0004.png", q=[15, 40])
    for row, number in (0, 0), (4, 4):
        for q in 15, 40:
            assert shows(
                sheet, with_borders(to_canvas(photo(number), (48, 48)), cache.labels(row, q))
            )
    assert not shows(sheet, with_borders(to_canvas(photo(0), (48, 48)), cache.labels(0, 25)))
    assert choose_rows(cache, None, None, 3) == [0, 4, 8]


def test_photographs_are_found_after_a_move_and_only_if_unchanged(built, folder, tmp_path):
    cache, moved = SuperpixelCache(built), shutil.move(folder, tmp_path / "moved")
    lost = load_gallery(cache, [0, 1], None, None)
    assert "--root" in lost.note and [entry.photo for entry in lost.entries] == [None, None]
    assert shows(draw_sheet(cache, index=0, q=15), with_borders(None, cache.labels(0, 15)))

    save(photo(77), moved / "class0/0000.png")
    save(photo(78), moved / "class0/000.png")  # every later image moves down one
    changed, same = (gallery := load_gallery(cache, [0, 1], None, moved)).entries
    assert changed.photo is None and "1 of these 2" in gallery.note
    assert np.array_equal(same.photo, to_canvas(photo(3), (48, 48)))


def test_a_cache_never_imports_what_it_names(built, tmp_path, monkeypatch):
    (tmp_path / "named.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    cache = SuperpixelCache(built)
    cache._reader.source = cache.source._replace(name="named:make")
    assert "--dataset" in render_page(cache) and not (tmp_path / "ran").exists()


def test_a_dataset_of_the_users_own_is_given_again_in_any_order(dataset, cache):
    gallery = load_gallery(cache, [2], dataset[::-1], None)
    assert np.array_equal(gallery.entries[0].photo, dataset[2][0]) and not gallery.note


def test_other_scripts_are_written_as_letters_or_as_codes_and_never_as_boxes(monkeypatch):
    def written(text):
        picture = Image.new("L", (200, 20))
        lettering.write(ImageDraw.Draw(picture), 0, 0, text, 200, "white")
        return picture.tobytes()

    names = ["鳥", "犬", "Ж", "Я", "ب", "<b>", "\U0010fffd"]
    assert len(set(map(written, names))) == len(names)
    monkeypatch.setattr(shutil, "which", lambda _: None)
    lettering._spell.cache_clear()
    assert written("鳥") == written("\\u9ce5")
    lettering._spell.cache_clear()


def test_a_preview_is_the_real_mixers_result(dataset, cache):
    gallery, model = load_gallery(cache, [0, 1], dataset, None), tiny_network()
    first, _ = previews(cache, gallery, model, [15, 40], [2, 30], dataset, None)
    assert [(mix.top_n, mix.level) for mix in first.mixes] == [
        (n, cache._reader.level_for(q)[0]) for n in (2, 30) for q in (15, 40)
    ]
    mix, labels = first.mixes[-1], cache.labels(0, 40)
    assert np.array_equal(mix.mask, np.isin(labels, labels[mix.mask]))
    assert np.array_equal(mix.image, np.where(mix.mask[..., None], dataset[0][0], dataset[1][0]))
    assert mix.pasted == mix.mask.mean() > 0
    assert shows(
        draw_sheet(cache, index=[0, 1], q=40, top_n=30, dataset=dataset, model=model),
        enlarged(mix.image),
    )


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
    command(
        "inspect",
        built,
        "--output",
        tmp_path / "s.png",
        "--model",
        "resnet10t",
        "--checkpoint",
        tmp_path / "w.pt",
        "--index",
        0,
    )
    assert Image.open(tmp_path / "s.png").height > 4 * 240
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
        (IMAGENET_MEAN, IMAGENET_STD, False),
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
    mixed = np.where(details.masks[0, ..., None], dataset[1][0], dataset[0][0])
    assert shows(draw_batch(details, **options), enlarged(mixed))


def test_a_cache_displays_itself_in_a_notebook(tmp_path):
    html = SuperpixelCache(build_cache(photos(2), tmp_path / "<i>.h5", **SMALL))._repr_html_()
    assert '<img src="data:image/jpeg' in html and "&lt;i&gt;.h5" in html and "<i>" not in html
