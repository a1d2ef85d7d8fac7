"""The benchmark's tasks as KLay circuits, each encoded by hand and as favourably as we know how.

A value is a one-hot literal whose negation is propagated away. SDDs use a balanced vtree.
"""

import itertools
import operator
from functools import reduce

import klay
import torch
from klay.torch.circuit_modules import CircuitModule
from pysdd.sdd import SddManager, Vtree
from torch.nn import functional


def manager(variables):
    return SddManager.from_vtree(Vtree(var_count=variables, vtree_type="balanced"))


def either(parts):
    return reduce(operator.or_, parts)


def one_hot(sdd, slot, size=10):
    """For each value of a slot: that literal and no other."""
    literals = [sdd.literal(slot * size + v + 1) for v in range(size)]
    return [
        reduce(operator.and_, (x if w == v else ~x for w, x in enumerate(literals)))
        for v in range(size)
    ]


def circuit_of(roots, one_hot_variables=0):
    circuit = klay.Circuit()
    for root in roots:
        circuit.add_sdd(root, true_lits=[-v for v in range(1, one_hot_variables + 1)])
    return layers_of(circuit)


def layers_of(circuit):
    """They are taken once, since each `to_torch_module` would add another layer to the circuit."""
    circuit.remove_unused_nodes()
    return circuit._get_indices()


def sums(left, right):
    """From the SDD of each value of two numbers to that of each value of their sum."""
    found = {}
    for (i, x), (j, y) in itertools.product(enumerate(left), enumerate(right)):
        found[i + j] = found[i + j] | (x & y) if i + j in found else x & y
    return [found[total] for total in sorted(found)]


def loss_of(layers, semiring, inputs, root=None):
    """The loss of each row. `inputs` gives the literals' weights, and `root` picks an output."""
    module = CircuitModule(*layers, semiring=semiring)

    def loss(logits, labels):
        outputs = module(*inputs(logits, labels, semiring == "log"))
        picked = outputs.gather(1, root(labels)[:, None])[:, 0] if root else outputs[:, 0]
        return -(picked if semiring == "log" else picked.log())

    return loss


def categorical(logits, labels, log):
    flat = torch.cat([x.reshape(len(x), -1, x.shape[-1]) for x in logits.values()], 1)
    weights = (flat.log_softmax(-1) if log else flat.softmax(-1)).flatten(1)
    return weights, weights.detach()  # negative literals are not in the circuit


def boolean(logits, labels, log):
    flat = torch.column_stack(list(logits.values()))
    return tuple(map(functional.logsigmoid if log else torch.sigmoid, (flat, -flat)))


def interleaved(logits, labels, log):
    """The digits of a, b and y, place by place, and last the leading digit of y."""
    y = functional.one_hot(labels["y"], 10).to(logits["a"])
    a, b = (x.log_softmax(-1) if log else x.softmax(-1) for x in logits.values())
    y = y.log() if log else y
    weights = torch.cat([torch.stack([a, b, y[:, 1:]], 2).flip(1).flatten(1), y[:, 0]], 1)
    return weights, weights.detach()


def digit_sum(count):
    sdd = manager(10 * count)

    def total(slots):
        half = len(slots) // 2
        return sums(total(slots[:half]), total(slots[half:])) if half else one_hot(sdd, slots[0])

    return circuit_of(total(range(count)), 10 * count), categorical, operator.itemgetter("y")


def ripple_carry(digits):
    sdd = manager(30 * digits + 10)
    carries = [sdd.true(), sdd.false()]
    for place in range(digits):
        a, b, y = (one_hot(sdd, 3 * place + i) for i in range(3))
        totals = sums(a, b)
        carries = [
            either(
                carries[c]
                & either(s & y[(t + c) % 10] for t, s in enumerate(totals) if (t + c) // 10 == out)
                for c in range(2)
            )
            for out in range(2)
        ]
    top = one_hot(sdd, 3 * digits)
    root = (carries[0] & top[0]) | (carries[1] & top[1])
    return circuit_of([root], 30 * digits + 10), interleaved, None


def wired_adder(digits):
    """No compiler at all: a carry-lookahead adder, wired gate by gate."""
    circuit = klay.Circuit()

    def literals(slot):
        return [circuit.literal_node(10 * slot + v + 1) for v in range(10)]

    def dot(pairs):
        return circuit.or_node([circuit.and_node(list(pair)) for pair in pairs])

    def transfer(places):
        """For each carry in and carry out, the weight of these places."""
        if half := len(places) // 2:
            low, high = transfer(places[:half]), transfer(places[half:])
            return {(i, o): dot((low[i, c], high[c, o]) for c in range(2)) for i, o in low}
        a, b, y = (literals(3 * places[0] + i) for i in range(3))
        totals = [dot((a[i], b[t - i]) for i in range(10) if 0 <= t - i < 10) for t in range(19)]
        return {
            (c, out): dot(
                (s, y[(t + c) % 10]) for t, s in enumerate(totals) if (t + c) // 10 == out
            )
            for c, out in itertools.product(range(2), repeat=2)
        }

    whole, top = transfer(range(digits)), literals(3 * digits)
    circuit.set_root(dot((whole[0, out], top[out]) for out in range(2)))
    return layers_of(circuit), interleaved, None


def parity(bits):
    sdd = manager(bits)

    def odd(variables):
        if half := len(variables) // 2:
            left, right = odd(variables[:half]), odd(variables[half:])
            return (left & ~right) | (~left & right)
        return sdd.literal(variables[0])

    root = odd(range(1, bits + 1))
    return circuit_of([~root, root]), boolean, operator.itemgetter("y")


def sudoku_groups():
    rows = [[4 * r + c for c in range(4)] for r in range(4)]
    boxes = [[start + step for step in (0, 1, 4, 5)] for start in (0, 2, 8, 10)]
    return rows + [list(column) for column in zip(*rows, strict=True)] + boxes


def sudoku():
    """Only valid grids, as the benchmark's labels are all true."""
    sdd = manager(64)
    root = reduce(operator.and_, (either(one_hot(sdd, cell, 4)) for cell in range(16)))
    for group, value in itertools.product(sudoku_groups(), range(4)):
        root &= either(sdd.literal(4 * cell + value + 1) for cell in group)
    return circuit_of([root], 64), categorical, None


def cnf(variables, clauses):
    sdd = manager(variables)
    root = reduce(operator.and_, (either(map(sdd.literal, clause)) for clause in clauses))
    return circuit_of([root]), boolean, None
