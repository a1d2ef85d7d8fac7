"""Projecting a CNF onto some of its variables, by Davis-Putnam elimination of the others."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable

from longway.errors import LimitError
from longway.knowledge import deadline, limits

Clause = frozenset[int]


def projected(clauses: Iterable[Iterable[int]], kept: Collection[int]) -> list[list[int]]:
    """Clauses over `kept` whose models are those that extend to a model of `clauses`."""
    alive: dict[Clause, None] = {}
    having: dict[int, dict[Clause, None]] = defaultdict(dict)

    def add(clause: Clause) -> None:
        if not any(-literal in clause for literal in clause):
            alive[clause] = None
            for literal in clause:
                having[literal][clause] = None

    def growth(variable: int) -> int:
        return len(having[variable]) * len(having[-variable])

    for clause in clauses:
        add(frozenset(clause))
    hidden = {abs(literal) for literal in having}.difference(kept)
    queue = sorted((growth(variable), variable) for variable in hidden)
    steps = 0
    while queue:
        cost, variable = heapq.heappop(queue)
        if cost < growth(variable):
            heapq.heappush(queue, (growth(variable), variable))
            continue
        positive, negative = list(having[variable]), list(having[-variable])
        work = len(negative) * sum(map(len, positive)) + len(positive) * sum(map(len, negative))
        deadline.spend(work)
        if (steps := steps + work) > limits.EXPANSION_STEPS:
            raise LimitError(f"past the limit of {limits.EXPANSION_STEPS:,} steps")
        for clause in (*positive, *negative):
            del alive[clause]
            for literal in clause:
                del having[literal][clause]
        for one in positive:
            for other in negative:
                add((one | other) - {variable, -variable})
    return [sorted(clause, key=abs) for clause in alive]
