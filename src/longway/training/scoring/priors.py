"""What a run has learnt about the concepts that no input shows."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel

from longway.data.examples import Examples
from longway.errors import listing
from longway.knowledge.diagram import Rows
from longway.knowledge.variables import show
from longway.nn import Model
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import uniform_logits
from longway.nn.reasoning.priors import priors_of

_IN_WORDS, _VALUES_IN_WORDS = 12, 6


class PriorValues(BaseModel):
    """The distribution of each element of one concept."""

    state: Literal["fixed", "learnt", "untrained"]
    """`untrained` was to be learnt, but no loss reached it."""
    values: list[str]
    elements: dict[str, list[float]]
    """Probabilities in the order of `values`. Elements that all have the same are one entry."""

    def in_words(self) -> list[str]:
        lines = []
        for name, chances in list(self.elements.items())[:_IN_WORDS]:
            order = list(range(len(chances)))
            if len(order) > _VALUES_IN_WORDS:
                order.sort(key=lambda position: -chances[position])
            shares = [f"{self.values[position]} {chances[position]:.1%}" for position in order]
            lines.append(f"{name} ({self.state}): {listing(shares, _VALUES_IN_WORDS)}")
        if (more := len(self.elements) - _IN_WORDS) > 0:
            lines.append(f"... and {more:,} more elements, which the report shows")
        return lines


@torch.no_grad()
def prior_values(model: Model) -> dict[str, PriorValues]:
    knowledge, found = model.knowledge, {}
    priors = priors_of(model.predictor, knowledge)
    for name, chances in priors.probabilities().items():
        variable, shift = knowledge.concepts[name], priors.shift(name)
        rows = chances.reshape(len(variable.slots), -1).tolist()
        names = [knowledge.slots[slot].name for slot in variable.slots]
        alike = all(row == rows[0] for row in rows)
        is_trained = shift is not None and bool(shift.any())
        unchanged: Literal["untrained", "fixed"] = "fixed"
        if knowledge.priors[name].learnt:
            unchanged = "untrained"
        found[name] = PriorValues(
            state="learnt" if is_trained else unchanged,
            values=list(map(show, variable.domain.values)),
            elements={name: rows[0]} if alike else dict(zip(names, rows, strict=True)),
        )
    return found


@torch.no_grad()
def with_likeliest_unshown(model: Model, rows: Examples, shown: Rows) -> Rows:
    """`shown`, in which each concept with a prior has the value that best explains its row.

    Args:
        shown: a position for each concept that an input shows, and the labels as in `rows`.
    """
    knowledge, reasoner = rows.knowledge, getattr(model.predictor, "reasoner", None)
    unshown = slice(len(knowledge.shown_slots), len(knowledge.concept_slots))
    filled = shown.copy()
    filled[:, unshown] = 0
    if not knowledge.priors or reasoner is None or reasoner.knowledge.tables != knowledge.tables:
        return filled
    device = model.perception.order.device
    size = 1 + 2**22 // reasoner.engine.cells
    for start in range(0, len(rows), size):
        own = np.arange(start, min(start + size, len(rows)))
        batch = codec.on_device(replace(rows, values=filled).observations(own), device)
        given = {name: batch[name] for name in knowledge.given}
        concepts = reasoner.priors.completed(uniform_logits(knowledge, len(own), device), given)
        logits = concepts.clamped({name: batch[name] for name in knowledge.shown})
        evidence = torch.from_numpy(shown[own, unshown.stop :]).long().to(device)
        filled[own, unshown] = reasoner.engine.best(logits, evidence)[:, unshown].cpu().numpy()
    return filled
