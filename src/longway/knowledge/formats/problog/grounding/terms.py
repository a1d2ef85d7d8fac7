"""Small operations on ProbLog's terms."""

import itertools
from collections.abc import Mapping

from problog.logic import Term, Var


class _Substitution(dict[object, Term]):
    def __missing__(self, name: object) -> Term:
        return Var(name) if isinstance(name, str) else name


def substituted(term: Term, values: Mapping[str, Term]) -> Term:
    """`term` with `values` for the variables that it names."""
    return term.apply(_Substitution(values.items()))


class Numbering:
    """A substitution that tells anonymous variables apart, and names ProbLog's numbered ones."""

    def __init__(self) -> None:
        self._count = itertools.count(1)

    def __getitem__(self, name: str | int | None) -> Term:
        if name in ("_", None):
            return Var(f"_${next(self._count)}")
        return Var(name if isinstance(name, str) else f"_${name}")


def is_anonymous(name: str) -> bool:
    """Whether `Numbering` made the name."""
    return name.startswith("_$")


def variables_in(*terms: Term) -> list[str]:
    """The names of the variables, from left to right."""
    names: dict[str, None] = {}
    stack = list(reversed(terms))
    while stack:
        term = stack.pop()
        if isinstance(term, Var):
            names[term.name] = None
        elif isinstance(term, Term):
            stack.extend(reversed(term.args))
    return list(names)


def elements(term: Term) -> list[Term] | None:
    """The elements of a list, or None if `term` is no whole list."""
    found = []
    while has_signature(term, "./2"):
        found.append(term.args[0])
        term = term.args[1]
    return found if has_signature(term, "[]/0") else None


def has_signature(term: Term, *signatures: str) -> bool:
    return type(term) is Term and term.signature in signatures


def number(term: Term) -> int | float | None:
    """The number that `term` is, if it is one."""
    is_number = isinstance(term, Term) and isinstance(term.functor, int | float)
    return term.functor if is_number else None


def symbols(term: Term) -> int:
    """The size of a term when written out. It is kept on the term, as subterms are shared."""
    if not isinstance(term, Term) or not term.args:
        return 1
    count: int = getattr(term, "symbols", 0)
    if not count:
        count = 1
        for argument in term.args:
            count += symbols(argument)
        term.symbols = count
    return count
