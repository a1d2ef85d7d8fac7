"""What the audit says of a run, and which map the run has learnt."""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from longway.data.examples import Examples
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.extractors import Architecture
from longway.shortcuts.audits.auditing import answer
from longway.shortcuts.audits.evidence import check_map
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.clock import STOPS, Clock
from longway.shortcuts.problem.posing import Question, annotated_inputs
from longway.shortcuts.problem.problem import Joint, Problem, Unit
from longway.shortcuts.problem.support import Support
from longway.tables.consistency import consistent
from longway.tables.rows import spell
from longway.training.scoring.predictions import Predictions

_SECONDS = 10.0
_MOST_ENTRIES = 200


class Verdict(BaseModel):
    status: Literal["clean", "conditional", "undecided", "shortcuts"]
    text: str
    assumptions: list[str]
    example: str = ""


class MapEntry(BaseModel):
    true: str
    predicted: str
    share: float
    inputs: int


class LearntMap(BaseModel):
    """The most common prediction for each true value, where the data says what is true."""

    status: Literal["intended", "shortcut", "other", "unknown"]
    text: str
    entries: list[MapEntry] = []


def question_for(
    examples: Examples, support: Support | None, architecture: Architecture
) -> Question:
    """The audit of the training rows, with their annotations."""
    knowledge, rows = examples.knowledge, examples.split("train").values
    rows = rows[consistent(knowledge, rows)]
    supports = [support or Support.of_data(knowledge, rows)]
    return Question(
        Problem(supports, architecture, annotated_inputs(knowledge, rows)), architecture
    )


def verdict_of(question: Question) -> Verdict:
    audit = answer(question, Clock(_SECONDS), details=False)
    clean: Literal["clean", "conditional"] = "clean" if audit.support == "given" else "conditional"
    return Verdict(
        status="undecided"
        if audit.shortcut_free is None
        else clean
        if audit.shortcut_free
        else "shortcuts",
        text=audit.verdict,
        assumptions=list(audit.assumptions),
        example=str(audit.examples[0]) if audit.examples else "",
    )


def _votes(
    problem: Problem, truth: Rows, predicted: Rows
) -> dict[Unit, collections.Counter[Joint]]:
    votes: dict[Unit, collections.Counter[Joint]] = collections.defaultdict(collections.Counter)
    for index, encoder in enumerate(problem.encoders):
        for item in encoder.inputs:
            known = (truth[:, item.slots] != UNKNOWN).all(axis=1)
            for true, image in zip(
                *(rows[known][:, item.slots].tolist() for rows in (truth, predicted)), strict=True
            ):
                votes[Unit(index, tuple(true))][tuple(image)] += 1
    return dict(sorted(votes.items()))


def learnt_map(question: Question, examples: Examples, predictions: Predictions) -> LearntMap:
    """Is the map one of the optima that the labels alone allow?"""
    problem, knowledge = replace(question.problem, pins=()), examples.knowledge
    votes = _votes(problem, examples.values, predictions.positions)
    if not votes:
        return LearntMap(
            status="unknown",
            text="No row has true concepts, so the map is unknown. Look at the gallery.",
        )
    majority = {unit: counts.most_common(1)[0] for unit, counts in votes.items()}
    moves = {unit: image for unit, (image, _) in majority.items() if image != unit.joint}

    def text(unit: Unit, joint: Joint) -> str:
        names = naming.output_names(problem, unit.encoder)
        return spell(
            dict(zip(names, naming.joint_values(problem, unit.encoder, joint), strict=True)), 24
        )

    entries = [
        MapEntry(
            true=text(u, u.joint),
            predicted=text(u, image),
            share=n / votes[u].total(),
            inputs=votes[u].total(),
        )
        for u, (image, n) in list(majority.items())[:_MOST_ENTRIES]
    ]
    if not moves:
        inputs = sum(counts.total() for counts in votes.values())
        scope = f"the {len(votes):,} value(s) with a known truth here ({inputs:,} inputs)"
        if (examples.splits == 0).all():
            return LearntMap(
                status="unknown",
                entries=entries,
                text=f"It is right on {scope}, but it was trained on those. Look at the gallery.",
            )
        return LearntMap(
            status="intended",
            text=f"The learnt map is the intended one, on {scope}.",
            entries=entries,
        )
    where, rows = (
        "the support",
        examples.values[(examples.values[:, knowledge.concept_slots] != UNKNOWN).all(axis=1)],
    )
    if not question.given and (allowed := consistent(knowledge, rows)).any():
        where = "the combinations whose truth is known here"
        problem = replace(problem, supports=[Support.of_rows(knowledge, rows[allowed])])
    try:
        space = replace(question, problem=problem).space(Clock(_SECONDS))
        check = check_map(space, naming.shortcut_named(problem, moves))
    except STOPS:
        return LearntMap(
            status="other", text="The learnt map is not the intended one.", entries=entries
        )
    if check.optimum:
        finding = (
            f"The learnt map is one of the audit's shortcuts: it gets every label right on {where}."
        )
        return LearntMap(status="shortcut", text=finding, entries=entries)
    return LearntMap(
        status="other",
        text=f"The learnt map is wrong, and is no shortcut either. {check}",
        entries=entries,
    )
