"""Compiling a condition to a diagram, top down.

The variables are fixed one at a time. A node is the residual of the condition, and terms are
hash-consed, so two paths meet as soon as their residuals simplify to the same term.
"""

import itertools
from collections.abc import Generator, Iterable, Mapping, Sequence

from longway.errors import LimitError
from longway.knowledge import deadline, limits
from longway.knowledge.compiler import ordering
from longway.knowledge.compiler.algebra import Algebra
from longway.knowledge.compiler.rewriting import Assignment, Renaming
from longway.knowledge.compiler.terms import All, Expr, Is
from longway.knowledge.diagram import Diagram, Node

_TURN = 20_000
_HEAD_START = 300_000
_FIRST_SHARE = 0.2
_LEAST_TRY, _GROWTH = 50_000, 2
_LAST_LEVELS = 3
_STEADY_LEVELS, _NARROW_LEVEL, _STEADY = 100, 1000, 1.25

Progress = tuple[int, int, int]
"""The work done, the levels finished and the edges made."""
Runner = Generator[Progress, None, Diagram]
Begun = dict[tuple[int, ...], Runner]
"""By order: a compilation that was left near its end."""


def compile_condition(
    condition: Expr,
    sizes: Mapping[int, int],
    labels: frozenset[int] = frozenset(),
    blocks: Sequence[Sequence[int]] = (),
    *,
    steps: int | None = None,
    begun: Begun | None = None,
    preferred: Sequence[list[int]] = (),
) -> Diagram:
    """The assignments of the variables in `sizes` that satisfy `condition`.

    Several orders race, after any that are `preferred`, and the first to finish wins. The race is
    measured in steps, not seconds, so that a task always gets the same diagram. With `steps`, it is
    only a short try: it also ends once it has used more than its share of those for the levels that
    it has finished.
    """
    orders = itertools.chain(preferred, ordering.candidates(condition, list(sizes), labels, blocks))
    return _race(condition, sizes, orders, steps, begun)


def compile_if_small(
    condition: Expr,
    sizes: Mapping[int, int],
    labels: frozenset[int] = frozenset(),
    begun: Begun | None = None,
    preferred: Sequence[list[int]] = (),
) -> Diagram | None:
    """The diagram, if some order promises to be quick. Finding that none does is quick too.

    An order is dropped once its latest levels, if kept up to the end, would cost too much, though
    not the first of `preferred` near its end. If the first was nearly done, it is left in `begun`,
    for `compile_condition` to go on with. The first also goes on while it is *steady*: its many
    levels are narrow and do not grow, as in the addition of long numbers.
    """
    limit = min(limits.SMALL_STEPS, limits.COMPILE_STEPS)
    spent = 0
    for order in itertools.chain(
        preferred, ordering.candidates(condition, list(sizes), labels, ())
    ):
        runner, work, level = _unfold(condition, order, sizes), 0, 0
        since = 0  # the work at the start of the latest turn that finished a level
        is_steady = False
        try:
            while spent + work <= limit or (is_steady and work <= limits.COMPILE_STEPS):
                before = work, level
                work, level, _ = next(runner)
                deadline.spend(_TURN)
                since = before[0] if level > before[1] else since
                per_level = (work - since) / max(1, level - before[1])
                hopeless = work + per_level * (len(order) - level) * _GROWTH > limit
                is_spared = preferred and not spent and len(order) - level <= 2 * _LAST_LEVELS
                steady_cost = min(_NARROW_LEVEL, _STEADY * work / max(1, level))
                is_steady = not spent and level >= _STEADY_LEVELS and per_level <= steady_cost
                if hopeless and not (is_spared or is_steady) and (spent or work > _LEAST_TRY):
                    break
        except StopIteration as finished:
            diagram: Diagram = finished.value
            return diagram
        if begun is not None and not spent and len(order) - level <= _LAST_LEVELS:
            begun[tuple(order)] = runner
        spent += work
    return None


def compile_in_order(condition: Expr, sizes: Mapping[int, int]) -> Diagram:
    """As `compile_condition`, with the variables in the order of `sizes`."""
    return _race(condition, sizes, [list(sizes)])


def compile_renamed(condition: Expr, renames: Mapping[int, int], like: Diagram) -> Diagram:
    """`condition` with some variables renamed, compiled in the variable order of `like`."""
    levels = {variable: renames.get(variable, variable) for variable in like.variables}
    renamed = Renaming(Algebra(), levels)(condition)
    return compile_in_order(renamed, dict(zip(like.variables, like.sizes, strict=True)))


def _race(
    condition: Expr,
    sizes: Mapping[int, int],
    orders: Iterable[list[int]],
    steps: int | None = None,
    begun: Begun | None = None,
) -> Diagram:
    limit = min(steps or limits.COMPILE_STEPS, limits.COMPILE_STEPS)
    pending = iter(orders)
    first = next(pending)
    earlier = begun.pop(tuple(first), None) if begun else None
    runners = [earlier or _unfold(condition, first, sizes)]
    head_start = 2 * limits.SMALL_STEPS if earlier else _HEAD_START
    progress: list[Progress] = [(0, 0, 0)]
    while sum(work for work, _, _ in progress) <= limit:
        if steps and progress[0][0] > steps * (_FIRST_SHARE + progress[0][1] / len(sizes)):
            break
        if progress[0][0] > head_start:
            runners += [_unfold(condition, order, sizes) for order in pending]
            progress += [(0, 0, 0)] * (len(runners) - len(progress))
        # An order that has come further for its work gets more turns.
        turn = min(range(len(runners)), key=lambda i: progress[i][0] / (1 + progress[i][1]) ** 2)
        try:
            progress[turn] = next(runners[turn])
        except StopIteration as finished:
            diagram: Diagram = finished.value
            return diagram
        deadline.spend(_TURN)
    _, level, edges = max(progress, key=lambda entry: entry[1])
    raise LimitError(
        f"the rules are too large to compile: the limit of {limit:,} steps was "
        f"reached with {edges:,} edges, at variable {level + 1:,} of {len(sizes):,}. Split the "
        "task, or use smaller domains."
    )


def _unfold(condition: Expr, order: list[int], sizes: Mapping[int, int]) -> Runner:
    """Compile in one order, and pause after every `_TURN` steps of work."""
    algebra = Algebra()
    root = Renaming(algebra, {variable: level for level, variable in enumerate(order)})(condition)
    states: list[Expr] = [] if root == 0 else [root]
    layers: list[list[Node]] = []
    edges = 0
    pause = _TURN
    for level, variable in enumerate(order):
        size = sizes[variable]
        assignments: dict[int, Assignment] = {}
        following: dict[Expr, int] = {}
        layers.append([])
        for state in states:
            node: Node = {}
            if isinstance(state, int) or state.first > level:
                node = dict.fromkeys(range(size), following.setdefault(state, len(following)))
                algebra.work += size
            else:
                for position in _possible(state, level, size):
                    if position not in assignments:
                        assignments[position] = Assignment(algebra, level, position)
                    if (child := assignments[position](state)) != 0:
                        node[position] = following.setdefault(child, len(following))
                    if algebra.work > pause:
                        pause = algebra.work + _TURN
                        yield algebra.work, level, edges
            layers[-1].append(node)
            edges += len(node)
        states = list(following)
        if algebra.work > pause:
            pause = algebra.work + _TURN
            yield algebra.work, level, edges
    return Diagram.reduced(order, [sizes[variable] for variable in order], layers, len(states))


def _possible(state: Expr, level: int, size: int) -> Iterable[int]:
    """The positions worth trying: only one, if the state requires the variable to have it."""
    parts = state.active if isinstance(state, All) and size > 2 else (state,)
    named = [part.position for part in parts if isinstance(part, Is) and part.first == level]
    return [min(named)] if named else range(size)
