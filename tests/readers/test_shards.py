import io
import re
import tarfile

import pytest
import webdataset as wds
from helpers import SMALL, photo
from PIL import Image
from torchvision import transforms as T

from occamix_cache import (
    MissingSplitError,
    OcCaMixError,
    SuperpixelCache,
    SuperpixelTransform,
    UnreadableImageError,
    build_cache,
    open_dataset,
    verify_cache,
)
from occamix_cache.readers import tar


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write(path, numbers, **fields):
    """Each field is a function of the sample's number."""
    fields = fields or {"cls": lambda number: number % 3}
    with wds.TarWriter(str(path)) as shard:
        for number in numbers:
            extra = {name: field(number) for name, field in fields.items()}
            sample = {"__key__": f"{number:03}", "jpg": encoded(photo(number)), **extra}
            shard.write({name: value for name, value in sample.items() if value is not None})
    return path


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_that_tarfile_finds(tmp_path, kind):
    names = [
        "a.jpg",
        "птица.cls",
        "d" * 90 + "/" + "e" * 90 + ".png",
        "f" * 100,
        "empty",
        "\udcff.png",
    ]
    with tarfile.open(tmp_path / "a.tar", "w", format=kind) as archive:
        archive.add(tmp_path, "folder", recursive=False)
        for name, size in zip(names, (1, 512, 513, 2000, 0, 7), strict=True):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = size, 1.5
            archive.addfile(member, io.BytesIO(bytes(size)))
    with tarfile.open(tmp_path / "a.tar") as archive, tar.open_tar(tmp_path / "a.tar") as file:
        expected = [(m.name, m.offset_data, m.size) for m in archive if m.isreg()]
        assert list(tar.members(file)) == expected and len(expected) == 6


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_the_real_stream_finds_every_map(tmp_path, suffix):
    turned = Image.Exif()
    turned[0x0112] = 6
    clear = photo(7).convert("RGBA")
    clear.putalpha(100)
    odd = {
        6: encoded(photo(6), exif=turned),
        7: encoded(clear, "PNG"),
        8: encoded(photo(8).convert("CMYK")),
    }
    paths = [
        write(tmp_path / f"train-0{suffix}", range(6)),
        write(tmp_path / f"train-1{suffix}", odd, jpg=odd.get, cls=lambda number: 1),
    ]
    photos = open_dataset("shards", tmp_path)
    report = build_cache(photos, tmp_path / "s.h5", **SMALL | {"workers": 2})
    with SuperpixelCache(report) as cache:
        assert list(cache.keys) == [f"{number:03}.jpg" for number in range(9)]
        assert cache.targets.tolist() == [0, 1, 2, 0, 1, 2, 1, 1, 1]
    assert verify_cache(report, root=tmp_path).covered == 9

    view = SuperpixelTransform(T.RandomResizedCrop(32, (0.6, 1)), report, on_miss="error")
    stream = wds.WebDataset(list(map(str, paths)), shardshuffle=False).decode("pil")
    assert len(list(stream.to_tuple("jpg", "cls").map_tuple(view, int))) == view.hits == 9


def test_each_byte_of_a_shard_is_read_once(tmp_path, monkeypatch):
    write(tmp_path / "a.tar", range(20))
    reads, read_member = [], tar.read_member

    def watched(file, offset, size):
        reads.append(range(offset, offset + size))
        return read_member(file, offset, size)

    for module in "tar", "shards":
        monkeypatch.setattr(f"occamix_cache.readers.{module}.read_member", watched)
    monkeypatch.setattr("occamix_cache.readers.shards._choose_columns", lambda *_: (None, "cls"))
    list(open_dataset("shards", tmp_path))
    places = [place for read in reads for place in read]
    assert len(places) == len(set(places)) > 20 * 1000


@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_a_cut_off_shard_is_named_wherever_it_ends(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", range(4))
    write(tmp_path / f"b{suffix}", [4])
    whole = path.read_bytes()
    with tarfile.open(path) as archive:
        end = archive.getmembers()[-1].offset_data if suffix == ".tar" else len(whole) - 200
    for length in range(0, end + 1, 256):
        path.write_bytes(whole[:length])
        photos = open_dataset("shards", tmp_path)
        assert photos.keys[-2:] == [path.name, "004.jpg"]
        with pytest.raises(
            UnreadableImageError, match=rf"a{suffix} past its first {len(photos) - 2} "
        ):
            photos[len(photos) - 2]
        for index in [*range(len(photos) - 2), len(photos) - 1]:
            assert photos[index][1] == int(photos.keys[index][:3]) % 3


def test_a_build_goes_on_past_faults_and_takes_in_repairs(tmp_path):
    write(tmp_path / "0.tar", range(3), cls=lambda number: None if number == 1 else 0)
    whole = write(tmp_path / "1.tar", range(3, 7)).read_bytes()
    (tmp_path / "1.tar").write_bytes(whole[:10_000])

    def build(**options):
        return build_cache(open_dataset("shards", tmp_path), tmp_path / "s.h5", **SMALL, **options)

    with pytest.raises(UnreadableImageError, match=r"001\.jpg in .*0\.tar has no label"):
        build()
    first = build(skip_unreadable=True)
    assert first.reused == 1 and "cut off" in first.skipped[1]
    write(tmp_path / "0.tar", range(3)), (tmp_path / "1.tar").write_bytes(whole)
    second = build()
    assert (second.images, second.reused) == (7, first.images)


def test_labels_in_json_number_every_split_alike(tmp_path):
    about = {"json": lambda number: {"kind": ["cat", "ant"][number % 2], "width": 80}}
    write(tmp_path / "pets-train-0.tar", range(2), **about)
    write(tmp_path / "pets-train-1.tar", [0], **about)
    write(tmp_path / "pets-val-0.tar", [2], **about)
    with pytest.raises(OcCaMixError, match=re.escape("columns=('jpg', 'json.kind')")):
        open_dataset("shards", tmp_path)
    columns = "png;jpg", "json.kind"
    train = open_dataset("shards", tmp_path, columns=columns)
    assert train.keys == ["pets-train-0.tar/000.jpg", "001.jpg", "pets-train-1.tar/000.jpg"]
    assert (train.classes, train.targets) == (["ant", "cat"], [1, 0, 1])
    for root in tmp_path, tmp_path / "pets-train-*.tar", tmp_path / "pets-val-0.tar":
        assert open_dataset("shards", root, "val", columns=columns).targets == [1]
    with pytest.raises(MissingSplitError):
        open_dataset("shards", tmp_path, "test", columns=columns)
    with pytest.raises(OcCaMixError, match="have jpg, json"):
        open_dataset("shards", tmp_path, columns=("jpg", "cls"))


def test_two_series_of_shards_are_not_joined(tmp_path):
    for number, name in enumerate(["gallery-0", "gallery-1", "query-0"]):
        write(tmp_path / f"{name}.tar", [number])
    with pytest.raises(OcCaMixError, match="several ways") as caught:
        open_dataset("shards", tmp_path)
    advised = re.search("root='(.*?)'", str(caught.value))[1]
    assert open_dataset("shards", advised).keys == ["000.jpg", "001.jpg"]
    assert open_dataset("shards", tmp_path, "query").keys == ["002.jpg"]


def test_an_image_beside_its_mask_is_asked_about(tmp_path):
    write(tmp_path / "a.tar", range(2), cls=int, **{"seg.png": lambda n: encoded(photo(9), "PNG")})
    with pytest.raises(OcCaMixError, match=r"jpg, seg\.png, cls"):
        open_dataset("shards", tmp_path)
    assert open_dataset("shards", tmp_path, columns=("jpg", "cls")).keys == ["000.jpg", "001.jpg"]
    (tmp_path / "a.tar").write_text("Not found " * 100)
    with pytest.raises(OcCaMixError, match="not a tar file"):
        open_dataset("shards", tmp_path)
