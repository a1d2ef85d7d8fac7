"""Printing counts of any size."""

import decimal
import math


def digits(number: int) -> str:
    """All decimal digits of `number`. Unlike `str`, this has no limit at 4,300 digits."""
    return f"{decimal.Decimal(number):f}"


def brief(number: int) -> str:
    """A count for people: whole up to 30 digits, otherwise rounded."""
    return f"{number:,}" if number < 10**30 else from_log10(math.log10(number))


def from_log10(exponent: float) -> str:
    """A count for people, from its logarithm."""
    if exponent == math.inf:
        return "more than 10^(1e300)"
    if exponent > 1e9:
        return f"about 10^({exponent:.4g})"
    whole = math.floor(exponent)
    return f"about {10 ** (exponent - whole):.2f}e{whole}"
