"""What a feature column holds: numbers, true and false, or categories."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longway.data.inputs.decoding.scales import Matrix
from longway.errors import DataError
from longway.tables import cells
from longway.tables.table import Table, as_text, distinct, refuse, tidy

_LETTERS = ("", "tf", "yn")
_FEW, _RARE_WORDS = 20, 0.05
_DECLARE = 'If the column holds categories, list it in the input\'s categorical = ["..."].'


class Flag(NamedTuple):
    letters: str
    """The single letters that stand for true and false, if any do."""


Kind = Literal["numbers", "categories"] | Flag


def kinds_of(
    tables: Sequence[tuple[Table, Sequence[str]]], declared: Collection[int]
) -> list[Kind]:
    """For each index, what the tables' columns of that index hold together."""
    first, names = tables[0]
    undeclared = [index for index in range(len(names)) if index not in declared]
    words = {index: Counter[str]() for index in undeclared}
    matrices = []
    for table, own in tables:
        matrix, found = cells.numbers(table, [own[index] for index in undeclared])
        matrices.append(matrix)
        for column, (different, which, causes) in found.items():
            counts = np.bincount(which).tolist()
            for index in causes:
                words[undeclared[column]][as_text(different[index])] += counts[index]
    kinds: list[Kind] = ["categories"] * len(names)
    for index, numbers in zip(undeclared, np.concatenate(matrices).T, strict=True):
        try:
            kinds[index] = _kind(numbers[~np.isnan(numbers)], words[index])
        except DataError as error:
            raise DataError(f"{first.name}: the column {names[index]!r} {error}") from None
    return kinds


def _kind(numbers: NDArray[np.float64], words: Counter[str]) -> Kind:
    """A few words among many numbers are slips, which `numbers` then refuses with their rows."""
    if not words:
        return "numbers"
    letters = {word for word in map(_category, words) if len(word) == 1}
    if all(cells.truth(word) is not None for word in words):
        for pair in _LETTERS:
            if {letter.lower() for letter in letters} <= {*pair}:
                return Flag(pair)
    filled, different = len(numbers) + words.total(), len(np.unique(numbers)) + len(words)
    if words.total() < len(numbers):
        is_slip = different > _FEW or words.total() < max(2, _RARE_WORDS * filled)
        return "numbers" if is_slip else "categories"
    if different > max(_FEW, filled / 2):
        raise DataError(
            f"holds no numbers, and its cells, such as {next(iter(words))[:80]!r}, hardly repeat. "
            f"Write plain numbers, or keep it out of the input's pattern. {_DECLARE}"
        )
    return "categories"


def numbers(table: Table, names: Sequence[str], flags: Sequence[str | None]) -> Matrix:
    """With NaN for a gap. In a column of true and false, any other word is a gap too.

    Args:
        flags: for each column of true and false, its `Flag.letters`.
    """
    matrix, words = cells.numbers(table, names)
    problems = []
    for column, (different, which, causes) in words.items():
        letters, truths, refused = flags[column], np.full(len(different), np.nan), {}
        for index, cause in causes.items():
            cell = tidy(as_text(different[index]))
            if letters and len(cell) == 1 and cell.lower() not in letters:
                continue
            if (truth := cells.truth(cell)) is not None:
                truths[index] = truth
            elif letters is None:
                refused[index] = cause
        np.copyto(matrix[:, column], truths[which], where=~np.isnan(truths)[which])
        problems += cells.problems_in(table, names[column], which, refused)
    refuse(problems, advice=f"Leave a cell empty where it has no number. {_DECLARE}")
    return matrix


def _category(cell: object) -> str:
    """Letter case counts only in single letters. The number 7.0 is 7."""
    text = tidy(as_text(cell)).removeprefix("'")
    whole = text.removesuffix(".0").removesuffix(",0")
    if whole.lstrip("-").isdecimal():
        return whole
    return text.casefold() if len(text) > 1 else text


def categories_in(table: Table, name: str) -> tuple[list[str], NDArray[np.intp]]:
    """The categories that a column has, and each row's index among them. Empty is one of them."""
    found, which = distinct(table.stored(name))
    used, which = np.unique(which, return_inverse=True)
    return [_category(found[index]) for index in used], which


def codes(table: Table, name: str, known: Sequence[str]) -> NDArray[np.int64]:
    """Each row's index among the `known` categories, or -1."""
    found, which = categories_in(table, name)
    index = {category: place for place, category in enumerate(known)}
    return np.array([index.get(own, index.get(own.swapcase(), -1)) for own in found], int)[which]
