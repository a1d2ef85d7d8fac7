"""The constraint graph, in which two variables are neighbours if one condition speaks of both."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Sequence

from longway.knowledge import deadline

_MOST_WORK = 2_000_000
_FILL_IN_UP_TO = 24
"""For a variable with more neighbours, the links that it would add are not counted one by one."""

Scopes = Iterable[Collection[int]]
Eliminated = list[tuple[int, set[int]]]
"""Each variable in turn, with the neighbours that it had by then."""


def components(scopes: Sequence[Collection[int]]) -> list[list[int]]:
    """The indices of `scopes`, in groups that share no variable with each other."""
    having: dict[int, list[int]] = {}
    for index, scope in enumerate(scopes):
        for variable in scope:
            having.setdefault(variable, []).append(index)
    groups, seen = [], set[int]()
    for first in range(len(scopes)):
        if first in seen:
            continue
        group = [first]
        seen.add(first)
        for index in group:
            for variable in scopes[index]:
                new = [other for other in having.pop(variable, ()) if other not in seen]
                seen.update(new)
                group += new
        groups.append(sorted(group))
    return groups


def eliminate(scopes: Scopes) -> Eliminated | None:
    """By least fill-in: remove a variable, and link its neighbours. None if the graph is dense."""
    neighbours: dict[int, set[int]] = {}
    work = 0
    for scope in scopes:
        if (work := work + len(scope) ** 2) > _MOST_WORK:
            return None
        for variable in scope:
            neighbours.setdefault(variable, set()).update(scope)
    for variable, own in neighbours.items():
        own.remove(variable)

    def cost(variable: int) -> tuple[int, int, int]:
        own = neighbours[variable]
        if len(own) > _FILL_IN_UP_TO:
            return len(own) ** 2, len(own), variable
        return sum([len(own - neighbours[other]) - 1 for other in own]), len(own), variable

    costs = {variable: cost(variable) for variable in neighbours}
    heap, order = sorted(costs.values()), []
    while heap:
        entry = heapq.heappop(heap)
        if costs.get(variable := entry[-1]) != entry:
            continue
        own = neighbours.pop(variable)
        del costs[variable]
        order.append((variable, own))
        deadline.spend(len(own) ** 2)
        if (work := work + len(own) ** 2) > _MOST_WORK:
            return None
        for other in own:
            neighbours[other] |= own
            neighbours[other] -= {other, variable}
        for other in own:
            costs[other] = cost(other)
            heapq.heappush(heap, costs[other])
    return order


def depth_first(scopes: Scopes) -> list[int]:
    """The variables along the elimination tree, each subtree whole, and the largest last.

    A diagram then needs to remember only those ancestors that still have a subtree to come.
    """
    order = eliminate(scopes) or []
    ranks = {variable: rank for rank, (variable, _) in enumerate(order)}
    children: dict[int | None, list[int]] = {v: [] for v in itertools.chain([None], ranks)}
    sizes: dict[int, int] = {}
    for variable, neighbours in order:
        sizes[variable] = 1 + sum(sizes[child] for child in children[variable])
        children[min(neighbours, key=ranks.__getitem__, default=None)].append(variable)
    result = []
    stack: list[int | None] = [None]
    while stack:
        if (top := stack.pop()) is not None:
            result.append(top)
        stack += sorted(children[top], key=lambda child: (sizes[child], child), reverse=True)
    return result
