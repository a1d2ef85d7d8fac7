"""From what the user passes to a `Problem`. Nothing else builds one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypedDict, get_args

import numpy as np

from longway.errors import LongwayError, suggest
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.problem.problem import Extractor, Problem
from longway.shortcuts.problem.support import Contradictions, Support, distinct, read_data
from longway.tables.annotations import Annotation, Pin, parse_pins
from longway.tables.consistency import consistent
from longway.tables.opening import TableLike, open_table
from longway.tables.rows import read_values


class Options(TypedDict, total=False):
    """The keyword arguments that say what is audited."""

    support: TableLike | Support | None
    """The true concept vectors in the data. By default, every vector that admits a label."""
    data: TableLike | None
    """A data table. Its annotations count, and an assumed support must fit its labels."""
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
    options = opened(whole, options)
    without = as_list(options.get("without"))
    knowledge = whole.without(*without) if without else whole
    extractor = options.get("extractor", "declared")
    if extractor not in (choices := get_args(Extractor)):
        raise LongwayError(f"there is no extractor {extractor!r}. {suggest(extractor, choices)}")
    contradictions = options.get("contradictions", "refuse")
    pins = parse_pins(knowledge, options.get("annotated") or ())
    knowledge.require_models()
    if training is not None:
        training = training[consistent(knowledge, training)]
    elif (data := options.get("data")) is not None:
        training = read_data(knowledge, open_table(knowledge, data), contradictions)
    if training is not None:
        pins += _annotated_inputs(knowledge, training)
    support = options.get("support")
    if support is None:
        support = Support(knowledge) if training is None else Support.of_data(knowledge, training)
    elif not isinstance(support, Support):
        support = Support.read(knowledge, open_table(knowledge, support), contradictions)
    rows, slots = _annotated_rows(knowledge, options)
    return Problem([support], extractor, pins, rows, slots, options.get("reconstruction", False))


def _annotated_inputs(knowledge: Knowledge, rows: Rows) -> list[Pin]:
    """A pin for each joint value that is annotated, in full, on some input of `rows`."""
    return [
        tuple(zip(item.slots, joint, strict=True))
        for encoder in knowledge.encoders
        for item in encoder.inputs
        for joint in distinct(rows[:, item.slots]).tolist()
        if UNKNOWN not in joint
    ]


def _annotated_rows(knowledge: Knowledge, options: Options) -> tuple[Rows | None, Sequence[int]]:
    source = options.get("annotated_rows")
    entries = as_list(options.get("annotated_concepts"))
    names = [name for entry in entries for name in entry.split(",")]
    if source is None:
        if names:
            raise LongwayError("--annotated-concepts limits --annotated-rows, which is not given.")
        return None, ()
    table = open_table(knowledge, source)
    observed = knowledge.concept_slots + knowledge.given_slots
    present = [slot for slot in observed if table.find(knowledge.slots[slot].name) is not None]
    filled = {*knowledge.concept_slots, *present}
    rows = read_values(knowledge, table, filled=filled, slots=observed)
    pins = parse_pins(knowledge, [{name.strip(): None} for name in names])
    return distinct(rows), sorted({pin[0][0] for pin in pins}) or knowledge.concept_slots


def joined(problems: Sequence[Problem]) -> Problem:
    """One problem about all tasks of a stream. Those with the same rules pool their rows."""
    pools: dict[tuple[str, bool, bool], list[Support]] = {}
    for support in (problem.supports[0] for problem in problems):
        key = repr(support.knowledge.tables), support.assumed, support.labelled
        pools.setdefault(key, []).append(support)
    supports = [_pooled(pool) for pool in pools.values()]
    first = problems[0]
    if len(supports) > 1 and (first.reconstruction or first.extractor == "entangled"):
        raise LongwayError(
            "where the rules change, --stream takes neither entangled nor --reconstruction."
        )
    pins = dict.fromkeys(pin for problem in problems for pin in problem.pins)
    return replace(first, supports=supports, pins=list(pins))


def _pooled(pool: Sequence[Support]) -> Support:
    knowledge = pool[0].knowledge
    if not pool[0].assumed:
        rows = np.concatenate([support.rows for support in pool if support.rows is not None])
        return Support.of_rows(knowledge, rows, sum(support.left_out for support in pool))
    observed = [support.observed for support in pool if support.observed is not None]
    if len(observed) < len(pool):
        return Support(knowledge)
    return Support.of_data(knowledge, np.concatenate(observed))
