"""Generated tasks with fractions, definitions, tables, varying lengths and priors.

Python runs their rules on real lists and `Fraction`s, and shares no code with longway for that.
"""

import ast
import contextlib
import itertools
import math
from collections import defaultdict
from fractions import Fraction
from random import Random

import brute

from longway import Knowledge
from longway.errors import TaskError

PRICE = {"rows": ["red", "blue"], "columns": ["low", "high"], "cells": [[1, 0.5], ["2/3", 4]]}
DEFINE = {
    "total": "sum(d)",
    "half(x)": "x / 2",
    "horner(xs)": "0 if len(xs) == 0 else xs[0] + 2 * horner(xs[1:])",
    "ratio(i)": "d[i] if i == len(d) - 1 else (d[i] + 1) / (ratio(i + 1) + 1)",
}


class Keyed(list):
    def __init__(self, items, keys):
        super().__init__(items)
        self.keys = keys

    def __getitem__(self, index):
        return super().__getitem__(self.keys.index(index) if isinstance(index, str) else index)


class _Exact(brute._Booleans):
    def visit_Constant(self, node):
        is_decimal = isinstance(node.value, float)
        return ast.parse(f"Fraction('{node.value}')", mode="eval").body if is_decimal else node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.Div):
            node.left = ast.Call(ast.Name("Fraction", ast.Load()), [node.left], [])
        return node


def python(text):
    return ast.unparse(_Exact().visit(ast.parse(text)))


def number(random, depth, leaves):
    if depth <= 0:
        return random.choice([*leaves, *leaves, "2", "0.5", "-1.25", "3"])
    x, z = number(random, depth - 1, leaves), number(random, depth - 2, leaves)
    test = random.choice([f"{x} + 0 {op} {z} + 0" for op in ("<", "<=", "==", "!=")] + [x])
    return random.choice(
        [
            *(f"({x} {operator} {z})" for operator in ("+", "-", "*", "/", "/", "//", "%")),
            *(f"({z} / {x})", f"({z} / (1001 * {x} + 1500))", f"({x}) ** 2", f"abs({x})"),
            *(f"min({x}, {z})", f"max(v / {z} for v in d if {test})", f"({x} if {test} else {z})"),
            *(f"half({x})", f"sum(v / {z} for v in d if v != {x})", f"[{x}, {z}, 0.1][a]"),
            f"sorted([{x}, {z}, a])[{random.randint(-1, 1)}]",
            f"sorted([200 * a, {x}, 7], reverse=True)[1]",
            f"horner(sorted(d + [{x}]))",
            f"sum(sorted(v - {z} for v in d if {test}))",
        ]
    )


OF_ARRAYS = ["a", "d[0]", "d[-1]", "d[a]", "len(d)", "total", "horner(d)", "ratio(0)", "number(d)"]
OF_TABLES = ["price[c]['high']", "price[c][a % 2]", "price[a % 2]['low']", "price['red'][1]", "w"]


def random_tables(random, *, small):
    """A `small` one has few enough maps to list, and a label that the concepts determine."""
    lengths = random.choice(["1..2", "0..2", "2"] if small else ["1..3", "0..2", "2"])
    tables = {
        "types": {"t": random.choice(["0..1", "0..2"]) if small else "0..2"},
        "concepts": {"a": "t", "d": f"t[{lengths}]"},
        "labels": {"y": "auto"},
        "define": DEFINE,
        "tables": {"price": PRICE},
        "priors": {},
        "given": {},
    }
    leaves = [*OF_ARRAYS, "price[a % 2]['low']"]
    if not small:
        tables["concepts"]["c"], tables["given"]["w"] = ["blue", "red"], [0.5, 2]
        leaves += OF_TABLES
    if random.random() < 0.5:
        tables["concepts"] = {"h": "bool", **tables["concepts"], "k": [1, 2, 4]}
        tables["priors"]["h"] = random.choice([0.5, 0.25, 0.25, "learn", {"learn": 0.3}])
        tables["priors"]["k"] = random.choice([[0.25, 0.75, 0], "uniform", [0.5, 0.25, 0.25]])
        leaves += ["h", "k", "(k if h else a)", "(k if h else total)"] * 2
    tables["rules"] = {"label": f"y == {number(random, 2 if small else 3, leaves)}"}
    if random.random() < 0.3:
        tables["rules"]["constraint"] = f"{number(random, 1, leaves)} + 0 != 1"
    if not small and random.random() < 0.3:
        tables["labels"]["z"] = "auto[0..3]"
        tables["rules"]["other"] = "z == sorted(d)[1:]"
    return tables


def task(seed, *, small=False):
    """A task that has models, and its `cases`. Python finds no model of one that is refused."""
    source = Random(seed)
    while True:
        tables = random_tables(source, small=small)
        found = cases(tables)
        try:
            knowledge = Knowledge(**tables)
        except TaskError:
            assert not found, tables
        if found:
            return knowledge, found


def _values(spec, types):
    if isinstance(spec, list):
        return [Fraction(str(v)) if isinstance(v, float) else v for v in spec]
    name, _, lengths = spec.removesuffix("]").partition("[")
    if name == "bool":
        return [False, True]
    values = range(int(types[name][-1]) + 1)
    if not lengths:
        return list(values)
    sizes = range(int(lengths[0]), int(lengths[-1]) + 1)
    return [list(own) for size in sizes for own in itertools.product(values, repeat=size)]


def cases(tables):
    """Each model, as values by name. Each label's rule is `NAME == ...`."""
    specs = tables["concepts"] | tables["given"]
    price = ([Fraction(str(cell)) for cell in row] for row in PRICE["cells"])
    names = brute.FUNCTIONS | {"Fraction": Fraction}
    names["price"] = Keyed((Keyed(row, PRICE["columns"]) for row in price), PRICE["rows"])
    for head, body in DEFINE.items():
        if "(" in head:
            exec(f"def {head}: return {python(body)}", names)
    rules = [text.partition(" == ") for text in tables["rules"].values()]
    labels = {y: compile(python(x), y, "eval") for y, _, x in rules if y in tables["labels"]}
    constraint = compile(python(tables["rules"].get("constraint", "True")), "rule", "eval")
    found = []
    for values in itertools.product(*(_values(spec, tables["types"]) for spec in specs.values())):
        case = dict(zip(specs, values, strict=True))
        names |= case | {"total": sum(case["d"])}
        with contextlib.suppress(ZeroDivisionError, IndexError):
            if eval(constraint, names):
                found.append(case | {name: eval(code, names) for name, code in labels.items()})
    return found


def row_of(knowledge, case):
    """A position for each slot, and 0 past the end of an array."""
    row = []
    for name, variable in knowledge.declared.variables.items():
        value = len(case[name[4:-1]]) if name.startswith("len(") else case[name]
        own = [variable.domain.position(v) for v in (value if variable.shape else [value])]
        row += own + [0] * (len(variable.slots) - len(own))
    return tuple(row)


def chances(knowledge, found, learnt):
    """By `(a, d)`: the exact probability of each label, with `learnt` for a learnt `h`."""
    stated = knowledge.tables.get("priors", {})
    h = Fraction(stated["h"]) if isinstance(stated.get("h"), float) else learnt
    k = [Fraction(1, 3)] * 3 if stated.get("k") == "uniform" else stated.get("k")
    result = defaultdict(lambda: defaultdict(Fraction))
    for case in found:
        weights = [h if case["h"] else 1 - h, k[[1, 2, 4].index(case["k"])]] if stated else []
        if weight := math.prod(map(Fraction, weights)):
            result[case["a"], tuple(case["d"])][case["y"]] += weight
    return dict(result)


def optima(support, chances_by_prior, extractor, size):
    """The maps that keep each label's probability, as tables over the units that `support` has."""

    def units(a, d):
        if extractor == "entangled":
            return [(a, d)]
        return [(0 if extractor == "declared" else i, value) for i, value in enumerate([a, *d])]

    def images(unit):
        if extractor != "entangled":
            return range(size)
        return [(v[0], v[1:]) for v in itertools.product(range(size), repeat=1 + len(unit[1]))]

    def kept(table, vector):
        parts = [table[unit] for unit in units(*vector)]
        image = parts[0] if extractor == "entangled" else (parts[0], tuple(parts[1:]))
        return all(own.get(image) == own[vector] for own in chances_by_prior)

    seen = sorted({unit for vector in support for unit in units(*vector)})
    if extractor == "entangled":  # each row is mapped by itself
        return math.prod(sum(kept({v: image}, v) for image in images(v)) for v in seen)
    tables = (dict(zip(seen, own, strict=True)) for own in itertools.product(*map(images, seen)))
    return sum(all(kept(table, vector) for vector in support) for table in tables)
