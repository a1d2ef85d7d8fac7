"""The rule that ties a query's labels to the concepts, in either of its two forms."""

from collections.abc import Callable
from dataclasses import dataclass

from longway.knowledge.formats.problog.grounding.automaton import Automaton
from longway.knowledge.formats.problog.writing.naming import Value

Cell = Value | list[Value]


@dataclass(frozen=True)
class Rule:
    """The labels take the values of the one case that holds."""

    name: str
    cases: list[int]
    """The literal of each answer, and then that of no answer, if the labels can say so."""
    values: dict[str, list[Cell]]
    """For each label, its value in each case."""
    machine: Automaton | None
    """The automaton of the answers, if the rule is to be written with it."""

    @property
    def is_truth(self) -> bool:
        return next(iter(self.values.values()))[0] is True

    @property
    def roots(self) -> list[int]:
        """The literals that `by_cases` writes."""
        return self.cases[:1] if self.is_truth else self.cases

    def by_cases(self, operand: Callable[[int], str]) -> str:
        """`operand` gives the expression of a literal."""
        if self.is_truth:
            return f"{next(iter(self.values))} == {operand(self.cases[0])}"
        lines = []
        for index, literal in enumerate(self.cases):
            tests = [f"{label} == {values[index]!r}" for label, values in self.values.items()]
            lines.append(" and ".join([*tests, operand(literal)]))
        return "\nor ".join(lines)

    def by_state(self, state: str) -> str:
        """`state` is an expression for the automaton's last state."""
        assert self.machine is not None
        holding = self.machine.holding
        cases = [answers[0] if answers else -1 for answers in holding]
        lines = [
            f"{label} == {[values[case] for case in cases]}[{state}]"
            for label, values in self.values.items()
        ]
        if [] in holding and len(self.cases) == self.machine.answers:
            lines.append(f"{state} != {holding.index([])}")
        return "\nand ".join(lines)
