"""Where a cache's images came from."""

from collections.abc import Sequence
from typing import NamedTuple


class Source(NamedTuple):
    """What `open_source` needs to read a cache's images again, pixel for pixel."""

    name: str
    root: str
    split: str
    value_range: Sequence[float] | None = None  # a list, so that it is equal after JSON
    image_folder: bool = False  # read by torchvision's ImageFolder, which ignores EXIF and alpha
    columns: Sequence[str | int | None] | None = None  # a list too: the image's and the target's
    images: str | None = None  # the folder that a table's paths start from
