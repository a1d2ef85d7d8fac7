"""From a query's answers to labels, and to the rule that ties them to the concepts."""

from collections.abc import Callable, Mapping, Sequence

from problog.logic import Term

from longway.errors import LimitError
from longway.knowledge.formats.problog import limits
from longway.knowledge.formats.problog.grounding.automaton import Automaton
from longway.knowledge.formats.problog.grounding.circuit import Circuit
from longway.knowledge.formats.problog.grounding.queries import Query
from longway.knowledge.formats.problog.grounding.terms import elements, is_anonymous, number
from longway.knowledge.formats.problog.grounding.tracker import brief
from longway.knowledge.formats.problog.writing.naming import (
    Names,
    domain,
    no_value,
    values_of,
    words,
)
from longway.knowledge.formats.problog.writing.rules import Cell, Rule
from longway.knowledge.formats.problog.writing.translation import Translation

Answers = Mapping[tuple[Term, ...], int]
"""The literal of each answer."""


class Labels:
    """Declares the labels of queries, and gathers their rules."""

    def __init__(
        self,
        circuit: Circuit,
        automaton: Callable[[tuple[int, ...]], Automaton | None],
        names: Names,
        task: Translation,
        *,
        prefer_diagrams: bool,
    ) -> None:
        self._circuit, self._automaton, self._names, self._task = circuit, automaton, names, task
        self._prefer_diagrams = prefer_diagrams
        self._rule_names = Names()
        self.rules: list[Rule] = []

    def add_truth(self, goal: Term, literal: int, wish: str) -> None:
        """A boolean label for a ground goal."""
        label = self._names.claim(wish)
        self._task.add("labels", label, "bool")
        self._task.origins[label] = brief(goal)
        cases = [literal, -literal]
        machine = self._automaton((literal,)) if self._needs_diagram(cases) else None
        self._add_rule(label, cases, {label: [True, False]}, machine)

    def add_answers(self, query: Query, answers: Answers, *, is_alone: bool) -> None:
        """A label for each variable. That needs the answers to exclude each other."""
        answers = dict(sorted(answers.items(), key=lambda item: list(map(_order, item[0]))))
        cases = list(answers.values())
        machine = self._automaton(tuple(cases))
        if machine and not any(machine.holding):
            raise self._circuit.tracker.error(query.no_answer)
        if machine is None or not machine.exclusive:
            cause = "can hold together" if machine else "are too hard to prove exclusive"
            self._task.notes.append(f"Answers to {query.text} {cause}, so each is a boolean label.")
            for answer, literal in answers.items():
                self.add_truth(goal := query.instance(answer), literal, words(goal))
            return
        # A world with no answer breaks the rule, which would take its mass from other queries too.
        needs_none = not machine.exhaustive and not is_alone
        if needs_none:
            cases.append(-self._circuit.disjunction(cases))
        if not machine.exhaustive:
            result = "is then 'none'" if needs_none else "its probabilities sum to less than 1"
            self._task.notes.append(f"{query.text} may have no answer, and {result}.")
        columns = zip(query.variables, zip(*answers, strict=True), strict=True)
        values = dict(self._variable(query, *column, needs_none=needs_none) for column in columns)
        machine = machine if self._needs_diagram(cases) else None
        self._add_rule(predicate(query.goal), cases, values, machine)

    def _is_deep(self, cases: Sequence[int]) -> bool:
        return max(map(self._circuit.depth, cases)) > limits.DEPTH

    def _needs_diagram(self, cases: Sequence[int]) -> bool:
        if self._prefer_diagrams or self._is_deep(cases):
            return True
        return self._circuit.size(cases) > limits.READABLE_INPUTS

    def _add_rule(
        self, wish: str, cases: list[int], values: dict[str, list[Cell]], machine: Automaton | None
    ) -> None:
        if machine and machine.size > limits.DIAGRAM_EDGES:
            machine = None
        if machine is None and self._is_deep(cases):
            raise self._circuit.tracker.error(
                f"in the proofs, 'and' and 'or' alternate past the limit of {limits.DEPTH} levels, "
                "and their decision diagram is too large. Shorten the longest recursion.",
                LimitError,
            )
        self.rules.append(Rule(self._rule_names.claim(wish), cases, values, machine))

    def _variable(
        self, query: Query, variable: str, terms: Sequence[Term], *, needs_none: bool
    ) -> tuple[str, list[Cell]]:
        """Declare a variable's label, and give its value in each answer."""
        is_named = not is_anonymous(variable)
        label = self._names.claim(words(variable.lower()) if is_named else predicate(query.goal))
        self._task.origins[label] = f"{variable if is_named else '_'} in {query.text}"
        lists = _equally_long_lists(terms)
        rows = lists or [[term] for term in terms]
        distinct = sorted({term: None for row in rows for term in row}, key=_order)
        values = values_of(distinct, as_names=needs_none)
        value_of = dict(zip(distinct, values, strict=True))
        cells = [[value_of[term] for term in row] for row in rows]
        if needs_none:
            values.append(no_value(values))
            cells.append(values[-1:] * len(rows[0]))
        kind = domain(values)
        if lists and isinstance(kind, list):
            self._task.add("types", type_name := self._names.claim(f"{label}_value"), kind)
            kind = type_name
        self._task.add("labels", label, f"{kind}[{len(rows[0])}]" if lists else kind)
        return label, [row if lists else row[0] for row in cells]


def predicate(goal: Term) -> str:
    """A name for a goal, from its predicate. A conjunction is named after its last."""
    while goal.signature in (",/2", ";/2") and isinstance(goal.args[1], Term):
        goal = goal.args[1]
    return words("not", predicate(-goal)) if goal.is_negated() else words(goal.functor)


def _equally_long_lists(terms: Sequence[Term]) -> list[list[Term]] | None:
    lists = [found for found in map(elements, terms) if found]
    return lists if len(lists) == len(terms) and len(set(map(len, lists))) == 1 else None


def _order(term: Term) -> tuple[bool, float, str]:
    value = number(term)
    return value is None, value or 0, str(term)
