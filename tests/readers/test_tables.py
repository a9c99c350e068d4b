import io
import pickle
import re
import shutil
import tempfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import SMALL, command, photo, save
from PIL import Image

from occamix_cache import (
    MissingSplitError,
    OcCaMixError,
    SuperpixelCache,
    UnreadableImageError,
    build_cache,
    open_dataset,
    open_source,
    verify_cache,
)
from occamix_cache.readers.frames import as_photos

KEYS = [f"pics/{name}.png" for name in "abcd"]
LABELS = ["cat", "NA", "cat", "dog, wild"]
ROWS = 'pics/a.png,cat\npics/b.png,NA\npics/c.png,cat\npics/d.png,"dog, wild"\n'
CLEAN = "path,label\n" + ROWS


@pytest.fixture
def home(tmp_path):
    for number, key in enumerate(KEYS):
        save(photo(number), tmp_path / "set" / key)
    return tmp_path / "set"


def table(home, text, name="labels.csv", **options):
    (home / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset("table", home / name, **options)


def labels(photos):
    return [photos.classes[target] for target in photos.targets]


def separated(separator):
    return "".join(
        f"{a}{separator}{b}\n" for a, b in [("path", "label"), *zip(KEYS, LABELS, strict=True)]
    )


def encoded(image, **options):
    file = io.BytesIO()
    image.save(file, "PNG", **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        *map(separated, (";", "\t", "|", " ; ")),
        "sep=;\n" + separated(";"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n,\n\n"),
        "My pets,\nSaved on,Monday\n\n" + CLEAN,
        "My pets\n" + ROWS,
        CLEAN.replace("dog, ", "dog,\xa0").replace(",cat", ", cat ", 1),
        CLEAN.replace("label", "label,remarks").replace("NA", "NA,blurred"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("pics", "./pics"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("pics/c", "path,label\npics/c"),
        pd.DataFrame({"file": KEYS, "breed": LABELS}).to_csv(),
        pd.DataFrame(zip(KEYS, LABELS, strict=True)).to_csv(index=False),
        pd.DataFrame({"label": LABELS, "weight": 0.5, "path": KEYS}).to_csv(sep=";", decimal=","),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(home, text):
    photos = table(home, text)
    assert (photos.keys, photos.classes) == (KEYS, ["NA", "cat", "dog, wild"])
    assert photos.targets == [1, 0, 1, 2]
    assert photos[3][0].tobytes() == photo(3).tobytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace('"', ""), "2 cells on line 5"),
        (CLEAN.replace(",NA", ',"NA'), "line 3.*quotation marks"),
        ("", "has none"),
        ("path,label\n", "has none"),
        ("path,label\npics/a.png,0.5\npics/b.png,1.5\n", "whole numbers.*found 0.5"),
        ("path,label\npics/a.png,\n", "these rows have none"),
        ("who,what\nlost,cat\npics/a,dog\n", "header may be on any of the lines 1, 2"),
    ],
)
def test_a_table_that_cannot_be_read_gets_its_cause(home, text, message):
    with pytest.raises(OcCaMixError, match=message):
        table(home, text)


def test_columns_are_asked_for_unless_one_reading_fits(home):
    text = "path,site,label\npics/a.png,x,cat\npics/b.png,x,dog\n"
    with pytest.raises(OcCaMixError, match=re.escape("columns=('path', 'label')")):
        table(home, text)
    assert labels(table(home, text, columns=("Path", "label"))) == ["cat", "dog"]
    assert labels(table(home, text, columns=(0, 1))) == ["x", "x"]
    assert table(home, text, columns=("path", None)).targets == [0, 0]
    with pytest.raises(OcCaMixError, match=r"'path', 'site', 'label'.*found 'kind'"):
        table(home, text, columns=("path", "kind"))


@pytest.mark.parametrize(
    ("cells", "targets"),
    [
        ("2 10 2", [2, 10, 2]),
        ("2.0 1.00E+01 \uff12", [2, 10, 2]),
        ("02 10 02", [0, 1, 0]),
        ("7 1355868 7", [1, 0, 1]),
    ],
)
def test_class_numbers_are_kept_and_other_labels_are_names(home, cells, targets):
    text = "".join(f"{key},{cell}\n" for key, cell in zip(KEYS, cells.split(), strict=False))
    assert table(home, text).targets == targets


def test_a_stray_text_among_class_numbers_renumbers_nothing(home):
    photos = table(home, "pics/a.png,2\npics/b.png,#N/A\npics/c.png,10\n")
    assert photos.targets == [2, -1, 10]
    with pytest.raises(
        UnreadableImageError, match=r"line 2 .* '#N/A', which is not a class number"
    ):
        photos[1]


def test_paths_from_another_folder_without_extensions(home, tmp_path):
    text = "id,breed\na,cat\nb,dog\n"
    with pytest.raises(OcCaMixError, match=re.escape(f"images={str(home / 'pics')!r}")):
        table(home, text)
    save(photo(9), home / "pics/b.jpg")
    photos = table(home, text, images=home / "pics")
    with pytest.raises(UnreadableImageError, match=r"line 3.*b\.jpg or b\.png"):
        photos[1]
    moved = shutil.move(home, tmp_path / "moved")
    for root in moved, moved / "labels.csv":
        assert open_source(photos.source, root)[0][0].tobytes() == photo(0).tobytes()


def test_paths_that_leave_the_tables_folder_become_keys_that_do_not(home):
    (home / "lists").mkdir()
    for start in "../", f"{home}/":
        photos = table(home, CLEAN.replace("pics", f"{start}pics"), "lists/all.csv")
        assert (photos.folder, photos.keys[0]) == (home / "pics", "a.png")


def test_a_column_of_splits_keeps_test_images_out_of_training(home):
    text = "path,label,split\npics/a.png,ant,train\npics/b.png,bee,Test\npics/c.png,bee,train\n"
    assert table(home, text).keys == [KEYS[0], KEYS[2]]
    assert table(home, text, split="test").targets == [1]
    assert len(table(home, text, split="none")) == 3
    with pytest.raises(MissingSplitError, match="Test, train"):
        table(home, text, split="val")


def test_a_class_has_one_number_in_every_splits_table(home):
    table(home, CLEAN, "train.csv")
    assert table(home, "path,label\npics/a.png,cat\n", "valid.csv").targets == [1]
    for root in home, home / "train.csv":
        assert open_dataset("table", root, "val").targets == [1]
        with pytest.raises(MissingSplitError):
            open_dataset("table", root, "test")
    text = "path,label\npics/a.png,cat\npics/b.png,Dog\n"
    with pytest.raises(OcCaMixError, match="found Dog"):
        table(home, text, "test.csv")
    assert table(home, text, "test.csv", split="none").targets == [1, 0]
    table(home, CLEAN, "train_extra.csv")
    with pytest.raises(OcCaMixError, match=r"several ways: it has train\.csv, train_extra\.csv"):
        open_dataset("table", home)


def test_bad_rows_are_named_and_can_be_skipped(home, tmp_path):
    photos = table(home, CLEAN.replace("NA", "") + "pics/gone.png,cat\n,cat\n")
    with pytest.raises(UnreadableImageError, match=r"b\.png, on line 3 .* has no label"):
        build_cache(photos, tmp_path / "t.h5", **SMALL)
    report = build_cache(photos, tmp_path / "t.h5", skip_unreadable=True, **SMALL)
    assert (report.images, report.reused) == (3, 1)
    assert "gone.png" in report.skipped[1] and "no path on line 7" in report.skipped[2]


def test_parquet_as_hugging_face_writes_it(tmp_path):
    import datasets

    turned = Image.Exif()
    turned[0x0112] = 6
    clear = photo(1).convert("RGBA")
    clear.putalpha(100)
    files = [
        encoded(photo(0), exif=turned),
        encoded(clear),
        encoded(photo(2).convert("L")),
        encoded(photo(3)),
    ]
    rows = datasets.Dataset.from_dict(
        {
            "image": [{"bytes": b, "path": f"{n}.png"} for b, n in zip(files, "abcc", strict=True)],
            "label": [2, 0, 0, 2],
        },
        datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["z", "y", "x"])),
    )
    (tmp_path / "data").mkdir()
    for name, part in ("train-0-of-2", [0]), ("train-1-of-2", [1, 2, 3]), ("test-0-of-1", [3]):
        rows.select(part).to_parquet(tmp_path / f"data/{name}.parquet", batch_size=2)
    photos = open_dataset("table", tmp_path)
    assert (photos.keys, labels(photos)) == (["a.png", "b.png", "2/c.png", "3/c.png"], list("xzzx"))
    report = build_cache(photos, tmp_path / "t.h5", **SMALL)
    assert verify_cache(report, rows).covered == verify_cache(report, root=tmp_path).covered == 4
    frame = as_photos(pd.read_parquet(tmp_path / "data/train-1-of-2.parquet"))
    assert (frame.keys[0], frame[0][0].tobytes()) == ("b.png", photos[1][0].tobytes())

    last = tmp_path / "data/train-1-of-2.parquet"
    last.write_bytes(last.read_bytes()[:-100])
    report = build_cache(open_dataset("table", tmp_path), report, skip_unreadable=True, **SMALL)
    assert report.images == 4 and re.search("whole Parquet file at .*train-1-of", *report.skipped)
    with pytest.raises(OcCaMixError, match="whole Parquet file"):
        open_dataset("table", last)


def test_parquet_with_paths(home):
    structs = [{"bytes": None, "path": key} for key in KEYS]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for column in KEYS, pa.array(structs, kind):
        pq.write_table(pa.table({"image": column, "kind": LABELS}), home / "t.parquet")
        photos = open_dataset("table", home / "t.parquet")
        assert (photos.keys, labels(photos), photos[2][0].size) == (KEYS, LABELS, (80, 60))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_images_in_row_groups_are_right_in_any_order(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = [encoded(Image.new("L", (1, 1), shade)) for shade in range(50)]
    content = {"jpeg": files, "name": [f"{n}.png" for n in range(50)], "label": list(range(50))}
    pq.write_table(pa.table(content), tmp_path / "t.parquet", row_group_size=20)
    photos = open_dataset(
        "table", tmp_path / "t.parquet", columns=("jpeg", "label"), transform=shade_of
    )
    assert photos.keys[7] == "7.png"
    assert [photos[n][0] for n in (0, 0, 45, 3, 21)] == [0, 0, 45, 3, 21]
    assert pickle.loads(pickle.dumps(photos))[22][0] == 22
    assert not list(tmp_path.glob("occamix-cache-*"))

    order = torch.randint(50, (800,)).tolist()
    for shades, targets in torch.utils.data.DataLoader(
        photos, 50, sampler=order, num_workers=workers
    ):
        assert torch.equal(shades, targets)
    assert len(list(tmp_path.glob("occamix-cache-*"))) == 1
    del photos
    assert not list(tmp_path.glob("occamix-cache-*"))


def shade_of(image):
    return image.getpixel((0, 0))[0]


def test_frames_and_rows_of_paths(home, monkeypatch):
    monkeypatch.chdir(home)
    frame = pd.DataFrame({"file": KEYS, "breed": LABELS}, index=[7, 5, 3, 1])
    for rows in (
        frame,
        pa.table(frame.to_dict("list")),
        frame.to_dict("records"),
        list(zip(KEYS, LABELS, strict=True)),
        list(frame.itertuples(index=False)),
    ):
        photos = as_photos(rows)
        assert (photos.keys, labels(photos)) == (KEYS, LABELS)
        assert photos[1][0].tobytes() == photo(1).tobytes()
    assert as_photos([(home / KEYS[0], torch.tensor(5))]).targets == [5]
    assert as_photos(frame.astype({"breed": "category"})[:1]).targets == [1]
    assert as_photos(pd.DataFrame({"x": [photo(0)], "y": [1]}))[0][0].size == (80, 60)
    assert as_photos(KEYS).targets == [-1] * 4
    assert as_photos([(photo(0), "cat")]) is None
    with pytest.raises(OcCaMixError, match=r"'a\.png'.*folder before each path"):
        as_photos([("a.png", 0)])


def test_the_commands_remember_how_a_table_is_read(home, tmp_path):
    (home / "labels.csv").write_text("id,site,breed\na,x,cat\nb,x,dog\n")
    build = "build", "--dataset", "table", "--root", "labels.csv", "--size", 32, "--workers", 1
    assert "--columns id,site" in command(*build, "--images", "pics", cwd=home, status=1)
    assert "columns=('id', 'breed')" in command(
        *build, "--images", "pics", "--columns", "id,breed", cwd=home
    )
    assert "up to date" in command(*build, cwd=home)
    moved = shutil.move(home, tmp_path / "moved")
    assert "covers 2 of" in command("verify", "table.h5", "--root", ".", cwd=moved)
    with SuperpixelCache(moved / "table.h5") as cache:
        assert (cache.keys, cache.classes) == (["a.png", "b.png"], ["cat", "dog"])
