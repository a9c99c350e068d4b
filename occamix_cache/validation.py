"""Checks of arguments that several public functions share."""

from collections.abc import Iterable
from numbers import Integral, Real

from .errors import OcCaMixError
from .limits import MAX_Q
from .options import option


def whole_number(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int, or say why it cannot be `name`."""
    if isinstance(value, Integral) and low <= int(value) <= (int(value) if high is None else high):
        return int(value)
    bounds = f"of {low} or more" if high is None else f"from {low} to {high:,}"
    raise OcCaMixError(f"Expected {name} to be a whole number {bounds}, but found {value!r}.")


def share(name: str, value: object) -> float:
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)
    raise OcCaMixError(f"Expected {name} from 0 to 1, but found {value!r}.")


def checked_q_range(q_range: Iterable[object]) -> tuple[int, int]:
    try:
        low, high = q_range
    except (TypeError, ValueError):
        raise OcCaMixError(
            f"Expected the q range as two numbers, such as {option('q_range', (30, 100))}, "
            f"but found {q_range!r}."
        ) from None
    low, high = (whole_number(f"each q in {option('q_range')}", q, 1, MAX_Q) for q in (low, high))
    if low > high:
        raise OcCaMixError(
            f"Expected the q range with its lowest value first, but found {low} then {high}. "
            f"Give {option('q_range', (high, low))}."
        )
    return low, high
