"""occamix-cache inspect"""

import re
import zlib
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import occamix_cache

from .datasets import (
    CacheFile,
    ColumnNames,
    ImageFolder,
    MovedRoot,
    OtherDataset,
    OtherSplit,
    open_named,
    row_columns,
)
from .numbers import parse_numbers

_LONGEST_SIDES = {".png": 2**31, ".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383}  # px
_PICTURES = tuple(_LONGEST_SIDES)
_PAGES = (".html", ".htm")
_MAX_NAME = 48  # characters that a selection adds to a file's name

Channels = tuple[float, float, float] | None


def inspect(
    cache: CacheFile,
    output: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="A .png or .jpg sheet, an .html page, or a folder for a page that is named after "
            "the cache and any --index or --key. Default: the cache's folder.",
        ),
    ] = None,
    index: Annotated[
        list[str] | None, Option(metavar="ROW,ROW,...", help="Rows to show. Default: a spread.")
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An image or a class to show, by name. May be repeated."),
    ] = None,
    q: Annotated[list[str] | None, Option(metavar="Q,Q,...", help="Levels to show.")] = None,
    max_images: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Images to take from the cache or a class. Default: 6 in a sheet, 100 in a page.",
        ),
    ] = None,
    root: MovedRoot = None,
    dataset: OtherDataset = None,
    split: OtherSplit = None,
    columns: ColumnNames = None,
    images: ImageFolder = None,
    preview: Annotated[
        bool | None,
        Option(
            "--preview/--no-preview",
            show_default=False,
            help="Show the mixes that training makes. Default: with --model or stored attention.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Preview OcCaMix with this timm or torchvision model."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="The model's weights. Default: its pretrained ones."),
    ] = None,
    top_n: Annotated[
        list[str] | None,
        Option(metavar="N,N,...", help="Values of top_n to preview. A page starts at the first."),
    ] = None,
    input_size: Annotated[
        int | None,
        Option(
            metavar="PX",
            help="The size that the model trains on. Default: the cache's, up to the model's own.",
        ),
    ] = None,
    mean: Annotated[
        Channels, Option(metavar="R G B", help="Normalize's mean. Default: the model's own.")
    ] = None,
    std: Annotated[
        Channels, Option(metavar="R G B", help="Normalize's std. Default: the model's own.")
    ] = None,
) -> None:
    """Draw the stored segmentations, as a sheet or as an offline page.

    \b
    Examples:
      occamix-cache inspect cub.h5
      occamix-cache inspect cub.h5 --preview
      occamix-cache inspect cub.h5 --key Sooty_Albatross --model resnet18
      occamix-cache inspect cub.h5 --output cub.png --index 0,7 --q 30,100
      occamix-cache inspect cub.h5 --output mix.png --model resnet18 --top-n 3,9
    """
    rows, levels = parse_numbers("--index", index or []), parse_numbers("--q", q or [])
    folder = None  # for the offered command too, since the cache's own may be read-only
    if output is None:
        output = _default_page(cache.expanduser(), rows, key or [])
    elif output.expanduser().is_dir():
        folder = output.expanduser()
        output = _default_page(folder / cache.name, rows, key or [])
    else:
        output = output.expanduser()
        folder = output.parent
    if output.suffix.lower() not in _PICTURES + _PAGES:
        raise occamix_cache.OcCaMixError(
            f"Expected --output to end in one of {', '.join(_PICTURES + _PAGES)}, "
            f"but found {output.name!r}."
        )
    opened = occamix_cache.SuperpixelCache(cache)
    has_attention = bool(model or opened.attention_source)
    for_model = _arguments(checkpoint=checkpoint, mean=mean, std=std)
    for_attention = _arguments(top_n=top_n and ",".join(top_n))
    for_preview = _arguments(input_size=input_size)
    for_dataset = _arguments(columns=columns, images=images)
    for given, is_used, needed in (
        (for_dataset, dataset, "--dataset"),
        (for_model, model, "--model"),
        (for_attention, has_attention, "--model"),
        (for_preview, has_attention or preview, "--preview or --model"),
    ):
        if given and not is_used:
            raise occamix_cache.OcCaMixError(f"{given[0]} needs {needed}.")
    is_page = output.suffix.lower() in _PAGES
    command = ["occamix-cache", "inspect", str(opened.path)]
    if dataset and not root:
        root = Path("data")  # the default, which the offered command must name in full
    command += _arguments(root=root, dataset=dataset, split=split, model=model, output=folder)
    command += {None: [], True: ["--preview"], False: ["--no-preview"]}[preview]
    command += for_dataset + for_preview + for_attention + for_model

    photos = open_named(dataset, root, split, columns=columns, images=images) if dataset else None
    draw = (
        partial(occamix_cache.render_page, command=command) if is_page else occamix_cache.draw_sheet
    )
    drawn = draw(
        opened,
        index=rows,
        key=key,
        q=levels,
        max_images=(100 if is_page else 6) if max_images is None else max_images,
        root=root,
        dataset=photos,
        columns=row_columns(dataset, columns),
        preview=preview,
        model=occamix_cache.load_model(model, checkpoint) if model else None,
        top_n=parse_numbers("--top-n", top_n or []),
        input_size=input_size,
        mean=mean,
        std=std,
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(drawn, str):
        output.write_text(drawn, encoding="utf-8")
    elif max(drawn.size) > _LONGEST_SIDES[output.suffix.lower()]:
        raise occamix_cache.OcCaMixError(
            f"A sheet of {drawn.width:,}x{drawn.height:,} pixels is too large for {output.suffix}. "
            "Have --output end in .png, or lower --max-images."
        )
    else:
        drawn.save(output)
    print(output)


def _arguments(**options: object) -> list[str]:
    """The options that were given, as they would be typed in any folder."""
    arguments = []
    for name, value in options.items():
        if isinstance(value, Path):
            value = value.expanduser().absolute()
        if value not in (None, []):
            values = value if isinstance(value, tuple) else [value]
            arguments += ["--" + name.replace("_", "-"), *map(str, values)]
    return arguments


def _default_page(cache: Path, rows: list[int], keys: list[str]) -> Path:
    """`cub.html`, or for a selection a name of its own, such as `cub-row-7.html`."""
    selection = "+".join([f"row-{row}" for row in rows] + keys)
    name = re.sub(r"[^\w.+-]+", "_", selection)[-_MAX_NAME:]
    if name != selection:  # another selection may come to the same letters
        name += f"-{zlib.crc32(selection.encode(errors='replace')):08x}"
    return cache.with_name(f"{cache.stem}-{name}.html" if name else f"{cache.stem}.html")
