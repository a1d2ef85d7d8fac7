"""The queries of an import, and their ground answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from problog.logic import Term, Var, is_ground, is_variable

from longway.errors import TaskError
from longway.knowledge.formats.problog.grounding.parsing import read_query
from longway.knowledge.formats.problog.grounding.program import Node, Program
from longway.knowledge.formats.problog.grounding.terms import (
    Numbering,
    is_anonymous,
    substituted,
    variables_in,
)
from longway.knowledge.formats.problog.grounding.tracker import Place, brief


@dataclass(frozen=True)
class Query:
    """A goal, in which each `_` has become a variable of its own."""

    goal: Term
    place: Place
    variables: list[str]
    answers: dict[tuple[Term, ...], Node]

    @property
    def text(self) -> str:
        blanks = {name: Var("_") for name in self.variables if is_anonymous(name)}
        return brief(substituted(self.goal, blanks))

    @property
    def no_answer(self) -> str:
        return f"{self.text} has no answer, so its label would have no value."

    def instance(self, answer: Sequence[Term]) -> Term:
        return substituted(self.goal, dict(zip(self.variables, answer, strict=True)))


def ground_queries(program: Program, texts: Sequence[str]) -> list[Query]:
    """The queries in `texts`, or else the program's own. One that is repeated counts once."""
    tracker = program.tracker
    queries: dict[str, Query] = {}
    for written in (read_query(text, tracker) for text in texts) if texts else _own(program):
        with tracker.explaining("ground"):
            if is_variable(written) or written.is_constant():
                raise tracker.error("a query must be a goal, such as addition(a, b, Y).")
            goal = written.apply(Numbering())
            if str(goal) not in queries:
                queries[str(goal)] = _grounded(program, goal)
    if not queries:
        raise TaskError(
            f'{tracker.name}: there is no query. Give one, such as "addition(a, b, Y)", or add '
            "query(addition(a, b, Y)) to the program."
        )
    return list(queries.values())


def _own(program: Program) -> Iterator[Term]:
    for goal, body, place in program.own_queries:
        program.tracker.at = place
        variables = [name for name in variables_in(goal) if name in variables_in(body)]
        answers = [((), 0)] if body is None else program.solve(body, variables)
        for values, _ in answers:
            program.tracker.at = place
            with program.tracker.explaining("ground"):
                instance = substituted(goal, dict(zip(variables, values, strict=True)))
            yield instance


def _grounded(program: Program, goal: Term) -> Query:
    tracker = program.tracker
    place, variables = tracker.at, variables_in(goal)
    proofs: dict[tuple[Term, ...], list[Node]] = {}
    for values, node in program.solve(goal, variables):
        proofs.setdefault(tuple(values), []).append(node)
    tracker.at = place
    answers = {values: program.formula.add_or(nodes) for values, nodes in proofs.items()}
    query = Query(goal, place, variables, answers)
    if not all(is_ground(*values) for values in answers):
        raise tracker.error(f"an answer to {query.text} leaves a variable with no value.")
    return query
