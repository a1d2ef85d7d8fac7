"""`diagnose`: audit what a model predicts, after setting its mistakes aside."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from longway.errors import listing
from longway.knowledge import Knowledge
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.knowledge.task import Task, as_knowledge
from longway.knowledge.variables import Encoder, show
from longway.shortcuts.audits.auditing import audit_problem
from longway.shortcuts.audits.result import Audit
from longway.shortcuts.diagnosing.columns import Predicted, read_predictions
from longway.shortcuts.diagnosing.result import Diagnosis, Lead
from longway.shortcuts.diagnosing.taken import taken
from longway.shortcuts.problem.clock import DEFAULT_SECONDS, Clock
from longway.shortcuts.problem.posing import pose
from longway.shortcuts.problem.support import Support
from longway.shortcuts.readings.rivals import Readings
from longway.shortcuts.readings.tallies import SLIP, Evidence, strays
from longway.tables.consistency import consistent
from longway.tables.opening import TableLike
from longway.tables.rows import named

_SEARCHED_ROWS = 4000
_MOST_DECIDING, _MOST_CONTRADICTING = 8, 5
_POOR_FIT = 0.35


def diagnose(
    knowledge: Task, predictions: TableLike, *, time_limit: float | None = DEFAULT_SECONDS
) -> Diagnosis:
    """Which of a model's concepts to distrust, and which rows to look at. No model is needed.

    Args:
        predictions: a column for each predicted concept and each observed label. Columns such as
            `true_a` may hold the true concepts of some rows.
        time_limit: in seconds, for counting the readings.
    """
    task = as_knowledge(knowledge)
    found = read_predictions(task, predictions)
    rows = found.rows
    fits = consistent(task, rows)
    for name, prior in task.priors.items():  # readings take a blank one to have its likeliest value
        cells = rows[:, task.concepts[name].slots]
        likeliest = prior.probabilities.argmax(axis=-1).ravel()
        rows[:, task.concepts[name].slots] = np.where(cells == UNKNOWN, likeliest, cells)
    usual = _usual(task.encoders, rows, fits)
    problem = pose(task, {"support": Support.of_rows(task, rows[usual])} if usual.any() else {})
    audit = audit_problem(problem, Clock(time_limit)) if usual.any() else None

    sample = rows[np.random.default_rng(0).permutation(len(rows))[:_SEARCHED_ROWS]]
    readings = Readings(task.encoders, [(task, sample, sample)] if usual.any() else [])
    evidence = [_evidence(encoder, found) for encoder in task.encoders]
    contradicting = [
        Lead(found.table.lines[row], named(task, rows[row].tolist()), "contradicts")
        for row in np.flatnonzero(~fits)[:_MOST_CONTRADICTING].tolist()
    ]
    warnings = list(found.warnings)
    if (misfit := 1 - fits.mean()) > _POOR_FIT:
        warnings.append(
            f"{misfit:.0%} of the rows go against their labels, so the count means little."
        )
    return Diagnosis(
        audit=audit,
        rows=len(rows),
        contradicting=int((~fits).sum()),
        strays=int((fits & ~usual).sum()),
        distrust=_distrust(task, audit, rows[usual]),
        look_at=[*_deciding(task, found, usual, readings, evidence), *contradicting],
        taken=taken(problem, found, fits, readings.given(evidence)),
        warnings=warnings,
    )


def _usual(encoders: Sequence[Encoder], rows: Rows, fits: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows that fit their labels, and are no strays."""
    distinct, which, counts = np.unique(rows[fits], axis=0, return_inverse=True, return_counts=True)
    usual = fits.copy()
    usual[fits] = ~strays(encoders, distinct, counts)[which.ravel()]
    return usual


def _evidence(encoder: Encoder, found: Predicted) -> Evidence:
    predicted, true = (
        np.concatenate([rows[:, item.slots] for item in encoder.inputs])
        for rows in (found.rows, found.truth)
    )
    known = (true != UNKNOWN).any(axis=1)
    return Evidence(predicted[known], true[known], np.full(true[known].shape, SLIP))


def _distrust(knowledge: Knowledge, audit: Audit | None, rows: Rows) -> dict[str, str]:
    if audit is None:
        return dict.fromkeys(knowledge.shown, "it does not explain the labels")
    causes: dict[str, str] = {}
    for encoder in knowledge.encoders:
        for slots in zip(*(item.slots for item in encoder.inputs), strict=True):
            own = [knowledge.slots[slot] for slot in slots]
            names = {name for s in own for name in (s.name, s.variable.name, s.variable.type)}
            statuses = [status for status in audit.values if status.name in names]
            confusable = [show(s.value) for s in statuses if s.status == "confusable"]
            missing = len(own[0].domain) - len(np.unique(rows[:, slots]))
            found = []
            if names.intersection(audit.untaught or ()):
                found.append("no label depends on it")
            elif confusable:
                found.append(f"the labels allow other names for {listing(confusable)}")
            elif not statuses and audit.optima != 1:
                found.append("the search ended before it had shown the names to be fixed")
            if missing:
                found.append(
                    f"{missing} value(s) are never predicted, and may be merged with others"
                )
            if found:
                causes |= dict.fromkeys((slot.variable.name for slot in own), "; ".join(found))
    return causes


def _deciding(
    knowledge: Knowledge,
    found: Predicted,
    usual: NDArray[np.bool_],
    readings: Readings,
    evidence: list[Evidence],
) -> Iterator[Lead]:
    """Greedily, the input whose name has the most entropy, until one reading would be left."""
    evidence, numbers = list(evidence), np.flatnonzero(usual)[:_SEARCHED_ROWS]
    unknown = found.truth[numbers] == UNKNOWN
    for _ in range(_MOST_DECIDING):
        posterior, options = readings.given(evidence), []
        if posterior.log10_left < 0.1:
            return
        for index, encoder in enumerate(knowledge.encoders):
            for item in encoder.inputs:
                chances = posterior.chances(index, found.rows[numbers][:, item.slots]).values()
                entropy = sum(scipy.special.entr(own).sum(axis=1) for own in chances)
                worth = entropy * unknown[:, item.slots].any(axis=1)
                options.append((float(worth.max()), index, int(worth.argmax()), item.slots))
        most, index, place, slots = max(options, key=lambda option: option[0])
        if not most:
            return
        unknown[place, slots] = False
        row = found.rows[numbers[place]]
        expected = posterior.named(index, row[None, slots])[0]
        evidence[index] = evidence[index].with_input(row[list(slots)], expected, SLIP)
        cells = {knowledge.slots[s].name: knowledge.slots[s].domain.values[row[s]] for s in slots}
        yield Lead(found.table.lines[numbers[place]], cells, "decides")
