"""The options of train.py. What is not given comes from the paper's recipe."""

import argparse
import hashlib
from pathlib import Path
from typing import Any

from recipes import MODELS, recipe_for, view_size

from occamix_cache import PRESETS

# The methods that use superpixels, with the paper's (q, N) for those that draw them at random.
SUPERPIXEL_METHODS = {
    "occamix": None,
    "superpixel-gridmix": (200, 50),
    "superpixel-gridmean": (1000, 400),
    "superpixel-gridcut": (1000, 400),
}
METHODS = (
    *("none", *SUPERPIXEL_METHODS, "attentive-cutmix"),
    *("cutmix", "mixup", "saliencymix", "resizemix", "gridmix"),
)
_FREE_TO_CHANGE = ("root", "download", "epochs", "workers", "output", "cache", "device")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(
            f"expected a whole number of 1 or more, but found {text!r}"
        )
    return int(text)


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Train a classifier with one of the paper's methods."
    )
    add = parser.add_argument
    add("--dataset", required=True, choices=PRESETS)
    add("--root", default="data", help="the dataset's folder or its parent")
    add("--download", action="store_true", help="fetch the dataset if it is missing")
    add("--limit", type=_positive, help="at most this many images, spread over each split")
    add("--model", default="resnet18", help=f"{', '.join(MODELS)}, or any timm name")
    add("--pretrained", action="store_true", help="start from timm's ImageNet weights")
    add("--mix", default="occamix", choices=METHODS)
    add("--p", type=float, help="the chance that a batch is mixed (0.5; GridMix 0.8)")
    add("--q-range", type=_positive, nargs=2, metavar=("MIN", "MAX"), help="equal for a fixed q")
    add("--top-n", type=_positive, help="cells or superpixels to take")
    add("--grid", type=_positive, help="GridMix's cells along a side")
    add(
        "--attention", choices=("all-classes", "true-class", "separate"), help="where it comes from"
    )
    add("--live", action="store_true", help="segment every view on the fly, with no cache")
    add("--cache", type=Path, help="built if it is missing")
    add("--size", type=_positive, help="the side of the model's input")
    add("--epochs", type=_positive)
    add("--batch-size", type=_positive, help="for each process")
    add("--lr", type=float)
    add("--lr-step", type=_positive, help="epochs between divisions of the rate by ten")
    add("--momentum", type=float, default=0.9)
    add("--weight-decay", type=float, default=5e-4)
    add("--amp", action="store_true", help="mixed precision")
    add("--device", choices=("cpu", "cuda"), help="default: CUDA if there is one")
    add("--workers", type=int, default=2, help="loader workers")
    add("--seed", type=int, default=0)
    add("--output", type=Path, help="the run's folder; default: under runs/, named by the options")
    options = parser.parse_args(arguments)

    defaults: dict[str, Any] = recipe_for(options.dataset, options.model)._asdict()
    if fixed := SUPERPIXEL_METHODS.get(options.mix):
        defaults.update(q_range=(fixed[0], fixed[0]), top_n=fixed[1])
    defaults["size"] = view_size(options.dataset)
    defaults["p"] = 0.8 if options.mix == "gridmix" else 0.5
    defaults["attention"] = "separate" if options.mix == "attentive-cutmix" else "all-classes"
    for name, value in defaults.items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    options.q_range = tuple(options.q_range)
    options.cache = options.cache or _cache_name(options)
    options.output = options.output or Path("runs", run_name(options))
    return options


def identity(options: argparse.Namespace) -> dict[str, Any]:
    """The options that must stay the same when a run is resumed."""
    return {name: value for name, value in vars(options).items() if name not in _FREE_TO_CHANGE}


def run_name(options: argparse.Namespace) -> str:
    digest = hashlib.sha256(repr(identity(options)).encode()).hexdigest()[:6]
    return f"{options.dataset}-{options.model}-{options.mix}-seed{options.seed}-{digest}"


def _cache_name(options: argparse.Namespace) -> Path:
    """With the preset's settings, the file that `occamix-cache build` writes."""
    name = options.dataset
    if options.q_range != PRESETS[name].q_range:
        name += "-q{}-{}".format(*options.q_range)
    return Path(f"{name}-limit{options.limit}.h5" if options.limit else f"{name}.h5")
