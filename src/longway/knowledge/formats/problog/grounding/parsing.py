"""ProbLog's parser, with its work counted and its place known."""

import warnings
from collections.abc import Iterator
from typing import Any

from problog.errors import ProbLogError
from problog.logic import AnnotatedDisjunction, Clause, Or, Term
from problog.parser import PrologParser
from problog.program import ExtendedPrologFactory

from longway.knowledge.formats.problog.grounding.tracker import ELSEWHERE, PROGRAM, Tracker, brief

_TOKENS_PER_STEP = 32


class _Factory(ExtendedPrologFactory):
    def build_function(self, functor: str, arguments: list[Term | None], **details: Any) -> Term:
        if any(argument is None for argument in arguments):
            raise ProbLogError("An argument is missing")
        return super().build_function(functor, arguments, **details)


class _Parser(PrologParser):
    def __init__(self, tracker: Tracker, text_number: int) -> None:
        super().__init__(_Factory(text_number))
        self._tracker, self._text_number = tracker, text_number
        self.starts: list[int] = []

    def parseString(self, text: str) -> list[Term]:
        with warnings.catch_warnings(action="ignore"):  # ProbLog advises against \==
            statements: list[Term] = super().parseString(text)
        return statements

    def _tokenize(self, text: str) -> Iterator[Any]:
        for token in super()._tokenize(text):
            self._tracker.reach((self._text_number, token.location))
            self._tracker.spend(1)
            yield token

    def _parse_statement(self, text: str, tokens: list[Any]) -> Term:
        self.starts.append(tokens[0].location)
        self._tracker.reach((self._text_number, self.starts[-1]))
        return super()._parse_statement(text, tokens)

    def fold(self, text: str, tokens: list[Any], low: int, high: int, *rest: Any) -> Term:
        self._tracker.spend((high - low) // _TOKENS_PER_STEP)
        return super().fold(text, tokens, low, high, *rest)


def read_program(tracker: Tracker) -> Iterator[Term]:
    """The statements of the program. The tracker is moved to each in turn."""
    parser = _Parser(tracker, PROGRAM)
    with tracker.explaining("read"):
        statements = parser.parseString(tracker.text + "\n")
    for index, statement in enumerate(statements):
        if index < len(parser.starts):  # the parser adds clauses for negated heads
            tracker.at = parser.starts[index]
        yield statement


def read_query(text: str, tracker: Tracker) -> Term:
    """The goal in `text`, which may be written as at a prompt or as in a program."""
    tracker.at = f'query "{brief(text)}"'
    bare = text.strip().removeprefix("?-").removesuffix(".").strip()
    example = 'Write one goal, such as "addition(a, b, Y)".'
    if not bare or not "".join(bare.split()).isprintable():
        raise tracker.error(f"this is not a goal. {example}")
    with tracker.explaining("read"):
        goal, *others = _Parser(tracker, ELSEWHERE).parseString(f"{bare} .\n")
        if others or goal.functor == ":-" or goal.is_var() or goal.is_constant():
            raise tracker.error(f"this is not one goal. {example}")
    return goal.args[0] if goal.signature == "query/1" else goal


def heads_and_body(statement: Term) -> tuple[list[Term], Term | None]:
    """The parts of a fact, a clause or an annotated disjunction."""
    if isinstance(statement, AnnotatedDisjunction):
        return statement.heads, statement.body
    if isinstance(statement, Clause):
        return [statement.head], statement.body
    return statement.to_list() if isinstance(statement, Or) else [statement], None
