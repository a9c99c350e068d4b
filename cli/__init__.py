"""The `occamix-cache` command."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

import occamix_cache
from occamix_cache import options

from .build import build
from .export import export
from .info import info
from .inspect import inspect
from .verify import verify

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (build, info, verify, inspect, export):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"occamix-cache {version('occamix-cache')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Segment images once, offline, so that training need not.

    \b
    Examples:
      occamix-cache build --dataset sample
      occamix-cache build --dataset cub --q-range 30 100
      occamix-cache info cub.h5
      occamix-cache verify cub.h5
      occamix-cache inspect cub.h5 --output cub.html
      occamix-cache export cub.h5 --q 50 --output maps
    """


def main() -> None:
    options.as_flags = True
    # NumPy's BLAS is not used, and its threads would spin while workers start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal may lack a name's letters
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(windows_expand_args=False)  # or click expands `*` and `%VAR%` even in quotes
    except (occamix_cache.OcCaMixError, OSError) as error:
        sys.exit(f"Error: {error}")
