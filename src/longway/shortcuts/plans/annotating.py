"""Choosing the units to annotate."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from longway.knowledge.diagram import Diagram
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.problem.problem import Unit
from longway.shortcuts.search import hitting

_MOST_SEEDS = 20_000


@dataclass(frozen=True)
class Price:
    """The cost of annotating a unit, or None if it cannot be."""

    rules: Sequence[tuple[int, Mapping[int, int], Fraction | None]] = ()
    """An encoder, positions for some of its outputs, and a cost. The last that matches counts."""

    def __call__(self, unit: Unit) -> Fraction | None:
        for encoder, positions, cost in reversed(self.rules):
            if encoder == unit.encoder and all(unit.joint[o] == p for o, p in positions.items()):
                return cost
        return Fraction(1)

    @property
    def total(self) -> bool:
        """Whether every unit can be annotated."""
        return all(cost is not None for _, _, cost in self.rules)


@dataclass
class Choice:
    """The best units so far. A search updates it as it goes, so that stopping loses nothing."""

    price: Price
    units: list[Unit] = field(default_factory=list)
    useful: list[Unit] = field(default_factory=list)
    """The units that are worth considering."""
    sufficient: bool = False
    """Whether `units` remove all that annotations can remove."""
    optimal: bool = False
    lower_bound: Fraction = Fraction(0)

    def cost(self, units: Collection[Unit]) -> Fraction:
        return sum((self.price(unit) or Fraction(0) for unit in units), Fraction(0))

    def offer(self, units: Collection[Unit]) -> None:
        if not self.sufficient or self.cost(units) < self.cost(self.units):
            self.units, self.sufficient = sorted(units), True


def choose(space: Space, choice: Choice) -> None:
    """The cheapest units that remove every shortcut which annotations can remove."""
    if isinstance(space, Rowwise):
        _choose_rows(space, choice)
    else:
        assert isinstance(space, Factored)
        _hit_rivals(space, choice)
    choice.lower_bound, choice.optimal = choice.cost(choice.units), True


def _choose_rows(space: Rowwise, choice: Choice) -> None:
    """Every row that has a choice. Under reconstruction, a group's last row may have none left."""
    chosen = []
    for group in space.groups():
        if group.candidates.count > 1:
            units = [unit for unit in space.listed(group) if choice.price(unit) is not None]
            units.sort(key=lambda unit: choice.cost([unit]))
            choice.useful += units
            full = space.problem.reconstruction and len(units) == group.candidates.count
            chosen += units[:-1] if full else units
    choice.offer(chosen)


def _hit_rivals(space: Factored, choice: Choice) -> None:
    """A cheapest hitting set of the units that each rival moves. Rivals are found as needed."""
    units = [unit for unit in space.unknowns.first if choice.price(unit) is not None]
    choice.offer(units)
    number = {unit: index for index, unit in enumerate(units, 1)}
    costs = {index: choice.cost([unit]) for unit, index in number.items()}
    demand, free = space.changing(units), space.free_units().intersection(units)
    rivals = [
        frozenset(number[u] for u in moved if u in number) for moved in _smallest(space, free)
    ]
    rivals = [rival for rival in dict.fromkeys(rivals) if rival]
    choice.useful = units

    def smaller(moved: set[Unit]) -> frozenset[int]:
        for unit in sorted(moved):
            if unit in moved and len(moved) > 1:
                moves = space.counterexample(
                    [u for u in units if u == unit or u not in moved], demand
                )
                moved = moved if moves is None else number.keys() & moves
        return frozenset(number[unit] for unit in moved)

    while True:
        picked = hitting.cheapest(rivals, costs, space.clock) or set()
        pinned = free.union(units[index - 1] for index in picked)
        choice.lower_bound = choice.cost(pinned)
        while (moves := space.counterexample(pinned, demand)) is not None:
            rivals.append(smaller(number.keys() & moves))
            often = {
                i: sum(i in rival for rival in rivals[-200:]) / costs[i] for i in sorted(rivals[-1])
            }
            pinned.add(units[max(often, key=often.__getitem__) - 1])
        choice.offer(pinned)
        if choice.cost(choice.units) == choice.lower_bound:
            return


def _smallest(space: Factored, free: Collection[Unit]) -> Iterator[set[Unit]]:
    """The units that the smallest rivals move, where all optima are at hand as a diagram."""
    if space.diagram is not None:
        unknowns = space.unknowns
        held = {v: {unknowns.identity[v]} for unit in free for v in unknowns.variables_of(unit)}
        for changed in _fewest_changes(space.diagram.where(held), unknowns.identity):
            yield {unknowns.units[variable] for variable in changed}


def _fewest_changes(diagram: Diagram, own: Sequence[int]) -> set[tuple[int, ...]]:
    """The sets of variables in which the paths nearest to `own`, but for itself, differ from it."""
    to_go = [[0]]
    for variable, layer in zip(reversed(diagram.variables), reversed(diagram.layers), strict=True):
        to_go.append(
            [min((p != own[variable]) + to_go[-1][c] for p, c in node.items()) for node in layer]
        )
    to_go.reverse()
    node, departures = 0, []
    for variable, layer, below in zip(diagram.variables, diagram.layers, to_go[1:], strict=True):
        departures += [1 + below[c] for p, c in layer[node].items() if p != own[variable]]
        node = layer[node][own[variable]]
    most = min(departures, default=0)
    paths: dict[tuple[int, int], set[tuple[int, ...]]] = {(0, 0): {()}}
    for variable, layer, below in zip(diagram.variables, diagram.layers, to_go[1:], strict=True):
        following: dict[tuple[int, int], set[tuple[int, ...]]] = {}
        for (node, changes), sets in paths.items():
            for position, child in layer[node].items():
                differs = position != own[variable]
                if changes + differs + below[child] <= most:
                    reached = following.setdefault((child, changes + differs), set())
                    if len(reached) < _MOST_SEEDS:
                        reached.update(
                            {(*changed, variable) for changed in sets} if differs else sets
                        )
        paths = following
    return set().union(*paths.values()) - {()}


def spend(space: Space, choice: Choice, budget: Fraction) -> None:
    """The units within `budget` that leave the fewest optima: greedily, then by trying all sets."""
    choice.units, choice.sufficient, choice.optimal = [], False, False
    units = [unit for unit in _movable(space, choice) if choice.cost([unit]) <= budget]
    if isinstance(space, Rowwise) and len({choice.price(unit) for unit in units}) <= 1:
        choice.units = sorted(units[: int(budget / choice.cost(units[:1]))] if units else [])
        choice.optimal = True
        return
    best = space.count()
    while options := [
        u for u in units if u not in choice.units and choice.cost([*choice.units, u]) <= budget
    ]:
        counts = {unit: space.count([*choice.units, unit]) for unit in options}
        unit = max(options, key=lambda u: (best.log10 - counts[u].log10) / choice.cost([u]))
        if counts[unit] == best:
            break
        best, choice.units = counts[unit], sorted([*choice.units, unit])
    for size in range(1, int(budget / min(map(choice.cost, zip(units)), default=budget + 1)) + 1):
        for subset in itertools.combinations(units, size):
            space.clock.check()
            left = budget - choice.cost(subset)
            full = left >= 0 and all(choice.cost([u]) > left for u in units if u not in subset)
            if full and (count := space.count(subset)) < best:
                best, choice.units = count, list(subset)
    choice.optimal = True


def _movable(space: Space, choice: Choice) -> list[Unit]:
    """The useful units that some optimum changes. Rows come by what annotating them gains."""
    if isinstance(space, Factored):
        feasible = space.feasible()
        return [
            u
            for u in choice.useful
            if any(feasible[v].bit_count() > 1 for v in space.unknowns.variables_of(u))
        ]
    assert isinstance(space, Rowwise)
    gains, useful = {}, set(choice.useful)
    for group in space.groups():
        for rank, unit in enumerate(u for u in space.listed(group) if u in useful):
            gains[unit] = group.candidates.count - rank * space.problem.reconstruction
    return sorted(gains, key=lambda unit: -gains[unit])
