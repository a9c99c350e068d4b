"""The manual's `python` and `console` blocks run. `sh` blocks need a network or a long time."""

import doctest
import inspect
import re
import shlex
import socket
import sys

import pytest
import transformers
from helpers import COMMAND, LOOPBACK, REPOSITORY, make_all_datasets, run

import occamix_cache

PAGES = [*REPOSITORY.glob("*.md"), *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def save_tiny_dino(folder):
    """Transformers takes a folder of the model's name in place of a download."""
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**shape))
    for part in model, transformers.BitImageProcessor():
        part.save_pretrained(folder / "facebook/dinov2-small")


def as_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": LOOPBACK}
    return {"RANK": "0", "WORLD_SIZE": "1", **place}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:python|console)")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    make_all_datasets(tmp_path / "data")
    save_tiny_dino(tmp_path)
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    for line in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        program, *arguments = shlex.split(line, comments=True)
        run({"occamix-cache": COMMAND, "python": sys.executable}[program], *arguments, cwd=tmp_path)
    script = "\n".join(blocks(page, "python"))
    run(sys.executable, "-c", script, cwd=tmp_path, **as_under_torchrun())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_public_name_exists_and_is_documented():
    manual = (REPOSITORY / "docs/api.md").read_text()
    for name in occamix_cache.__all__:
        assert getattr(occamix_cache, name) is not None
        assert f"`{name}" in manual


PUBLIC = {name: getattr(occamix_cache, name) for name in occamix_cache.__all__}
PUBLIC |= {name: getattr(PUBLIC["functional"], name) for name in PUBLIC["functional"].__all__}
CALLABLE = {
    name: thing
    for name, thing in PUBLIC.items()
    if callable(thing) and not (isinstance(thing, type) and issubclass(thing, Exception))
}


@pytest.mark.parametrize("name", CALLABLE)
def test_help_gives_every_parameter_and_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing = CALLABLE[name]
    explained = inspect.getdoc(occamix_cache.OcCaMix if name == "AttentiveCutMix" else thing)
    for parameter in getattr(thing, "_fields", None) or inspect.signature(thing).parameters:
        assert re.search(rf"\b{parameter}\b", explained), parameter
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for examples in doctest.DocTestFinder().find(thing):
        runner.run(examples)
    assert runner.tries and not runner.failures
