"""Compiling a condition to an AND/OR graph, as exact model counters do.

The search decides a variable, propagates, and splits what is left into independent remainders. Each
remainder is compiled once, however often it comes up.
"""

import math
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence

from longway.errors import LimitError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler import constraint_graph
from longway.knowledge.compiler.propagation import Outcome, Propagator, Remainder, bits
from longway.knowledge.compiler.terms import Expr
from longway.knowledge.diagram.graph import Branch, Graph

_VISITS_PER_STEP = 8
_TURN = 20_000
_WIDE, _FAIR_TRY, _NO_HOPE = 50, 400_000, 1e-9
"""Where few remainders recur, a search that has covered so small a share by then is given up."""

Task = Generator[Remainder, int | None, int | None]
"""Yields the remainders that it needs, is sent their nodes, and returns its own. None is false."""


class HopelessError(LimitError):
    """More steps would not help."""


def compile_graph(
    condition: Expr,
    sizes: Mapping[int, int],
    last: frozenset[int] = frozenset(),
    *,
    steps: int | None = None,
) -> Graph:
    """The assignments of the variables in `sizes` that satisfy `condition`.

    Two ways to choose the next variable race, in steps and not seconds.

    Args:
        last: labels, to be decided only when no other variable is left in their remainder. The
            graph's divisors then count the labels that each vector admits.
    """
    limit = min(steps or limits.COMPILE_STEPS, limits.COMPILE_STEPS)
    propagator = Propagator(sizes)
    start = propagator.start(condition)
    if start is None:
        return Graph([[]])
    scopes = [propagator.scope(c) for own in start.remainders for c in own.conditions]
    scores = [_most_constrained(propagator)]
    eliminated = constraint_graph.eliminate(scopes)
    if eliminated is not None:  # deciding the last of those first makes the rest fall apart soonest
        ranks = {variable: rank for rank, (variable, _) in enumerate(eliminated)}
        scores.insert(0, lambda remainder, variable: ranks[variable])
    wide = eliminated is None or any(len(neighbours) > _WIDE for _, neighbours in eliminated)
    searches = [_Search(propagator, score, last) for score in scores]
    runners = [search.run(start) for search in searches]
    while _work(propagator) <= limit:
        if wide and _work(propagator) > _FAIR_TRY and all(s.share < _NO_HOPE for s in searches):
            raise HopelessError("the search for an AND/OR graph would take far too long.")
        for runner in runners:
            try:
                next(runner)
            except StopIteration as finished:
                graph: Graph = finished.value
                return graph
            deadline.spend(_TURN)
    raise LimitError(f"no AND/OR graph was found within {limit:,} steps.")


def _work(propagator: Propagator) -> int:
    return propagator.algebra.work + propagator.visits // _VISITS_PER_STEP


def _most_constrained(propagator: Propagator) -> Callable[[Remainder, int], float]:
    """Jeroslow and Wang's score, in which short conditions count most, over the domain's size."""

    def score(remainder: Remainder, variable: int) -> float:
        weight = sum(
            [0.3 ** min(20, len(propagator.scope(c))) for c in remainder.watching[variable]]
        )
        return weight / propagator.domain(remainder.domains, variable).bit_count()

    return score


class _Search:
    def __init__(
        self, propagator: Propagator, score: Callable[[Remainder, int], float], last: frozenset[int]
    ) -> None:
        self._propagator, self._score, self._last = propagator, score, last
        self._nodes: list[list[Branch]] = []
        self._label_counts: dict[int, int] = {}
        """For each node over labels alone, its number of assignments."""
        self._done: dict[Hashable, int | None] = {}
        self._path: list[tuple[int, int]] = []
        """For each open decision, how many of its positions are done, and how many it has."""

    @property
    def share(self) -> float:
        """Of the search tree that is done, if all subtrees of a decision are equally large."""
        share = 0.0
        for done, positions in reversed(self._path):
            share = (done + share) / positions
        return share

    def run(self, start: Outcome) -> Generator[None, None, Graph]:
        """Pauses after every `_TURN` steps. It keeps its own stack, as it may go deep."""
        stack: list[tuple[Hashable, Task]] = [(None, self._node([start], of_labels=False))]
        node: int | None = None
        pause = _work(self._propagator) + _TURN
        while stack:
            key, task = stack[-1]
            try:
                needed = task.send(node)
            except StopIteration as finished:
                node = self._done[key] = finished.value
                stack.pop()
            else:
                node = self._done.get(key := needed.key)
                if key not in self._done:
                    stack.append((key, self._decided(needed)))
            if _work(self._propagator) > pause:
                yield
                pause = _work(self._propagator) + _TURN
        return Graph([[]]) if node is None else _reachable(self._nodes)

    def _decided(self, remainder: Remainder) -> Task:
        propagator = self._propagator
        others = [variable for variable in remainder.watching if variable not in self._last]
        variable = max(others or remainder.watching, key=lambda v: (self._score(remainder, v), -v))
        positions = propagator.domain(remainder.domains, variable)

        def outcomes() -> Iterator[Outcome | None]:
            for done, position in enumerate(bits(positions)):
                self._path.append((done, positions.bit_count()))
                yield propagator.decide(remainder, variable, position)
                self._path.pop()

        return self._node(outcomes(), of_labels=not others)

    def _node(self, outcomes: Iterable[Outcome | None], *, of_labels: bool) -> Task:
        branches = []
        for outcome in filter(None, outcomes):
            children = [self._free(variable, left) for variable, left in outcome.free.items()]
            for remainder in sorted(outcome.remainders, key=lambda own: len(own.conditions)):
                if (child := (yield remainder)) is None:
                    break
                children.append(child)
            else:
                branches.append(Branch(tuple(outcome.fixed.items()), tuple(children)))
        return self._added(branches, of_labels=of_labels) if branches else None

    def _free(self, variable: int, positions: int) -> int:
        if (node := self._done.get((variable, positions))) is None:
            branches = [Branch(((variable, position),)) for position in bits(positions)]
            self._propagator.algebra.work += len(branches)
            node = self._added(branches, of_labels=variable in self._last)
            self._done[variable, positions] = node
        return node

    def _added(self, branches: list[Branch], *, of_labels: bool) -> int:
        counts = [math.prod(self._label_counts.get(c, 1) for c in b.children) for b in branches]
        if of_labels:
            self._label_counts[len(self._nodes)] = sum(counts)
        else:
            branches = [b._replace(divisor=n) for b, n in zip(branches, counts, strict=True)]
        self._nodes.append(branches)
        return len(self._nodes) - 1


def _reachable(nodes: Sequence[list[Branch]]) -> Graph:
    """Without the nodes of remainders whose siblings turned out to be false."""
    used = {len(nodes) - 1}
    for index in reversed(range(len(nodes))):
        if index in used:
            used.update(child for branch in nodes[index] for child in branch.children)
    number = {old: new for new, old in enumerate(sorted(used))}
    return Graph(
        [
            [b._replace(children=tuple(number[child] for child in b.children)) for b in nodes[old]]
            for old in number
        ]
    )
