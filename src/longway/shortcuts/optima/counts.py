"""Counts that may be too large to write out."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from longway import integers

MOST_DIGITS = 10**5


@dataclass(frozen=True, order=True)
class Count:
    log10: float
    value: int | None
    """None above `MOST_DIGITS` digits."""

    @classmethod
    def of(cls, value: int) -> Self:
        log10 = math.log10(value) if value else -math.inf
        return cls(log10, value if log10 < MOST_DIGITS else None)

    @classmethod
    def power(cls, base: int, exponent: int) -> Self:
        if base == 1:
            return cls.of(1)
        log10 = math.log10(base) * exponent if exponent < 1e300 else math.inf
        return cls.of(base**exponent) if log10 < MOST_DIGITS else cls(log10, None)

    @classmethod
    def injections(cls, images: int, rows: int) -> Self:
        """The one-to-one maps of `rows` things into `images`: images! / (images - rows)!"""
        if rows >= 1e300:
            return cls(math.inf, None)
        if rows * 10**6 < images:  # the two log-gammas would cancel
            log10 = rows * (math.log10(images) - rows / images / 2 / math.log(10))
        else:
            log10 = (math.lgamma(images + 1) - math.lgamma(images - rows + 1)) / math.log(10)
        return cls.of(math.perm(images, rows)) if log10 < MOST_DIGITS else cls(log10, None)

    @classmethod
    def product(cls, factors: Iterable[Count]) -> Self:
        factors = list(factors)
        log10 = sum(factor.log10 for factor in factors)
        if log10 >= MOST_DIGITS:
            return cls(log10, None)
        return cls.of(math.prod(factor.value or 0 for factor in factors))

    def __str__(self) -> str:
        return integers.from_log10(self.log10) if self.value is None else integers.brief(self.value)
