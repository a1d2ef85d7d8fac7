"""The audit and the plans against brute force, with each way of counting forced in turn."""

import itertools
import random
from dataclasses import dataclass

import brute
import pytest

import longway as lw
from longway.errors import LimitError
from longway.knowledge.compiler import forms, splitting
from longway.shortcuts import plan_collection
from longway.shortcuts.optima import factored, rowwise, symmetric
from longway.shortcuts.search import frontier, obligations


@pytest.fixture(params=["default", "counter", "branching", "unlisted", "symmetry"])
def engine(request, monkeypatch):
    if request.param == "symmetry":
        monkeypatch.setattr(symmetric, "_FEWEST_UNITS", 0)
    if request.param != "default":
        monkeypatch.setattr(factored.Factored, "diagram", None)
    if request.param == "counter":
        monkeypatch.setattr(factored, "_FEW_BRANCHES", 0)
    if request.param in ("branching", "unlisted"):
        monkeypatch.setattr(factored, "_COUNTED_CELLS", -1)
        monkeypatch.setattr(factored, "_EAGER_WORK", 0)
    if request.param == "unlisted":
        monkeypatch.setattr(obligations, "_ROWS_PER_PART", 0)
        monkeypatch.setattr(rowwise, "_LISTED", 0)
        monkeypatch.setattr(frontier, "_BEAM", 1)
    return request.param


@dataclass
class Case:
    knowledge: lw.Knowledge
    options: dict
    maps: brute.Maps
    optima: list

    @property
    def provable(self):
        """Whether one optimum makes the verdict clean."""
        crowded = any(len(item.slots) > 1 for item in self.knowledge.declared.inputs)
        apart = self.options["extractor"] in ("disentangled", "permuted")
        return self.knowledge.deterministic and not (crowded and apart)


def named(knowledge, row):
    pairs = zip(knowledge.slots, row, strict=False)
    return {slot.name: slot.domain.values[p] for slot, p in pairs if p is not None}


def generate(seed, extractors, *, listed=0.6, mitigated=True):
    source = random.Random(seed)
    while True:
        knowledge, extractor = brute.small_task(source), source.choice(extractors)
        if not (pairs := brute.models(knowledge)):
            continue
        options, observed = (
            {"extractor": extractor},
            len(knowledge.slots) - len(knowledge.label_slots),
        )
        if source.random() < listed:
            sample = source.sample(pairs, source.randint(1, min(6, len(pairs))))
            if source.random() < 0.5:
                pairs = [
                    pair for pair in pairs if pair[:observed] in {s[:observed] for s in sample}
                ]
                options["support"] = [named(knowledge, pair[:observed]) for pair in sample]
            else:
                blank = mitigated and source.random() < 0.3
                pairs = [sample[0], *((*p[:-1], None) if blank else p for p in sample[1:])]
                options["support"] = [named(knowledge, pair) for pair in pairs]
        maps = brute.Maps(knowledge, pairs, extractor)
        if maps.size <= 5000:
            break
    pins = []
    if mitigated and source.random() < 0.3:
        slot, row = source.choice(knowledge.concept_slots), source.choice(maps.rows)
        name, whole = knowledge.slots[slot].name, source.random() < 0.3
        options["annotated"] = [name if whole else f"{name}={named(knowledge, row)[name]}"]
        pins.append(lambda r, s: s == slot and (whole or r[slot] == row[slot]))
    if mitigated and source.random() < 0.2:
        chosen, limited = source.choice(maps.rows), source.random() < 0.5
        options |= {
            "annotated_rows": [named(knowledge, chosen)],
            "annotated_concepts": ["a"] * limited,
        }
        pins.append(lambda r, s: r == chosen and (s == 0 or not limited))
    options["reconstruction"] = source.random() < 0.3
    optima = maps.optima(
        lambda row, slot: any(pin(row, slot) for pin in pins), options["reconstruction"]
    )
    return Case(knowledge, options, maps, list(optima))


def moved(table):
    return {unit for unit, image in table.items() if unit[1][: len(image)] != image}


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.slow
def test_counts_verdicts_and_evidence(seed, engine, any_order):
    case = generate(seed, ["declared", "declared", "disentangled", "entangled", "permuted"])
    knowledge, result = case.knowledge, lw.audit(case.knowledge, **case.options)
    shortcuts = [
        images for _, images in case.optima if any(row != image for row, image in images.items())
    ]
    assert (result.optima, result.exact) == (len(case.optima), True)
    assert result.shortcut_free == (False if shortcuts else True if case.provable else None)
    if len(shortcuts) < 100:
        listed = list(result.shortcuts())
        assert len({repr(s.to_json()) for s in listed}) == len(listed) == len(shortcuts)
    assert all(result.check_map(example).optimum for example in result.examples)
    confused = {
        (slot, row[slot], image[slot])
        for _, images in case.optima
        for row, image in images.items()
        for slot in knowledge.concept_slots
        if row[slot] != image[slot]
    }
    shared = {status.name for status in result.values} - knowledge.declared.slot_index.keys()

    def describe(slot, true, read):
        own = knowledge.slots[slot]
        name = own.name if own.name in {s.name for s in result.values} else own.variable.type
        return name, own.domain.values[true], own.domain.values[read]

    reported = {(s.name, s.value, other) for s in result.values for other in s.confused_with}
    if shared or all(len(encoder["inputs"]) == 1 for encoder in result.encoders):
        assert reported == {describe(*entry) for entry in confused}


def refuse_to_compile(monkeypatch, form):
    """As if the rules were so large that `form` is the largest that compiles."""

    def whole(self):
        raise LimitError("too large")

    monkeypatch.setattr(forms.Forms, "whole", whole)
    monkeypatch.setattr(forms.Forms, "small", None)
    monkeypatch.setattr(splitting, "_SMALL_ATOM", 0)
    if form != "parts":
        monkeypatch.setattr(forms.Forms, "parts", None)
    if form == "rows":
        monkeypatch.setattr(forms.Forms, "atoms", None)


@pytest.mark.parametrize("form", ["parts", "atoms", "rows"])
@pytest.mark.parametrize("first", range(0, 120, 30))
@pytest.mark.slow
def test_rules_that_do_not_compile(first, form, monkeypatch):
    extractors = ["declared", "declared", "disentangled", "entangled", "permuted"]
    cases = [generate(seed, extractors, listed=0.5) for seed in range(first, first + 30)]
    provable = [case.provable for case in cases]
    refuse_to_compile(monkeypatch, form)
    exact = 0
    for case, may_be_clean in zip(cases, provable, strict=True):
        result = lw.audit(lw.Knowledge.from_tables(case.knowledge.tables), **case.options)
        changes = any(row != image for _, images in case.optima for row, image in images.items())
        assert result.shortcut_free in (None, False if changes else may_be_clean or None)
        if result.exact:
            exact += 1
            assert result.optima == len(case.optima)
            assert result.shortcut_free is False or not changes
        else:
            assert result.stopped
            assert result.lower_bound <= len(case.optima) <= (result.upper_bound or 10**9)
    assert exact >= 10


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_any_map_is_judged_rightly(seed, engine, any_order):
    case = generate(seed, ["declared", "entangled"])
    result, source = lw.audit(case.knowledge, **case.options), random.Random(seed)
    optima, width = [table for table, _ in case.optima], case.maps.width
    for _ in range(5):
        table = dict(source.choice(optima))
        unit = source.choice(list(table))
        table[unit] = source.choice(case.maps.images[unit])
        maps = {}
        for (name, joint), image in table.items():
            domains = [case.knowledge.slots[s].domain for s in dict(case.maps.inputs)[name]]
            true, read = (
                tuple(d.values[p] for d, p in zip(domains, j, strict=True))
                for j in (joint, image + joint[width:])
            )
            maps.setdefault(name, {})[true] = read
        check = result.check_map(maps)
        assert check.optimum == (table in optima)
        if not check.optimum:
            assert any(
                named(case.knowledge, row).items() <= check.row.items() for row in case.maps.rows
            )


@pytest.mark.parametrize("seed", range(60))
def test_plans_are_cheapest_and_budgets_best(seed):
    case = generate(seed, ["declared", "disentangled", "entangled"])
    rivals, units = [moved(table) for table, _ in case.optima], list(case.maps.images)

    def left(subset):
        return sum(rival.isdisjoint(subset) for rival in rivals)

    sizes = range(len(units) + 1)
    fewest = next(n for n in sizes if any(left(s) == 1 for s in itertools.combinations(units, n)))
    plan = lw.plan(case.knowledge, **case.options)
    assert (plan.cost, plan.optimal, plan.complete) == (fewest, True, fewest > 0 or case.provable)
    annotated = [*case.options.get("annotated", ()), *plan.annotate]
    assert lw.audit(case.knowledge, **case.options | {"annotated": annotated}).optima == 1
    for budget in range(min(3, fewest)):
        partial = lw.plan(case.knowledge, **case.options, budget=budget)
        best = min(map(left, itertools.combinations(units, budget)))
        assert (partial.remaining, partial.optimal, partial.complete) == (best, True, False)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.slow
def test_transfer(seed, engine, any_order):
    case = generate(seed, ["declared", "disentangled", "entangled"], mitigated=False)
    knowledge, width = case.knowledge, case.maps.width
    tables = {key: table for key, table in knowledge.tables.items() if key != "given"}
    rule = random.Random(seed).choice(
        ["w == (a > b)", "w == (a + b) % 2", "w == (a == b)", "w >= (a > 0)"]
    )
    other = lw.Knowledge(**tables | {"labels": {"w": "bool"}, "rules": {"new": rule}})
    allowed = set(brute.models(other))
    contexts = {row[width:] for row in case.maps.rows}
    harmful = any(
        (*case.maps.apply(table, range(width), row)[:width], model[-1]) not in allowed
        for table, _ in case.optima
        for model, context in itertools.product(allowed, contexts)
        for row in [model[:width] + context]
        if all((name, tuple(row[s] for s in slots)) in table for name, slots in case.maps.inputs)
    )
    result = lw.audit(knowledge, **case.options).transfer(other)
    assert result.harmful == harmful
    assert bool(result.cases) == harmful
    for mistake in result.cases:
        assert mistake.predicted_label != mistake.label
        assert mistake.predicted != mistake.row


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_the_fewest_combinations_to_collect(seed):
    case = generate(seed, ["declared", "disentangled"], listed=1, mitigated=False)
    knowledge, support = case.knowledge, case.options["support"]
    rows = {row[: len(support[0])] for row in brute.models(knowledge)}

    def enough(extra):
        grown = [*support, *(named(knowledge, row) for row in extra)]
        return lw.audit(knowledge, **case.options | {"support": grown}).optima == 1

    fix = plan_collection(knowledge, **case.options)
    assert fix.optimal
    if fix.complete and (knowledge.deterministic or len(support[0]) < len(knowledge.slots)):
        models = [
            row
            for row in rows
            if any(unit.items() <= named(knowledge, row).items() for unit in fix.collect)
        ]
        assert enough(models)
    for size in range(min(2, fix.cost) if fix.complete else 2):
        assert not any(map(enough, itertools.combinations(rows, size)))
