"""What differs between the CPU and an accelerator."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def can_read(tensor: Tensor) -> bool:
    """Whether a value can be read without waiting for an accelerator."""
    return tensor.is_cpu


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on `device`. Only CUDA may copy in the background: MPS would read it freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def cell_means(maps: Tensor, grid: tuple[int, ...]) -> Tensor:
    """Pool `(B, H, W)` shares, from 0 to 1. MPS has no adaptive pooling to cells of uneven size."""
    height, width = maps.shape[1:]
    if not (height % grid[0] or width % grid[1]):
        return F.adaptive_avg_pool2d(maps, (grid[0], grid[1]))
    down, across = _means(height, grid[0], maps.device), _means(width, grid[1], maps.device)
    with full_precision(maps):
        return (down.T @ maps @ across).clamp_(max=1)


@lru_cache(maxsize=16)
def _means(extent: int, cells: int, device: torch.device) -> Tensor:
    """Each pixel's weight in each cell, `(extent, cells)`."""
    return F.adaptive_avg_pool1d(torch.eye(extent, device="cpu"), cells).to(device)


def full_precision(tensor: Tensor) -> torch.autocast:
    """A context with autocast off on the tensor's device."""
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)
