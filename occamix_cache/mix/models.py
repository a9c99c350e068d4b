"""A classifier by name."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

import torch
import torchvision
from torch import nn

from ..errors import OcCaMixError
from ..options import option
from ..text import first_few


def load_model(name: str, checkpoint: str | os.PathLike[str] | None = None) -> nn.Module:
    """Make a timm or torchvision classifier, as `inspect --model` does.

    Args:
        name: Its name in either library. Where both have it, timm's is tried first, and
            `"torchvision/NAME"` chooses the other.
        checkpoint: A file with its state dict. Only tensors are read from it. Default: the
            pretrained weights, which are downloaded.

    Returns:
        The model, in evaluation mode.

    Example:
        >>> import torch, torchvision
        >>> from occamix_cache import load_model
        >>> torch.save(torchvision.models.resnet18(num_classes=7).state_dict(), "weights.pt")
        >>> load_model("torchvision/resnet18", "weights.pt").fc.out_features
        7
    """
    library, _, architecture = name.rpartition("/")
    factories = [
        factory
        for owner, has, factory in (
            ("timm", _in_timm, _from_timm),
            ("torchvision", _in_torchvision, _from_torchvision),
        )
        if library in ("", owner) and has(architecture)
    ]
    if not factories:
        raise OcCaMixError(
            f"Expected the name of a torchvision or timm classifier, such as resnet18, but found "
            f"{name!r}. timm's names need: pip install timm"
        )
    if checkpoint is None:
        try:
            return factories[0](architecture, None).eval()
        except Exception as error:  # each hub client has its own kinds
            raise OcCaMixError(
                f"Could not fetch pretrained weights for {name}: {error}. "
                f"Give a file of weights as {option('checkpoint')}."
            ) from error

    state = _read_state(Path(checkpoint))
    classes = len([weight for weight in state.values() if weight.ndim > 1][-1])
    for factory in factories:
        model = factory(architecture, classes)
        shapes = {key: weight.shape for key, weight in model.state_dict().items()}
        differing = [key for key in shapes if key not in state or state[key].shape != shapes[key]]
        differing += [key for key in state if key not in shapes]
        if not differing:
            model.load_state_dict(state)
            return model.eval()
    raise OcCaMixError(
        f"Expected {checkpoint} to hold the weights of {name}, but it differs in "
        f"{first_few(differing, 3)}. For a model of your own, call render_page or draw_sheet in "
        "Python with model=."
    )


def _in_timm(architecture: str) -> bool:
    if not importlib.util.find_spec("timm"):
        return False
    import timm

    return timm.is_model(architecture)


def _in_torchvision(architecture: str) -> bool:
    return architecture in torchvision.models.list_models(torchvision.models)


def _from_timm(architecture: str, classes: int | None) -> nn.Module:
    """Pretrained, or else untrained with this many classes."""
    import timm

    return timm.create_model(architecture, pretrained=classes is None, num_classes=classes)


def _from_torchvision(architecture: str, classes: int | None) -> nn.Module:
    """As `_from_timm`, with its name and input recorded the way timm records them."""
    weights = torchvision.models.get_model_weights(architecture)["DEFAULT"]
    options = {"weights": weights} if classes is None else {"num_classes": classes}
    model, preset = torchvision.models.get_model(architecture, **options), weights.transforms()
    side = getattr(model, "image_size", preset.crop_size[0])  # a ViT takes no other
    model.pretrained_cfg = {
        "architecture": architecture,
        "input_size": (3, side, side),
        "fixed_input_size": hasattr(model, "image_size"),
        "mean": preset.mean,
        "std": preset.std,
    }
    return model


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    """Weights only, so that loading runs nothing; without the prefixes that wrappers add."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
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
