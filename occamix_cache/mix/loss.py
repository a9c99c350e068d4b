"""The loss of a mixed batch: by image, by cell or by region.

Each image has two sides, its own and its partner's. Every loss is the cross-entropy of each side's
class with some logits, weighed by how much of that side they saw.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import OcCaMixError
from .details import Details
from .devices import cell_means, full_precision

By = Literal["cell", "region", "image"]


class Outputs(NamedTuple):
    """What `mix.run(batch)` returns: the scalar loss, the model's `(B, classes)`, and the mix."""

    loss: Tensor
    logits: Tensor
    details: Details


def check_by(by: object) -> None:
    if by not in get_args(By):
        raise OcCaMixError(f"Expected by='cell', 'region' or 'image', but found {by!r}.")


def mixed_loss(
    by: By,
    logits: Tensor,
    cells: Tensor | None,
    details: Details,
    own: Tensor,
    is_binary: bool | Tensor,
    are_rows: bool,
    weights: tuple[float, float],
) -> Tensor:
    """`cells` are `(B, h, w, K)`, and `own` are the soft targets before the mix.

    `are_rows` says that the targets came as rows, where zeros mean no class and not no label.
    `weights` are those of the image's loss, and of its cells' or regions'.
    """
    classes = torch.stack([own, own[details.partners]], 1)

    def likelihoods(log_probabilities: Callable[[Tensor], Tensor]) -> Tensor:
        """The weighed log-probabilities for each side, `(B, 2, K)`."""
        whole, areas = logits.float()[:, None], _sides(details.pasted[:, None])
        if cells is None:
            return areas * log_probabilities(whole)
        each = cells.flatten(1, 2).float()
        shares = cell_means(details.masks.float(), cells.shape[1:3])
        shares = _sides(shares.flatten(1))
        if by == "cell":
            parts = shares @ log_probabilities(each) / each.shape[1]
        else:
            # With a linear head the whole's logits are the cells' mean, which this takes away.
            means = shares / (shares.sum(2, keepdim=True) + 1e-6) - 1 / each.shape[1]
            parts = areas * log_probabilities(whole + means @ each)
        of_image, of_parts = weights
        return of_image * areas * log_probabilities(whole) + of_parts * parts

    def categorical() -> Tensor:
        return -(classes * likelihoods(lambda x: x.log_softmax(-1))).sum() / len(own)

    def binary() -> Tensor:
        absent = (1 if are_rows else classes.sum(2, keepdim=True)) - classes
        yes, no = likelihoods(F.logsigmoid), likelihoods(lambda x: F.logsigmoid(-x))
        return -(classes * yes + absent * no).sum() / own.numel()

    with full_precision(logits):
        if isinstance(is_binary, Tensor):
            return torch.where(is_binary, binary(), categorical())
        return binary() if is_binary else categorical()


def _sides(pasted: Tensor) -> Tensor:
    """The image's own share and its partner's, `(B, 2, n)`."""
    return torch.stack([1 - pasted, pasted], 1)
