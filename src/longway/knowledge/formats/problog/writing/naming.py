"""From Prolog's terms to a task's names, values and domains."""

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from problog.logic import Term

from longway.knowledge.declarations import RESERVED
from longway.knowledge.formats.problog.grounding.terms import number

Value = int | float | str

_LONGEST_NAME = 60
_LARGEST_NUMBER = 10**18


def words(*terms: Term | str) -> str:
    """An identifier that reads like the terms: `path_a_b` for `path(a, [b])`."""
    text = unicodedata.normalize("NFKC", " ".join(map(str, terms))[: 4 * _LONGEST_NAME])
    text = re.sub(r"(?<![\w)\]])-(?=\d)", " minus ", text.replace("\\+", " not "))
    name = "_".join(re.findall(r"[^\W_]+", text))[:_LONGEST_NAME].rstrip("_")
    name = "".join(character for character in name if f"x{character}".isidentifier())
    return name if name.isidentifier() else f"x{name}"


class Names:
    """Hands out names that are unique across a task's tables. The first to ask gets its wish."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._wishes: Counter[str] = Counter()

    def claim(self, wish: str, *, suffix: str = "") -> str:
        """`wish`, or if that is taken, with `suffix`, and then with a number too."""
        if keyword.iskeyword(wish) or wish in (*RESERVED, "bool", "auto"):
            wish += "_"
        if suffix and wish in self._taken and not wish.endswith(suffix):
            wish = f"{wish.removesuffix('_')}_{suffix}"
        name = wish
        while name in self._taken:
            self._wishes[wish] += 1
            name = f"{wish.removesuffix('_')}_{self._wishes[wish] + 1}"
        self._taken.add(name)
        return name


def values_of(terms: Sequence[Term], *, as_names: bool = False) -> list[Value]:
    """Distinct terms as distinct values: numbers if all of them are, and otherwise names."""
    numbers = [n for n in map(number, terms) if n is not None and abs(n) < _LARGEST_NUMBER]
    if len(set(numbers)) == len(terms) and not as_names:
        return [int(n) if n == math.floor(n) else n for n in numbers]
    written = [str(term) for term in terms]
    bare = [
        text if term.args else text.strip("'\"") for term, text in zip(terms, written, strict=True)
    ]
    is_clear = len(set(bare)) == len(bare) and all(text.strip() for text in bare)
    return list(bare if is_clear else written)


def no_value(values: Iterable[Value]) -> str:
    """A name for "none of these" that is none of them."""
    taken, name = set(values), "none"
    while name in taken:
        name += "_"
    return name


def domain(values: Sequence[Value]) -> str | list[Value]:
    """A domain as a task file writes it."""
    first = values[0]
    if isinstance(first, int) and list(values) == list(range(first, first + len(values))):
        return f"{first}..{values[-1]}"
    return list(values)
