"""The map that a run has learnt."""

from typing import Literal

from pydantic import BaseModel

from longway.data.examples import Examples
from longway.shortcuts import MajorityMap, Problem, shown_rows
from longway.training.scoring.predictions import Predictions
from longway.training.scoring.verdicts import Verdict

_SECONDS = 10.0
_MOST_ENTRIES = 200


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


def learnt_map(
    problem: Problem, examples: Examples, predictions: Predictions, verdict: Verdict
) -> LearntMap:
    """Is the map the intended one, or else one of the optima that the labels alone allow?"""
    truth, predicted = examples.values, predictions.positions
    if examples.knowledge.priors:
        truth, predicted = (shown_rows(examples.knowledge, rows) for rows in (truth, predicted))
    majority = MajorityMap(problem, truth, predicted)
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
    if majority.moves_only_unseen:
        text = "The learnt map is wrong, but only on values that its support does not have."
        return LearntMap(status="other", text=text, entries=entries)
    check, where = majority.check(_SECONDS)
    if check is None:
        text = "The learnt map is not the intended one."
        return LearntMap(status="other", text=text, entries=entries)
    if check.optimum:
        against = majority.breaks_annotations(_SECONDS)
        counted = verdict.status == "shortcuts" and not against
        kind = "one of the audit's shortcuts" if counted else "a shortcut"
        text = f"The learnt map is {kind}: it gets every label right on {where}."
        text += " It goes against the annotations." if against else ""
        return LearntMap(status="shortcut", text=text, entries=entries)
    text = f"The learnt map is wrong, and is no shortcut either. {check}"
    return LearntMap(status="other", text=text, entries=entries)
