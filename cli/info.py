"""occamix-cache info"""

import json
from typing import Annotated

import typer

import occamix_cache

from .datasets import CacheFile


def info(
    cache: CacheFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Summarise a cache: its images, settings and levels.

    \b
    Example:
      occamix-cache info cub.h5
    """
    summary = occamix_cache.cache_info(cache)
    print(json.dumps(summary, indent=2) if as_json else occamix_cache.format_info(summary))
