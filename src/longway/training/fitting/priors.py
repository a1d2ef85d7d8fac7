"""Where a learnt prior starts, if the task does not say.

An exception that starts at even odds makes wrong labels cheap, and the networks then settle for
concepts that fit only half of them. So the prior is first fitted to the labels alone, by
expectation maximisation with all values of the shown concepts equally likely.
"""

import numpy as np
import torch

from longway.data.examples import Examples
from longway.nn import Model, Reasoner
from longway.nn.reasoning import codec
from longway.nn.reasoning.concepts import uniform_logits

_ITERATIONS, _ROWS, _CELLS = 40, 5000, 2**22
_FLOOR = 0.02
"""No value starts below this share of its uniform probability."""


@torch.no_grad()
def start_priors(model: Model, train: Examples) -> None:
    """Fit those learnt priors that are uniform, and that no training has touched."""
    knowledge = model.knowledge
    reasoner = getattr(model.predictor, "reasoner", None)
    if not isinstance(reasoner, Reasoner) or not reasoner.exact or not knowledge.labels:
        return
    shifts = {
        name: shift
        for name, prior in knowledge.priors.items()
        if (shift := reasoner.priors.shift(name)) is not None
        if not shift.any() and np.ptp(prior.probabilities) == 0
    }
    if not shifts:
        return
    rows = train.spread(_ROWS)
    observed = rows.values[:, knowledge.given_slots + knowledge.label_slots]
    _, firsts, counts = np.unique(observed, axis=0, return_index=True, return_counts=True)
    chosen = np.random.default_rng(0).permutation(len(firsts))[
        : 1 + _CELLS // reasoner.engine.cells
    ]
    device = model.perception.order.device
    batch = codec.on_device(rows.observations(firsts[chosen]), device)
    logits = model.with_given(uniform_logits(knowledge, len(chosen), device), batch)
    labels, mask = codec.observed(knowledge, batch, knowledge.labels)
    for _ in range(_ITERATIONS):
        posteriors = reasoner(logits).log_marginals(labels, mask=mask)
        for name, shift in shifts.items():
            weights = torch.from_numpy(counts[chosen]).to(shift)
            expected = torch.tensordot(weights, posteriors[name].exp().to(shift), 1)
            expected = expected.reshape(-1, *shift.shape).sum(0)
            shares = expected / expected.sum(-1, keepdim=True).clamp(min=1e-30)
            shift.copy_(shares.clamp(min=_FLOOR / shift.shape[-1]).log())
