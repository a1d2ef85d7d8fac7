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
from longway.shortcuts.problem.problem import Extractor, Marked, Problem
from longway.shortcuts.problem.support import Contradictions, Support, distinct, read_data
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
    if training is None:
        return problem
    if support is None or support.assumed:
        support, vectors = observing.without_support(knowledge, training, noisy=left_out > 0)
    else:
        support, vectors = observing.with_support(support, training)
    left_out, examples = support.left_out + left_out, support.left_out_examples + examples
    support = replace(support, left_out=left_out, left_out_examples=examples).within_limit()
    return with_annotations_of(replace(problem, supports=[support]), training, vectors)


def of_encoders(knowledge: Knowledge, support: Support | None, extractor: Extractor) -> Problem:
    """Enough to name a learnt map. It has no data, and the rules are not looked at."""
    return Problem([support or Support(knowledge)], extractor, (), [], False)


def _annotated_rows(knowledge: Knowledge, options: Options) -> list[Marked]:
    source = options.get("annotated_rows")
    entries = as_list(options.get("annotated_concepts"))
    names = [name for entry in entries for name in entry.split(",")]
    if source is None:
        if names:
            raise LongwayError("--annotated-concepts limits --annotated-rows, which is not given.")
        return []
    table = open_table(knowledge, source)
    observed = knowledge.concept_slots + knowledge.given_slots
    present = [slot for slot in observed if table.find(knowledge.slots[slot].name) is not None]
    filled = {*knowledge.concept_slots, *present}
    rows = read_values(knowledge, table, filled=filled, slots=observed)
    pins = parse_pins(knowledge, [{name.strip(): None} for name in names])
    return [Marked(distinct(rows), sorted({pin[0][0] for pin in pins}) or knowledge.concept_slots)]
