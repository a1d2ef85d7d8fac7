"""Entropies in nats: from the marginals where those suffice, and otherwise by enumeration."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longway.errors import LimitError
from longway.knowledge.compiler.forms import Forms
from longway.knowledge.diagram import UNKNOWN, Rows
from longway.nn.reasoning.engines.base import Marginals
from longway.nn.reasoning.joint_labels import JointLabels
from longway.nn.reasoning.logspace import divided, logsumexp
from longway.nn.reasoning.query import Query

ENUMERATED_VECTORS = 100_000


def of_concepts(query: Query, *, labelled: bool) -> Tensor:
    """For each row. `labelled` says that the evidence may have a label."""
    engine = query.engine
    if query.concepts.log_weights is not None:
        return _by_enumeration(query, "of a mixture")
    if not engine.exact:
        return _by_enumeration(query, "under approximate inference")
    if labelled and not query.concepts.knowledge.deterministic:
        return _by_enumeration(query, "given labels, where the rules admit several,")
    return torch.cat(
        [
            _of_product(engine.marginals(logits, evidence), engine.layout.log_probabilities(logits))
            for logits, evidence in query.chunks()
        ]
    )


def of_labels(query: Query) -> Tensor:
    """For each row, of all labels jointly."""
    if not query.engine.layout.labels:
        return query.logits[: math.prod(query.concepts.batch_shape), :0].sum(1)
    return torch.cat([_of_masses(own.flatten(1)) for own in JointLabels(query).masses(rough=False)])


def _of_masses(log_masses: Tensor) -> Tensor:
    """Of the distribution in proportion to each row of `log_masses`. With no mass it is 0."""
    log_probs = divided(log_masses, logsumexp(log_masses, 1)[:, None])
    return -_expected(log_probs, log_probs)


def _of_product(marginals: Marginals, log_probs: Tensor) -> Tensor:
    """Of independent concepts with these `log_probs`, restricted to a set of vectors.

    If the set has the mass T, that is log T - E[log p(c)], and the expectation is a sum over slots.
    """
    posterior = divided(marginals.concepts, marginals.total[:, None])
    log_total = marginals.total.masked_fill(marginals.total == -math.inf, 0)
    return log_total - _expected(posterior, log_probs)


def _expected(log_probs: Tensor, values: Tensor) -> Tensor:
    """Σ p * value in each row, where a value that has no chance may be -inf."""
    return (log_probs.exp() * values.masked_fill(log_probs == -math.inf, 0)).sum(1)


def _by_enumeration(query: Query, reason: str) -> Tensor:
    """From the probability of every vector. `reason` is for the error if there are too many."""
    layout, concepts, forms = query.engine.layout, query.concepts, query.concepts.knowledge.forms
    evidence = query.evidence[: math.prod(concepts.batch_shape)]
    sizes = layout.sizes[: layout.concepts]
    if math.prod(sizes) > ENUMERATED_VECTORS:
        raise LimitError(
            f"{forms.source}: the entropy {reason} is found by listing every concept vector, and "
            f"there are more than {ENUMERATED_VECTORS:,}."
        )
    log_probs = layout.log_probabilities(query.logits)
    joint = log_probs.new_zeros(len(log_probs), 1)
    for own in log_probs.split(sizes, 1):
        joint = (joint[:, :, None] + own[:, None]).flatten(1)
    vectors = np.indices(sizes, np.int32).reshape(len(sizes), -1).T
    distinct, which = np.unique(evidence.int().cpu().numpy(), axis=0, return_inverse=True)
    shares = np.array([_shares(forms, vectors, own) for own in distinct]).reshape(-1, len(vectors))
    log_shares = torch.from_numpy(shares[which.ravel()]).to(joint.dtype).to(joint.device).log()
    return _of_masses(concepts.mix(joint) + log_shares)


def _shares(forms: Forms, vectors: Rows, evidence: Rows) -> NDArray[np.float64]:
    """For each vector, the share of the labels that it admits which agree with `evidence`."""
    if (evidence >= np.array(forms.sizes[forms.concepts :])).any():
        return np.zeros(len(vectors))
    rows = np.hstack([vectors, np.tile(evidence, (len(vectors), 1))])
    origins, models = forms.completions(rows, forms.labels)
    agrees = ((models[:, forms.concepts :] == evidence) | (evidence == UNKNOWN)).all(axis=1)
    admitted = np.bincount(origins, minlength=len(vectors)).clip(min=1)
    shares: NDArray[np.float64] = np.bincount(origins, agrees, len(vectors)) / admitted
    return shares
