"""The sizes past which input is refused, and the check of a whole-number argument."""

from numbers import Integral
from typing import Any

from .errors import OcCaMixError

MAX_SOURCE_PIXELS = 150_000_000
MAX_CANVAS = 2048
MAX_SLIC_PIXELS = 4096 * 4096
MAX_Q = 5000  # keeps every label below LABEL_LIMIT, whatever the image
LABEL_LIMIT = 32768


def whole_number(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int, or say why it cannot be `name`."""
    if isinstance(value, Integral) and low <= int(value) <= (int(value) if high is None else high):
        return int(value)
    bounds = f"of {low} or more" if high is None else f"from {low} to {high:,}"
    raise OcCaMixError(f"Expected {name} to be a whole number {bounds}, but found {value!r}.")


def checked_q_range(q_range: Any) -> tuple[int, int]:
    try:
        low, high = q_range
    except (TypeError, ValueError):
        raise OcCaMixError(
            f"Expected the q range as two numbers, such as (30, 100), but found {q_range!r}."
        ) from None
    low, high = (whole_number("q, the number of superpixels,", q, 1, MAX_Q) for q in (low, high))
    if low > high:
        raise OcCaMixError(
            f"Expected the q range as MIN then MAX, but found {low} then {high}. "
            f"Give {high} then {low}."
        )
    return low, high
