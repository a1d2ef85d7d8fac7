"""Which shortcut a model has taken, from the true concepts of some rows."""

import numpy as np
from numpy.typing import NDArray

from longway.knowledge.diagram import UNKNOWN, Rows
from longway.shortcuts.audits.learnt import MajorityMap
from longway.shortcuts.diagnosing.columns import Predicted
from longway.shortcuts.diagnosing.result import Taken
from longway.shortcuts.problem import naming
from longway.shortcuts.problem.problem import Problem
from longway.shortcuts.readings.posterior import Posterior

_SETTLED, _MOSTLY = 0.9, 0.8


def taken(
    problem: Problem, found: Predicted, fits: NDArray[np.bool_], posterior: Posterior
) -> Taken:
    """`posterior` has the readings given the truth, and `fits` the rows that fit their labels."""
    concepts = problem.knowledge.concept_slots
    known = found.truth[:, concepts] != UNKNOWN
    if not known.any():
        name = problem.knowledge.slots[concepts[0]].name
        advice = f"Add the truth of some rows, in columns such as 'true_{name}'."
        return Taken("unknown", f"No row has true concepts. {advice}")

    truth, implied = found.truth, _implied(problem, found.rows, posterior)
    both = known & (implied[:, concepts] != UNKNOWN)
    if both.any() and (implied[:, concepts] == truth[:, concepts])[both].mean() >= _MOSTLY:
        # One reading explains the truth that is given, and so it speaks for the other rows too.
        truth = np.where(truth == UNKNOWN, np.where(fits[:, None], implied, UNKNOWN), truth)
    majority = MajorityMap(problem, truth, found.rows)
    scope = (
        f"the {len(majority.votes):,} value(s) that the truth of {known.sum():,} cell(s) settles"
    )
    if not majority.votes:
        return Taken("unknown", "No input has the truth of all its concepts.")
    if not majority.moves:
        return Taken("intended", f"The model reads {scope} as it should.")

    wrong = ((truth != UNKNOWN) & (truth != found.rows))[:, concepts].any(axis=1)
    shortcut = naming.shortcut_named(problem, majority.moves, majority.units)
    share = float(fits[wrong].mean())
    labels = f"{share:.0%} of the rows with a wrong concept still fit their labels"
    if share >= _MOSTLY:
        return Taken("shortcut", f"It has taken a shortcut: {labels}. Of {scope}:", shortcut)
    return Taken("other", f"It misreads values, and only {labels}. Of {scope}:", shortcut)


def _implied(problem: Problem, rows: Rows, posterior: Posterior) -> Rows:
    """The true concepts on which the readings agree, and `UNKNOWN` elsewhere."""
    implied = np.full_like(rows, UNKNOWN)
    for index, encoder in enumerate(problem.encoders):
        for item in encoder.inputs:
            for output, chances in posterior.chances(index, rows[:, item.slots]).items():
                settled = chances.max(axis=1) >= _SETTLED
                implied[settled, item.slots[output]] = chances.argmax(axis=1)[settled]
    return implied
