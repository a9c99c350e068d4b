"""The options of train.py. What is not given comes from the paper's recipe."""

import argparse
import hashlib
from pathlib import Path

from methods import METHODS
from recipes import MODELS, SMALL_WIDTHS, recipe_for, view_size

from occamix_cache import PRESETS

_FREE_TO_CHANGE = ("download", "workers", "output", "cache", "device", "evaluate_every")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(
            f"expected a whole number of 1 or more, but found {text!r}"
        )
    return int(text)


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, but found {text!r}")
    return float(text)


def _columns(text: str) -> tuple[str, str]:
    image, _, target = text.partition(",")
    if not (image and target):
        raise argparse.ArgumentTypeError(f"expected IMAGE,TARGET, but found {text!r}")
    return image, target


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a classifier with a mixer or a rival.")
    add = parser.add_argument
    add("--dataset", required=True, choices=[*PRESETS, "folder", "table", "shards"])
    add("--root", default="data", help="the dataset's folder or its parent, or the table")
    add("--columns", type=_columns, metavar="IMAGE,TARGET", help="of a table or of shards")
    add("--images", metavar="DIR", help="where a table's paths start; default: its own folder")
    add("--download", action="store_true", help="fetch the dataset if it is missing")
    add("--limit", type=_positive, help="at most this many images, spread over each split")
    add("--per-class", type=_positive, help="train on at most this many images of each class")
    scored = parser.add_mutually_exclusive_group().add_argument
    scored("--evaluate-on", metavar="SPLIT", help="default: test, or your own data's val")
    scored(
        "--holdout",
        type=_share,
        metavar="SHARE",
        help="evaluate on this share of each training class; 0.2 for your own data with no val",
    )
    add("--evaluate-every", type=_positive, default=1, help="in epochs; the last is always scored")
    add(
        "--model",
        default="resnet18",
        help=f"{', '.join([*MODELS, *SMALL_WIDTHS])}, or any timm name",
    )
    add("--pretrained", action="store_true", help="start from timm's ImageNet weights")
    add("--freeze", nargs="+", default=[], metavar="LAYER", help="layers that are not trained")
    add("--mix", default="occamix", choices=METHODS)
    add("--p", type=float, help="the chance that a batch is mixed; default: the method's")
    add("--loss", choices=("image", "cell", "region"), help="default: the method's")
    add("--q-range", type=_positive, nargs=2, metavar=("MIN", "MAX"), help="equal for a fixed q")
    add("--top-n", type=_positive, help="cells or superpixels to take")
    add("--fast", action="store_true", help="OcCaMix: attend to a sixteenth of each batch")
    add("--shift", action="store_true", help="OcCaMix: move the parts off the image's own object")
    add("--grid", type=_positive, help="GridMix's cells along a side")
    add(
        "--attention", choices=("all-classes", "true-class", "separate"), help="where it comes from"
    )
    add("--stored-attention", metavar="MODEL", help="cache this model's attention, and use that")
    add("--segmenter", help="of the cache: slic, felzenszwalb, quickshift, watershed or sam")
    add("--live", action="store_true", help="segment every view on the fly, with no cache")
    add("--cache", type=Path, help="built if it is missing")
    add("--size", type=_positive, help="the side of the model's input")
    add("--min-crop", type=_share, metavar="AREA", help="random resized crops, down to this share")
    add("--epochs", type=_positive)
    add("--batch-size", type=_positive, help="for each process")
    add("--lr", type=float)
    add("--schedule", choices=("step", "cosine"), default="step", help="cosine has a warm-up")
    add("--lr-step", type=_positive, help="epochs between divisions of the rate by ten")
    add("--momentum", type=float, default=0.9)
    add("--nesterov", action="store_true", help="Nesterov's momentum")
    add("--weight-decay", type=float, default=5e-4)
    add("--amp", action="store_true", help="mixed precision: float16 on CUDA, bfloat16 on a CPU")
    add("--bfloat16", action="store_true", help="mixed precision in bfloat16, on either")
    add("--channels-last", action="store_true", help="the memory format that convolutions prefer")
    add("--device", choices=("cpu", "cuda"), help="default: CUDA if there is one")
    add("--workers", type=int, default=2, help="loader workers")
    add("--seed", type=int, default=0)
    add("--output", type=Path, help="the run's folder; default: under runs/, named by the options")
    options = parser.parse_args(arguments)

    defaults = recipe_for(options.dataset, options.model)._asdict()
    method = METHODS[options.mix]
    if options.loss not in (None, "image") and not method.has_masks:
        parser.error(f"--mix {options.mix} has no masks, so leave out --loss {options.loss}")
    options.stored_attention = options.stored_attention or method.stored_attention
    if options.live and (options.segmenter or options.stored_attention):
        parser.error("--segmenter and stored attention need a cache, so leave out --live")
    if options.attention and options.stored_attention:
        parser.error("this run takes stored attention, so leave out --attention")
    fixed = method.q_and_top_n
    if fixed:
        defaults.update(q_range=(fixed[0], fixed[0]), top_n=fixed[1])
    defaults["size"] = 32 if options.model in SMALL_WIDTHS else view_size(options.dataset)
    if options.size not in (None, view_size(options.dataset)) and not fixed:
        defaults["top_n"] = None  # the paper's suits only the paper's size
    defaults.update(p=method.p, loss=method.loss)
    defaults["attention"] = "separate" if options.mix == "attentive-cutmix" else "all-classes"
    for name, value in defaults.items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    options.q_range = tuple(options.q_range)
    options.cache = options.cache or _cache_name(options)
    options.output = options.output or Path("runs", run_name(options))
    return options


def identity(options: argparse.Namespace) -> dict[str, object]:
    """The options that must stay the same when a run is resumed."""
    kept = {name: value for name, value in vars(options).items() if name not in _FREE_TO_CHANGE}
    # A run can be made longer if nothing in it is timed from its end.
    if options.schedule == "step" and not METHODS[options.mix].unmixed:
        del kept["epochs"]
    # A preset's images are the same wherever they lie, but others are known only by their path.
    kept["root"] = None if options.dataset in PRESETS else str(Path(options.root).resolve())
    kept["images"] = options.images and str(Path(options.images).resolve())
    return kept


def run_name(options: argparse.Namespace) -> str:
    return (
        f"{options.dataset}-{options.model}-{options.mix}-seed{options.seed}-"
        f"{_digest(identity(options))}"
    )


def _cache_name(options: argparse.Namespace) -> Path:
    """With the preset's settings, the file that `occamix-cache build` writes."""
    name = options.dataset
    if name not in PRESETS:
        name += f"-{_digest(identity(options)['root'])}"
    if options.size != view_size(options.dataset):
        name += f"-{options.size}px"
    if options.min_crop:
        name += f"-crop{options.min_crop}"
    if options.dataset not in PRESETS or options.q_range != PRESETS[options.dataset].q_range:
        name += "-q{}-{}".format(*options.q_range)
    if options.segmenter or options.stored_attention:
        name += f"-{_digest((options.segmenter, options.stored_attention))}"
    return Path(f"{name}-limit{options.limit}.h5" if options.limit else f"{name}.h5")


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]
