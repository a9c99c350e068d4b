"""The forms in which a mixer takes targets. For a model with K outputs:

| Form          | Shape            | Type    | Becomes                               |
|---------------|------------------|---------|---------------------------------------|
| class numbers | (B,) or (B, 1)   | integer | one-hot (B, K); zeros for -100        |
| probabilities | (B, K)           | float   | themselves                            |
| multi-hot     | (B, K)           | any     | themselves, as floats                 |
| one logit     | (B,) or (B, 1)   | any     | one probability an image, (B, 1)      |
| none          | (B,), each -1    | integer | zeros, where the mixer keeps labels   |

Values are checked only on the CPU, since reading them back would stall an accelerator.
"""

from torch import Tensor

from ..adapters.rows import NO_TARGET
from ..errors import OcCaMixError
from . import devices

IGNORED = -100  # cross_entropy's ignore_index
_REGRESSION = "Regression is not supported: its targets do not mix by area."


def soft_targets(targets: Tensor, classes: int, smoothing: float, *, optional: bool) -> Tensor:
    """`(B, classes)` floats from any of the forms. `optional` allows images without a target."""
    if targets.shape[1:] not in ((), (1,), (classes,)):
        raise OcCaMixError(
            f"Expected class numbers (B,) or targets (B, {classes}), one for each of the model's "
            f"outputs, but found {tuple(targets.shape)}."
        )
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] == classes:
        _check_range(targets, NO_TARGET if optional else 0, 1, classes)
        soft = targets.float().clamp(min=0)
        # One logit stands for two classes.
        return soft * (1 - smoothing) + smoothing / max(classes, 2) if smoothing else soft
    if targets.is_floating_point():
        raise OcCaMixError(
            f"Expected integer class numbers for a model with {classes} outputs, but found one "
            f"{targets.dtype} an image. If these are class numbers, convert them with .long(). "
            + _REGRESSION
        )
    numbers = targets.long()
    labelled = numbers != IGNORED
    if optional:
        labelled &= numbers != NO_TARGET
    numbers, weights = numbers * labelled, labelled.float()
    _check_range(numbers, 0, classes - 1, classes)
    soft = weights.new_zeros((len(numbers), classes)).scatter_(1, numbers, weights)
    return soft.lerp(weights / classes, smoothing) if smoothing else soft


def class_numbers(targets: Tensor) -> Tensor:
    """Each image's likeliest row of the classifier's weight, `(B,)`. It is 0 for an ignored one."""
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] == 1 and not targets.is_floating_point():
        return targets[:, 0].long().clamp(min=0)
    return targets.float().argmax(1)


def _check_range(targets: Tensor, low: int, high: int, classes: int) -> None:
    if not devices.can_read(targets):
        return
    values = targets.double()
    if not ((values >= low) & (values <= high + 1e-3)).all():
        raise OcCaMixError(
            f"Expected targets from 0 to {high}, but found {targets.min()} to {targets.max()}. "
            + _advice(values, classes)
        )


def _advice(values: Tensor, classes: int) -> str:
    if (values == NO_TARGET).all():
        return "The dataset has no labels. If its rows have a label column, name it with columns=."
    if not (values == values.round()).all():
        return f"Give class numbers, or a probability for each class. {_REGRESSION}"
    if values.shape[1] == classes and (values == IGNORED).any():
        return f"{IGNORED} is ignored only as one of several class numbers. Leave such images out."
    if values.shape[1] > 1:
        return "Give class numbers (B,), or a probability for each class."
    if classes == 1:
        return f"For class numbers, give the model an output for each class. {_REGRESSION}"
    if (values < 0).any():
        return f"Mark unlabelled images with {IGNORED}, which carries no weight."
    return "Give the model an output for each class."
