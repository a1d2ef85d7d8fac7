"""From what the user passes to a `Problem`, and the assumptions that come with it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from longway.errors import LongwayError, listing, suggest
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.task import Task, as_knowledge
from longway.shortcuts.optima.factored import Factored
from longway.shortcuts.optima.permuted import Permuted
from longway.shortcuts.optima.rowwise import OverlapError, Rowwise
from longway.shortcuts.problem.clock import Clock
from longway.shortcuts.problem.problem import Problem, Space
from longway.shortcuts.problem.support import Contradictions, Support, distinct, read_data
from longway.tables.annotations import Annotation, Pin, parse_pins
from longway.tables.opening import TableLike, open_table
from longway.tables.rows import read_values

Extractor = Literal["declared", "disentangled", "entangled", "permuted"]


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


@dataclass(frozen=True)
class Question:
    problem: Problem
    extractor: Extractor = "declared"

    def space(self, clock: Clock) -> Space:
        problem = self.problem
        if self.extractor == "permuted":
            return Permuted(problem, clock)
        if len(problem.supports) == len(problem.encoders) == len(problem.encoders[0].inputs) == 1:
            with contextlib.suppress(OverlapError):
                return Rowwise(problem, clock)
        return Factored(problem, clock)

    @property
    def given(self) -> bool:
        return all(support.given for support in self.problem.supports)

    @property
    def deterministic(self) -> bool:
        return all(support.knowledge.deterministic for support in self.problem.supports)

    def assumptions(self) -> tuple[str, ...]:
        """What a result rests on, in plain words."""
        found = [self._encoders(), self._support()]
        if left_out := sum(support.left_out for support in self.problem.supports):
            found.append(f"Left out: {left_out:,} row(s) that contradict the rules.")
        if self.problem.pins or self.problem.annotated_rows is not None:
            found.append("Annotations: every input that shows an annotated value gets it right.")
        if self.problem.reconstruction:
            found.append(
                "Reconstruction: different rows get different concepts, whatever their style."
            )
        if not self.deterministic:
            found.append(
                "Some vectors admit several labels. The maps counted are those that satisfy the "
                "rules, and optima that are not maps may exist too."
            )
        return tuple(found)

    def _encoders(self) -> str:
        if self.extractor != "declared":
            return (
                "Encoders: "
                + {
                    "disentangled": "one for each concept, none shared.",
                    "entangled": "one that sees the whole row.",
                    "permuted": "one for each concept, in any order among equal domains.",
                }[self.extractor]
            )
        knowledge = self.problem.knowledge
        described = []
        for encoder in knowledge.encoders:
            inputs = listing([item.name for item in encoder.inputs], 4)
            described.append(
                f"{encoder.name} (shared by {inputs})" if encoder.inputs[1:] else inputs
            )
        text = f"Encoders: {listing(described, 6)}."
        if "inputs" not in knowledge.tables and len(knowledge.concept_slots) > 1:
            text += (
                " With no [inputs], each concept is taken to have an input of its own. That is "
                "optimistic: an input that shows several concepts allows more shortcuts."
            )
        return text

    def _support(self) -> str:
        supports = self.problem.supports
        if self.given:
            rows = sum(len(support.rows) for support in supports if support.rows is not None)
            return f"Support: given, {rows:,} distinct row(s)."
        fits = any(support.observed is not None for support in supports)
        which = "fits a label of the table" if fits else "admits a label"
        return (
            f"Support: assumed, every vector that {which}. "
            "That is optimistic: data with fewer combinations may allow shortcuts. Give --support."
        )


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


def pose(task: Task, options: Options) -> Question:
    whole = as_knowledge(task)
    options = opened(whole, options)
    without = as_list(options.get("without"))
    knowledge = whole.without(*without) if without else whole
    extractor, choices = options.get("extractor", "declared"), get_args(Extractor)
    if extractor not in choices:
        raise LongwayError(f"there is no extractor {extractor!r}. {suggest(extractor, choices)}")
    contradictions = options.get("contradictions", "refuse")
    pins = parse_pins(knowledge, options.get("annotated") or ())
    support = Support(knowledge)
    knowledge.require_models()
    if (data := options.get("data")) is not None:
        training = read_data(knowledge, open_table(knowledge, data), contradictions)
        support = Support.of_data(knowledge, training)
        pins += annotated_inputs(knowledge, training)
    if isinstance(source := options.get("support"), Support):
        support = source
    elif source is not None:
        support = Support.read(knowledge, open_table(knowledge, source), contradictions)
    rows, slots = _annotated_rows(knowledge, options)
    architecture = "disentangled" if extractor == "permuted" else extractor
    problem = Problem(
        [support], architecture, pins, rows, slots, options.get("reconstruction", False)
    )
    return Question(problem, extractor)


def annotated_inputs(knowledge: Knowledge, rows: Rows) -> list[Pin]:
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
    names = [
        name for entry in as_list(options.get("annotated_concepts")) for name in entry.split(",")
    ]
    if source is None:
        if names:
            raise LongwayError("--annotated-concepts limits --annotated-rows, which is not given.")
        return None, ()
    table, observed = (
        open_table(knowledge, source),
        knowledge.concept_slots + knowledge.given_slots,
    )
    present = [slot for slot in observed if table.find(knowledge.slots[slot].name) is not None]
    rows = read_values(
        knowledge, table, filled={*knowledge.concept_slots, *present}, slots=observed
    )
    pins = parse_pins(knowledge, [{name.strip(): None} for name in names])
    return distinct(rows), sorted({pin[0][0] for pin in pins}) or knowledge.concept_slots
