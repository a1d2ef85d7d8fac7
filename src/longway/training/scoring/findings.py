"""What the audit says of a run, and which map the run has learnt."""

from typing import Literal

from pydantic import BaseModel

from longway.data.examples import Examples
from longway.knowledge.extractors import Architecture
from longway.shortcuts import Clock, MajorityMap, Problem, Support, audit_problem, pose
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


def training_problem(
    examples: Examples, support: Support | None, extractor: Architecture
) -> Problem:
    """What the audit of a run is about: its training rows, with their annotations."""
    rows = examples.split("train").values
    return pose(examples.knowledge, {"support": support, "extractor": extractor}, rows)


def verdict_of(problem: Problem) -> Verdict:
    audit = audit_problem(problem, Clock(_SECONDS), details=False)
    example = str(audit.examples[0]) if audit.examples else ""
    verdict = Verdict(
        status="shortcuts", text=audit.verdict, assumptions=list(audit.assumptions), example=example
    )
    if audit.shortcut_free is None:
        verdict.status = "undecided"
    elif audit.shortcut_free:
        verdict.status = "conditional" if problem.assumed else "clean"
    return verdict


def learnt_map(problem: Problem, examples: Examples, predictions: Predictions) -> LearntMap:
    """Is the map the intended one, or else one of the optima that the labels alone allow?"""
    majority = MajorityMap(problem, examples.values, predictions.positions)
    entries = [MapEntry(**vote._asdict()) for vote in majority.votes[:_MOST_ENTRIES]]
    if not majority.votes:
        text = "No row has true concepts, so the map is unknown. Look at the gallery."
        return LearntMap(status="unknown", text=text)
    if not majority.moves:
        inputs = sum(vote.inputs for vote in majority.votes)
        scope = f"the {len(majority.votes):,} value(s) with a known truth here ({inputs:,} inputs)"
        if not examples.splits.any():
            text = f"It is right on {scope}, but it was trained on those. Look at the gallery."
            return LearntMap(status="unknown", text=text, entries=entries)
        text = f"The learnt map is the intended one, on {scope}."
        return LearntMap(status="intended", text=text, entries=entries)
    check, where = majority.check(_SECONDS)
    if check is None:
        text = "The learnt map is not the intended one."
        return LearntMap(status="other", text=text, entries=entries)
    if check.optimum:
        text = (
            f"The learnt map is one of the audit's shortcuts: it gets every label right on {where}."
        )
        return LearntMap(status="shortcut", text=text, entries=entries)
    text = f"The learnt map is wrong, and is no shortcut either. {check}"
    return LearntMap(status="other", text=text, entries=entries)
