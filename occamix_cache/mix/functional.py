"""The steps of mixing as pure functions. None reads a value back from an accelerator."""

from functools import lru_cache

import torch
from torch import Tensor

from ..errors import OcCaMixError
from ..limits import LABEL_LIMIT
from ..validation import whole_number


def attention_map(features: Tensor, weight: Tensor) -> Tensor:
    """The maximum over all classes of the class activation maps (the paper's Equation 2).

    `features` is `(B, C, h, w)` and `weight` is `(classes, C)`; the result is `(B, h, w)`.
    """
    if features.ndim != 4 or weight.ndim != 2 or features.shape[1] != weight.shape[1]:
        raise OcCaMixError(
            "Expected features (B, C, h, w) and a weight (classes, C), but found "
            f"{tuple(features.shape)} and {tuple(weight.shape)}."
        )
    return (features.movedim(1, -1).float() @ weight.float().T).amax(-1)


def select_superpixels(
    attention: Tensor, superpixels: Tensor, top_n: int, *, overlap: str = "pixels"
) -> Tensor:
    """The union of the superpixels that most overlap the top cells (the paper's Algorithm 1).

    `attention` is `(B, h, w)` and `superpixels` is `(B, H, W)`; the result is `(B, H, W)` bool.
    `overlap="pixels"` ranks by pixels inside the cell, and `"share"` by the part of a superpixel's
    own area that is inside it. Ties go to the first cell and the lowest label. Label 0 is never
    chosen.
    """
    check_overlap(overlap)
    if attention.ndim != 3 or superpixels.ndim != 3 or len(attention) != len(superpixels):
        raise OcCaMixError(
            "Expected attention (B, h, w) and superpixels (B, H, W), but found "
            f"{tuple(attention.shape)} and {tuple(superpixels.shape)}."
        )
    indices = superpixels.long()
    count, cells = len(attention), top_cells(attention, top_n).flatten()
    table = _cell_pixels(superpixels.shape[1:], attention.shape[1:], attention.device)
    pixels, inside = (part.index_select(0, cells).view(count, top_n, -1) for part in table)
    labels = indices.flatten(1).gather(1, pixels.flatten(1)).view_as(pixels)

    scores = inside.new_zeros((count, top_n, label_bound(superpixels)))
    scores.scatter_add_(2, labels, inside)
    if overlap == "share":
        scores /= label_areas(superpixels).clamp(min=1)[:, None]
    scores[..., 0] = 0  # then padding wins only a cell with nothing else in it
    chosen = scores.new_zeros((count, scores.shape[2]), dtype=torch.bool)
    chosen.scatter_(1, scores.argmax(2), True)
    return to_masks(chosen, indices)


def paste(images: Tensor, masks: Tensor, partners: Tensor) -> Tensor:
    """Image i, with the pixels of image `partners[i]` wherever `masks[i]` is true.

    `images` is `(B, C, H, W)`, `masks` is `(B, H, W)` bool and `partners` is `(B,)`.
    """
    if images.stride(1) == 1:  # channels_last, which index_select would not keep
        others = images.movedim(1, -1).index_select(0, partners).movedim(-1, 1)
    else:
        others = images.index_select(0, partners)
    if not images.is_floating_point():
        return torch.where(masks[:, None], others, images)
    # Exact with weights of 0 and 1, and unlike `where` it is vectorised on the CPU.
    return others.lerp_(images, (~masks).view(torch.uint8)[:, None].to(images.dtype))


def top_cells(attention: Tensor, top_n: int) -> Tensor:
    """The flat indices of each map's `top_n` highest cells, `(B, top_n)`."""
    _, down, across = attention.shape
    if whole_number("top_n", top_n) > down * across:
        raise OcCaMixError(
            f"Expected at least top_n={top_n} cells of attention, but found {down}x{across}. "
            "Lower top_n, or use larger images or a model that shrinks them less."
        )
    return attention.flatten(1).argsort(dim=1, descending=True, stable=True)[:, :top_n]


def cell_labels(attention: Tensor, height: int, width: int) -> Tensor:
    """The attention's square cells as a map of labels from 1, `(H, W)`."""
    _, down, across = attention.shape
    rows = torch.arange(height, device=attention.device) * down // height
    return (
        rows[:, None] * across + torch.arange(width, device=attention.device) * across // width + 1
    )


def label_bound(superpixels: Tensor) -> int:
    """A number above every label. Only on the CPU can the largest be read without waiting."""
    return int(superpixels.max()) + 1 if superpixels.is_cpu else LABEL_LIMIT


def label_areas(superpixels: Tensor) -> Tensor:
    """The pixels that have each label, `(B, label_bound)`."""
    labels = superpixels.flatten(1).long()
    areas = labels.new_zeros((len(labels), label_bound(superpixels)))
    return areas.scatter_add_(1, labels, labels.new_ones(()).expand_as(labels))


def to_masks(chosen: Tensor, superpixels: Tensor) -> Tensor:
    """The pixels of the labels that `chosen`, `(B, labels)` bool, marks. Label 0 is unmarked."""
    chosen[:, 0] = False
    return chosen.gather(1, superpixels.flatten(1).long()).view_as(superpixels)


def check_overlap(overlap: str) -> None:
    if overlap not in ("pixels", "share"):
        raise OcCaMixError(f"Expected overlap='pixels' or 'share', but found {overlap!r}.")


@lru_cache(maxsize=16)
def _cell_pixels(size: torch.Size, grid: torch.Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each cell's flat pixel indices, `(cells, most)`, and 1 for those that really belong to it."""
    (rows, in_rows), (columns, in_columns) = map(_spans, size, grid, (device, device))
    pixels = rows[:, None, :, None] * size[1] + columns[:, None]
    inside = in_rows[:, None, :, None] & in_columns[:, None]
    return pixels.view(grid.numel(), -1), inside.view(grid.numel(), -1).float()


def _spans(extent: int, cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Pixel p is in cell `p * cells // extent`, so cells can differ in size by one."""
    cell = torch.arange(cells, device=device)[:, None]
    pixels = -(-cell * extent // cells) + torch.arange(-(-extent // cells), device=device)
    return pixels.clamp(max=extent - 1), pixels * cells // extent == cell
