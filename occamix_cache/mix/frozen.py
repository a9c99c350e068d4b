"""Run the model that is being trained without leaving a trace on it or on its trainer."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.utils.data import get_worker_info

from ..errors import OcCaMixError

Forward = Callable[[Tensor, Tensor], object]  # from images and targets to the model's output
# A pass changes the model and the compiler's stance. Two at once would leave them changed.
ONE_AT_A_TIME = threading.RLock()
_BOOKKEEPING = frozenset(vars(nn.Module()))  # the attributes that every module has
_WITHOUT_A_MODEL = (
    "Or use a mixer that runs no such model: SuperpixelCutMix(num_classes=...), or OcCaMix(None, "
    'num_classes=...) with attention="cache" or a ModelAttention of a separate network in eval().'
)
if hasattr(os, "register_at_fork"):  # a loader's worker must not inherit a lock that is held
    os.register_at_fork(
        before=ONE_AT_A_TIME.acquire,
        after_in_parent=ONE_AT_A_TIME.release,
        after_in_child=ONE_AT_A_TIME.release,
    )


class FrozenModel:
    """Calls a model in evaluation mode, without gradients and without compiled code.

    `learns` says that the model is the one in training, whatever mode it is in just now.
    """

    def __init__(
        self, model: nn.Module, forward: Forward | None = None, *, learns: bool = False
    ) -> None:
        if not isinstance(model, nn.Module):
            raise OcCaMixError(f"Expected a torch module as the model, but found {model!r}.")
        if forward is not None and not callable(forward):
            raise OcCaMixError(
                f"Expected forward= to be a function of (images, targets), but found {forward!r}."
            )
        self.wrapped, self.forward, self._learns = model, forward, learns
        self.module = unwrap(model)
        self._thread = threading.get_ident()

    def __call__(self, images: Tensor, targets: Tensor | None) -> object:
        if self.forward is not None and targets is None:
            raise OcCaMixError("forward= takes the targets too, but there are none.")
        images = images.clone()  # a model may normalise in place
        with ONE_AT_A_TIME, _frozen(self.wrapped), contextlib.ExitStack() as stack:
            # Compiled code would skip our hooks, or recompile. The stance holds for all threads.
            if self._is_home():
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self.forward is None or targets is None:
                return self.module(images)
            return self.forward(images, targets)

    def probe(self, images: Tensor, targets: Tensor | None) -> object:
        """A first pass, over the first image twice, with advice if the model cannot take it."""
        try:
            return self(first_twice(images), None if targets is None else first_twice(targets))
        except (OcCaMixError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise OcCaMixError(
                f"Expected {type(self.module).__name__} to take images {tuple(images.shape)} of "
                f"{images.dtype} on {images.device}, but it raised {error!r}. "
                + self._advice(images, error)
            ) from error

    def _advice(self, images: Tensor, error: Exception) -> str:
        weight = next((p for p in self.module.parameters() if p.is_floating_point()), images)
        if weight.device != images.device:
            return (
                f"Move the batch to the model's device, {weight.device}, before mixing. "
                + _WITHOUT_A_MODEL
            )
        if not images.is_floating_point():
            return "Convert them as for training, such as with v2.ToDtype(torch.float32, True)."
        if weight.dtype != images.dtype and isinstance(error, RuntimeError):
            return f"Convert them to {weight.dtype}, or mix under torch.autocast."
        if self.forward is not None:
            return "Check that forward= takes (images, targets) and runs the model on them."
        return (
            "Check their size and channels. If the model takes more than images, as CLIP and "
            "ArcFace do, give forward=lambda images, targets: ..., which calls it and gives logits."
        )

    def check_thread(self) -> None:
        """A frozen pass switches the model's mode, which a step in another thread would see."""
        if not self._is_home() and self._is_training():
            raise OcCaMixError(
                "Expected the mixer to be called in the thread that made it, as its pass over the "
                "model would disturb a training step in another. Make and call it in the thread "
                f"that trains. {_WITHOUT_A_MODEL}"
            )

    def check_process(self) -> None:
        """A loader's worker has a copy of the model, which training does not update."""
        if get_worker_info() is not None and self._is_training():
            raise OcCaMixError(
                "Expected attention from the model in training, but a loader's worker has only a "
                f"stale copy of it. Mix in the training loop. {_WITHOUT_A_MODEL}"
            )

    def _is_home(self) -> bool:
        return threading.get_ident() in (self._thread, threading.main_thread().ident)

    def _is_training(self) -> bool:
        has_gradients = any(parameter.requires_grad for parameter in self.module.parameters())
        return has_gradients and (self._learns or self.module.training)

    @property
    def is_sharded(self) -> bool:
        """Whether a pass needs other ranks: under FSDP, ZeRO-3 or tensor parallelism."""
        for parameter in self.module.parameters():
            if hasattr(parameter, "ds_id") or hasattr(parameter, "device_mesh"):
                return True
        fsdp = sys.modules.get("torch.distributed.fsdp")
        kinds = (fsdp.FSDPModule, fsdp.FullyShardedDataParallel) if fsdp else ()
        return any(isinstance(module, kinds) for module in self.module.modules())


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


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside DDP and `torch.compile`."""
    if isinstance(model, DataParallel | DistributedDataParallel):
        return unwrap(model.module)
    if type(model).__name__ == "OptimizedModule":
        return unwrap(model.get_submodule("_orig_mod"))
    return model


@contextlib.contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """Each module runs on a copy of its attributes, which is thrown away afterwards."""
    with torch.no_grad(), contextlib.ExitStack() as stack:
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
