import sys
from pathlib import Path

import compare
import demo
import pytest
import torch
import torch.nn.functional as F
import train
from baselines import FromTorchvision, GridMix, ResizeMix, SaliencyMix
from helpers import LOOPBACK, REPOSITORY, make_all_datasets, run
from options import METHODS, parse_options
from PIL import Image
from recipes import MODELS, make_model
from torchvision.transforms import v2

from occamix_cache import PRESETS, OcCaMix


@pytest.fixture
def home(tmp_path, monkeypatch):
    make_all_datasets(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


QUICK = "--dataset cifar100 --model resnet10t --workers 0 --batch-size 3"


def trained(arguments):
    options = parse_options(arguments.split())
    train.main(options)
    return options, compare.read_log(options.output)


@pytest.mark.parametrize(
    "mix",
    [
        SaliencyMix(num_classes=4, p=1),
        ResizeMix(num_classes=4, p=1),
        GridMix(num_classes=4, p=1, grid=7),
        FromTorchvision(v2.CutMix, num_classes=4, p=1),
        FromTorchvision(v2.MixUp, num_classes=4, p=1),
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


def test_resizemix_pastes_the_whole_partner(batch):
    details = ResizeMix(num_classes=3, p=1).details(batch)
    side = int(details.masks[0].sum() ** 0.5)
    shrunk = v2.functional.resize(batch.images[details.partners[0]], [side, side])
    torch.testing.assert_close(details.images[0][:, details.masks[0]], shrunk.flatten(1))
    assert 0.1 <= side / 64 <= 0.81


def test_gridmix_classifies_each_cell():
    mix, classes = GridMix(num_classes=3, p=1, grid=4), torch.arange(3)
    details = mix.details((classes.float().view(3, 1, 1, 1).expand(3, 3, 32, 32), classes))
    cells = mix.cell_classes(classes, details.masks, details.partners)
    assert torch.equal(cells.float(), F.avg_pool2d(details.images[:, 0], 8))
    uniform = torch.zeros(3, 3), torch.zeros(3, 3, 4, 4)
    assert mix.loss(uniform, details.targets, cells) == pytest.approx(
        1.15 * torch.tensor(3.0).log()
    )


@pytest.mark.parametrize(("size", "cells"), [(32, 4), (224, 7)])
@pytest.mark.parametrize("name", MODELS)
def test_each_of_the_papers_models_takes_a_step(batch, name, size, cells):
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
        f"--dataset {dataset} --epochs 1 --limit 4 --p 1 --workers 0 --model resnet10t"
    )
    assert "100.0% of views from the cache" in capsys.readouterr().out
    assert options.cache.exists() and float(log[0]["mix_seconds"]) > 0


@pytest.mark.parametrize(
    "method", [*METHODS[1:], "occamix --live", "occamix --attention true-class", "occamix --amp"]
)
def test_each_method_changes_what_is_learnt(home, method, monkeypatch):
    real = train.make_model
    monkeypatch.setattr(
        train, "make_model", lambda *a, pretrained, **k: real(*a, pretrained=False, **k)
    )
    (_, plain), (_, mixed) = (
        trained(f"{QUICK} --epochs 1 --p 1 --mix {name}") for name in ("none", method)
    )
    assert 0 < float(mixed[0]["train_loss"]) != float(plain[0]["train_loss"])
    assert not ("--live" in method and list(home.glob("*.h5")))


def test_the_papers_settings_and_overrides():
    light = parse_options(["--dataset", "cub", "--model", "mobilenet_v2"])
    assert (light.q_range, light.top_n, light.batch_size, light.lr) == ((25, 75), 6, 16, 0.002)
    fixed = parse_options(["--dataset", "dogs", "--mix", "superpixel-gridmix", "--top-n", "12"])
    assert (fixed.q_range, fixed.top_n, fixed.cache) == ((200, 200), 12, Path("dogs-q200-200.h5"))


def test_a_resumed_run_equals_one_that_was_never_stopped(home):
    trained(f"{QUICK} --epochs 2 --output straight")
    trained(f"{QUICK} --epochs 1 --output resumed")
    assert len(trained(f"{QUICK} --epochs 2 --output resumed")[1]) == 2
    first, second = (
        torch.load(f"{name}/checkpoint.pt")["model"] for name in ("straight", "resumed")
    )
    assert all(map(torch.equal, first.values(), second.values()))
    with pytest.raises(SystemExit, match="another lr"):
        trained(f"{QUICK} --epochs 3 --output resumed --lr 1")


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
    for seed in 0, 1:  # in this process, which is quicker than leaving them all to the script
        options = parse_options(f"{QUICK} --epochs 1 --mix none --seed {seed}".split())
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
    assert (output.count("Finished already"), output.count("Training:")) == (2, 2)
    accuracy = 100 * float(compare.read_log(options.output)[0]["accuracy"])
    assert f", {accuracy:.1f} |" in (home / "runs/table.md").read_text().splitlines()[2]
    assert Image.open("runs/curves.png").width > 500


def test_the_demo(tmp_path, capsys):
    demo.main(tmp_path)
    assert "100% of the views" in capsys.readouterr().out
    assert Image.open(tmp_path / "mixes.png").height > 4 * 224
