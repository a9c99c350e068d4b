"""Load a Transformers model by name, on a GPU where there is one."""

import contextlib
from collections.abc import Iterator
from types import ModuleType

import torch

from ..errors import OcCaMixError
from ..text import printable

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # mean and std


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@contextlib.contextmanager
def loading(name: str) -> Iterator[ModuleType]:
    """Gives the `transformers` module, and explains a failure to load the model."""
    try:
        import transformers
    except ImportError as error:
        raise OcCaMixError(
            f"{printable(name)} needs Transformers, which is not installed. "
            "Run: pip install 'transformers>=4.57'"
        ) from error
    try:
        yield transformers
    except OcCaMixError:
        raise
    except Exception as error:  # the hub's client raises many kinds
        reason = str(error).strip().partition("\n")[0]
        raise OcCaMixError(
            f"Could not load the model {printable(name)}: {reason} "
            "Check its name, or give the folder of a saved copy."
        ) from error


def normalised(images: torch.Tensor, mean: object, std: object) -> torch.Tensor:
    return (images - images.new_tensor(mean).view(-1, 1, 1)) / images.new_tensor(std).view(-1, 1, 1)
