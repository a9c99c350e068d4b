"""Options that take lists of numbers."""

import occamix_cache


def parse_numbers(option: str, values: list[str]) -> list[int]:
    """The numbers of an option that may be repeated, and may hold several with commas."""
    try:
        return [int(number) for value in values for number in value.replace(",", " ").split()]
    except ValueError:
        found = ",".join(values)
        raise occamix_cache.OcCaMixError(
            f"Expected whole numbers for {option}, such as 30,50,100, but found {found!r}."
        ) from None
