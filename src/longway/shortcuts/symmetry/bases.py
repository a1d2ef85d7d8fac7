"""The cheapest *base* of a group: classes which, held in place, hold all others in place."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np

from longway.shortcuts.symmetry.groups import Group, Symmetries, pinning
from longway.shortcuts.symmetry.quotient import Indices

Costs = Mapping[int, Fraction]
"""For each class that can be held in place, what that costs."""


class BaseSearch:
    """Branch and bound, over one class from each orbit, in the group that preserves `colours`.

    Only the classes in `costs` must end up in place.
    """

    def __init__(self, symmetries: Symmetries, colours: Indices, costs: Costs) -> None:
        self._symmetries, self._colours, self._costs = symmetries, colours, costs
        self._least_order = self._holding(list(costs)).order
        self._best: Fraction | None = None

    def _holding(self, classes: list[int]) -> Group:
        return self._symmetries.preserving(pinning(self._colours, classes))

    @property
    def lower_bound(self) -> Fraction:
        return self._bound(self._holding([]), self._costs)

    def _bound(self, group: Group, costs: Costs) -> Fraction:
        """The j-th class held in an orbit of size s divides the order by at most s - j + 1."""
        sizes = np.bincount(group.orbits).tolist()
        factors = sorted((factor for size in sizes for factor in range(2, size + 1)), reverse=True)
        moved = group.orbit_sizes > 1
        cheapest = sorted(cost for point, cost in costs.items() if moved[point])
        order, bound = self._least_order, Fraction(0)
        for factor, cost in zip(factors, cheapest, strict=False):
            if order >= group.order:
                break
            order *= factor
            bound += cost
        return bound

    def improvements(self) -> Iterator[list[int]]:
        """Ever cheaper bases. The last is the cheapest."""
        return self._extend([], Fraction(0), self._costs)

    def _extend(self, held: list[int], spent: Fraction, costs: Costs) -> Iterator[list[int]]:
        group = self._holding(held)
        if group.order == self._least_order:
            if self._best is None or spent < self._best:
                self._best = spent
                yield held
            return
        sizes = group.orbit_sizes
        left = {point: cost for point, cost in costs.items() if sizes[point] > 1}
        orbits = self._alike(held, group, left)
        while left and (self._best is None or spent + self._bound(group, left) < self._best):
            point = _best_value(left, sizes)
            yield from self._extend([*held, point], spent + left[point], left)
            # Up to symmetry, every base with a class of this orbit has now been considered.
            left = {other: cost for other, cost in left.items() if orbits[other] != orbits[point]}
            if self._holding([*held, *left]).order > self._least_order:
                return

    def within(self, budget: Fraction) -> Iterator[list[int]]:
        """Sets within `budget` that leave ever smaller groups. The last leaves the smallest."""
        smallest = self._holding([]).order
        for held in self._affordable([], budget, self._costs):
            if (order := self._holding(held).order) < smallest:
                smallest = order
                yield held

    def _affordable(self, held: list[int], budget: Fraction, costs: Costs) -> Iterator[list[int]]:
        yield held
        group = self._holding(held)
        sizes = group.orbit_sizes
        left = {p: cost for p, cost in costs.items() if sizes[p] > 1 and cost <= budget}
        orbits = self._alike(held, group, left)
        while left:
            point = _best_value(left, sizes)
            yield from self._affordable([*held, point], budget - left[point], left)
            left = {other: cost for other, cost in left.items() if orbits[other] != orbits[point]}

    def _alike(self, held: list[int], group: Group, costs: Costs) -> Indices:
        """The orbits under those symmetries of `group` that also preserve the costs."""
        numbers: dict[tuple[int, Fraction | None, bool], int] = {}
        kinds = ((o, costs.get(p), p in self._costs) for p, o in enumerate(group.orbits.tolist()))
        colours = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
        if len(numbers) == len(np.unique(group.orbits)):
            return group.orbits
        return self._symmetries.preserving(pinning(colours, held)).orbits


def _best_value(costs: Costs, orbit_sizes: Indices) -> int:
    """The class that shrinks the group most for its cost."""
    return min(costs, key=lambda point: (float(costs[point]) / np.log(orbit_sizes[point]), point))
