"""Counting and planning by symmetry against brute force, also where one row breaks it."""

import functools
import itertools
import math
import random
from dataclasses import dataclass

import pytest

import longway as lw
from longway.shortcuts import Clock, pose
from longway.shortcuts.optima import symmetric
from longway.shortcuts.optima.engines import optima_of
from longway.shortcuts.symmetry import groups

MOST_OPTIMA = 1000
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def symmetry_first(request, monkeypatch):
    if hasattr(request.node, "callspec") and request.node.callspec.params["seed"] % 5 == 0:
        monkeypatch.setattr(groups, "_CELLS_PER_CHECK", 1)
    monkeypatch.setattr(symmetric, "_FEWEST_UNITS", 0)


def invariant_labels(source, values, arity):
    """A label for each row, constant on the orbits of some permutations of classes of values."""
    count = source.choice([len(values), len(values), source.randint(2, len(values))])
    class_of = source.sample([i % count for i in range(len(values))], len(values))
    generators = [source.sample(range(count), count) for _ in range(source.randint(1, 2))]
    labels = {}
    for row in itertools.product(range(count), repeat=arity):
        label, queue = source.randrange(3), [row]
        for current in queue:
            if current not in labels:
                labels[current] = label
                queue += [tuple(generator[c] for c in current) for generator in generators]
    return lambda *row: labels[tuple(class_of[values.index(value)] for value in row)]


def labelling(source, values, arity):
    return source.choice(
        [
            *[invariant_labels(source, values, arity)] * 4,
            lambda *row: len(set(row)) - 1,
            lambda *row: int(row[0][0] == row[1][0]),
            lambda *row: sum(a == b for a, b in zip(row[0], row[-1], strict=True)),
            lambda *row: int(all(len(set(column)) != 2 for column in zip(*row, strict=True))),
        ]
    )


@dataclass
class Case:
    knowledge: lw.Knowledge
    options: dict
    units: list
    optima: list
    """Each as the image of every unit."""


def all_optima(units, domains, rows, labels, reconstruction):
    """By backtracking. None if there are too many."""
    found, table = [], {}
    complete = {u: [r for r in rows if max(map(units.index, r)) == i] for i, u in enumerate(units)}

    def extend(index):
        if index == len(units):
            images = {tuple(table[unit] for unit in row) for row in rows}
            if not reconstruction or len(images) == len(rows):
                found.append(dict(table))
            return
        for image in domains[units[index]]:
            table[units[index]] = image
            fits = (labels[tuple(table[u] for u in r)] == labels[r] for r in complete[units[index]])
            if len(found) <= MOST_OPTIMA and all(fits):
                extend(index + 1)

    extend(0)
    return found if len(found) <= MOST_OPTIMA else None


def attempt(source, near_miss):
    shape, arity = source.choice([(2, 2), (3, 2), (2, 3), (2, 2), (3, 3)]), source.choice([2, 2, 3])
    values = list(itertools.product(*map(range, shape)))
    shared = source.random() < 0.8 or len(values) > 4
    owners = [0 if shared else index for index in range(arity)]
    label = labelling(source, values, arity)
    labels = {
        tuple(zip(owners, row, strict=True)): label(*row)
        for row in itertools.product(values, repeat=arity)
    }
    rows = list(labels)
    options = {"reconstruction": source.random() < 0.25}
    if near_miss == "rule":
        row = source.choice(rows)
        labels[row] = (labels[row] + 1) % 3
    elif near_miss == "support":
        rows.remove(source.choice(rows))
    if near_miss == "support" or source.random() < 0.25:
        options["support"] = [[v for _, value in row for v in value] for row in rows]

    names = [(f"c{index}", f"s{index}") for index in range(arity)]
    table = ", ".join(str(labels[row]) for row in labels)
    index = " + ".join(
        f"{len(values) ** (arity - 1 - i)} * ({shape[1]} * {c} + {s})"
        for i, (c, s) in enumerate(names)
    )
    types = {
        f"{kind}{owner}": f"0..{n - 1}"
        for owner in owners
        for kind, n in zip("CS", shape, strict=True)
    }
    knowledge = lw.Knowledge(
        types=types,
        concepts={
            n: f"{n[0].upper()}{o}" for pair, o in zip(names, owners, strict=True) for n in pair
        },
        labels={"y": "0..2"},
        rules={"table": f"y == [{table}][{index}]"},
        inputs={f"crop{index}": list(pair) for index, pair in enumerate(names)},
    )

    units = sorted({unit for row in rows for unit in row})
    c, s = source.choice(values)
    annotation, held = source.choice(
        [
            *[(None, lambda value: ())] * 3,
            ("c0", lambda value: [0]),
            (f"s0={s}", lambda value: [1] if value[1] == s else ()),
            (f"c0={c},s0={s}", lambda value: [0, 1] if value == (c, s) else ()),
        ]
    )
    domains = {
        (owner, true): [
            (owner, value)
            for value in values
            if owner or all(value[output] == true[output] for output in held(true))
        ]
        for owner, true in units
    }
    optima = all_optima(units, domains, rows, labels, options["reconstruction"])
    return optima and Case(knowledge, options | {"annotated": annotation}, units, optima)


@functools.cache
def generate(seed):
    source = random.Random(seed)
    while not (case := attempt(source, [None, None, "rule", "support"][seed % 4])):
        pass
    return case


def spelt(unit):
    owner, (c, s) = unit
    return f"c{owner}={c},s{owner}={s}"


@pytest.mark.parametrize("seed", range(80))
def test_counts_and_shortcuts(seed, any_order):
    case = generate(seed)
    result = lw.audit(case.knowledge, **case.options)
    assert (result.optima, result.shortcut_free) == (len(case.optima), len(case.optima) == 1)
    assert all(result.check_map(example).optimum for example in result.examples)
    confused = {
        (owner, output, true[output], image[output])
        for table in case.optima
        for (owner, true), (_, image) in table.items()
        for output in (0, 1)
        if true[output] != image[output]
    }
    assert confused == {
        (int(status.name[1]), "cs".index(status.name[0].lower()), status.value, other)
        for status in result.values
        for other in status.confused_with
    }
    if len(case.optima) < 200:
        listed = [repr(shortcut.maps) for shortcut in result.shortcuts()]
        assert len(set(listed)) == len(listed) == len(case.optima) - 1


@pytest.mark.parametrize("seed", range(80))
def test_plans_with_costs_exclusions_and_budgets(seed):
    case, source = generate(seed), random.Random(seed)
    priced = source.random() < 0.5
    costs = {unit: source.choice([1, 1, 2, 5]) if priced else 1 for unit in case.units}
    forbidden = source.sample(case.units, source.choice([0, 0, 2]))
    permitted = [unit for unit in case.units if unit not in forbidden]
    rivals = [{unit for unit in table if table[unit] != unit} for table in case.optima]

    def left(subset):
        return sum(rival.isdisjoint(subset) for rival in rivals)

    def cost(subset):
        return sum(costs[unit] for unit in subset)

    sizes = range(len(permitted) + 1)
    subsets = {s: left(s) for size in sizes for s in itertools.combinations(permitted, size)}
    least = left(permitted)
    options = case.options | {
        "costs": {spelt(unit): amount for unit, amount in costs.items()},
        "cannot_annotate": [spelt(unit) for unit in forbidden],
    }
    plan = lw.plan(case.knowledge, **options)
    cheapest = min(cost(subset) for subset, count in subsets.items() if count == least)
    assert (plan.cost, plan.optimal, plan.remaining) == (cheapest, True, least)
    annotated = [*filter(None, [case.options["annotated"]]), *plan.annotate]
    assert lw.audit(case.knowledge, **case.options | {"annotated": annotated}).optima == least
    limited = lw.plan(case.knowledge, budget=2, **options)
    assert limited.remaining == min(n for subset, n in subsets.items() if cost(subset) <= 2)


def test_the_generated_tasks_take_both_paths():
    cases = [generate(seed) for seed in range(40)]
    spaces = [optima_of(pose(case.knowledge, case.options), Clock(None)) for case in cases]
    orders = [space.optima.group.order if space.optima else None for space in spaces]
    assert sum(order is None for order in orders) >= 4
    assert sum(order is not None and order > 1 for order in orders) >= 8


def test_a_large_symmetric_group_with_unlike_costs():
    knowledge = lw.Knowledge(
        types={"name": "0..29"},
        concepts={"a": "name", "b": "name"},
        labels={"same": "bool"},
        rules={"r": "same == (a == b)"},
    )
    assert lw.audit(knowledge).optima == math.factorial(30)
    plan = lw.plan(knowledge, costs={f"name={value}": 1 + value for value in range(30)})
    assert (plan.annotate, plan.optimal) == ([{"name": value} for value in range(29)], True)
