"""`top_k`, the entropies and evidence on every engine, against a table of all models."""

import math
from functools import partial

import pytest
import tasks
import torch
from test_engines import (
    ROWS,
    Truth,
    as_graph,
    for_each_label,
    posed,
    random_mask,
    same_with_gradients,
    satisfiable,
)
from test_reasoner import random_logits

from longway import Knowledge, nn
from longway.errors import DataError, LimitError, LongwayError
from longway.knowledge.compiler import sums
from longway.nn import ConceptDistribution
from longway.nn.reasoning import ranking

Reasoner = partial(nn.Reasoner, kernel=False)


def convolved(rule, label):
    tables = {"concepts": {"d": "0..1[4]", "s": "bool"}, "given": {"p": "bool"}}
    knowledge = Knowledge(**tables, labels={"y": label}, rules={"r": rule})
    forms = knowledge.forms
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sums, "_LEAST_ADDENDS", 3)
        knowledge.exact.quick = sums.long_sum(forms.condition, forms.sizes, 5, forms.labels)
    return Reasoner(knowledge)


def in_parts():
    knowledge = Knowledge(
        concepts={"a": "0..2[2]", "f": "bool[3]"},
        labels={"y": "0..3", "z": "bool", "free": "0..1"},
        rules={"sum": "y == sum(a)", "loose": "implies(f[0], f[1] or z)"},
    )
    return Reasoner(knowledge, inference="factored")


ENGINES = {
    "diagram": lambda seed: Reasoner(satisfiable(seed)),
    "graph": lambda seed: Reasoner(as_graph(satisfiable(seed + 2))),
    "by label": lambda seed: Reasoner(for_each_label(satisfiable(seed + 4), table=seed % 2)),
    "sum": lambda seed: convolved(
        *[("y == sum(d) + p", "0..5"), ("y <= sum(d) + s", "1..4")][seed]
    ),
    "parts": lambda seed: in_parts() if seed else Reasoner(tasks.adding(), inference="factored"),
}


class Case:
    """A distribution, and the probability of every model in each of its rows."""

    def __init__(self, reasoner, seed, components):
        knowledge = self.knowledge = reasoner.knowledge
        _, self.truth, self.concepts, given, self.labels = posed(knowledge, seed)
        each = [random_logits(knowledge, ROWS, seed=seed + n) for n in range(components)]
        self.leaves = {(n, name): own for n, one in enumerate(each) for name, own in one.items()}
        weights = torch.arange(1.0, 1 + components, dtype=torch.float64)
        self.prior = ConceptDistribution(knowledge, each, weights=weights)
        self.result = reasoner(self.prior, given)
        pairs = zip(weights / weights.sum(), each, strict=True)
        self.chances = sum(w * Truth(knowledge, own, given).weights.exp() for w, own in pairs)

    def by(self, slots, chances):
        """The joint values of `slots`, and their probabilities in each row."""
        values, which = self.truth.models[:, slots].unique(dim=0, return_inverse=True)
        totals = chances.new_zeros(ROWS, len(values)).index_add(1, which, chances)
        return totals / totals.sum(1, keepdim=True)


def entropy_of(chances):
    return -(chances * chances.masked_fill(chances == 0, 1).log()).sum(1)


def check_ranking(case, result, chances, labels, mask, k):
    expected = case.by(case.knowledge.concept_slots, chances * case.truth.agreeing(labels, mask))
    expected = torch.nn.functional.pad(expected, (0, k)).topk(k).values
    top = result.top_k(k, labels, mask=mask)
    assert top.exact
    same_with_gradients(top.log_probs.exp(), expected, case.leaves)
    for rank in range(k):
        vector = {name: own[:, rank] for name, own in top.concepts.items()}
        own = (chances * case.truth.agreeing(vector | labels, mask)).sum(1)
        own = own / (chances * case.truth.agreeing(labels, mask)).sum(1)
        torch.testing.assert_close(own * (expected[:, rank] > 0), expected[:, rank])
    vectors = torch.cat([own.reshape(ROWS, k, -1) for own in top.concepts.values()], 2)
    for own, possible in zip(vectors, expected > 0, strict=True):
        assert len(own[possible].unique(dim=0)) == possible.sum()


@pytest.mark.parametrize("components", [1, 2])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("engine", ENGINES)
def test_against_every_model(engine, seed, components):
    case = Case(ENGINES[engine](seed), seed, components)
    knowledge, truth = case.knowledge, case.truth
    known = random_mask(case.concepts, seed)
    conditioned = case.result.conditioned(case.concepts, mask=known)
    evidence = case.prior.log_prob(case.concepts, mask=known).exp()
    after = case.chances * truth.agreeing(case.concepts, known) / evidence[:, None]
    expected = (after * truth.agreeing(case.labels)).sum(1).log()
    same_with_gradients(conditioned.log_prob(case.labels), expected, case.leaves)

    partly = case.labels, random_mask(case.labels, seed)
    for result, chances, (labels, mask) in [
        (case.result, case.chances, ({}, None)),
        (case.result, case.chances, partly),
        (conditioned, after, (case.labels, None)),
    ]:
        check_ranking(case, result, chances, labels, mask, 3)
        posterior = case.by(knowledge.concept_slots, chances * truth.agreeing(labels, mask))
        same_with_gradients(result.entropy(labels, mask=mask), entropy_of(posterior), case.leaves)
    expected = entropy_of(case.by(knowledge.label_slots, after))
    same_with_gradients(conditioned.label_entropy(), expected, case.leaves)


def test_fewer_vectors_than_were_asked_for():
    result = Reasoner(tasks.adding(most=7))(random_logits(tasks.adding(), 2, 1))
    labels = {"y": torch.tensor([[1], [7]])}
    top = result.top_k(3, labels)
    assert top.log_probs.isfinite().tolist() == [[[True, True, False]], [[False] * 3]]
    assert sorted(top.concepts["a"][0, 0, :2].tolist()) == [0, 1]
    assert result.entropy(labels)[1] == 0


def test_evidence_that_had_no_chance_is_taken_as_true():
    knowledge = tasks.adding()
    zero, one = torch.eye(4)[:2].log()
    either = ConceptDistribution(knowledge, [{"a": zero, "b": one}, {"a": one, "b": zero}])
    result = Reasoner(knowledge)(either)
    assert result.entropy().item() == pytest.approx(math.log(2))
    assert result.conditioned({"a": torch.tensor(1)}).best()["b"] == 0
    chances = result.conditioned({"a": torch.tensor(3)}).log_marginals()["y"].exp()
    assert chances.tolist() == pytest.approx([0, 0, 0, 0.5, 0.5, 0, 0])


def test_an_approximate_ranking_says_so():
    knowledge = tasks.adding(rule="y == a + b and a != b")
    logits = random_logits(knowledge, 2)
    exact, sampled = (Reasoner(knowledge, inference=how)(logits) for how in ("exact", "sampled"))
    top = sampled.top_k(5)
    assert not top.exact
    torch.testing.assert_close(top.concepts, exact.top_k(5).concepts)
    torch.testing.assert_close(sampled.entropy(), exact.entropy())


def test_what_is_refused(monkeypatch):
    knowledge = Knowledge(concepts={"d": "0..9[10]"}, rules={"r": "d[0] < 10"})
    flat = {"d": torch.zeros(10, 10)}
    result = Reasoner(knowledge)(flat)
    assert result.top_k(3).log_probs.tolist() == pytest.approx([-10 * math.log(10)] * 3)
    with pytest.raises(LongwayError, match="k must be a whole number from 1, not 0"):
        result.top_k(0)
    with pytest.raises(DataError, match="'y' is not a concept"):
        result.conditioned({"y": torch.tensor(1)})
    with pytest.raises(LimitError, match=r"entropy of a mixture .* more than 100,000"):
        Reasoner(knowledge)(ConceptDistribution(knowledge, [flat, flat])).entropy()

    monkeypatch.setattr(ranking, "_SPARE_VECTORS", 0)
    loose = tasks.adding(rule="y >= a + b - 3")
    result = Reasoner(loose)({"a": torch.zeros(4), "b": torch.zeros(4)})
    with pytest.raises(LimitError, match="about equally likely"):
        result.top_k(1, {"y": torch.tensor(6)})


def test_priors_and_cells_past_the_end():
    tables = {"concepts": {"d": "0..1[1..2]", "h": "bool"}, "priors": {"h": 0.25}}
    knowledge = Knowledge(**tables, labels={"y": "0..3"}, rules={"r": "y == sum(d) + h"})
    chances = torch.tensor([[[0.9, 0.1], [0.5, 0.5]], [[0.1, 0.9], [0.5, 0.5]]]).double()
    either = ConceptDistribution(knowledge, [{"d": own.log()} for own in chances])
    result = Reasoner(knowledge)(either, {"len(d)": torch.tensor(1)})
    assert result.top_k(5).log_probs.exp().tolist() == pytest.approx(
        [3 / 8] * 2 + [1 / 8] * 2 + [0]
    )
    assert result.entropy() == pytest.approx(
        math.log(2) - 0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    )
    padded = {"d": torch.tensor([1, 1]), "h": torch.tensor(True)}
    assert result.log_posterior(padded).exp() == pytest.approx(1 / 8)
    assert result.conditioned(padded).log_prob({"y": torch.tensor(2)}) == pytest.approx(0)


def test_with_no_shown_concept_the_labels_give_the_batch():
    tables = {"concepts": {"a": "bool", "b": "bool"}, "priors": {"a": 0.25, "b": {"learn": 0.5}}}
    reasoner = Reasoner(Knowledge(**tables, labels={"y": "0..2"}, rules={"r": "y == a + b"}))
    result, labels = reasoner({}), {"y": torch.tensor([[0, 1, 2]])}
    assert result.log_prob(labels).exp().tolist() == [pytest.approx([3 / 8, 1 / 2, 1 / 8])]
    assert result.posterior(labels=labels)["a"].tolist() == [pytest.approx([0, 0.25, 1])]
    assert result.top_k(1, labels).concepts["b"].tolist() == [[[0], [1], [1]]]
    assert result.entropy(labels).shape == (1, 3) and result.mode["y"].shape == ()
    known = result.conditioned({"a": torch.tensor([True, False])})
    assert known.log_prob({"y": torch.tensor([2, 2])}).exp().tolist() == pytest.approx([0.5, 0])
    result.log_prob(labels).sum().backward()
    assert reasoner.priors.shift("b").grad.any()
