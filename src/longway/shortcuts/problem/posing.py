"""From what the user passes to a `Problem`. Nothing else builds one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypedDict, get_args

from longway.errors import LimitError, LongwayError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.diagram import Rows
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.problem import observing
from longway.shortcuts.problem.annotations import with_annotations_of
from longway.shortcuts.problem.endings import padded, with_fillers
from longway.shortcuts.problem.problem import Extractor, Marked, Problem
from longway.shortcuts.problem.support import Contradictions, Support, distinct, read_data
from longway.shortcuts.problem.unshown import shown_rows, summed, without_priors
from longway.tables.annotations import Annotation, parse_pins
from longway.tables.consistency import consistent
from longway.tables.opening import TableLike, open_table
from longway.tables.rows import read_values


class Options(TypedDict, total=False):
    """The keyword arguments that say what is audited."""

    support: TableLike | Support | None
    """The true concept vectors in the data. By default, every vector that admits a label."""
    data: TableLike | None
    """A data table. Only the labels that its training rows record count, and its annotations."""
    extractor: Extractor
    annotated: Annotation | Iterable[Annotation] | None
    """`NAME`, `NAME=VALUE`, `NAME=VALUE,NAME=VALUE`, or the dicts of a plan."""
    annotated_rows: TableLike | None
    annotated_concepts: str | Iterable[str] | None
    reconstruction: bool
    without: str | Iterable[str] | None
    """Rules to leave out."""
    contradictions: Contradictions
    """Whether rows that contradict the rules are an error (`refuse`), or left out (`drop`)."""


def as_list(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def opened(knowledge: Knowledge, options: Options) -> Options:
    """`options`, checked, with each table read, so that they can be used more than once."""
    for key in options:
        if key not in Options.__annotations__:
            raise TypeError(f"unknown option {key!r}. {suggest(key, Options.__annotations__)}")
    result = options.copy()
    for key in ("support", "data", "annotated_rows"):
        source = options.get(key)
        if source is not None and not isinstance(source, Support):
            result[key] = open_table(knowledge, source, f"the {key.replace('_', ' ')}")  # type: ignore[literal-required,arg-type]
    return result


def pose(task: Task, options: Options, training: Rows | None = None) -> Problem:
    """The problem that `options` describe.

    Args:
        training: the training rows of a run, which stand for `data`: they are read already.
    """
    whole = as_knowledge(task)
    if not whole.forms.readable:
        raise LimitError(
            f"{whole.source}: a black-box function cannot be audited. Write it as rules."
        )
    options = opened(whole, options)
    without = as_list(options.get("without"))
    knowledge = whole.without(*without) if without else whole
    extractor = options.get("extractor", "declared")
    if extractor not in (choices := get_args(Extractor)):
        raise LongwayError(f"there is no extractor {extractor!r}. {suggest(extractor, choices)}")
    contradictions = options.get("contradictions", "refuse")
    pins = parse_pins(knowledge, options.get("annotated") or ())
    if knowledge.forms.compiles_quickly:  # otherwise the solver finds out
        knowledge.require_models()
    left_out, examples = 0, tuple[str, ...]()
    if training is not None:
        allowed = consistent(knowledge, training)
        training, left_out = training[allowed], int((~allowed).sum())
    elif (data := options.get("data")) is not None:
        table = open_table(knowledge, data)
        training, left_out, examples = read_data(knowledge, table, contradictions)
    support = options.get("support")
    if support is not None and not isinstance(support, Support):
        support = Support.read(knowledge, open_table(knowledge, support), contradictions)
    marked = _annotated_rows(knowledge, options)
    reconstruction = options.get("reconstruction", False)
    problem = Problem([support or Support(knowledge)], extractor, pins, marked, reconstruction)
    if knowledge.priors:
        problem, training = _summed(problem, training)
    posed = problem.knowledge
    problem = _padded(problem)
    if training is not None:
        problem = _with_data(problem, training, left_out, examples)
    return with_fillers(problem, posed)


def _summed(problem: Problem, training: Rows | None) -> tuple[Problem, Rows | None]:
    """The problem and the rows of a task with priors, as those of one that has none."""
    whole, (support,) = problem.knowledge, problem.supports
    labelled = support.rows if support.labelled else None
    found = summed(whole, labelled if training is None else training)
    rows = None if support.rows is None else distinct(found.rows(support.rows))
    doubts = support.doubts + found.doubts
    if training is not None and rows is not None and len(training) < len(rows):
        doubts += ("the data cannot have every combination of the support",)
    support = replace(support, knowledge=found.knowledge, rows=rows, labelled=False, doubts=doubts)
    moved = {slot: i for i, slot in enumerate(whole.shown_slots + whole.given_slots)}
    problem = replace(
        problem,
        supports=[support],
        pins=[
            tuple((moved[s], p) for s, p in pin)
            for pin in problem.pins
            if dict(pin).keys() <= moved.keys()
        ],
        marked=[
            Marked(found.rows(rows), [s for s in slots if s in moved])
            for rows, slots in problem.marked
        ],
        priors=found.assumptions,
        learnt=any(prior.learnt for prior in whole.priors.values()),
    )
    return problem, None if training is None else found.rows(training)


def _padded(problem: Problem) -> Problem:
    """The problem in the form in which each case is one row, whatever its arrays' lengths."""
    knowledge, (support,) = problem.knowledge, problem.supports
    if not knowledge.declared.varying:
        return problem
    _ = knowledge.forms.compiles_quickly  # the padded task then has its diagram from this one
    rows = None if support.rows is None else padded(knowledge, support.rows)
    return replace(problem, supports=[replace(support, knowledge=knowledge.padded, rows=rows)])


def _with_data(
    problem: Problem, training: Rows, left_out: int, examples: tuple[str, ...]
) -> Problem:
    """`problem`, with what the training rows say of its support, labels and annotations."""
    knowledge, (support,) = problem.knowledge, problem.supports
    rows = padded(knowledge, training)
    if problem.priors:
        support, vectors = observing.with_chances(support, rows)
    elif support.assumed:
        support, vectors = observing.without_support(knowledge, rows, noisy=left_out > 0)
    else:
        support, vectors = observing.with_support(support, rows)
    left_out, examples = support.left_out + left_out, support.left_out_examples + examples
    support = replace(support, left_out=left_out, left_out_examples=examples).within_limit()
    return with_annotations_of(replace(problem, supports=[support]), training, vectors)


def of_encoders(knowledge: Knowledge, support: Support | None, extractor: Extractor) -> Problem:
    """Enough to name a learnt map. It has no data, and the rules are not looked at."""
    support = support or Support(knowledge)
    if not knowledge.priors:
        return Problem([support], extractor)
    rows = None if support.rows is None else shown_rows(knowledge, support.rows)
    # As under a learnt prior, no map can be judged an optimum or not.
    return Problem([Support(without_priors(knowledge), rows)], extractor, learnt=True)


def _annotated_rows(knowledge: Knowledge, options: Options) -> list[Marked]:
    source = options.get("annotated_rows")
    entries = as_list(options.get("annotated_concepts"))
    names = [name for entry in entries for name in entry.split(",")]
    if source is None:
        if names:
            raise LongwayError("--annotated-concepts limits --annotated-rows, which is not given.")
        return []
    table = open_table(knowledge, source)
    observed = knowledge.shown_slots + knowledge.given_slots
    present = [slot for slot in observed if table.find(knowledge.slots[slot].name) is not None]
    filled = {*knowledge.shown_slots, *present}
    rows = read_values(knowledge, table, filled=filled, slots=observed)
    pins = parse_pins(knowledge, [{name.strip(): None} for name in names])
    return [Marked(distinct(rows), sorted({pin[0][0] for pin in pins}) or knowledge.shown_slots)]
