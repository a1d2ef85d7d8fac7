"""Random programs, and damaged copies of them. `python random_programs.py N` checks N of each."""

import re
import sys
import tempfile
from pathlib import Path
from random import Random
from unittest import mock

from oracle import assert_same_as_problog, imported

from longway.errors import LongwayError
from longway.knowledge.formats.problog import limits

INPUTS = ["a", "b"]
_BASE = """:- use_module(library(lists)).
nn(reader, [X], Y, [0, 1, 2]) :: digit(X, Y).
nn(judge, [X]) :: bold(X).
item(0). item(1). item(2).
"""
_MARKS = (
    *("(", ")", "[", "]", "|", ",", ";", ".", ". ", ":-", "::", "\\+", "not", "!", "->", "'", '"'),
    *("<", "%", "/*", "“", "\t", "\n", "\x01", "0x", "is", "=.."),
)
_TERMS = (
    *(
        "_",
        "X",
        "Y",
        "a",
        "[]",
        "[a|X]",
        "[[0], [1]]",
        "f(X)",
        "f()",
        "(a, b)",
        "(a :- b)",
        "avg<X>",
    ),
    *("0", "-1", "1.0", "1.5", "1e999", "1e-30", "10**10**10", "1/0", "inf", "nan", "(0.5 :: a)"),
    *(
        "t",
        "t(_)",
        "t(_, X)",
        "nn",
        "query",
        "evidence",
        "choice",
        "library",
        "use_module",
        "\\+ a",
    ),
    *("call", "findall", "all", "length", "between", "functor", "clause", "write", "consult"),
    *("'é'", "''", "'a b'", "'a\nb'", '"s"', "class", "task", "none", "bool", "sum", "y", "p", "q"),
)


def _chances(random, count):
    weights = [random.randint(1, 5) for _ in range(count)]
    total = sum(weights) + random.choice([0, 0, 3]) + (count == 1)
    form = random.choice(["{}/{}", "{}/{}", "t({}/{})"])
    return [form.format(weight, total) for weight in weights]


def _generator(random, known):
    """A goal that gives X a value from 0 to 2."""
    return random.choice(
        [
            f"{random.choice(known)}(X)",
            f"{random.choice(known)}(X)",
            f"digit({random.choice(INPUTS)}, X)",
            f"{random.choice(known)}(W), X is (W + 1) mod 3",
            f"member(X, {random.sample(range(3), 2)})",
        ]
    )


def _condition(random, lower):
    atom = f"{random.choice(lower)}({random.choice('X012')})"
    return random.choice(
        [
            atom,
            f"\\+ {atom}",
            f"\\+ {random.choice(lower)}(_)",
            f"bold({random.choice(INPUTS)})",
            f"\\+ digit({random.choice(INPUTS)}, X)",
            f"({atom} ; X > 1)",
            f"findall(Z, {random.choice(lower)}(Z), Found), length(Found, Count), Count >= X",
        ]
    )


def program(random):
    """Strata of one predicate each, which may call itself, and negates only those before it."""
    lines, lower = [], ["item"]
    for name in ("p", "q", "r", "s")[: random.randint(2, 4)]:
        for index in range(random.randint(1, 2)):
            goals = [_generator(random, [*lower, name] if index else lower)]
            goals += [_condition(random, lower) for _ in range(random.randint(0, 2))]
            body = ", ".join(goals)
            values = random.sample(range(3), random.randint(1, 3))
            pairs = zip(_chances(random, len(values)), values, strict=True)
            heads = "; ".join(f"{chance} :: {name}({value})" for chance, value in pairs)
            single = f"{_chances(random, 1)[0]} :: {name}(X)"
            forms = [heads, f"{heads} :- {body}", f"{single} :- {body}", f"{name}(X) :- {body}"]
            lines.append(f"{random.choice(forms)}.")
        lower.append(name)
    for name in random.sample(lower[1:], random.randint(1, 2)):
        lines.append(f"query({name}({random.choice('YY012')})).")
    return _BASE + "\n".join(lines) + "\n"


def check_against_problog(seed, folder):
    """Whether the program made a task. Every third is written as decision diagrams."""
    random = Random(seed)
    (path := folder / "random.pl").write_text(program(random))
    sizes = {"READABLE_INPUTS": 0, "DEPTH": 2} if seed % 3 == 0 else {"DEPTH": limits.DEPTH}
    try:
        with mock.patch.multiple(limits, **sizes):
            assert_same_as_problog(path, random, INPUTS)
    except LongwayError as error:
        assert re.search("has no answer|have no concept|too many proofs|cycle detected", str(error))
        return False
    return True


def damaged(text, random):
    """Mostly with a term in the place of a word, which gets past the parser."""
    tokens = re.findall(r"\w+|::|:-|\\\+|\s+|.", text)
    words = [at for at, token in enumerate(tokens) if token.isalnum()]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        kind, at = random.random(), random.choice(words)
        if kind < 0.25:
            at, new = random.randrange(len(tokens)), random.choice(_MARKS)
            tokens[at] = random.choice(["", new, new + tokens[at]])
        elif kind < 0.45:
            old, new = tokens[at], random.choice(_TERMS)
            tokens = [new if token == old else token for token in tokens]
        else:
            tokens[at] = random.choice(_TERMS)
    return "".join(tokens)


def check_damaged(seed, folder):
    """A task that loads, or one short line that names the file. Gives that line."""
    random = Random(seed)
    text, queries = program(random), []
    if seed % 4 == 0:
        queries = [damaged(random.choice(["p(Y)", "q(_), \\+ p(1)", "digit(a, Y)"]), random)]
    else:
        text = damaged(text, random)
    (path := folder / "damaged.pl").write_text(text, encoding="utf-8")
    try:
        with mock.patch.object(limits, "STEPS", 20_000):
            imported(path, queries)
    except LongwayError as error:
        message = str(error).removeprefix(str(path))
        assert re.match(r', line \d+: |, query ".*": |: no query dep|: there is no query', message)
        assert message.isprintable()
        assert len(message) < 500
        return message
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for check in (check_against_problog, check_damaged):
            for number in range(int(sys.argv[1])):
                try:
                    check(number, Path(scratch))
                except BaseException:
                    print(f"{check.__name__} fails for seed {number}")
                    raise
