"""The forms in which a mixer takes targets. For a model with K outputs:

| Form          | Shape            | Type    | Becomes                               |
|---------------|------------------|---------|---------------------------------------|
| class numbers | (B,) or (B, 1)   | integer | one-hot (B, K)                        |
| probabilities | (B, K)           | float   | themselves                            |
| multi-hot     | (B, K)           | any     | themselves, as floats                 |
| one logit     | (B,) or (B, 1)   | any     | one probability an image, (B, 1)      |
| none          | (B,), each -1    | integer | zeros, where the mixer keeps labels   |

Values are checked only on the CPU, since reading them back would stall an accelerator.
"""

import torch
from torch import Tensor

from ..adapters.rows import NO_TARGET
from ..errors import OcCaMixError
from .functional import can_read


def soft_targets(targets: Tensor, classes: int, smoothing: float, *, optional: bool) -> Tensor:
    """`(B, classes)` floats from any of the forms. `optional` allows images without a target."""
    if targets.shape[1:] not in ((), (1,), (classes,)):
        raise OcCaMixError(
            f"Expected class numbers (B,) or targets (B, {classes}), one for each of the model's "
            f"outputs, but found {tuple(targets.shape)}."
        )
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] == classes:
        hint = "Give the model an output for each class." if classes == 1 else ""
        _check_range(targets, NO_TARGET if optional else 0, 1, hint)
        soft = targets.float().clamp(min=0)
    elif targets.is_floating_point():
        raise OcCaMixError(
            f"Expected integer class numbers for a model with {classes} outputs, but found one "
            f"{targets.dtype} an image. If these are class numbers, convert them with .long()."
        )
    else:
        numbers, lowest = targets.long(), NO_TARGET if optional else 0
        _check_range(numbers, lowest, classes - 1, "Give the model an output for each class.")
        soft = numbers.new_zeros((len(numbers), classes - lowest), dtype=torch.float32)
        soft = soft.scatter_(1, numbers - lowest, 1.0)[:, -lowest:]
    return soft * (1 - smoothing) + smoothing / max(classes, 2)  # one logit has two classes


def class_numbers(targets: Tensor) -> Tensor:
    """Each image's likeliest row of the classifier's weight, `(B,)`."""
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] == 1 and not targets.is_floating_point():
        return targets[:, 0].long()
    return targets.float().argmax(1)


def _check_range(targets: Tensor, low: int, high: int, hint: str) -> None:
    if not can_read(targets) or ((targets.double() >= low) & (targets <= high + 1e-3)).all():
        return
    if (targets.double() == NO_TARGET).all():
        hint = "The dataset has no labels. If its rows have a label column, name it with columns=."
    raise OcCaMixError(
        f"Expected targets from 0 to {high}, but found {targets.min()} to {targets.max()}. "
        + (hint or "Give class numbers (B,), or a probability for each class.")
    )
