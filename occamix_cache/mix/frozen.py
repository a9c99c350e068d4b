"""Run the model that is being trained without leaving a trace on it or on its trainer."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ..errors import OcCaMixError

Forward = Callable[[Tensor, Tensor], object]  # from images and targets to the model's output
_BOOKKEEPING = frozenset(vars(nn.Module()))  # the attributes that every module has


class FrozenModel:
    """Calls a model in evaluation mode, without gradients and without compiled code."""

    def __init__(self, model: nn.Module, forward: Forward | None = None) -> None:
        if not isinstance(model, nn.Module):
            raise OcCaMixError(f"Expected a torch module as the model, but found {model!r}.")
        if forward is not None and not callable(forward):
            raise OcCaMixError(
                f"Expected forward= to be a function of (images, targets), but found {forward!r}."
            )
        self._wrapped, self.forward = model, forward
        self.module = _unwrap(model)

    def __call__(self, images: Tensor, targets: Tensor | None) -> object:
        if self.forward is not None and targets is None:
            raise OcCaMixError("forward= takes the targets too, but there are none.")
        images = images.clone()  # a model may normalise in place
        with _frozen(self._wrapped):
            if self.forward is None or targets is None:
                return self.module(images)
            return self.forward(images, targets)

    def probe(self, images: Tensor, targets: Tensor | None) -> object:
        """A first pass, over the first image twice, with advice if the model cannot take it."""
        try:
            return self(first_twice(images), None if targets is None else first_twice(targets))
        except (TypeError, RuntimeError, AssertionError) as error:
            raise OcCaMixError(
                f"Expected {type(self.module).__name__} to take images {tuple(images.shape)} of "
                f"{images.dtype} on {images.device}, but it raised {error!r}. If it takes more "
                "than images, give forward=lambda images, targets: model(images, targets)."
            ) from error

    @property
    def is_sharded(self) -> bool:
        """Whether a forward pass gathers weights from other ranks, as under FSDP."""
        if fsdp := sys.modules.get("torch.distributed.fsdp"):
            kinds = fsdp.FSDPModule, fsdp.FullyShardedDataParallel
            return any(isinstance(module, kinds) for module in self.module.modules())
        return False


def first_twice(batch: Tensor) -> Tensor:
    """The smallest batch that is safe to try, since a model may squeeze a batch of one away."""
    return torch.cat([batch[:1]] * 2)


def tensors_in(value: object) -> list[Tensor]:
    """The tensors in a layer's arguments or output, in order."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def _unwrap(model: nn.Module) -> nn.Module:
    """The module inside DDP and `torch.compile`."""
    if isinstance(model, DataParallel | DistributedDataParallel):
        return _unwrap(model.module)
    if type(model).__name__ == "OptimizedModule":
        return _unwrap(model.get_submodule("_orig_mod"))
    return model


@contextlib.contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """Each module runs on a copy of its attributes, which is thrown away afterwards."""
    with torch.no_grad(), contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # compiled code would skip our hooks, or recompile
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Casts cached here would have no gradient when the training pass reused them.
        stack.callback(torch.clear_autocast_cache)
        for module in model.modules():
            # What a lazy layer sets in its first pass must stay, and TorchScript has no attributes.
            if isinstance(module, LazyModuleMixin | torch.jit.ScriptModule):
                stack.callback(setattr, module, "training", module.training)
                module.training = False
            else:
                stack.callback(object.__setattr__, module, "__dict__", vars(module))
                object.__setattr__(module, "__dict__", _copy_attributes(module))
        yield


def _copy_attributes(module: nn.Module) -> dict[str, object]:
    attributes = vars(module).copy()
    attributes["training"] = False  # directly, because an overridden train() may do more
    for name in attributes.keys() - _BOOKKEEPING:
        if type(attributes[name]) in (dict, list):  # some models fill a cache when evaluated
            attributes[name] = attributes[name].copy()
    # Quantisation observers update their buffers in any mode. Batch norms do not.
    if "track_running_stats" not in attributes:
        buffers = attributes["_buffers"].items()
        attributes["_buffers"] = {name: b if b is None else b.clone() for name, b in buffers}
    if isinstance(module, DistributedDataParallel):  # it would wait for ranks that are not mixing
        attributes["forward"] = module.module
    return attributes
