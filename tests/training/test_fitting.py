"""What saves time in training and teaching."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import tasks
import torch
from tasks import BIASED, QUICK
from torch import nn

import longway as lw
from longway.nn import Step
from longway.training.fitting.adam import Adam
from longway.training.fitting.guidance.focus import Focus
from longway.training.fitting.guidance.terms import Guidance
from longway.training.fitting.preparing import prepare

TASK = tasks.adding()
RIGHT, SHORTCUT, MERGED = [0, 1, 2, 3], [2, 3, 0, 1], [0, 0, 2, 3]
LINEAR = {**QUICK, "encoders": tasks.linear, "support": BIASED, "augment": False}


def annotated():
    return tasks.biased_examples().keep_one_each(["digit=0"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_adam_takes_the_steps_of_torchs_and_goes_on_from_its_state(dtype):
    generator = torch.Generator().manual_seed(0)
    first = nn.ModuleList([lw.nn.SmallCNN((1, 8, 8), 3), nn.Linear(3, 2), nn.Linear(1, 1)])
    nets = first.to(dtype), copy.deepcopy(first)

    def groups(net):
        return [
            {"params": [*net[2].parameters(), *net[0].parameters()]},
            {"params": [*net[1].parameters()], "lr": 0.1},
        ]

    theirs, ours = torch.optim.Adam(groups(nets[0]), 0.01, fused=True), Adam(groups(nets[1]), 0.01)
    for number in range(6):
        images = torch.rand(4, 1, 8, 8, generator=generator, dtype=dtype)
        if number == 3:
            ours = Adam(groups(nets[1]), 0.01)
            ours.load_state_dict(theirs.state_dict())
        for net, optimizer in zip(nets, (theirs, ours), strict=True):
            optimizer.zero_grad()
            net[1](net[0](images)).square().sum().backward()
            optimizer.step()
    states = [optimizer.state_dict()["state"] for optimizer in (theirs, ours)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    torch.testing.assert_close(*(net.state_dict() for net in nets), rtol=0, atol=0)


@pytest.mark.slow
def test_a_command_trains_without_torchs_compiler(tmp_path):
    tasks.on_numbers().save(tmp_path / "task.toml")
    tasks.write_numbers(tmp_path / "data.csv", BIASED, 16)
    code = (
        "import atexit, sys; from longway.cli import main\n"
        "atexit.register(lambda: print('torch._dynamo' in sys.modules)); main()"
    )
    flags = ["train", "task.toml", "--data", "data.csv", "--out", "run", "--epochs", "1"]
    done = subprocess.run(
        [sys.executable, "-c", code, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, "False")


class Reader(nn.Module):
    """Reads the class of a pattern as `names` has it, but for one image that it knows by heart."""

    def __init__(self, names, *, memorised=None, sureness=20):
        super().__init__()
        pool = tasks.patterns()
        self.means = torch.stack([(pool.images[pool.classes == c] / 255).mean(0) for c in range(4)])
        self.names, self.memorised, self.sureness = torch.tensor(names), memorised, sureness

    def forward(self, images):
        values = self.names[torch.cdist(images.flatten(1), self.means.flatten(1)).argmin(1)]
        for image, value in self.memorised or ():
            values[(images == image).flatten(1).all(1)] = value
        return self.sureness * torch.eye(4)[values]


def examined(examples, names, *, memorise=False, support=BIASED, **reading):
    train, settings = examples.split("train"), lw.training.Settings()
    if memorise:
        row = int(np.argwhere(train.values[:, :2] >= 0)[0, 0])
        a, b, y = train.values[row]
        pair = (a, y - a) if a >= 0 else (y - b, b)
        images = (train[row][side] / 255 for side in ("left", "right"))
        reading["memorised"] = list(zip(images, map(int, pair), strict=True))
    task = examples.knowledge
    model = lw.nn.Model(lw.nn.Perception(task, Reader(names, **reading)), lw.nn.DeepProbLog(task))
    return Guidance(model, prepare(train, settings, support), settings).examine(may_conclude=True)[
        0
    ]


def test_only_a_trial_with_the_right_concepts_is_conclusive():
    assert examined(annotated(), RIGHT).conclusive
    assert not examined(annotated(), RIGHT, sureness=2).conclusive
    assert not examined(annotated(), SHORTCUT).conclusive
    assert not examined(annotated(), MERGED).conclusive
    assert not examined(annotated().keep_annotations(rate=0), RIGHT).conclusive


def test_a_memorised_annotation_is_not_conclusive():
    examples = tasks.patterns(each=600).examples(TASK, BIASED, train=40).keep_one_each(["digit=0"])
    trial = examined(examples, SHORTCUT, memorise=True)
    assert (trial.annotations, trial.conclusive) == (1, False)
    assert trial.label_loss < 0.05


def test_nor_is_one_with_too_few_look_alikes_to_tell():
    examples = tasks.patterns(each=12).examples(TASK, BIASED, train=24).keep_one_each(["digit=0"])
    trial = examined(examples, RIGHT)
    assert (trial.agreement, trial.conclusive) == (1, False)


def test_nor_is_a_merge_that_the_labels_allow():
    task, pairs = tasks.adding(rule="y == a // 2 + b // 2", most=2), list(np.ndindex(4, 4))
    examples = tasks.patterns().examples(task, pairs, train=12).keep_one_each(["digit=0"])
    merged, right = (examined(examples, names, support=None) for names in (MERGED, RIGHT))
    assert merged.label_loss < 0.01 and merged.agreement == 1
    assert (merged.conclusive, right.conclusive) == (False, True)


def test_the_focus_draws_every_row_and_then_favours_the_hard_ones():
    rows, random = 200, np.random.default_rng(0)
    losses = torch.zeros(rows)
    losses[:20], losses[0] = 0.5, torch.inf
    focus = Focus(rows, lambda _, batch: losses[batch["row"]])
    counts = []
    for _ in range(30):
        batches = focus.draw(7, random, "cpu")
        for batch in batches:
            step = Step(None, {"row": torch.from_numpy(batch)})
            step.concepts = {}
            assert focus.terms(step) == {}
        focus.end_epoch()
        counts.append(np.bincount(np.concatenate(batches), minlength=rows))
    assert (counts[0] == 1).all()
    capped = losses.clamp(max=1).numpy()
    due = (1 + capped / capped.mean()) / 2
    assert (np.abs(counts[1:] - due) < 1).all()
    assert np.mean(counts[1:], axis=0) == pytest.approx(due, abs=0.3)


@pytest.mark.slow
def test_focused_epochs_resume_to_the_same_weights(tmp_path):
    def stop(name, done, total):
        if (name, done) == ("training", 15):
            raise KeyboardInterrupt

    whole = lw.train(TASK, annotated(), **LINEAR)
    assert min(whole.record.trials, key=lambda trial: trial.score).conclusive
    with pytest.raises(KeyboardInterrupt):
        lw.train(TASK, annotated(), out=tmp_path / "run", progress=stop, **LINEAR)
    resumed = lw.train(TASK, annotated(), out=tmp_path / "run", **LINEAR)
    torch.testing.assert_close(whole.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "steps"),
    [({}, 504), ({"balanced": True}, 804), ({"terms": {"own": lambda s: torch.zeros(())}}, 804)],
)
@pytest.mark.slow
def test_the_default_number_of_steps(options, steps):
    totals = []

    def stop(name, done, total):
        if name == "training":
            totals.append(total)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lw.train(TASK, annotated(), progress=stop, **LINEAR | options | {"epochs": None})
    assert totals == [steps]


@pytest.mark.slow
def test_a_teacher_can_take_the_rows_that_were_read_already(tmp_path):
    table, stages = tmp_path / "data.csv", []
    lw.data.save_table(tasks.biased_examples().keep_annotations(rate=0), table)
    run = lw.train(TASK, table, encoders=tasks.linear, **QUICK)
    examples, expected = run.read(table), lw.teaching.Teacher(run, table).ask()
    run.progress = lambda stage, *_: stages.append(stage)
    assert lw.teaching.Teacher(run, table, examples=examples).ask() == expected != []
    assert "reading inputs" not in stages
