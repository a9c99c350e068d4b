import sys
from pathlib import Path

import compare
import demo
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import train
import webdataset as wds
from baselines import GridMix, Plain, ResizeMix, SaliencyMix
from helpers import LOOPBACK, REPOSITORY, make_all_datasets, make_folder, run, tiny_network
from methods import METHODS
from options import parse_options
from PIL import Image
from recipes import MODELS, make_model
from splits import open_data
from torchvision.transforms import v2

from occamix_cache import PRESETS, OcCaMix, SuperpixelCache


@pytest.fixture
def home(tmp_path, monkeypatch):
    make_all_datasets(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


QUICK = "--dataset cifar100 --model small --workers 0 --batch-size 3"


def trained(arguments):
    options = parse_options(arguments.split())
    train.main(options)
    return options, compare.read_log(options.output)


@pytest.mark.parametrize(
    "mix",
    [
        SaliencyMix(num_classes=4, p=1),
        Plain(ResizeMix(4), num_classes=4, p=1),
        GridMix(tiny_network(4), p=1, grid=7),
        Plain(v2.CutMix(num_classes=4), v2.MixUp(num_classes=4), num_classes=4, p=1),
    ],
)
def test_each_classs_weight_is_its_share_of_the_image(mix):
    images = torch.rand(4, 3, 50, 50) / 1000 + F.one_hot(torch.arange(4))[:, :3, None, None]
    for _ in range(5):
        mixed, targets = mix((images, torch.arange(4)))
        torch.testing.assert_close(targets[:, :3], mixed.mean((2, 3)), atol=2e-3, rtol=0)
        assert targets.diagonal().max() < 1


def test_saliencymix_centres_its_box_on_the_partners_peak(batch):
    details = SaliencyMix(num_classes=3, p=1).details(batch)
    ys, xs = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    halves = set(range(1, 33))  # the half sides that explain every box so far
    for mask, partner in zip(details.masks, details.partners, strict=True):
        y, x = divmod(int(SaliencyMix.saliency(batch.images[partner]).argmax()), 64)
        reach = torch.maximum((ys - y + 0.5).abs(), (xs - x + 0.5).abs())
        halves = {half for half in halves if torch.equal(mask, reach < half)}
    assert halves


def test_resizemix_pastes_the_whole_partner():
    images = torch.rand(2, 3, 64, 64)
    mixed, _ = ResizeMix(2)(images, torch.arange(2))
    box = (mixed != images).any(1)[0]
    side = int(box.sum() ** 0.5)
    shrunk = v2.functional.resize(images[1], [side, side])
    torch.testing.assert_close(mixed[0][:, box], shrunk.flatten(1))
    assert 0.1 <= side / 64 <= 0.81


def test_gridmix_classifies_each_cell():
    model, classes = tiny_network(), torch.arange(3)
    images = classes.float().view(3, 1, 1, 1).expand(3, 3, 32, 32)
    loss, logits, details = GridMix(model, p=1, grid=4).run((images, classes))
    shown = F.avg_pool2d(details.images[:, 0], 8).long()
    cells = model[-1](model[:9](details.images).movedim(1, -1)).movedim(-1, 1)
    expected = F.cross_entropy(logits, details.targets) + 0.15 * F.cross_entropy(cells, shown)
    torch.testing.assert_close(loss, expected)


def test_a_loss_by_cell_is_refused_for_a_method_without_masks(capsys):
    with pytest.raises(SystemExit):
        parse_options(f"{QUICK} --mix mixup --loss cell".split())
    assert "leave out --loss cell" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "size", "cells"),
    [
        *((name, 32, 4) for name in [*MODELS, "small", "small-wide"]),
        ("resnet18", 96, 3),
        ("test_vit", 448, 14),
    ],
)
def test_each_model_takes_a_step(batch, name, size, cells):
    model = make_model(name, size, pretrained=False, classes=3)
    labels = F.interpolate(batch.superpixels[:2, None].float(), size)[:, 0].short()
    details = OcCaMix(model, top_n=3, p=1).details(
        (F.interpolate(batch.images[:2], size), batch.targets[:2], labels)
    )
    F.cross_entropy(model(details.images), details.targets).backward()
    assert details.attention.shape == (2, cells, cells)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("dataset", PRESETS)
def test_each_preset_trains_from_its_cache(home, dataset, capsys):
    options, log = trained(
        f"--dataset {dataset} --epochs 1 --limit 4 --p 1 --workers 0 --model test_resnet"
    )
    assert "100.0% of views from the cache" in capsys.readouterr().out
    assert options.cache.exists() and float(log[0]["mix_seconds"]) > 0


@pytest.mark.parametrize(
    "method",
    [
        *list(METHODS)[1:],
        *(f"occamix {option}" for option in ("--live", "--attention true-class", "--amp")),
        "occamix --bfloat16 --channels-last --fast --shift --loss cell",
    ],
)
def test_each_method_changes_what_the_model_sees(home, method, monkeypatch):
    seen, loaded = [], []
    make, to_device = train.make_model, train.Run._to_device

    def watched_model(name, *arguments, pretrained, **options):
        name = name.replace("resnet50", "test_resnet")
        model = make(name, *arguments, pretrained=False, **options)
        stem = next(m for m in model.modules() if isinstance(m, torch.nn.Conv2d))
        stem.register_forward_pre_hook(lambda m, x: seen.append(x[0].cpu()) if m.training else None)
        return model

    def watched_batch(run, batch):
        loaded.append(batch[0].clone())
        return to_device(run, batch)

    monkeypatch.setattr("occamix_cache.builder.attention.load_model", lambda _: tiny_network())
    monkeypatch.setattr(train, "make_model", watched_model)
    monkeypatch.setattr(train.Run, "_to_device", watched_batch)
    trained(f"{QUICK} --epochs 1 --p 1 --mix {method} --q-range 15 30 --top-n 3")
    assert any((a != b).float().mean() > 0.01 for a, b in zip(seen[-2:], loaded, strict=False))
    assert not ("--live" in method and list(home.glob("*.h5")))


@pytest.mark.parametrize("method", ["occamix --shift", "attentive-cutmix"])
def test_a_run_trains_from_another_segmenter_and_stored_attention(home, method, monkeypatch):
    monkeypatch.setattr("occamix_cache.builder.attention.load_model", lambda _: tiny_network())
    stored = "--segmenter watershed --stored-attention tiny"
    options, log = trained(f"{QUICK} --epochs 1 --p 1 --mix {method} {stored}")
    with SuperpixelCache(options.cache) as cache:
        assert (cache.segmenter, cache.attention_source) == ("watershed", "tiny")
    assert options.cache.name != "cifar100.h5" and float(log[0]["train_loss"]) > 0


def test_the_recipe_for_fine_tuning_leaves_its_last_quarter_unmixed(home, monkeypatch):
    monkeypatch.setattr("occamix_cache.builder.attention.load_model", lambda _: tiny_network())
    mixed, train_epoch = [], train.Run.train_epoch

    def watched_epoch(run, *arguments):
        scores = train_epoch(run, *arguments)
        mixed.append(run.mix.mixup_enabled)
        return scores

    monkeypatch.setattr(train.Run, "train_epoch", watched_epoch)
    options, _ = trained(f"{QUICK} --epochs 4 --mix object-cutmix")
    assert mixed == [True, True, True, False]
    longer = parse_options(f"{QUICK} --epochs 8 --mix object-cutmix".split())
    assert longer.output != options.output


def test_a_cache_that_exists_serves_a_view_of_another_size(home, capsys):
    quick = "--dataset cub --epochs 1 --limit 4 --workers 0 --model test_resnet --cache one.h5"
    for size in 160, 128:
        trained(f"{quick} --size {size}")
        assert "100.0% of views from the cache" in capsys.readouterr().out
    with SuperpixelCache("one.h5") as cache:
        assert cache.size == 183


def test_min_crop_changes_the_training_view_and_its_cache(home, capsys):
    quick = "--dataset cub --epochs 2 --limit 4 --workers 0 --model test_resnet --size 128"
    options, _ = trained(f"{quick} --min-crop 0.2")
    assert "100.0% of views from the cache" in capsys.readouterr().out
    assert options.cache != parse_options(quick.split()).cache
    training, scoring, _ = open_data(options)
    assert "scale=(0.2, 1)" in repr(training.transform)
    assert "Random" not in repr(scoring.dataset.transform)


def data_of(arguments):
    options = parse_options(f"--dataset folder --size 32 --mix none {arguments}".split())
    return [[part.dataset.keys[i] for i in part.indices] for part in open_data(options)[:2]]


def test_a_folder_is_scored_on_its_validation_split_or_on_a_holdout(tmp_path):
    make_folder(tmp_path / "train", 30)
    make_folder(tmp_path / "test", 3)
    kept, held = data_of(f"--root {tmp_path}")
    assert (len(kept), len(held), len({*kept, *held})) == (24, 6, 30)
    assert sorted(key.split("/")[0] for key in held) == sorted(["class0", "class1", "class2"] * 2)
    assert data_of(f"--root {tmp_path} --seed 1 --per-class 2")[1] == held
    make_folder(tmp_path / "val", 9)
    assert list(map(len, data_of(f"--root {tmp_path}"))) == [30, 9]
    assert list(map(len, data_of(f"--root {tmp_path} --evaluate-on test --per-class 4"))) == [12, 3]


def test_a_folder_trains_from_a_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_folder(tmp_path / "photos", 15)
    _, log = trained(
        "--dataset folder --root photos --model small --epochs 2 --evaluate-every 5 --workers 0"
    )
    assert "100.0% of views from the cache" in capsys.readouterr().out
    assert log[0]["accuracy"] == "nan" and 0 <= float(log[1]["accuracy"]) <= 1


def test_the_schedules():
    step, cosine = (
        parse_options(f"{QUICK} --lr 1 --epochs 100 --schedule {name}".split())
        for name in ("step", "cosine")
    )
    assert [train.learning_rate(step, done) for done in (0, 59.9, 60)] == [1, 1, 0.1]
    rates = [train.learning_rate(cosine, done) for done in (2.5, 5, 52.5, 100)]
    assert rates == pytest.approx([0.5, 1, 0.5, 0])


def test_the_paired_interval_is_students():
    ours, theirs = np.array([51.0, 62.0, 73.0]), np.array([50.0, 60.0, 70.0])
    assert compare.paired_difference(ours, theirs) == "+2.0 (-0.5 to +4.5)"


def test_the_papers_settings_and_overrides():
    light = parse_options(["--dataset", "cub", "--model", "mobilenet_v2"])
    assert (light.q_range, light.top_n, light.batch_size, light.lr) == ((25, 75), 6, 16, 0.002)
    fixed = parse_options(["--dataset", "dogs", "--mix", "superpixel-gridmix", "--top-n", "12"])
    assert (fixed.q_range, fixed.top_n, fixed.cache) == ((200, 200), 12, Path("dogs-q200-200.h5"))


def test_a_resumed_run_equals_one_that_was_never_stopped(home):
    quick = f"{QUICK} --fast --p 1 --device cpu"  # a GPU's sums differ from run to run
    trained(f"{quick} --epochs 2 --output straight")
    trained(f"{quick} --epochs 1 --output resumed")
    assert len(trained(f"{quick} --epochs 2 --output resumed")[1]) == 2
    first, second = (
        torch.load(f"{name}/checkpoint.pt")["model"] for name in ("straight", "resumed")
    )
    assert all(map(torch.equal, first.values(), second.values()))
    with pytest.raises(SystemExit, match="another lr"):
        trained(f"{quick} --epochs 3 --output resumed --lr 1")


def test_torchrun(home):
    launch = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    )
    output = run(
        *launch,
        REPOSITORY / "examples/train.py",
        *QUICK.split(),
        "--epochs=1",
        "--device=cpu",
        GLOO_SOCKET_IFNAME=LOOPBACK,
    )
    assert output.count("Built cifar100.h5") == output.count("Accuracy") == 1


def test_compare_skips_finished_runs(home, capsys):
    # Three run in this process, which is quicker than leaving them all to the script.
    for method in "occamix --top-n 2 --seed 0", "none --seed 0", "none --seed 1":
        options = parse_options(f"{QUICK} --epochs 1 --mix {method}".split())
        train.main(options)
    compare.main(
        [
            "--methods",
            "none",
            "occamix --top-n 2",
            "--seeds",
            "0",
            "1",
            *QUICK.split(),
            "--epochs",
            "1",
        ]
    )
    output = capsys.readouterr().out
    assert (output.count("Finished already"), output.count("Training:")) == (3, 1)
    accuracy = 100 * float(compare.read_log(options.output)[0]["accuracy"])
    assert f", {accuracy:.1f} |" in (home / "runs/table.md").read_text().splitlines()[2]
    assert Image.open("runs/curves.png").width > 500


def test_the_demo(tmp_path, capsys):
    demo.main(tmp_path)
    assert "100% of the views" in capsys.readouterr().out
    assert Image.open(tmp_path / "mixes.png").height > 3 * 224


@pytest.mark.parametrize("kind", ["table", "shards"])
def test_training_on_a_table_and_on_shards(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    files = sorted(make_folder(Path("pictures")).glob("*/*.png"))
    for split, part in ("train", files), ("val", files[-2:]):
        rows = [f"{file.parent.name}/{file.stem},{file.parent.name},x\n" for file in part]
        Path(f"{split}.csv").write_text("".join(["id,kind,site\n", *rows]))
        with wds.TarWriter(f"{split}-0.tar") as shard:
            for file in part:
                shard.write(
                    {"__key__": file.stem, "png": file.read_bytes(), "txt": file.parent.name}
                )
    data = {
        "table": "train.csv --columns id,kind --images pictures",
        "shards": ". --columns png,txt",
    }
    arguments = (
        f"--dataset {kind} --root {data[kind]} --model small --workers 0 --batch-size 3 --epochs 1"
    )
    options, log = trained(arguments)
    assert len(log) == 1 and "9 images" in capsys.readouterr().out
    training, scored, classes = open_data(options)
    assert (len(list(training)), training.hit_rate, classes) == (9, 1, 3)
    assert [target for _, target in scored] == [2, 2]
