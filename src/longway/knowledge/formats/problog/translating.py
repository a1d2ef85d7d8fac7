"""The steps of an import: ground the queries, unroll the cycles, and name what is left."""

from collections import Counter
from collections.abc import Sequence

from longway.errors import TaskError
from longway.knowledge.formats.problog.grounding.circuit import FALSE, Circuit
from longway.knowledge.formats.problog.grounding.program import Program
from longway.knowledge.formats.problog.grounding.queries import Query, ground_queries
from longway.knowledge.formats.problog.grounding.tracker import Tracker
from longway.knowledge.formats.problog.writing.concepts import Concepts
from longway.knowledge.formats.problog.writing.decisions import Decisions
from longway.knowledge.formats.problog.writing.definitions import Definitions
from longway.knowledge.formats.problog.writing.labels import Answers, Labels, predicate
from longway.knowledge.formats.problog.writing.naming import Names, words
from longway.knowledge.formats.problog.writing.translation import Translation


def translated(text: str, name: str, query_texts: Sequence[str]) -> Translation:
    tracker = Tracker(text, name)
    program = Program(tracker)
    queries = ground_queries(program, query_texts)
    circuit = Circuit(program)
    answers = [_answers(query, circuit, tracker) for query in queries]
    choices = circuit.choices(circuit.below(i for found in answers for i in found.values()))
    if not choices:
        raise TaskError(
            f"{name}: no query depends on a network or on a probabilistic fact, so the task would "
            "have no concept."
        )
    concepts = Concepts(choices, tracker)

    task, names = Translation(), Names()
    labels = Labels(circuit, concepts.sizes, names, task)
    predicates = Counter(predicate(query.goal) for query in queries)
    for query, found in zip(queries, answers, strict=True):
        tracker.at = query.place
        if query.variables:
            labels.add_answers(query, found, is_alone=len(queries) == 1)
        else:
            short = predicate(query.goal)
            wish = short if predicates[short] == 1 else words(query.goal)
            labels.add_truth(query.goal, found.get((), FALSE), wish)

    declared = concepts.declare(names, task)
    roots = [literal for rule in labels.rules if not rule.machine for literal in rule.roots]
    definitions = Definitions(circuit, roots, declared, names, task)
    decisions = Decisions(declared, names, task)
    for rule in labels.rules:
        if rule.machine:
            state = decisions.last_state(rule.machine, rule.name)
            task.add("rules", rule.name, rule.by_state(state))
        else:
            task.add("rules", rule.name, rule.by_cases(definitions.operand))
    return task


def _answers(query: Query, circuit: Circuit, tracker: Tracker) -> Answers:
    tracker.at = query.place
    with tracker.explaining("ground"):
        literals = {answer: circuit.literal(node) for answer, node in query.answers.items()}
    possible = {answer: literal for answer, literal in literals.items() if literal != FALSE}
    if query.variables and not possible:
        raise tracker.error(f"{query.text} has no answer, so its label would have no value.")
    return possible
