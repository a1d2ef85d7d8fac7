"""Counting the solutions of listed constraints: propagate, split into components, cache."""

import collections
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence

from longway.shortcuts.problem.clock import Clock, deep_recursion
from longway.shortcuts.search.relations import Constraint, bits

Domains = dict[int, int]
_CACHED_CONSTRAINTS = 6_000_000


class ComponentCounter:
    """`kinds` has a number per variable. Values are only swapped in all variables of a kind."""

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
            own = {variable: domains.pop(variable) for variable in sorted(variables)}
            key = frozenset(component), tuple(own.values())
            if (count := self._cache.get(key)) is None:
                count = self._branch(component, own)
                if self._cached > _CACHED_CONSTRAINTS:
                    self._cache, self._cached = {}, 0
                self._cache[key] = count
                self._cached += len(component) + len(own) + 8
            if not (total := total * count):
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
        """Values to try, each with the number of values that must have the same count."""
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
        choices: dict[int, int] = {}
        for value, *others in groups.values():
            twins = (
                v for v in choices if self._symmetric(variable, v, value, constraints, domains)
            )
            chosen = next(twins, value)
            choices[chosen] = choices.get(chosen, 0) + 1 + len(others)
        return choices

    def _symmetric(
        self, variable: int, one: int, other: int, constraints: list[Constraint], domains: Domains
    ) -> bool:
        kinds, kind = self._kinds, self._kinds[variable]
        return all(
            (mask >> one ^ mask >> other) & 1 == 0
            for v, mask in domains.items()
            if kinds[v] == kind
        ) and all(
            relation.symmetric(
                tuple([i for i, v in enumerate(scope) if kinds[v] == kind]), one, other
            )
            for relation, scope in constraints
        )


def _propagate(
    constraints: Collection[Constraint], domains: Domains, changed: set[int]
) -> Collection[Constraint] | None:
    """Narrow `domains` in place until every value has support. None if a constraint cannot hold."""
    while changed:
        touched, changed, rest = changed, set(), set()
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
    group_of: dict[int, set[int]] = {}
    for _, scope in constraints:
        group = group_of.setdefault(scope[0], {scope[0]})
        if not group.issuperset(scope):
            for variable in scope:
                other = group_of.setdefault(variable, {variable})
                if other is not group:
                    group, other = (group, other) if len(group) >= len(other) else (other, group)
                    group |= other
                    group_of.update(dict.fromkeys(other, group))
    members: dict[int, list[Constraint]] = {}
    for constraint in constraints:
        members.setdefault(id(group_of[constraint[1][0]]), []).append(constraint)
    for component in sorted(members.values(), key=len):
        yield component, group_of[component[0][1][0]]
