"""The benchmark's tasks as DeepProbLog programs, run by its exact engine with cached circuits."""

import io
import itertools
import sys
import time
import warnings

import torch
from peer_klay import sudoku_groups
from problog.logic import Constant, Term, list2term

DIGITS = "nn(net, [X], Y, [0,1,2,3,4,5,6,7,8,9]) :: value(X, Y).\n"
BITS = "nn(net, [X], Y, [0,1]) :: value(X, Y).\n"
FOLD = """
fold([], _, Total, Total).
fold([H|T], Base, Before, Total) :-
    value(H, V), Next is Base * Before + V, fold(T, Base, Next, Total).
"""
DIGIT_SUM = DIGITS + FOLD + "holds(Xs, Y) :- fold(Xs, 1, 0, Y)."
PARITY = f"""{BITS}
holds([], 0).
holds([H|T], Y) :- holds(T, Rest), value(H, V), Y is (Rest + V) mod 2.
"""


def _listed(prefix, count):
    return ", ".join(f"{prefix}{i}" for i in range(count))


def addition(digits):
    a, b = _listed("A", digits), _listed("B", digits)
    body = f"fold([{a}], 10, 0, A), fold([{b}], 10, 0, B), Y is A + B"
    return f"{DIGITS}{FOLD}holds([{a}, {b}], Y) :- {body}."


def _constraint(declaration, count, violations):
    head = f"([{_listed('X', count)}])"
    lines = [f"broken{head} :- {body}." for body in violations]
    return declaration + "\n".join(lines) + "\nholds(Xs, _) :- \\+ broken(Xs)."


def sudoku():
    pairs = {pair for group in sudoku_groups() for pair in itertools.combinations(group, 2)}
    violations = [f"value(X{i}, V), value(X{j}, V)" for i, j in sorted(pairs)]
    return _constraint("nn(net, [X], Y, [0,1,2,3]) :: value(X, Y).\n", 16, violations)


def cnf(variables, clauses):
    violations = [", ".join(f"value(X{abs(x) - 1}, {int(x < 0)})" for x in c) for c in clauses]
    return _constraint(BITS, variables, violations)


def run(program, logits, labels, pipe):
    """Send the seconds, the losses and the gradients of one pass, once all circuits are built."""
    warnings.simplefilter("ignore")  # this process is DeepProbLog's alone, and it is talkative
    sys.stdout = io.StringIO()
    from deepproblog.engines import ExactEngine
    from deepproblog.model import Model
    from deepproblog.network import Network
    from deepproblog.query import Query

    leaves = [torch.from_numpy(x).requires_grad_() for x in logits]
    rows, bits = len(leaves[0]), program.startswith(BITS)
    flat = torch.cat([x.reshape(rows, -1, 1 if bits else x.shape[-1]) for x in leaves], 1)
    flat = torch.cat([torch.zeros_like(flat), flat], 2) if bits else flat

    class Source:
        def __getitem__(self, key):
            return flat[int(key[0]), int(key[1])]

    model = Model(program, [Network(torch.nn.Softmax(-1), "net", batching=True)], load=False)
    model.set_engine(ExactEngine(model), cache=True)
    model.add_tensor_source("logits", Source())
    names = [Term(f"x{slot}") for slot in range(flat.shape[1])]
    queries = [
        Query(
            Term("holds", list2term(names), Constant(label)),
            {
                name: Term("tensor", Term("logits", Constant(row), Constant(slot)))
                for slot, name in enumerate(names)
            },
        )
        for row, label in enumerate(labels)
    ]
    for query in queries:
        model.solver.cache.get(query)
    start = time.perf_counter()
    losses = -torch.stack([next(iter(r.result.values())) for r in model.solve(queries)]).log()
    gradients = torch.autograd.grad(losses.mean(), leaves)
    seconds = time.perf_counter() - start
    pipe.send((seconds, losses.detach().numpy(), [gradient.numpy() for gradient in gradients]))
