"""The example tasks mean what their comments say. Each is stated again here, in plain Python."""

from collections import Counter
from random import Random

import pytest
import tasks
import torch
from torch.nn import functional

import longway as lw

ROWS = 200
ANIMALS = {
    "cat": (False, False, 4, "fur"),
    "otter": (False, True, 4, "fur"),
    "bat": (True, False, 2, "fur"),
    "sparrow": (True, False, 2, "feathers"),
    "duck": (True, True, 2, "feathers"),
    "trout": (False, True, 0, "scales"),
    "lizard": (False, False, 4, "scales"),
}


def hand(cards):
    ((commonest, copies),) = Counter(cards).most_common(1)
    if set(cards) in ({11, 12, 13}, {12, 13, 14}):
        return 4, max(cards)
    return copies, commonest if copies > 1 else max(cards)


def poker(mine, theirs, house):
    first, second = hand([*mine, house]), hand([*theirs, house])
    return {"outcome": "draw" if first == second else "win" if first > second else "loss"}


def exceptions(a, b, broken, random):
    return {"y": random if broken else a + b}


def sorting(d):
    return {"place": sorted(range(4), key=d.__getitem__)}


def kand_logic(**attributes):
    patterns = [{len(set(figure)) for figure in figures} for figures in attributes.values()]
    return {"y": any(len(own) == 1 for own in patterns)}


def mnmath(d):
    return {"first": 2 * d[0] + d[1], "second": d[2] * d[3] - d[0]}


def is_set(**attributes):
    return {"is_set": all(len(set(cards)) != 2 for cards in attributes.values())}


def animals(**attributes):
    names = [name for name, own in ANIMALS.items() if own == tuple(attributes.values())]
    return {"animal": names[0]} if names else None


def drawn(variable, random):
    positions = random.choices(range(len(variable.domain)), k=ROWS * len(variable.slots))
    return torch.tensor(positions).reshape(ROWS, *variable.shape)


@pytest.mark.parametrize(
    ("name", "labels_of"),
    [
        ("poker", poker),
        ("exceptions", exceptions),
        ("sorting", sorting),
        ("kand-logic", kand_logic),
        ("mnmath", mnmath),
        ("set", is_set),
        ("animals/task", animals),
    ],
)
def test_the_labels_are_those_of_plain_python(name, labels_of):
    # Without priors and inputs, every concept takes logits.
    task = lw.Knowledge.load(tasks.EXAMPLES / f"{name}.toml").revised(priors=None, inputs=None)
    random, logits, values = Random(0), {}, {}
    for concept, variable in task.concepts.items():
        positions, domain = drawn(variable, random), variable.domain
        certain = 50.0 * functional.one_hot(positions, len(domain))
        logits[concept] = certain.diff().squeeze(-1) if domain.kind == "bool" else certain
        codes = torch.tensor(domain.values)[positions] if domain.is_numeric else positions
        values[concept] = task.decode(concept, codes)
    result = lw.nn.Reasoner(task, kernel=False)(logits)
    best = result.best()
    found = {label: task.decode(label, best[label]) for label in task.labels}
    valid, seen = result.log_satisfied() > -1, set()
    for row in range(ROWS):
        expected = labels_of(**{concept: own[row] for concept, own in values.items()})
        labels = {label: own[row] for label, own in found.items()}
        assert (labels if valid[row] else None) == expected
        seen.add(str(expected))
    assert len(seen) > 1


def test_sudoku_needs_its_rows_columns_and_boxes():
    task = lw.Knowledge.load(tasks.EXAMPLES / "sudoku.toml")
    rows, columns = torch.arange(9)[:, None], torch.arange(9)
    solved = (3 * rows + rows // 3 + columns) % 9
    bad_columns = solved.clone()
    bad_columns[0, :2] = solved[0, :2].flip(0)
    grids = {
        "rows": bad_columns.T,
        "columns": bad_columns,
        "boxes": (rows + columns) % 9,
    }
    assert task.broken(dict(enumerate(solved.flatten().tolist()))) == []
    for rule, grid in grids.items():
        assert task.broken(dict(enumerate(grid.flatten().tolist()))) == [rule]
