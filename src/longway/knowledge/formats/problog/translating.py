"""The steps of an import: ground the queries, unroll the cycles, and name what is left."""

import contextlib
import functools
from collections import Counter
from collections.abc import Sequence

from longway.errors import LimitError, TaskError
from longway.knowledge.formats.problog.grounding.automaton import automaton
from longway.knowledge.formats.problog.grounding.circuit import FALSE, Circuit
from longway.knowledge.formats.problog.grounding.program import Program
from longway.knowledge.formats.problog.grounding.queries import Query, ground_queries
from longway.knowledge.formats.problog.grounding.tracker import Tracker
from longway.knowledge.formats.problog.writing.concepts import Concepts
from longway.knowledge.formats.problog.writing.decisions import Decisions
from longway.knowledge.formats.problog.writing.definitions import Definitions
from longway.knowledge.formats.problog.writing.labels import Answers, Labels, predicate
from longway.knowledge.formats.problog.writing.naming import Names, words
from longway.knowledge.formats.problog.writing.translation import Build, Imported, Translation


def imported(text: str, name: str, queries: Sequence[str], build: Build) -> Imported:
    """The task as the program puts it, unless decision diagrams compile where that does not."""
    ground = _GroundProgram(text, name, queries)

    def built(translation: Translation) -> Imported:
        try:
            knowledge = build(translation.tables, name)
        except LimitError as error:  # its place is in a file that is not written
            cause = str(error).removeprefix(name).partition("\n")[0].partition(": ")[2]
            raise LimitError(f"{name}: the task is too large: {cause}") from None
        return Imported(knowledge, translation.text, translation.notes, translation.origins)

    readable = ground.translation(prefer_diagrams=False)
    try:
        first = built(readable)
    except LimitError:
        return built(ground.translation(prefer_diagrams=True))
    if first.knowledge.forms.small is None:
        with contextlib.suppress(LimitError):
            compact = ground.translation(prefer_diagrams=True)
            if compact != readable:
                second = built(compact)
                if len(second.knowledge.rules) == 1 or second.knowledge.forms.small is not None:
                    return second
    return first


class _GroundProgram:
    def __init__(self, text: str, name: str, queries: Sequence[str]) -> None:
        self._tracker = Tracker(text, name)
        program = Program(self._tracker)
        self._queries = ground_queries(program, queries)
        circuit = self._circuit = Circuit(program)
        self._answers = [self._possible_answers(query) for query in self._queries]
        literals = [literal for answers in self._answers for literal in answers.values()]
        choices = circuit.choices(circuit.below(literals))
        if not choices:
            raise TaskError(
                f"{name}: no query depends on a network or on a probabilistic fact, so the task "
                "would have no concept."
            )
        self._concepts = Concepts(choices, self._tracker)
        self._automaton = functools.cache(
            functools.partial(automaton, circuit, sizes=self._concepts.sizes)
        )

    def _possible_answers(self, query: Query) -> Answers:
        self._tracker.at = query.place
        with self._tracker.explaining("ground"):
            found = {answer: self._circuit.literal(node) for answer, node in query.answers.items()}
        possible = {answer: literal for answer, literal in found.items() if literal != FALSE}
        if query.variables and not possible:
            raise self._tracker.error(query.no_answer)
        return possible

    def translation(self, *, prefer_diagrams: bool) -> Translation:
        task, names = Translation(), Names()
        labels = Labels(
            self._circuit, self._automaton, names, task, prefer_diagrams=prefer_diagrams
        )
        predicates = Counter(predicate(query.goal) for query in self._queries)
        for query, answers in zip(self._queries, self._answers, strict=True):
            self._tracker.at = query.place
            if query.variables:
                labels.add_answers(query, answers, is_alone=len(self._queries) == 1)
            else:
                short = predicate(query.goal)
                wish = short if predicates[short] == 1 else words(query.goal)
                labels.add_truth(query.goal, answers.get((), FALSE), wish)
        concepts = self._concepts.declare(names, task)
        roots = [literal for rule in labels.rules if not rule.machine for literal in rule.roots]
        definitions = Definitions(self._circuit, roots, concepts, names, task)
        decisions = Decisions(concepts, names, task)
        for rule in labels.rules:
            if rule.machine:
                text = rule.by_state(decisions.last_state(rule.machine, rule.name))
            else:
                text = rule.by_cases(definitions.operand)
            task.add("rules", rule.name, text)
        return task
