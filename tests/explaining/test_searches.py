"""The smallest set and the nearest change, from every oracle, against a list of all models."""

import itertools
import random

import brute
import numpy as np
import pytest

from longway import Knowledge
from longway.explaining import listing, subsets
from longway.explaining.case import Case
from longway.explaining.listing import Listing
from longway.explaining.paths import ShortestPaths
from longway.explaining.searches import Searches
from longway.explaining.solving import Solving
from longway.shortcuts import Clock, OutOfTimeError

ORACLES = {
    "paths": lambda case, clock: ShortestPaths(case, case.forms.whole(), clock),
    "solver": Solving,
    "listing": Listing,
}


def votes(source):
    """Thresholds: one change is seldom enough, and a minimal set need not be a smallest one."""
    terms = " + ".join(f"{source.randint(1, 3)} * c[{i}]" for i in range(5))
    rules = {
        "label": f"y == ({terms} + g > {source.randint(3, 9)})",
        "constraint": f"c[0] != c[{source.randint(1, 4)}] or c[1] == 2",
    }
    tables = {"concepts": {"c": "0..2[5]"}, "given": {"g": "bool"}, "labels": {"y": "bool"}}
    return Knowledge(**tables, rules=rules)


def cases(seed):
    """Some models whose concepts admit no other label, each with all its counterexamples."""
    source = random.Random(seed)
    knowledge = [votes, brute.small_task, brute.clauses][seed % 3](source)
    models = np.array(brute.models(knowledge), np.int32).reshape(-1, len(knowledge.slots))
    concepts, labels = list(knowledge.concept_slots), list(knowledge.label_slots)
    generator = np.random.default_rng(seed)
    log_probs = [np.log(generator.dirichlet([1] * len(slot.domain))) for slot in knowledge.slots]
    for model in generator.permutation(models)[:3]:
        same = models == model
        others = models[same[:, knowledge.given_slots].all(1) & ~same[:, labels].all(1)]
        if not (others == model)[:, concepts].all(1).any():
            yield Case(knowledge.forms, model, concepts, labels, log_probs), others


def forces(case, others, slots):
    return not (others == case.model)[:, list(slots)].all(1).any()


def searches(case, oracle, clock):
    found = Searches(case, clock)
    found._oracle = ORACLES[oracle](case, clock)
    return found


@pytest.mark.parametrize("seed", range(18))
def test_against_every_model(seed):
    for (case, others), oracle in itertools.product(cases(seed), ORACLES):
        found = searches(case, oracle, Clock(None))
        forcing, nearest = found.forcing(), found.nearest()
        assert (forcing.best.proved, forcing.stopped, nearest.stopped) == ("smallest", None, None)
        assert forces(case, others, forcing.best.slots)
        if size := len(forcing.best.slots):
            smaller = itertools.combinations(case.concepts, size - 1)
            assert not any(forces(case, others, slots) for slots in smaller)

        everything, whole = set(case.concepts), case.forms.whole()
        by_subsets = subsets.smallest(case, whole, everything, Clock(None))
        assert len(by_subsets) == size and forces(case, others, by_subsets)
        if oracle != "paths":  # from the worst start
            by_hitting_sets = found._smallest(everything, [])
            assert len(by_hitting_sets) == size and forces(case, others, by_hitting_sets)

        def cost(model, case=case):
            log_prob = sum(case.log_probs[slot][model[slot]] for slot in case.concepts)
            return (model != case.model)[case.concepts].sum(), -log_prob

        for best in (nearest.best, [None, *found._oracle.nearest()][-1]):
            assert (best is None) == (not len(others))
            if best is not None:
                assert best.proved == "likeliest" and best.model.tolist() in others.tolist()
                assert cost(best.model) == pytest.approx(min(map(cost, others)))


class Countdown(Clock):
    """It runs out after so many looks."""

    def __init__(self, looks):
        super().__init__(None)
        self.looks = looks

    def check(self):
        self.looks -= 1
        if self.looks < 0:
            raise OutOfTimeError


def test_a_search_that_is_cut_short_claims_only_what_it_proved():
    claims = set()
    for (case, others), looks in itertools.product([*cases(0), *cases(9)], range(0, 50, 3)):
        fewest = (others != case.model)[:, case.concepts].sum(1).min(initial=len(case.model))
        found = searches(case, "solver", clock := Countdown(100))
        clock.looks = looks
        forcing = found.forcing()
        slots, proved = forcing.best
        assert forces(case, others, slots) and (proved == "smallest") == (forcing.stopped is None)
        if proved != "sufficient":
            assert not any(forces(case, others, set(slots) - {slot}) for slot in slots)
        clock.looks = looks
        if (best := found.nearest().best) is not None:
            assert best.model.tolist() in others.tolist()
            assert best.proved == "found" or len(case.changed(best.model)) == fewest
        claims.add(proved)
    assert claims >= {"sufficient", "minimal"}


def test_a_black_box_is_searched_only_as_far_as_can_be_listed(monkeypatch):
    monkeypatch.setattr(listing, "_MOST_ROWS", 100)
    knowledge = Knowledge.from_function(
        lambda d: max(d), concepts={"d": "0..9[6]"}, labels={"y": "0..9"}
    )
    model = np.array([9, 1, 9, 9, 0, 0, 9], np.int32)
    case = Case(knowledge.forms, model, range(6), [6], [np.zeros(10)] * 6)
    found = Searches(case, Clock(None))
    assert found.forcing().best == ([2, 3, 4, 5], "sufficient")
    assert found.nearest().best is None and "too many ways to change 2" in found.nearest().stopped
