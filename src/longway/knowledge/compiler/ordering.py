"""Orders of the variables. A diagram's size can be linear in one and exponential in another."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from longway.knowledge import deadline
from longway.knowledge.compiler import constraint_graph, terms
from longway.knowledge.compiler.terms import All, Expr, Sum, Term, Var

_WIDE_SCOPE = 64
_MOST_SUMS = 16


def candidates(
    condition: Expr,
    variables: Sequence[int],
    labels: frozenset[int],
    blocks: Sequence[Sequence[int]],
) -> Iterator[list[int]]:
    """Distinct orders of `variables`, the most promising first. Each of `blocks` stays together."""
    tried = []
    parts = [_appearance(part, labels) for part in terms.conjuncts(condition)]
    for heuristic in (
        lambda: _interleaved(parts),
        lambda: _interleaved([_appearance(total, labels) for total in _sums(condition)] + parts),
        lambda: _closing_first(_scopes(condition)),
        lambda: constraint_graph.depth_first(_scopes(condition)),
        lambda: list(variables),
    ):
        order = heuristic()
        order += sorted(set(variables).difference(order))
        order = _together(_labels_late(order, parts, labels), blocks)
        if order not in tried:
            tried.append(order)
            yield order
    leading = labels & _consulted(condition)
    order = _together(sorted(tried[0], key=lambda variable: variable not in leading), blocks)
    if order not in tried:
        yield order


def _appearance(expr: Expr, labels: frozenset[int]) -> list[int]:
    """Variables as they are met, with the terms of a sum from the smallest to the largest.

    The digits of equal weight in number(y) == number(a) + number(b) thus come together, and the
    compiler's state is the carry.
    """

    def magnitude(part: tuple[int, Term]) -> tuple[int, bool]:
        weight, term = part
        is_label = isinstance(term, Var) and term.first in labels
        return abs(weight) * (term.high - term.low), is_label

    order = []
    seen = set()
    stack = [expr]
    while stack:
        term = stack.pop()
        if isinstance(term, int) or term in seen:
            continue
        seen.add(term)
        if isinstance(term, Var):
            order.append(term.first)
        elif isinstance(term, Sum):
            stack.extend(part for _, part in sorted(terms.walk(term.chain), key=magnitude)[::-1])
        else:
            stack.extend(reversed(term.children()))
    deadline.spend(len(seen))
    return order


def _interleaved(sequences: Sequence[list[int]]) -> list[int]:
    """Merge sequences, putting each new variable right after its predecessor."""
    after: dict[int | None, int | None] = {None: None}
    last: int | None = None
    for sequence in sequences:
        previous = last
        for variable in sequence:
            if variable not in after:
                after[variable], after[previous] = after[previous], variable
                last = variable if previous == last else last
            previous = variable
    order = []
    current = after[None]
    while current is not None:
        order.append(current)
        current = after[current]
    return order


def _sums(condition: Expr) -> list[Sum]:
    """The longest sums anywhere in `condition`, the longest first."""
    sums = [term for term in terms.subterms(condition) if isinstance(term, Sum)]
    return sorted(sums, key=lambda term: -len(term.children()))[:_MOST_SUMS]


def _consulted(condition: Expr) -> set[int]:
    """The variables that are used other than once in a sum, as y is in `d[y] == max(d)`.

    Such labels go first: until one is fixed, a state must remember the outcome for all its values.
    """
    uses: Counter[int] = Counter()
    for term in terms.subterms(condition):
        for child in term.children():
            if isinstance(child, Var):
                uses[child.first] += 1 if isinstance(term, Sum) else 2
    return {variable for variable, count in uses.items() if count > 1}


def _scopes(condition: Expr) -> list[set[int]]:
    """The variables of each innermost constraint, looking through `label == all(...)`."""
    scopes = []
    seen = set()
    stack = list(terms.conjuncts(condition))
    while stack:
        term = stack.pop()
        if isinstance(term, int) or term in seen:
            continue
        seen.add(term)
        nested = any(isinstance(c, Term) and len(c.children()) > 1 for c in term.children())
        scope = terms.levels(term)
        is_clause = isinstance(term, All) and not nested and len(scope) <= _WIDE_SCOPE
        if is_clause or 1 < len(scope) <= 3:
            scopes.append(scope)
        else:
            stack.extend(term.children())
    return scopes


def _closing_first(scopes: Sequence[set[int]]) -> list[int]:
    """Greedily take the variable that brings the open constraints nearest to their end."""
    member: dict[int, list[int]] = {}
    for index, scope in enumerate(scopes):
        for variable in sorted(scope):
            member.setdefault(variable, []).append(index)
    left = [set(scope) for scope in scopes]
    score = {variable: 1e-6 * len(indices) for variable, indices in member.items()}
    heap = sorted((-value, variable) for variable, value in score.items())
    order = []
    while heap:
        variable = heapq.heappop(heap)[1]
        if score.pop(variable, None) is None:
            continue
        order.append(variable)
        deadline.spend(len(member[variable]))
        for index in member[variable]:
            before = 1 / len(left[index]) if len(left[index]) < len(scopes[index]) else 0
            left[index].discard(variable)
            for other in left[index]:
                score[other] += 1 / len(left[index]) - before
                heapq.heappush(heap, (-score[other], other))
    return order


def _labels_late(order: list[int], parts: Sequence[list[int]], labels: frozenset[int]) -> list[int]:
    """Move a label that is alone in its rules behind the concepts that decide it."""
    place = {variable: index for index, variable in enumerate(order)}
    key = {variable: (index, 0) for variable, index in place.items()}
    for part in parts:
        own = [variable for variable in part if variable in labels]
        if len(own) == 1:
            key[own[0]] = max(key[own[0]], (max(place[variable] for variable in part), 1))
    return sorted(order, key=key.__getitem__)


def _together(order: list[int], blocks: Sequence[Sequence[int]]) -> list[int]:
    """`order`, with the variables of each block moved up to the first of them."""
    place = {variable: index for index, variable in enumerate(order)}
    start = dict(place)
    for block in blocks:
        members = [variable for variable in block if variable in place]
        start.update(dict.fromkeys(members, min((place[v] for v in members), default=0)))
    return sorted(order, key=lambda variable: (start[variable], place[variable]))
