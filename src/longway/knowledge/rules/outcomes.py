"""Working out the domains of "auto" labels: the values that the rules can give."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from longway.errors import LimitError, TaskError
from longway.knowledge import limits
from longway.knowledge.compiler import terms
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.compiling import compile_if_small
from longway.knowledge.compiler.images import TOO_MANY, image
from longway.knowledge.compiler.rewriting import Renaming
from longway.knowledge.constants import Constants
from longway.knowledge.declarations import Declarations
from longway.knowledge.domains import of_numbers
from longway.knowledge.rules.interpreter import Equated
from longway.knowledge.rules.operands import Named
from longway.knowledge.rules.unrolling import Unrolled
from longway.knowledge.variables import Domain


class _Candidates(NamedTuple):
    domain: Domain
    exact: bool
    """If not, some of the values may never occur."""


def unrolled_with_outcomes(
    tables: Mapping[str, Any], declared: Declarations, constants: Mapping[str, Constants]
) -> Unrolled:
    """A label can take the values of what the rules equate it with. That may be another label.

    Values that other rules exclude are then dropped, if the task compiles quickly.
    """
    found: dict[str, _Candidates] = {}
    outcomes: dict[str, Domain] = {}
    unrolled = Unrolled(tables, declared, constants)
    while unrolled.declared.open:
        found |= _candidates(unrolled)
        outcomes = {name: own.domain for name, own in found.items()}
        unrolled = Unrolled(tables, Declarations(tables, declared.source, outcomes), constants)
    if not all(own.exact for own in found.values()) and (fewer := _in_models(unrolled)):
        declared = Declarations(tables, declared.source, outcomes | fewer)
        return Unrolled(tables, declared, constants)
    return unrolled


def _candidates(unrolled: Unrolled) -> dict[str, _Candidates]:
    """For each open label that depends on no open one."""
    declared = unrolled.declared
    open_levels = {slot for name in declared.open for slot in declared.variables[name].slots}
    found = {}
    for name in declared.open:
        own = [equated for equated in unrolled.interpreter.equated if equated.label == name]
        with declared.placed("labels", name):
            if never := [rule for rule, holds in unrolled.conditions.items() if holds == 0]:
                raise TaskError(f"it has no value, since rule {never[0]!r} can never hold.")
            if not own:
                raise TaskError(
                    f'"auto" needs a rule that gives the label, as in "{name} == a + b". '
                    "Otherwise declare its values."
                )
            if all(open_levels.isdisjoint(terms.levels(t)) for e in own for t in e.terms):
                is_named = any(isinstance(equated.value, Named) for equated in own)
                found[name] = (
                    _names(unrolled, own) if is_named else _numbers(unrolled, own, open_levels)
                )
    if not found:
        cause = "its values depend on themselves, so they cannot be worked out. Declare them."
        raise declared.source.error("labels", declared.open[0], cause)
    return found


def _names(unrolled: Unrolled, equations: list[Equated]) -> _Candidates:
    """All that the rules may quote for it, so that none of them becomes a slip.

    They are in the order of a declared domain that has them all, or else of the alphabet.
    """
    named = [equated.value for equated in equations if isinstance(equated.value, Named)]
    if len(named) < len(equations):
        raise TaskError("the rules give it both numbers and names.")
    names = set().union(*(value.names for value in named))
    declared = (variable.domain.values for variable in unrolled.declared.variables.values())
    order = next(
        (values for values in declared if names.issubset(values[: len(unrolled.scope.codes)])),
        sorted(names),
    )
    domain = Domain("name", tuple(name for name in order if name in names))
    return _Candidates(domain, exact=True)


def _numbers(unrolled: Unrolled, equations: list[Equated], open_levels: set[int]) -> _Candidates:
    declared = unrolled.declared
    sizes = [len(slot.domain) for slot in declared.slots]
    condition = unrolled.algebra.conjunction(unrolled.conditions.values())
    slots = set(declared.variables[equations[0].label].slots)
    pairs: set[tuple[int, int]] = set()
    exact = len(slots) == 1
    for lengths in dict.fromkeys(equated.lengths for equated in equations):
        variables = ((declared.variables[name], value) for name, value in lengths)
        fixed = {length.start: length.domain.values.index(value) for length, value in variables}
        parts = terms.conjuncts(Renaming(Algebra(), {}, fixed)(condition))
        if 0 in parts:
            continue
        constraints = [part for part in parts if open_levels.isdisjoint(terms.levels(part))]
        own = {equated.terms for equated in equations if equated.lengths == lengths}
        unguarded = all(terms.levels(part) == slots for part in parts if slots & terms.levels(part))
        for pair in own:
            found = image(pair, constraints, sizes)
            pairs |= found.values
            exact &= found.exact and unguarded and len(own) == 1 and len(declared.auto) == 1
            if len(pairs) > limits.LISTED_VECTORS:
                raise LimitError(TOO_MANY)
    values = {top if below == 1 else Fraction(top, below) for top, below in pairs if below}
    if len(values) > limits.DOMAIN_VALUES:
        raise LimitError(TOO_MANY)
    if not values:
        raise TaskError("the rules give it no value, since they can never hold.")
    return _Candidates(of_numbers(sorted(values)), exact)


def _in_models(unrolled: Unrolled) -> dict[str, Domain]:
    """The numeric domains that have values which no model has, without those."""
    declared = unrolled.declared
    condition = unrolled.algebra.conjunction(unrolled.conditions.values())
    sizes = {index: len(slot.domain) for index, slot in enumerate(declared.slots)}
    labels = frozenset(i for i, slot in enumerate(declared.slots) if slot.variable.role == "label")
    models = compile_if_small(condition, sizes, labels)
    if models is None or models.empty:
        return {}
    found = {}
    for variable in map(declared.variables.__getitem__, declared.auto):
        used = sorted(set().union(*map(models.positions, variable.slots)))
        if variable.domain.is_numeric and len(used) < len(variable.domain):
            values: Any = variable.domain.values
            found[variable.name] = of_numbers([values[position] for position in used])
    return found
