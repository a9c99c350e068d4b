import json
import shutil
import sys
import warnings
from importlib.metadata import version

import numpy as np
import pytest
from helpers import COMMAND, damage, make_cub, photo, run, save
from occamix_cache.cli import main
from PIL import Image

from occamix_cache import SuperpixelCache, options


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process and in `tmp_path`, checks its status, gives its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    # The command changes these for good.
    monkeypatch.setattr(options, "as_flags", False)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["occamix-cache", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        code, output = ended.value.code, capsys.readouterr().out
        assert (1 if isinstance(code, str) else code or 0) == status, code
        return output + (code if isinstance(code, str) else "")

    return command


def test_help_and_version(command):
    assert "occamix-cache build --dataset cub" in command("--help")
    assert command("--version") == f"occamix-cache {version('occamix-cache')}\n"


def test_the_main_job(command, tmp_path):
    make_cub(tmp_path / "data/CUB_200_2011")
    build = "build", "--dataset", "cub", "--q-range", 30, 100
    summary = command(*build)
    assert "Built cub.h5: 4 images, 8 levels" in summary
    assert "SuperpixelDataset(photos, 'cub.h5'" in summary
    assert "up to date" in command(*build)
    assert "cub-test.h5" in command(*build, "--split", "test", "--dry-run")
    assert "split train and not test" in command(
        *build, "--split", "test", "--output", "cub.h5", status=1
    )

    info = json.loads(command("info", "cub.h5", "--json"))
    assert (info["images"], info["size"], info["q_range"]) == (4, 256, [30, 100])
    assert "256x256" in command("info", "cub.h5")
    assert command("inspect", "cub.h5") == "cub.html\n"
    assert "bird_99.jpg" in (tmp_path / "cub.html").read_text()

    shutil.move(tmp_path / "data", tmp_path / "moved")
    assert "covers 4 of the dataset's 4" in command("verify", "cub.h5", "--root", "moved")
    damage(tmp_path / "cub.h5", 1)
    assert "row 1: 001.Albatross/bird_97.jpg" in command("verify", "cub.h5", status=1)


def test_values_of_q_are_stored_as_given(command, tmp_path):
    command(
        "build",
        "--dataset",
        "sample",
        "--q-values",
        "30,31,100",
        "--size",
        32,
        "--limit",
        2,
    )
    cache = SuperpixelCache(tmp_path / "sample.h5")
    assert (cache.q_values, len(cache)) == ((30, 31, 100), 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build --dataset cub", "no such folder"),
        ("build --dataset cub --root .", "found only photos, photos.h5"),
        ("build --dataset birds", "folder"),
        ("build --dataset nowhere:make", "No module named 'nowhere'"),
        ("build --dataset sample --q-range 100 30", "Give --q-range 30 100"),
        ("build --dataset sample --q-range -5 30", "found -5"),
        ("build --dataset sample --q-values 30;50", "such as 30,50,100"),
        ("build --dataset sample --output photos", "is a folder"),
        ("build --dataset sample --output ~nobody-at-all/x.h5", "Expected --output to name a file"),
        ("build --dataset sample --aspect wide", "--aspect keep or --aspect square"),
        ("build --dataset folder --root photos --output photos.h5 --size 9", "add --overwrite"),
        ("verify photos.h5 --dataset sample", "covers none"),
        ("build --dataset sample --output photos.h5/x.h5", "Cannot write"),
        ("info photos/class0/0000.png", "not HDF5"),
        ("info photo.h5", "photos.h5"),
        ("inspect photos.h5 --index 9", "from 0 to 8"),
        ("inspect photos.h5 --key 0003.jpg", "class0/0003.png"),
        ("inspect photos.h5 --q 500", "stores q = 10,"),
        ("inspect photos.h5 --output photos.h5", ".png"),
        ("inspect photos.h5 --top-n 3", "--model"),
    ],
)
def test_mistakes_get_a_message(command, built, arguments, message):
    assert message in command(*arguments.split(), status=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh and links")
def test_odd_terminals_and_paths(tmp_path):
    build = "build", "--dataset=sample", "--limit=1", "--size=16", "--min-crop=1e-320", "--output"
    assert r"\u65e5.h5" in run(COMMAND, *build, "日.h5", cwd=tmp_path, PYTHONIOENCODING="latin-1")
    assert "up to date" in run("sh", "-c", '"$@" 2>&-', "-", COMMAND, *build, "日.h5", cwd=tmp_path)
    (tmp_path / "loop.h5").symlink_to("loop.h5")
    assert "to name a file" in run(COMMAND, *build, "loop.h5", cwd=tmp_path, status=1)


def test_a_value_range_is_used_and_remembered(command, tmp_path):
    save(
        Image.fromarray(np.asarray(photo(0))[..., 0].astype(np.uint16) * 16),
        tmp_path / "data/a.png",
    )
    summary = command("build", "--dataset=folder", "--value-range", 0, 4095)
    assert "value_range=(0.0, 4095.0)" in summary
    assert "up to date" in command("build", "--dataset=folder")
    assert "covers 1 of" in command("verify", "folder.h5", "--root=data")


@pytest.mark.skipif(sys.platform == "win32", reason="it allows no such name")
def test_names_cannot_control_the_terminal(command, tmp_path):
    save(photo(0), tmp_path / "data/\x1b[31m{row}.png")
    command("build", "--dataset", "folder", "--size", 32)
    damage(tmp_path / "folder.h5", 0)
    assert r"row 0: \x1b[31m{row}.png" in command("verify", "folder.h5", status=1)


def test_building_and_inspecting_never_import_torch(tmp_path):
    script = """
import sys
from occamix_cache.cli import app
app("build --dataset sample --size 32 --workers 1".split(), standalone_mode=False)
for name in "info", "verify", "inspect":
    app([name, "sample.h5"], standalone_mode=False)
print("torch" in sys.modules, "numba" in sys.modules)
"""
    assert "False True" in run(sys.executable, "-c", script, cwd=tmp_path)
