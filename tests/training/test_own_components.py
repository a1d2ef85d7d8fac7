"""The user's own settings object, predictor, strategy, optimiser, terms, callback and loop."""

import copy
import inspect
import pydoc
from functools import partial

import pytest
import tasks
import torch
from release import stop_at
from tasks import BIASED, QUICK
from torch import nn
from torch.utils.data import DataLoader

import longway as lw
from longway.errors import DataError, LongwayError
from longway.training import Guide, Settings, StreamSettings, options, train_stream
from longway.training.fitting.guidance import examining

TASK = tasks.adding()
BRIEF = {"epochs": 2, "batch_size": 32}


def bare():
    return tasks.biased_examples().keep_annotations(rate=0)


def annotated():
    return tasks.biased_examples().keep_one_each(["digit=0"])


def two_tasks():
    return {"first": annotated(), "second": tasks.biased_examples(1).keep_annotations(rate=0)}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 4))


def assert_same_weights(one, other):
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


class Doubled(lw.nn.DeepProbLog):
    def losses(self, logits, labels, mask):
        return 2 * super().losses(logits, labels, mask)


class Pull(nn.Module):
    """A term with a parameter, which it pulls towards 1."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, step):
        return (self.value - 1) ** 2 + 0.01 * self.value * step.concepts["a"].square().mean()


@pytest.mark.parametrize(
    ("function", "kind", "typed"),
    [(lw.train, Settings, options.Options), (train_stream, StreamSettings, options.StreamOptions)],
)
def test_help_and_type_checkers_see_every_option(function, kind, typed):
    assert {*typed.__annotations__, "strategy"} == {*kind.model_fields, "strategy"}
    assert inspect.signature(function).parameters["batch_size"].default == 64
    assert "batch_size: Rows per step." in pydoc.plain(pydoc.render_doc(function))


def test_a_settings_object_equals_keywords_and_a_keyword_wins():
    settings = Settings(seed=3, epochs=9, entropy=1)
    run = lw.train(TASK, bare(), settings=settings, epochs=1)
    assert_same_weights(run, lw.train(TASK, bare(), seed=3, epochs=1, entropy=1))
    stream = train_stream(TASK, {1: bare()}, settings=StreamSettings(strategy="er", epochs=1))
    assert (stream.settings.strategy, stream.record.stream.tasks) == ("er", ["1"])


def test_your_own_predictor_is_used_stored_and_asked_for_again(tmp_path):
    own, default = [], []
    run = lw.train(TASK, bare(), predictor=Doubled, callback=own.append, out=tmp_path, **BRIEF)
    lw.train(TASK, bare(), callback=default.append, **BRIEF)
    assert own[0].values["label"] == pytest.approx(2 * default[0].values["label"])
    with pytest.raises(DataError, match=r"predictor=.*Doubled"):
        lw.Run.load(tmp_path)
    assert_same_weights(run, lw.Run.load(tmp_path, predictor=Doubled(TASK)))
    assert "Method Doubled" in lw.report.write_report(tmp_path).read_text()


def test_your_own_optimiser_keeps_the_rate_of_each_group():
    net, steps = network(), []
    first = copy.deepcopy(net)
    groups = [{"params": net[3].parameters()}, {"params": net[1].parameters(), "lr": 0}]
    optimizer = torch.optim.SGD(groups, lr=0.3, momentum=0.9)
    run = lw.train(
        TASK, annotated(), encoders=net, optimizer=optimizer, callback=steps.append, **QUICK
    )
    assert torch.equal(net[1].weight, first[1].weight)
    assert max(step.values.get("learning_rate", 0) for step in steps) == pytest.approx(0.3)
    assert [group["lr"] for group in optimizer.param_groups] == [0.3, 0]
    assert "learning_rate had no effect" in run.warnings[0]


@pytest.mark.parametrize("stop", [("guided trial 2", 5), ("training", 9)])
@pytest.mark.slow
def test_your_own_components_resume_exactly(tmp_path, stop, monkeypatch):
    monkeypatch.setattr(examining, "_EXPLAINED", -1)  # so that there is more than one trial

    def run(**more):
        pull = Pull()
        own = {
            "optimizer": partial(torch.optim.SGD, lr=0.05, momentum=0.9),
            "terms": {"pull": pull},
        }
        return lw.train(TASK, annotated(), encoders=network(), **own, **QUICK, **more), pull

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, progress=stop_at(*stop))
    with pytest.raises(DataError, match="your own optimizer SGD"):
        lw.train(TASK, annotated(), encoders=network(), out=tmp_path, **QUICK)
    (resumed, pull), (whole, same) = run(out=tmp_path), run()
    assert_same_weights(resumed, whole)
    assert pull.value == same.value > 0.5


@pytest.mark.slow
def test_a_guided_stream_tells_the_callback_each_term():
    steps, strategy = [], lw.continual.COOL(memory=20)
    terms = {"mine": lambda step: step.concepts.marginals()["a"][:, 0].mean() / 100}
    train_stream(
        TASK,
        two_tasks(),
        strategy=strategy,
        terms=terms,
        entropy=0.1,
        callback=steps.append,
        **QUICK,
    )
    last = {(step.task, step.stage): step for step in steps}
    training = last["second", "training"]
    names = {"label", "concept", "drift", "replay", "entropy", "mine", "annotations"}
    assert training.values.keys() == {*names, "loss", "learning_rate"}
    assert training.values["loss"] == pytest.approx(sum(training.values[n] for n in names))
    assert steps[0].values.keys() == {"annotations", "frequencies", "loss", "learning_rate"}
    assert training.step == last["second", "validation"].step == 24
    assert last["second", "validation"].values["concept_accuracy"] > 0.95
    assert len(strategy.memory) == 20
    with pytest.raises(LongwayError, match="used already"):
        train_stream(TASK, two_tasks(), strategy=strategy)


def test_your_own_strategy_equals_the_named_one_and_goes_on_from_a_folder(tmp_path):
    def own():
        return {"strategy": lw.continual.ER(30, smoothing=0.01), "out": tmp_path, **BRIEF}

    stream = {"first": bare(), "second": tasks.biased_examples(1).keep_annotations(rate=0)}
    train_stream(TASK, {"first": stream["first"]}, **own())
    with pytest.raises(DataError, match="your own strategy ER"):
        train_stream(TASK, stream, out=tmp_path)
    named = train_stream(TASK, stream, strategy="er", memory=30, **BRIEF)
    assert_same_weights(train_stream(TASK, stream, **own()), named)


def test_a_strategy_that_overrides_loss_is_obeyed():
    class Constant(lw.continual.Naive):
        def loss(self, model, batch, *, forward=None):
            return 0 * super().loss(model, batch, forward=forward) + 7

    run = lw.train(TASK, bare(), strategy=Constant(), **BRIEF)
    assert [epoch["loss"] for epoch in run.record.history] == [7, 7]
    strategy = Constant()
    strategy.begin_task(run.model)
    assert Guide(run.model, bare()).loss(next(bare().batches()), [strategy]) == 7


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"settings": {"epochs": 1}}, "must be a Settings"),
        ({"strategy": "cool"}, "Only train_stream"),
        ({"optimizer": "sgd"}, "optimizer cannot be a str"),
        ({"encoders": [network]}, "encoders cannot be a list"),
        ({"callback": [print]}, "must each be one function"),
        ({"init": nn.Identity()}, "init must be a Run"),
        ({"optimizer": lambda _: torch.optim.SGD(network().parameters())}, "has none of"),
        ({"optimizer": lambda parameters: None}, "must return a torch Optimizer"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "optimizer lacks"),
        ({"predictor": lambda knowledge: nn.Identity()}, "must be a longway.nn.Predictor"),
        ({"predictor": Doubled(tasks.adding(rule="y == a * b", most=9))}, "other rules"),
        ({"terms": [len]}, "terms must be"),
        ({"terms": {"label": lambda step: torch.zeros(())}}, "two loss terms are called 'label'"),
        ({"terms": {"mine": lambda step: step.concepts["a"]}}, "'mine' must be a scalar"),
    ],
)
def test_bad_components(own, cause):
    with pytest.raises(LongwayError, match=cause):
        lw.train(TASK, bare(), **own)


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda shape, outputs: net])
@pytest.mark.slow
def test_restarts_of_your_own_network_differ_and_keep_its_features(wrap):
    net, starts = network(), []
    net[1].bias.requires_grad_(False)
    first = copy.deepcopy(net.state_dict())

    seen = []

    def note_start(module, inputs):
        if module.training and (not seen or seen[-1].step == 80):  # the warm-up and the trial
            starts.append(copy.deepcopy(net.state_dict()))

    net.register_forward_pre_hook(note_start)
    lw.train(TASK, annotated(), encoders=wrap(net), callback=seen.append, **QUICK)
    torch.testing.assert_close(starts[0], first)
    assert len({start["3.weight"].sum().item() for start in starts[:3]}) == 3
    assert all(torch.equal(start["1.weight"], first["1.weight"]) for start in starts[:3])
    assert torch.equal(net[1].bias, first["1.bias"])


@pytest.mark.slow
def test_lazy_layers_can_be_guided():
    def lazy(shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs))

    run = lw.train(TASK, annotated(), encoders=lazy, support=BIASED, **QUICK)
    assert run.metrics["test"]["concept_accuracy"] > 0.95


@pytest.mark.slow
def test_the_bottleneck_gets_no_rules_unless_it_is_asked_to():
    plain = lw.train(TASK, annotated(), method="cbm", **QUICK)
    assert (plain.record.trials, plain.warnings) == ([], [])
    guided = lw.train(TASK, annotated(), method="cbm", guided=True, **QUICK)
    assert "no baseline" in guided.warnings[-1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_guide_in_your_own_loop(dtype):
    examples = tasks.biased_examples()
    items = [
        {"left": row["left"], "right": row["right"], "y": int(row["y"]), "note": "text"}
        for row in map(examples.split("train").__getitem__, range(192))
    ]
    net = network().to(dtype)
    model = lw.nn.Model(lw.nn.Perception(TASK, net), lw.nn.DeepProbLog(TASK))
    guide = Guide(model, items, annotations={0: {"a": 0}}, support=BIASED, trial_steps=40)
    loader = DataLoader(items, batch_size=32, shuffle=True)
    assert "disagrees" in guide.doubt()
    for trial in guide.trials(loader):
        optimizer = torch.optim.Adam(net.parameters(), 0.01)
        for batch in trial:
            optimizer.zero_grad()
            guide.loss(batch).backward()
            optimizer.step()
    test = next(examples.split("test").batches())
    assert (model.predict(test)["a"] == test["a"]).float().mean() > 0.95
    assert (len(guide.results), guide.doubt()) == (3, None)
    with pytest.raises(DataError, match="gives no batch"):
        list(next(trials := guide.trials([])))
    trials.close()
    with pytest.raises(DataError, match="must be a dict"):
        guide.loss([test["left"], test["y"]])


def test_a_guide_takes_names_and_stacked_inputs_and_never_drops_a_label():
    task = lw.Knowledge(
        types={"bit": "bool"},
        concepts={"g": "bit[2]"},
        labels={"y": ["same", "other"]},
        rules={"r": "(y == 'same') == (g[0] == g[1])"},
        inputs={"x": {"each": "g"}},
    )
    items = [{"x": torch.randn(2, 3), "y": name} for name in ["same", "other"] * 4]
    model = lw.nn.Model(lw.nn.Perception(task, nn.Linear(3, 1)), lw.nn.DeepProbLog(task))
    guide, batch = Guide(model, items), next(iter(DataLoader(items, 8)))
    expected = next(lw.data.read_examples(task, items).batches())
    torch.testing.assert_close(guide.loss(batch), model.label_loss(model(expected), expected))
    with pytest.raises(DataError, match="needs the label 'y'"):
        guide.loss({"x": batch["x"], "label": batch["y"]})
    with pytest.raises(DataError, match="call begin_task"):
        guide.loss(batch, [lw.continual.COOL()])


@pytest.mark.slow
def test_a_frozen_backbone_keeps_its_statistics():
    backbone = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64)).eval().requires_grad_(False)
    head = nn.Sequential(nn.BatchNorm1d(64), nn.Linear(64, 4)).eval()
    train_stream(TASK, two_tasks(), encoders=nn.Sequential(backbone, head), **QUICK)
    assert backbone[1].num_batches_tracked == 0 < head[0].num_batches_tracked


def test_metrics_are_of_the_network_as_the_run_left_it():
    net = network()
    untrained = lw.train(TASK, bare(), encoders=net, epochs=1, learning_rate=1e-9)
    trained = lw.train(TASK, annotated(), encoders=net, **QUICK)
    accuracies = [run.metrics["test"]["label_accuracy"] for run in (untrained, trained)]
    assert accuracies[0] < 0.6 < accuracies[1]


@pytest.mark.slow
def test_the_same_live_network_and_optimiser_resume_exactly(tmp_path):
    def own():
        net = network()
        return {"encoders": net, "optimizer": torch.optim.Adam(net.parameters()), **QUICK}

    live = own()
    with pytest.raises(KeyboardInterrupt):
        lw.train(TASK, annotated(), out=tmp_path, progress=stop_at("guided trial 2", 5), **live)
    resumed = lw.train(TASK, annotated(), out=tmp_path, **live)
    assert_same_weights(resumed, lw.train(TASK, annotated(), **own()))
