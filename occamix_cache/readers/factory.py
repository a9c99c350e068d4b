"""A user's own dataset, named as `package.module:factory`."""

import inspect
import pkgutil
from pathlib import Path

from ..errors import OcCaMixError
from .base import Photos


def open_factory(name: str, root: Path, split: str) -> Photos:
    """Call the factory, with `root` and `split` if it has parameters of those names."""
    try:
        factory = pkgutil.resolve_name(name)
        wanted = inspect.signature(factory).parameters
        arguments = {"root": str(root), "split": split}
        return factory(**{key: value for key, value in arguments.items() if key in wanted})
    except Exception as error:  # the user's code may raise anything
        raise OcCaMixError(
            f"Expected {name} to name a function that returns a dataset, but using it raised "
            f"{error!r}. Check that its module can be imported from this folder."
        ) from error
