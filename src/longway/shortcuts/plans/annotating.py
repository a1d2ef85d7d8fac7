"""Choosing the units to annotate."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from longway.knowledge.diagram import Diagram
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.rowwise import Rowwise
from longway.shortcuts.optima.space import Space
from longway.shortcuts.optima.symmetric import Optima, Symmetric
from longway.shortcuts.problem.clock import deep_recursion
from longway.shortcuts.problem.problem import Unit
from longway.shortcuts.search import hitting
from longway.shortcuts.symmetry.bases import BaseSearch
from longway.shortcuts.symmetry.groups import pinning

_MOST_SEEDS = 20_000
_RECENT_CORES = 200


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

    def fits(self, budget: Fraction) -> bool:
        return self.cost(self.units) <= budget

    @property
    def leaves_one(self) -> bool:
        """Whether `units` leave one optimum: they are sufficient, and no unit was forbidden."""
        return self.sufficient and all(cost is not None for _, _, cost in self.price.rules)

    def clear(self) -> None:
        self.units = []
        self.sufficient = self.optimal = False

    def offer(self, units: Collection[Unit]) -> None:
        if not self.sufficient or self.cost(units) < self.cost(self.units):
            self.units = sorted(units)
            self.sufficient = True


def choose_cheapest(space: Space, choice: Choice) -> None:
    """The cheapest units that remove every shortcut which annotations can remove."""
    if isinstance(space, Rowwise):
        _choose_rows(space, choice)
    else:
        assert isinstance(space, Symmetric)
        choice.useful = [unit for unit in space.unknowns.first if choice.price(unit) is not None]
        choice.offer(choice.useful)
        if space.optima is None:
            _implicit_hitting_set(space, choice)
        else:
            _choose_base(space, space.optima, choice)
    choice.lower_bound = choice.cost(choice.units)
    choice.optimal = True


def _choose_rows(space: Rowwise, choice: Choice) -> None:
    """Every row with several candidates.

    Under reconstruction, a group whose rows fill its candidates can skip the dearest: one is left.
    """
    chosen = []
    for group in space.groups():
        if group.candidates.count > 1:
            units = [unit for unit in space.units_of(group) if choice.price(unit) is not None]
            units.sort(key=lambda unit: choice.cost([unit]))
            choice.useful += units
            full = space.problem.reconstruction and len(units) == group.candidates.count
            chosen += units[:-1] if full else units
    choice.offer(chosen)


def _choose_base(space: Symmetric, optima: Optima, choice: Choice) -> None:
    """Each unit that can move within its class, and one in each class of a base of the group."""
    assert space.symmetries is not None
    needed: list[Unit] = []
    held = []
    cheapest = {}
    for point, members in enumerate(space.members):
        units = [unit for unit in members if choice.price(unit) is not None]
        units.sort(key=lambda unit: choice.cost([unit]))
        if space.problem.reconstruction:  # the last unit of a class has only one value left
            movable = [unit for unit in units if unit not in space.held]
            movable = movable[: len(set(members) - space.held) - 1]
        else:
            movable = [unit for unit in units if space.can_move_within_class(unit)]
        needed += movable
        if movable:
            held.append(point)
        elif units:
            cheapest[point] = units[0]
    costs = {point: choice.cost([unit]) for point, unit in cheapest.items()}
    search = BaseSearch(space.symmetries, pinning(optima.colours, held), costs)
    choice.lower_bound = choice.cost(needed) + search.lower_bound
    with deep_recursion(3 * len(costs)):
        for base in search.improvements():
            choice.offer([*needed, *(cheapest[point] for point in base)])


def _implicit_hitting_set(space: Factored, choice: Choice) -> None:
    """A plan must hit each *core*: the units that one shortcut changes.

    A minimum hitting set of the cores known so far is a lower bound. Counterexamples to it give
    new cores, and a greedy extension that hits those is an upper bound. It ends when they meet.
    """
    units = choice.useful
    number = {unit: index for index, unit in enumerate(units, 1)}
    costs = {index: choice.cost([unit]) for unit, index in number.items()}
    changes_any = space.changing(units)
    free = space.free_units().intersection(units)
    seeds = (frozenset(number[u] for u in core if u in number) for core in _seed_cores(space, free))
    cores = [core for core in dict.fromkeys(seeds) if core]

    def minimised(core: set[Unit]) -> frozenset[int]:
        """Deletion-based: drop a unit whenever some shortcut changes only the others."""
        for unit in sorted(core):
            if unit in core and len(core) > 1:
                unchanged = [u for u in units if u == unit or u not in core]
                if (moves := space.counterexample(unchanged, changes_any)) is not None:
                    core = number.keys() & moves
        return frozenset(number[unit] for unit in core)

    def hits_per_cost(index: int) -> Fraction:
        return sum(index in core for core in cores[-_RECENT_CORES:]) / costs[index]

    while True:
        picked = hitting.cheapest(cores, costs, space.clock) or set()
        pinned = free.union(units[index - 1] for index in picked)
        choice.lower_bound = choice.cost(pinned)
        while (moves := space.counterexample(pinned, changes_any)) is not None:
            cores.append(minimised(number.keys() & moves))
            pinned.add(units[max(sorted(cores[-1]), key=hits_per_cost) - 1])
        choice.offer(pinned)
        if choice.cost(choice.units) == choice.lower_bound:
            return


def _seed_cores(space: Factored, free: Collection[Unit]) -> Iterator[set[Unit]]:
    """The cores of the shortcuts that change the least, if all optima are known as a diagram."""
    if space.diagram is not None:
        optima = space.diagram.matching(space.unknowns.fixing(free))
        for changed in _fewest_changes(optima, space.unknowns.identity):
            yield {space.unknowns.units[variable] for variable in changed}


def _fewest_changes(diagram: Diagram, identity: Sequence[int]) -> set[tuple[int, ...]]:
    """For the other paths at the least Hamming distance from `identity`: where they differ."""
    levels = list(zip(diagram.variables, diagram.layers, strict=True))
    to_go = [[0]]  # by level and node, the fewest changes from there to the end
    for variable, layer in reversed(levels):
        true, below = identity[variable], to_go[-1]
        to_go.append([min((p != true) + below[c] for p, c in node.items()) for node in layer])
    to_go.reverse()
    node = 0
    departures = []  # the distance of the nearest path that leaves `identity` by each edge
    for (variable, layer), below in zip(levels, to_go[1:], strict=True):
        departures += [1 + below[c] for p, c in layer[node].items() if p != identity[variable]]
        node = layer[node][identity[variable]]
    distance = min(departures, default=0)
    paths: dict[tuple[int, int], set[tuple[int, ...]]] = {(0, 0): {()}}  # by node and changes
    for (variable, layer), below in zip(levels, to_go[1:], strict=True):
        following: dict[tuple[int, int], set[tuple[int, ...]]] = {}
        for (node, changes), sets in paths.items():
            for position, child in layer[node].items():
                differs = position != identity[variable]
                if changes + differs + below[child] <= distance:
                    reached = following.setdefault((child, changes + differs), set())
                    if len(reached) < _MOST_SEEDS:
                        reached.update({(*s, variable) for s in sets} if differs else sets)
        paths = following
    return set().union(*paths.values()) - {()}


def choose_within(space: Space, choice: Choice, budget: Fraction) -> None:
    """The units within `budget` that leave the fewest optima: greedily, then by trying all sets."""
    choice.clear()
    units = [unit for unit in _movable(space, choice) if choice.cost([unit]) <= budget]
    if isinstance(space, Rowwise) and len({choice.price(unit) for unit in units}) <= 1:
        choice.units = sorted(units[: int(budget / choice.cost(units[:1]))] if units else [])
        choice.optimal = True
        return
    if isinstance(space, Symmetric) and space.is_group:
        _choose_partial_base(space, choice, units, budget)
        return
    best = space.count()
    while True:
        left = budget - choice.cost(choice.units)
        options = [u for u in units if u not in choice.units and choice.cost([u]) <= left]
        counts = {unit: space.count([*choice.units, unit]) for unit in options}
        gains = {unit: (best.log10 - counts[unit].log10) / choice.cost([unit]) for unit in options}
        if not options or counts[unit := max(options, key=gains.__getitem__)] == best:
            break
        best = counts[unit]
        choice.units = sorted([*choice.units, unit])
    most_units = budget // min(choice.cost([unit]) for unit in units) if units else 0
    for size in range(1, most_units + 1):
        for subset in itertools.combinations(units, size):
            space.clock.check()
            left = budget - choice.cost(subset)
            maximal = left >= 0 and all(choice.cost([u]) > left for u in units if u not in subset)
            if maximal and (count := space.count(subset)) < best:
                best = count
                choice.units = list(subset)
    choice.optimal = True


def _choose_partial_base(
    space: Symmetric, choice: Choice, units: Collection[Unit], budget: Fraction
) -> None:
    assert space.symmetries is not None and space.optima is not None
    classes = {point: unit for point, (unit,) in enumerate(space.members) if unit in units}
    costs = {point: choice.cost([unit]) for point, unit in classes.items()}
    with deep_recursion(3 * len(costs)):
        for held in BaseSearch(space.symmetries, space.optima.colours, costs).within(budget):
            choice.units = sorted(classes[point] for point in held)
    choice.optimal = True


def _movable(space: Space, choice: Choice) -> list[Unit]:
    """The useful units that some optimum changes. Rows are sorted by gain, the largest first."""
    if isinstance(space, Factored):
        varying = (v for v, mask in enumerate(space.feasible()) if mask.bit_count() > 1)
        movable = {space.unknowns.units[variable] for variable in varying}
        return [unit for unit in choice.useful if unit in movable]
    assert isinstance(space, Rowwise)
    useful = set(choice.useful)
    gains = {}  # the factor by which annotating a row divides the count
    for group in space.groups():
        for rank, unit in enumerate(u for u in space.units_of(group) if u in useful):
            gains[unit] = group.candidates.count - (rank if space.problem.reconstruction else 0)
    return sorted(gains, key=lambda unit: -gains[unit])
