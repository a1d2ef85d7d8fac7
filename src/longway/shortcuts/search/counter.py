"""Model counting over listed constraints: DPLL with component caching and value symmetry."""

import collections
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence

from longway.shortcuts.problem.clock import Clock, deep_recursion
from longway.shortcuts.search.relations import Constraint, bits, has_both_or_neither

Domains = dict[int, int]
_CACHED_CONSTRAINTS = 6_000_000


class ComponentCounter:
    """A symmetry swaps two values in all variables that have the same number in `kinds`."""

    def __init__(self, kinds: Sequence[int], clock: Clock) -> None:
        self._kinds, self._clock = kinds, clock
        self._cache: dict[Hashable, int] = {}
        self._cached = 0

    def count(self, constraints: Collection[Constraint], domains: Sequence[int]) -> int:
        with deep_recursion(3 * len(domains)):
            return self._count(constraints, dict(enumerate(domains)), set(range(len(domains))))

    def _count(
        self, constraints: Collection[Constraint], domains: Domains, changed: set[int]
    ) -> int:
        self._clock.check()
        remaining = _propagate(constraints, domains, changed)
        if remaining is None:
            return 0
        total = 1
        for component, variables in _components(remaining):
            its_domains = {variable: domains.pop(variable) for variable in sorted(variables)}
            key = frozenset(component), tuple(its_domains.values())
            if (count := self._cache.get(key)) is None:
                count = self._branch(component, its_domains)
                if self._cached > _CACHED_CONSTRAINTS:
                    self._cache, self._cached = {}, 0
                self._cache[key] = count
                self._cached += len(component) + len(its_domains) + 8
            total *= count
            if total == 0:
                return 0
        return total * math.prod([mask.bit_count() for mask in domains.values()])

    def _branch(self, constraints: list[Constraint], domains: Domains) -> int:
        degrees = collections.Counter(itertools.chain.from_iterable(s for _, s in constraints))
        variable = max(domains, key=degrees.__getitem__)
        total = 0
        for value, weight in self._choices(variable, constraints, domains).items():
            total += weight * self._count(constraints, domains | {variable: 1 << value}, {variable})
        return total

    def _choices(
        self, variable: int, constraints: list[Constraint], domains: Domains
    ) -> dict[int, int]:
        """One value from each class of symmetric values, with the size of its class."""
        columns = {
            (relation, column)
            for relation, scope in constraints
            if variable in scope
            for column, other in enumerate(scope)
            if other == variable
        }
        classes = [relation.classes(column) for relation, column in columns]
        groups: dict[Hashable, list[int]] = {}
        for value in bits(domains[variable]):
            groups.setdefault(tuple([numbers[value] for numbers in classes]), []).append(value)
        kind = self._kinds[variable]
        choices: dict[int, int] = {}
        for group in groups.values():
            swaps = (v for v in choices if self._symmetric(kind, v, group[0], constraints, domains))
            chosen = next(swaps, group[0])
            choices[chosen] = choices.get(chosen, 0) + len(group)
        return choices

    def _symmetric(
        self, kind: int, one: int, other: int, constraints: list[Constraint], domains: Domains
    ) -> bool:
        """Whether swapping two values in all variables of `kind` leaves the component as it is."""
        kinds = self._kinds
        for variable, mask in domains.items():
            if kinds[variable] == kind and not has_both_or_neither(mask, one, other):
                return False
        for relation, scope in constraints:
            columns = tuple([i for i, variable in enumerate(scope) if kinds[variable] == kind])
            if not relation.symmetric(columns, one, other):
                return False
        return True


def _propagate(
    constraints: Collection[Constraint], domains: Domains, changed: set[int]
) -> Collection[Constraint] | None:
    """Enforce arc consistency on `domains`, in place. The constraints left, or None on conflict."""
    while changed:
        touched, changed = changed, set()
        rest = set()
        for constraint in constraints:
            relation, scope = constraint
            if scope and touched.isdisjoint(scope):
                rest.add(constraint)
                continue
            before = tuple([domains[variable] for variable in scope])
            if (narrowed := relation.narrow(before)) is None:
                return None
            if narrowed.supported != before:
                for variable, mask in zip(scope, narrowed.supported, strict=True):
                    if domains[variable] & ~mask:
                        domains[variable] &= mask
                        changed.add(variable)
                        if not domains[variable]:
                            return None
            if narrowed.relation is not None:
                rest.add((narrowed.relation, tuple([scope[i] for i in narrowed.columns])))
        constraints = rest
    return constraints


def _components(constraints: Collection[Constraint]) -> Iterator[tuple[list[Constraint], set[int]]]:
    """The connected components with their variables, smallest first, by union-find."""
    group_of: dict[int, set[int]] = {}
    for _, scope in constraints:
        group = group_of.setdefault(scope[0], {scope[0]})
        if not group.issuperset(scope):
            for variable in scope:
                other = group_of.setdefault(variable, {variable})
                if other is not group:
                    if len(group) < len(other):
                        group, other = other, group
                    group |= other
                    group_of.update(dict.fromkeys(other, group))
    members: dict[int, list[Constraint]] = {}
    for constraint in constraints:
        members.setdefault(id(group_of[constraint[1][0]]), []).append(constraint)
    for component in sorted(members.values(), key=len):
        yield component, group_of[component[0][1][0]]
