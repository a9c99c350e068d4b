"""A classifier by name, for previews."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

from ..errors import OcCaMixError
from ..text import first_few


def load_model(name: str, checkpoint: str | os.PathLike[str] | None = None) -> nn.Module:
    """A timm or torchvision classifier, with a checkpoint's weights or else pretrained ones.

    Where both libraries have the name, timm's is tried first; `torchvision/NAME` chooses.
    """
    library, _, bare = name.rpartition("/")
    makers = []
    if library in ("", "timm") and importlib.util.find_spec("timm"):
        import timm

        if timm.is_model(bare):
            makers.append(
                lambda **options: timm.create_model(bare, pretrained=not options, **options)
            )
    if library in ("", "torchvision") and bare in torchvision.models.list_models(
        torchvision.models
    ):
        makers.append(
            lambda **options: torchvision.models.get_model(
                bare, **options or {"weights": "DEFAULT"}
            )
        )
    if not makers:
        raise OcCaMixError(
            f"Expected the name of a torchvision or timm classifier, such as resnet18, but found "
            f"{name!r}. timm's names need: pip install timm"
        )
    if checkpoint is None:
        try:
            return makers[0]().eval()
        except Exception as error:  # each hub client has its own kinds
            raise OcCaMixError(
                f"Could not fetch pretrained weights for {name}: {error}. Give --checkpoint."
            ) from error

    state = _read_state(Path(checkpoint))
    classes = len([weight for weight in state.values() if weight.ndim > 1][-1])
    for make in makers:
        model = make(num_classes=classes)
        wanted = model.state_dict()
        unfit = [key for key in wanted if key not in state or state[key].shape != wanted[key].shape]
        unfit += [key for key in state if key not in wanted]
        if not unfit:
            model.load_state_dict(state)
            return model.eval()
    raise OcCaMixError(
        f"Expected {checkpoint} to hold the weights of {name}, but it differs in "
        f"{first_few(unfit, 3)}. For a model of your own, use draw_sheet(cache, model=model)."
    )


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    """Weights only, so that loading runs nothing; without the prefixes that wrappers add."""
    try:
        state: Any = torch.load(path, map_location="cpu", weights_only=True)
        for name in ("model", "state_dict", "model_state_dict"):
            if isinstance(state.get(name), Mapping):
                state = state[name]
        for prefix in ("_orig_mod.", "module.", "model.", "_orig_mod."):
            if all(key.startswith(prefix) for key in state):
                state = {key.removeprefix(prefix): weight for key, weight in state.items()}
        if not any(weight.ndim > 1 for weight in list(state.values())):
            raise ValueError("it has no weights")
    except Exception as error:  # a foreign file raises many kinds
        reason = str(error).partition("\n")[0][:200]
        raise OcCaMixError(
            f"Expected a state dict in {path}, but could not read one: {reason}. "
            "Save it with torch.save(model.state_dict(), path)."
        ) from error
    return state
