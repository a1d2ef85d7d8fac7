"""Slow and obvious answers, and generated tasks to put to them. Python itself runs the rules."""

import ast
import contextlib
import itertools
import math
from random import Random

from longway import Knowledge
from longway.errors import TaskError


def _spread(arguments):
    return list(arguments[0]) if len(arguments) == 1 else list(arguments)


def _extreme(pick):
    def function(*arguments):
        if not (values := _spread(arguments)):
            raise IndexError
        return pick(values)

    return function


FUNCTIONS = {
    "iff": lambda a, b: bool(a) == bool(b),
    "xor": lambda *a: sum(map(bool, _spread(a))) % 2,
    "all_different": lambda *a: len(set(values := _spread(a))) == len(values),
    "number": lambda ds: sum(d * 10**i for i, d in enumerate(reversed(list(ds)))),
    "min": _extreme(min),
    "max": _extreme(max),
}


class _Booleans(ast.NodeTransformer):
    """`and` and `or` give booleans, and `implies` short-circuits."""

    def visit_BoolOp(self, node):
        return ast.parse(f"bool({ast.unparse(self.generic_visit(node))})", mode="eval").body

    def visit_Call(self, node):
        self.generic_visit(node)
        if node.func.id != "implies":
            return node
        premise, conclusion = map(ast.unparse, node.args)
        return ast.parse(f"bool(not ({premise}) or ({conclusion}))", mode="eval").body


def models(knowledge):
    """Every satisfying assignment, as positions by slot."""
    texts = (
        ast.unparse(_Booleans().visit(ast.parse(rule.strip()))) for rule in knowledge.rules.values()
    )
    rules = [compile(text, "rule", "eval") for text in texts]
    found = []
    for row in itertools.product(*(range(len(slot.domain)) for slot in knowledge.slots)):
        names = dict(FUNCTIONS)
        for name, variable in knowledge.declared.variables.items():
            values = [variable.domain.values[row[slot]] for slot in variable.slots]
            names[name] = values if variable.shape else values[0]
        try:
            if all(eval(rule, names) for rule in rules):
                found.append(row)
        except (ZeroDivisionError, IndexError):
            pass
    return found


def number(random, depth):
    if depth <= 0:
        return random.choice(["a", "b", "p", "d[0]", "d[-1]", "y", str(random.randint(-2, 4))])
    x, z, test = number(random, depth - 1), number(random, depth - 2), condition(random, depth - 2)
    return random.choice(
        [
            *(f"({x} {operator} {z})" for operator in ("+", "-", "*", "//", "%", "&", "|", "^")),
            *(f"({x} {operator} {random.choice([2, 3, -3, 10])})" for operator in ("*", "//", "%")),
            *(f"abs({x})", f"min({x}, {z})", f"max([{x}, {z}, 1])", f"(-{x})", f"({x}) ** 2"),
            *(f"({x} if {test} else {z})", f"d[{x}]", f"[{x}, 3, {z}][a]", "number(d)", test),
            f"sum({x} + v for v in d if v > {z})",
            f"max(v - {z} for v in d[::-1] if {test})",
            f"len([v for v in (a, b, {x}) if v != {z}])",
            f"number(v for v in [a, 1, d[1]] if v <= {x})",
            "sum(i * v for i in range(b, a) for v in d)",
            "[[1, 2], [0, b], [a, 1]][a][p]",
        ]
    )


def condition(random, depth):
    if depth <= 0:
        return random.choice(
            ["p", "(not p)", "(c == 'red')", "(c != 'blue')", "(a < b)", "(a + 0 == y)"]
        )
    x, z = number(random, depth - 1), number(random, depth - 1)
    s, t = condition(random, depth - 1), condition(random, depth - 2)
    return random.choice(
        [
            *(f"({x} + 0 {operator} {z} + 0)" for operator in ("==", "!=", "<", "<=", ">", ">=")),
            *(f"({s} {operator} {t})" for operator in ("and", "or", "&", "|", "^")),
            *(f"implies({s}, {t})", f"iff({s}, {t})", f"xor({s}, {t}, p)", f"(not {s})"),
            *(f"(0 <= {x} < {z})", f"({x} + 0 in [{z}, 1, a])", f"all_different(a, {x}, {z})"),
            f"all(v // b <= {x} for v in d if {t})",
            f"any(2 // v == {x} for v in (a, b))",
            f"(('red' if {s} else c) in ('red', 'green'))",
            f"((a, {x}) != (b, {z}))",
        ]
    )


def random_task(random):
    """Rules over most of the language. They may be unsatisfiable, or leave the label free."""
    rules = {"first": condition(random, 3)}
    if random.random() < 0.6:
        rules["second"] = f"y == {number(random, 2)} + 0"
    return Knowledge(
        concepts={"a": "0..2", "b": [-1, 0, 2], "c": ["red", "green", "blue"], "d": "0..1[2]"},
        given={"p": "bool"},
        labels={"y": "-1..2"},
        rules=rules,
    )


def any_task(seed):
    source = Random(seed)
    while True:
        with contextlib.suppress(TaskError):
            return random_task(source)


def clauses(random):
    """Few and short, so that they fall apart. The last two variables are labels."""
    names = [*(f"c[{i}]" for i in range(7)), "y[0]", "y[1]"]
    literals = (random.sample(names, random.choice([1, 2, 2, 3, 3, 3])) for _ in range(8))
    rules = {
        str(number): " or ".join(random.choice(["", "not "]) + name for name in clause)
        for number, clause in enumerate(literals)
    }
    return Knowledge(concepts={"c": "bool[7]"}, labels={"y": "bool[2]"}, rules=rules)


class Maps:
    """The audit's definitions, word for word, over every map."""

    def __init__(self, knowledge, pairs, extractor):
        """`pairs` are rows of positions, where a label may be None: unknown."""
        self.knowledge, self.pairs, self.models = knowledge, pairs, set(models(knowledge))
        self.width = width = len(knowledge.concept_slots)
        observed = width + len(knowledge.given_slots)
        self.rows = sorted({pair[:observed] for pair in pairs})
        self.inputs = [(slot, (slot,)) for slot in range(width)]
        if extractor == "declared":
            self.inputs = [(e.name, item.slots) for e in knowledge.encoders for item in e.inputs]
        if extractor == "entangled":
            self.inputs = [("all", tuple(range(observed)))]
        self.orders = [tuple(range(width))]
        if extractor == "permuted":
            domains = [slot.domain for slot in knowledge.slots[:width]]
            orders = itertools.permutations(range(width))
            self.orders = [order for order in orders if [domains[i] for i in order] == domains]
        self.images = {
            (name, tuple(row[s] for s in slots)): list(
                itertools.product(
                    *(range(len(knowledge.slots[s].domain)) for s in slots if s < width)
                )
            )
            for row in self.rows
            for name, slots in self.inputs
        }

    @property
    def size(self):
        return len(self.orders) * math.prod(map(len, self.images.values()))

    def apply(self, table, order, row):
        mapped = list(row)
        for name, slots in self.inputs:
            for slot, position in zip(
                slots, table[name, tuple(row[s] for s in slots)], strict=False
            ):
                mapped[slot] = position
        return (*(mapped[source] for source in order), *row[self.width :])

    def admits(self, row):
        if None not in row:
            return row in self.models
        return any(
            all(p in (None, q) for p, q in zip(row, model, strict=True)) for model in self.models
        )

    def optima(self, annotated=lambda row, slot: False, reconstruction=False):
        """Each optimum, as its table and its image of every row."""
        for order, choice in itertools.product(
            self.orders, itertools.product(*self.images.values())
        ):
            table = dict(zip(self.images, choice, strict=True))
            if all(self.admits(self.apply(table, order, pair)) for pair in self.pairs):
                images = {row: self.apply(table, order, row) for row in self.rows}
                cells = itertools.product(self.rows, range(self.width))
                faithful = all(images[row][s] == row[s] for row, s in cells if annotated(row, s))
                if faithful and (not reconstruction or len(set(images.values())) == len(images)):
                    yield table, images


def small_task(random):
    """A task with few enough maps to list."""
    shape = random.choice(["digits", "bits", "objects", "camera"])
    tables = {"labels": {"y": "0..2"}, "types": {"t": "0..2", "bit": "bool", "u": "0..1"}}
    if shape == "digits":
        tables["concepts"], names = {"a": "t", "b": "t"}, ["a", "b"]
    elif shape == "objects":
        tables["concepts"] = {"a": "bit", "e": "u", "b": "bit", "f": "u"}
        tables["inputs"], names = {"left": ["a", "e"], "right": ["b", "f"]}, ["a", "b", "e", "f"]
    else:
        kind = random.choice(["bit", "bool"])
        tables["concepts"], names = {"a": kind, "b": kind, "e": "bool"}, ["a", "b", "e"]
        if shape == "camera":
            tables["inputs"] = random.choice([{"camera": names}, {"one": ["a", "e"], "two": ["b"]}])
    if random.random() < 0.25:
        tables["given"], names = {"g": "bool"}, [*names, "g"]

    def term():
        x, z, w = (random.choice(names) for _ in range(3))
        forms = [f"{x} + {z}", f"{x} * {z}", f"abs({x} - {z})", f"({x} == {z})", f"({x} > {z})"]
        return random.choice([*forms, f"max({x}, {z}) + {w}", " + ".join(names)])

    rules = {
        "label": random.choice([f"y == ({term()}) % 3", f"y == ({term()}) % 2", f"y >= {term()}"])
    }
    if random.random() < 0.3:
        rules["constraint"] = f"{term()} + 0 != 2"
    if random.random() < 0.3:
        tables["labels"]["z"], rules["other"] = "bool", f"z == ({term()} > 0)"
    return Knowledge(**tables, rules=rules)
