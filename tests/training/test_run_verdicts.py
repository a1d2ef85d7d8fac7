"""What a run claims about shortcuts."""

import json

import pytest
import tasks
from tasks import BIASED, QUICK

import longway as lw

EVERYTHING = [(a, b) for a in range(4) for b in range(4)]
pytestmark = pytest.mark.slow


def unannotated(knowledge):
    examples = tasks.patterns().examples(knowledge, EVERYTHING, train=2, test=1)
    return examples.keep_annotations(rate=0)


def verdict(examples, **options):
    run = lw.train(examples.knowledge, examples, epochs=1, support=EVERYTHING, **options)
    return run.evaluation.verdict


@pytest.mark.parametrize(
    "options", [{"method": "cbm"}, {"label_weight": 0}, {"method": "sl", "semantic_weight": 0}]
)
def test_a_run_that_does_not_use_the_rules_gets_no_verdict(options):
    examples = unannotated(tasks.adding())
    assert verdict(examples).status == "clean"
    found = verdict(examples, **options)
    assert (found.status, "does not train through the rules" in found.text) == ("undecided", True)


def test_a_label_that_no_row_records_does_not_count(tmp_path):
    tables = tasks.adding().tables
    tables["labels"]["odd"], tables["rules"]["parity"] = "bool", "odd == (a + b) % 2"
    examples = unannotated(lw.Knowledge.from_tables(tables))
    examples.values[:, 2] = -1
    run = lw.train(examples.knowledge, examples, epochs=1, support=EVERYTHING)
    assert run.evaluation.verdict.text.startswith("Shortcuts exist: 32 optima")
    page = lw.report.write_report(run, tmp_path / "r.html").read_text()
    assert "nothing tells values apart" in page


def test_a_model_that_ignores_its_annotations_is_not_called_clean():
    examples = tasks.biased_examples().keep_one_each(["digit=0"])
    wrong = tasks.biased_examples().keep_one_each(["digit=0"])
    cells = wrong.values[:, :2]
    cells[(cells == 0) & (wrong.splits == 0)[:, None]] = 2
    taught_wrongly = lw.train(tasks.adding(), wrong, **QUICK)
    frozen = {"epochs": 1, "learning_rate": 1e-9, "guided": False}
    run = lw.train(tasks.adding(), examples, support=BIASED, init=taught_wrongly, **frozen)
    assert (run.evaluation.verdict.status, run.evaluation.learnt.status) == (
        "undecided",
        "shortcut",
    )
    assert "goes against the annotations" in " ".join(str(run).split())
    assert "Shortcut-free" not in str(run)
    assert "audit's shortcuts" not in str(run)


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, "clean"), ({"method": "cbm"}, "undecided"), ({"extractor": "entangled"}, "undecided")],
)
def test_a_stored_verdict_that_may_be_false_is_withdrawn(tmp_path, options, status):
    examples = unannotated(tasks.adding())
    lw.train(tasks.adding(), examples, epochs=1, out=tmp_path / "run", **options)
    path = tmp_path / "run" / "evaluation.json"
    stored = json.loads(path.read_text())
    stored["verdict"] = {"status": "clean", "text": "Shortcut-free: 1 optimum.", "assumptions": []}
    stored["learnt"]["status"] = "other"
    path.write_text(json.dumps(stored))
    assert lw.Run.load(tmp_path / "run").evaluation.verdict.status == status
