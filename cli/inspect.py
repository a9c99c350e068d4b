"""occamix-cache inspect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import occamix_cache

from .datasets import CacheFile, MovedRoot, OtherDataset, OtherSplit, open_named
from .numbers import parse_numbers

_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_PAGES = (".html", ".htm")


def inspect(
    cache: CacheFile,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A .png or .jpg sheet, or an .html page. Default: a page beside the cache.",
        ),
    ] = None,
    index: Annotated[
        list[str] | None, Option(metavar="ROW,ROW,...", help="Rows to show. Default: a spread.")
    ] = None,
    key: Annotated[
        list[str] | None, Option(metavar="NAME", help="An image to show, by name. May be repeated.")
    ] = None,
    q: Annotated[list[str] | None, Option(metavar="Q,Q,...", help="Levels to show.")] = None,
    max_images: Annotated[
        int | None,
        Option(metavar="N", help="The size of the spread. Default: 6 in a sheet, 100 in a page."),
    ] = None,
    root: MovedRoot = None,
    dataset: OtherDataset = None,
    split: OtherSplit = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Preview OcCaMix with this timm or torchvision model."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="The model's weights. Default: its pretrained ones."),
    ] = None,
    top_n: Annotated[
        list[str] | None, Option(metavar="N,N,...", help="Values of top_n to preview.")
    ] = None,
) -> None:
    """Draw the stored segmentations, as a sheet or as an offline page.

    \b
    Examples:
      occamix-cache inspect cub.h5
      occamix-cache inspect cub.h5 --output cub.png --index 0,7 --q 30,100
      occamix-cache inspect cub.h5 --output mix.png --model resnet18 --top-n 3,9
    """
    output = output or cache.with_suffix(".html")
    if output.suffix.lower() not in _PICTURES + _PAGES:
        raise occamix_cache.OcCaMixError(
            f"Expected --output to end in one of {', '.join(_PICTURES + _PAGES)}, "
            f"but found {output.name!r}."
        )
    if (checkpoint or top_n) and not model:
        raise occamix_cache.OcCaMixError("--checkpoint and --top-n are for a preview. Add --model.")
    opened = occamix_cache.SuperpixelCache(cache)
    options: dict[str, Any] = {
        "index": parse_numbers("--index", index or []),
        "key": key or [],
        "q": parse_numbers("--q", q or []),
        "top_n": parse_numbers("--top-n", top_n or []),
        "root": root,
        "dataset": open_named(dataset, root, split) if dataset else None,
        "model": occamix_cache.load_model(model, checkpoint) if model else None,
    }
    if max_images is not None:
        options["max_images"] = max_images
    output.parent.mkdir(parents=True, exist_ok=True)
    if output.suffix.lower() in _PAGES:
        output.write_text(occamix_cache.render_page(opened, **options), encoding="utf-8")
    else:
        occamix_cache.draw_sheet(opened, **options).save(output)
    print(output)
