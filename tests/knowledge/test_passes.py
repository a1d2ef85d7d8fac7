"""Each way of taking large rules on, against brute force."""

import collections
import itertools
import json
import math
import random
from pathlib import Path

import brute
import numpy as np
import pytest

from longway import Knowledge
from longway.errors import LimitError, TaskError
from longway.knowledge.compiler import constraint_graph
from longway.knowledge.compiler.compiling import compile_in_order
from longway.knowledge.compiler.evaluating import Evaluation, number_type
from longway.knowledge.compiler.searching import compile_graph
from longway.knowledge.diagram import UNKNOWN
from longway.knowledge.inference import needed
from longway.tables.consistency import consistent

CONFORMANCE = Path(__file__).parents[1] / "conformance"
CHECKS = json.loads((CONFORMANCE / "large.json").read_text())["check"]


def every_row(knowledge):
    sizes = [len(slot.domain) for slot in knowledge.slots]
    return np.array(list(itertools.product(*map(range, sizes))), np.int32)


@pytest.mark.parametrize("seed", range(60))
def test_running_the_rules_on_rows(seed):
    knowledge = brute.any_task(seed)
    rows, models = every_row(knowledge), brute.models(knowledge)
    lister = knowledge.forms.lister
    assert list(map(tuple, rows[lister.holds(rows)].tolist())) == models

    free = random.Random(seed).sample(range(rows.shape[1]), seed % 4)
    starts = rows[(rows[:, free] == 0).all(axis=1)]
    origins, filled = lister.completions(starts, free)
    assert sorted(map(tuple, filled.tolist())) == models
    assert (np.diff(origins) >= 0).all()
    assert (np.delete(starts[origins], free, 1) == np.delete(filled, free, 1)).all()


def test_numbers_past_64_bits_are_evaluated_exactly():
    rules = {"r": "number(y) == number(a) * number(a) % 10**25"}
    knowledge = Knowledge(concepts={"a": "0..9[20]"}, labels={"y": "0..9[25]"}, rules=rules)
    rows = np.random.default_rng(0).integers(10, size=(5, 45), dtype=np.int32)
    _, filled = knowledge.forms.lister.completions(rows, knowledge.label_slots)
    numbers = [[int("".join(map(str, part))) for part in (row[:20], row[20:])] for row in filled]
    assert len(numbers) == 5
    assert all(y == a * a % 10**25 for a, y in numbers)
    values = Evaluation(lambda slot: rows[:, slot], number_type(knowledge.condition))
    assert not values(knowledge.condition).any()


@pytest.mark.parametrize("seed", range(80))
def test_the_and_or_graph(seed):
    knowledge = brute.any_task(seed) if seed % 2 else brute.clauses(random.Random(seed))
    models, slots = brute.models(knowledge), range(len(knowledge.slots))
    labels = frozenset(knowledge.label_slots)
    graph = compile_graph(knowledge.condition, dict(enumerate(knowledge.forms.sizes)), labels)
    assert sorted(tuple(model[slot] for slot in slots) for model in graph) == models
    assert graph.count == len(models)
    assert graph.vectors == len({model[: len(slots) - len(labels)] for model in models})

    source = np.random.default_rng(seed)
    rows = source.integers(knowledge.forms.sizes, size=(30, len(slots)), dtype=np.int32)
    rows[source.random(rows.shape) < 0.6] = UNKNOWN
    table = np.array(models).reshape(-1, len(slots))
    expected = [((table == row) | (row < 0)).all(axis=1).any() for row in rows]
    assert graph.allows(rows).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_of_classes_compiles_in_the_order_of_its_constraint_graph(seed):
    source = random.Random(seed)
    names = source.sample(range(120), 120)
    links = [(names[i], names[source.randrange(i)]) for i in range(1, 120)]
    rules = {"is_a": f"all(implies(c[i], c[p]) for i, p in {links})"}
    knowledge = Knowledge(concepts={"c": "bool[120]"}, rules=rules)
    children = collections.defaultdict(list)
    for child, parent in links:
        children[parent].append(child)

    def ways(node):
        return 1 + math.prod(map(ways, children[node]))

    order = constraint_graph.depth_first(links)
    diagram = compile_in_order(knowledge.condition, dict.fromkeys(order, 2))
    assert diagram.count == knowledge.models == ways(names[0])
    assert diagram.edges < 2000
    assert knowledge.forms.small is not None


def test_a_table_of_constants_is_built_and_indexed_once():
    table = np.random.default_rng(0).integers(2, size=(60, 400)).tolist()
    rules = {"r": f"all(c[i] == {table}[y][i] for i in range(400))"}
    knowledge = Knowledge(concepts={"c": "bool[400]"}, labels={"y": "0..59"}, rules=rules)
    rows = np.array([[*profile, y] for y in (0, 7) for profile in table[:9]], np.int32)
    assert np.flatnonzero(knowledge.forms.lister.holds(rows)).tolist() == [0, 16]


@pytest.mark.slow
@pytest.mark.parametrize("case", CHECKS, ids=lambda case: Path(case["args"][0]).name)
def test_check_counts_the_large_conformance_cases(case, cli, outside):
    (name,) = case["args"]
    path = outside(name.removeprefix("../data/")) if "../" in name else CONFORMANCE / name
    found = json.loads(cli("check", path, "--json")[1])
    assert (found["models"], found["inference"]) == (case["models"], "exact")


def test_large_rules_that_contradict_each_other_are_named(monkeypatch):
    monkeypatch.setattr("longway.knowledge.compiler.forms.Forms.small", None)
    rules = {"chain": "all(implies(c[i], c[i + 1]) for i in range(9))", "other": "c[3] or c[4]"}
    knowledge = Knowledge(concepts={"c": "bool[10]"}, rules=rules | {"ends": "c[0] and not c[9]"})
    with pytest.raises(TaskError, match="'chain', 'ends' contradict"):
        knowledge.require_models()


def test_a_table_is_checked_rule_by_rule_with_no_whole_diagram(monkeypatch):
    knowledge = Knowledge.load(CONFORMANCE / "tasks/sudoku9.toml")
    monkeypatch.setattr(type(knowledge.forms), "whole", None)
    solved = [(3 * (r % 3) + r // 3 + c) % 9 for r in range(9) for c in range(9)]
    rows = np.array([solved] * 4, np.int32)
    rows[1::2, 80] = rows[0, 79]
    rows[2:, :70] = UNKNOWN
    assert consistent(knowledge, rows).tolist() == [True, False, True, False]
    assert knowledge.broken(dict(enumerate(rows[1].tolist()))) == ["rows", "columns", "boxes"]


def test_the_labels_of_a_long_sum_are_checked():
    rules = {"r": "y == 2 * sum(d)"}
    knowledge = Knowledge(concepts={"d": "0..9[80]"}, labels={"y": "0..2000"}, rules=rules)
    rows = np.full((4, 81), UNKNOWN, np.int32)
    rows[:, -1] = [0, 7, 1440, 1442]
    assert consistent(knowledge, rows).tolist() == [True, False, True, False]
    assert (knowledge.models, needed(knowledge).inference) == (10**80, "exact")


def test_a_black_box_is_never_taken_for_a_task_with_no_rules(tmp_path):
    def total(d):
        return None if d[0] == 9 else sum(d)

    knowledge = Knowledge.from_function(total, concepts={"d": "0..9[6]"}, labels={"y": "0..54"})
    rows = np.array([[1, 2, 3, 4, 5, 6, y] for y in (21, 20, UNKNOWN)] + [[9] * 6 + [54]], np.int32)
    assert consistent(knowledge, rows).tolist() == [True, False, True, False]
    assert needed(knowledge).inference == "sampled"
    with pytest.raises(LimitError, match="cannot be tabulated"):
        _ = knowledge.models

    knowledge.save(tmp_path / "task.toml")
    with pytest.raises(TaskError, match=r"needs the Python function .*total.*never imports"):
        consistent(Knowledge.load(tmp_path / "task.toml"), rows)
    again = Knowledge.load(tmp_path / "task.toml", function=total)
    assert again.tables == knowledge.tables
    ruled = again.revised(rules={"small": "y < 21"})
    assert consistent(ruled, rows).tolist() == [False] * 4


def test_a_faulty_function_is_reported_with_its_arguments():
    tables = {"concepts": {"d": "0..9[6]"}, "labels": {"y": "0..54"}}
    rows = np.array([[0, 0, 0, 0, 0, 7, UNKNOWN]], np.int32)
    with pytest.raises(TaskError, match=r"ZeroDivisionError.*d\[5\]=7"):
        consistent(Knowledge.from_function(lambda d: 1 // d[0], **tables), rows)
    with pytest.raises(TaskError, match="y = 99, which is outside"):
        consistent(Knowledge.from_function(lambda d: 99, **tables), rows)
    with pytest.raises(TaskError, match="cannot be called with the task's d"):
        Knowledge.from_function(lambda a, b: 0, **tables)
