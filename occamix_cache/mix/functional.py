"""The steps of mixing as pure functions. None reads a value back from an accelerator."""

from functools import lru_cache

import torch
from torch import Tensor

from ..errors import OcCaMixError
from ..validation import whole_number
from .regions import NONE, among, occurrences


def attention_map(features: Tensor, weight: Tensor) -> Tensor:
    """The maximum over all classes of the class activation maps (the paper's Equation 2).

    Args:
        features: The feature map, `(B, C, h, w)`.
        weight: The classifier's weight, `(classes, C)`.

    Returns:
        `(B, h, w)`, in float32.

    Example:
        >>> attention_map(torch.rand(2, 64, 7, 7), torch.rand(10, 64)).shape
        torch.Size([2, 7, 7])
    """
    if features.ndim != 4 or weight.ndim != 2 or features.shape[1] != weight.shape[1]:
        raise OcCaMixError(
            "Expected features (B, C, h, w) and a weight (classes, C), but found "
            f"{tuple(features.shape)} and {tuple(weight.shape)}."
        )
    return (features.movedim(1, -1).float() @ weight.float().T).amax(-1)


def select_superpixels(
    attention: Tensor, superpixels: Tensor, top_n: int | None = None, *, overlap: str = "pixels"
) -> Tensor:
    """The union of the superpixels that most overlap the top cells (the paper's Algorithm 1).

    Ties go to the first cell and the lowest label. Label 0 is padding, and is never chosen.

    Args:
        attention: `(B, h, w)`.
        superpixels: `(B, H, W)` integer labels.
        top_n: How many cells each choose a superpixel. Default: as suits the grid.
        overlap: "pixels" ranks superpixels by their pixels inside the cell, and "share" by the part
            of their own area that is inside it.

    Returns:
        `(B, H, W)` bool.

    Example:
        >>> attention, superpixels = torch.tensor([[[0.0, 1.0]]]), torch.tensor([[[1, 2, 2, 2]]])
        >>> select_superpixels(attention, superpixels, top_n=1)
        tensor([[[False,  True,  True,  True]]])
    """
    chosen = choose_superpixels(attention, superpixels, top_n, check_overlap("overlap", overlap))
    labels = superpixels.flatten(1).contiguous()
    return among(labels, chosen.masked_fill(chosen == 0, NONE)).view_as(superpixels)


def choose_superpixels(
    attention: Tensor, superpixels: Tensor, top_n: int | None, overlap: str
) -> Tensor:
    """The label that each top cell chooses, best cell first: `(B, top_n)`. It is 0 in padding."""
    if attention.ndim != 3 or superpixels.ndim != 3 or len(attention) != len(superpixels):
        raise OcCaMixError(
            "Expected attention (B, h, w) and superpixels (B, H, W), but found "
            f"{tuple(attention.shape)} and {tuple(superpixels.shape)}."
        )
    cells = top_cells(attention, default_top_n(attention) if top_n is None else top_n).flatten()
    table = _cell_pixels(superpixels.shape[1:], attention.shape[1:], attention.device)
    pixels, inside = (part.index_select(0, cells) for part in table)
    by_image = len(attention), -1
    all_labels = superpixels.flatten(1).contiguous()
    labels = all_labels.gather(1, pixels.view(by_image)).view_as(pixels) * inside

    scores = occurrences(labels, labels)
    if overlap == "share":
        scores /= occurrences(labels.view(by_image), all_labels).view_as(labels).clamp(min=1)
    scores *= labels > 0  # then padding wins only a cell with nothing else in it
    best = scores == scores.amax(1, keepdim=True)
    return torch.where(best, labels, labels.amax(1, keepdim=True)).amin(1).view(by_image)


def paste(images: Tensor, masks: Tensor, partners: Tensor) -> Tensor:
    """Image i, with the pixels of image `partners[i]` wherever `masks[i]` is true.

    Args:
        images: `(B, C, H, W)`. The result has their type and memory format.
        masks: `(B, H, W)` bool.
        partners: `(B,)` indices into the batch.

    Example:
        >>> images, masks = torch.tensor([[[[1, 1]]], [[[2, 2]]]]), torch.tensor([[[0, 1]]] * 2) > 0
        >>> paste(images, masks, torch.tensor([1, 0])).flatten(1).tolist()
        [[1, 2], [2, 1]]
    """
    return overlay(images, masks, take(images, partners))


def overlay(under: Tensor, masks: Tensor, over: Tensor) -> Tensor:
    """`under`, `(B, ..., H, W)`, with `over` where `masks` is true, or by a float mask's weight.

    The result has the type and memory format of `under`. `over` may be overwritten, since fresh
    memory for a large batch costs more than the work.
    """
    masks = masks.view(len(masks), *[1] * (under.ndim - 3), *masks.shape[1:])
    if masks.is_floating_point():
        mixed = under * (1 - masks) + over * masks
        mixed = (mixed if under.is_floating_point() else mixed.round()).to(under.dtype)
    else:
        is_alike = (over.shape, over.stride()) == (under.shape, under.stride())
        reuses = is_alike and over.dtype == under.dtype and not under.requires_grad
        mixed = torch.where(masks, over, under, out=over if reuses else None)
    return mixed.contiguous(memory_format=_format_of(under))


def _format_of(tensor: Tensor) -> torch.memory_format:
    is_last = tensor.ndim == 4 and tensor.stride(1) == 1
    return torch.channels_last if is_last else torch.contiguous_format


def take(tensor: Tensor, indices: Tensor) -> Tensor:
    """`tensor[indices]`, in the same memory format."""
    if _format_of(tensor) == torch.contiguous_format:
        return tensor.index_select(0, indices)
    return tensor.movedim(1, -1).index_select(0, indices).movedim(-1, 1)


def default_top_n(attention: Tensor) -> int:
    """As many cells as paste about a fifth of the image, like the paper's 9 of 7x7.

    Each cell brings a whole superpixel, so on a finer grid the number grows only slowly.
    """
    cells = attention.shape[1:].numel()
    return max(1, round(min(cells / 4, 9 * (cells / 49) ** 0.25)))


def top_cells(attention: Tensor, top_n: int) -> Tensor:
    """The flat indices of each map's `top_n` highest cells, `(B, top_n)`."""
    _, down, across = attention.shape
    if whole_number("top_n", top_n) > down * across:
        raise OcCaMixError(
            f"Expected at least top_n={top_n} cells of attention, but found {down}x{across}. "
            "Leave top_n out, or use larger images or a model that shrinks them less."
        )
    return attention.flatten(1).argsort(dim=1, descending=True, stable=True)[:, :top_n]


def cell_labels(attention: Tensor, height: int, width: int) -> Tensor:
    """The attention's square cells as a map of labels from 1, `(H, W)`."""
    _, down, across = attention.shape
    rows = torch.arange(height, device=attention.device) * down // height
    return (
        rows[:, None] * across + torch.arange(width, device=attention.device) * across // width + 1
    )


def check_overlap(name: str, overlap: str) -> str:
    if overlap not in ("pixels", "share"):
        raise OcCaMixError(f"Expected {name}='pixels' or 'share', but found {overlap!r}.")
    return overlap


@lru_cache(maxsize=16)
def _cell_pixels(size: torch.Size, grid: torch.Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each cell's flat pixel indices, `(cells, most)`, and which of them really belong to it."""
    (rows, in_rows), (columns, in_columns) = map(_spans, size, grid, (device, device))
    pixels = rows[:, None, :, None] * size[1] + columns[:, None]
    inside = in_rows[:, None, :, None] & in_columns[:, None]
    return pixels.view(grid.numel(), -1), inside.view(grid.numel(), -1)


def _spans(extent: int, cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Pixel p is in cell `p * cells // extent`, so cells can differ in size by one."""
    cell = torch.arange(cells, device=device)[:, None]
    pixels = -(-cell * extent // cells) + torch.arange(-(-extent // cells), device=device)
    return pixels.clamp(max=extent - 1), pixels * cells // extent == cell
