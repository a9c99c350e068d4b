"""What differs between the CPU and an accelerator."""

import torch
from torch import Tensor


def can_read(tensor: Tensor) -> bool:
    """Whether a value can be read without waiting for an accelerator."""
    return tensor.is_cpu


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on `device`. Only CUDA may copy in the background: MPS would read it freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def full_precision(tensor: Tensor) -> torch.autocast:
    """A context with autocast off on the tensor's device."""
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
