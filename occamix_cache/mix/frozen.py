"""Run the model that is being trained without leaving a trace on it or on its trainer."""

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel


def unwrap(model: nn.Module) -> nn.Module:
    """The module inside DDP and `torch.compile`. DDP would wait for ranks that are not mixing."""
    while True:
        if isinstance(model, DataParallel | DistributedDataParallel):
            model = model.module
        elif type(model).__name__ == "OptimizedModule":
            model = model.get_submodule("_orig_mod")
        else:
            return model


@contextlib.contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, no gradients and no compiled code; afterwards everything is as it was."""
    # The flags are set directly, because an overridden train() may do more than set them.
    training = [module for module in model.modules() if module.training]
    # Casts that autocast cached here would have no gradient when the real forward reused them.
    caching = torch.is_autocast_cache_enabled()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if "torch._dynamo" in sys.modules:  # compiled code would skip our hooks, or recompile
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        try:
            torch.set_autocast_cache_enabled(False)
            for module in training:
                vars(module)["training"] = False
            yield
        finally:
            torch.set_autocast_cache_enabled(caching)
            for module in training:
                vars(module)["training"] = True
