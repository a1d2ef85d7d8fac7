"""From a guided run to right concepts, on simulated features. A script gives the answers."""

import csv
import json
import pickle
import shutil

import numpy as np
import pytest
import tasks
import torch
from scipy import stats

import longway as lw
from longway.training.fitting.guidance.regrouping import regrouped

#: Under addition these have two readings that merge nothing, and one that does.
PAIRS, ROWS = tasks.BIASED, 160
SWAPPED = [2, 3, 0, 1]


def truth(question, pairs=PAIRS):
    return pairs[(int(question["row"]) - 2) % len(pairs)]["ab".index(question["concept"])]


def answered(questions, oracle=truth):
    return [question | {"answer": oracle(question)} for question in questions]


def teach(run, data, oracle=truth):
    """Answer until nothing is asked. Returns each round's questions and outcome."""
    rounds = []
    while questions := run.ask(data):
        rounds.append((questions, run.answer(data, answered(questions, oracle))))
        assert len(rounds) < 10
    return rounds


def accuracy(run, data, pairs=PAIRS):
    predicted = run.predict(data)
    read = np.array([predicted["a"], predicted["b"]]).T
    return (read == np.resize(pairs, read.shape)).mean()


def lines(path):
    with open(path, newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tasks.write_numbers(tmp_path_factory.mktemp("data") / "data.csv", PAIRS, ROWS)


@pytest.fixture(scope="module")
def stored(data):
    lw.train(tasks.on_numbers(), data, guided=True, out=data.parent / "run", **tasks.QUICK)
    return data.parent / "run"


@pytest.fixture
def folder(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


@pytest.fixture
def swapped(data):
    """A run that has taken the shortcut which merges nothing."""
    return lw.train(tasks.on_numbers(), data, encoders=tasks.reading(SWAPPED), epochs=1)


@pytest.mark.parametrize("seed", range(3))
def test_guided_training_merges_no_values_and_few_answers_name_them(data, seed):
    run = lw.train(tasks.on_numbers(), data, guided=True, seed=seed, **tasks.QUICK)
    predicted = run.predict(data)
    assert len({*predicted["a"]}) == 4
    assert (run.rivals.count, run.rivals.cautions) == ("3", [])
    assert max(predicted["a_confidence"]) < 0.4 < 0.9 < np.mean(predicted["y_confidence"])
    rounds = teach(run, data)
    assert accuracy(run, data) == 1
    assert run.rivals.answered <= 3
    assert not any(outcome.retrained for _, outcome in rounds)
    assert np.mean(run.predict(data)["a_confidence"]) > 0.95
    assert (run.rivals.count, run.rivals.verified) == ("1", False)


def test_trials_use_no_concept_truth(tmp_path):
    split = {"split": lambda row: "val" if row < 120 else "train"}
    runs = [
        lw.train(
            tasks.on_numbers(),
            tasks.write_numbers(tmp_path / "data.csv", PAIRS, 280, annotated=known, **split),
            guided=True,
            **tasks.QUICK,
        )
        for known in (0, 120)
    ]
    assert runs[0].record.trials == runs[1].record.trials
    torch.testing.assert_close(*(run.model.state_dict() for run in runs), rtol=0, atol=0)


def test_an_interrupted_separation_resumes_to_the_same_weights(data, stored, tmp_path):
    def interrupt(metrics):
        if metrics.stage == "training" and metrics.step == 8:
            raise KeyboardInterrupt

    options = {"guided": True, "out": tmp_path / "run", **tasks.QUICK}
    with pytest.raises(KeyboardInterrupt):
        lw.train(tasks.on_numbers(), data, callback=interrupt, **options)
    resumed = lw.train(tasks.on_numbers(), data, **options)
    whole = lw.Run.load(stored)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_trial_permutes_values_that_small_steps_cannot_move(data):
    options = tasks.QUICK | {"restarts": 1, "trial_steps": 3, "learning_rate": 1e-4}
    run = lw.train(
        tasks.on_numbers(), data, encoders=tasks.reading([1, 0, 2, 3]), guided=True, **options
    )
    assert run.metrics["train"]["label_accuracy"] == 1


def regrouping(data, names):
    """How a trial would regroup the rows, if its network read the digits as `names`."""
    run = lw.train(
        tasks.on_numbers(), data, encoders=tasks.reading(names), epochs=1, learning_rate=1e-9
    )
    return regrouped(run.model.perception, run.read(data), 0)


@pytest.mark.parametrize("names", [[0, 1, 2, 2], [0, 1, 0, 3], [1, 1, 3, 2], [3, 0, 2, 3]])
def test_regrouping_splits_a_merged_value_and_names_the_halves(data, names):
    found = regrouping(data, names).values[:, :2]
    true = np.resize(PAIRS, found.shape)
    assert any(np.array_equal(found, np.take(fit, true)) for fit in ([0, 1, 2, 3], SWAPPED))


def test_regrouping_leaves_a_model_alone_that_tells_all_values_apart(data):
    assert regrouping(data, SWAPPED) is None


def test_the_commands(cli, data, folder, tmp_path):
    sheet, before = tmp_path / "questions.csv", data.read_bytes()
    status, out, _ = cli("ask", folder, "--data", data, "--out", sheet, "--count", 1, "--json")
    (question,) = lines(sheet)
    assert (status, json.loads(out)["inputs"]) == (0, 1)
    assert list(question) == ["row", "input", "file", "concept", "guess", "answer"]
    assert cli("ask", folder, "--data", data, "--out", sheet)[0] == 0
    filled = [";".join(map(str, line.values())) for line in answered(lines(sheet))]
    sheet.write_text("\r\n".join(["Row;Input;File;Concept;Guess;Answer", *filled]), "utf-16")
    status, out, _ = cli("answer", folder, "--data", data, "--answers", sheet, "--json")
    assert (status, json.loads(out)["done"], json.loads(out)["readings"]) == (0, True, "1")
    assert "No question is open" in cli("ask", folder, "--data", data, "--out", sheet)[1]
    assert sheet.read_text() == "row,input,file,concept,guess,answer\n"
    assert cli("answer", folder, "--data", data, "--answers", sheet)[0] == 0
    assert accuracy(lw.Run.load(folder), data) == 1
    assert data.read_bytes() == before
    assert "2 answered input(s)" in lw.report.write_report(folder).read_text()
    assert not list(tmp_path.glob("*earlier*"))
    for target in (data, folder / "answers.safetensors", folder / "readings.safetensors"):
        assert "would replace" in cli("ask", folder, "--data", data, "--out", target)[2]


def test_new_questions_do_not_destroy_answers_that_were_never_passed(cli, data, folder, write):
    sheet = write("q.csv", text := "row,input,file,concept,guess,answer\n2,left,,a,0,0\n")
    assert "q-earlier-1.csv" in cli("ask", folder, "--data", data, "--out", sheet)[1]
    assert sheet.with_name("q-earlier-1.csv").read_text() == text


def test_probabilities_are_spread_over_the_readings(cli, data, folder, tmp_path):
    out = tmp_path / "out.csv"
    assert (
        "3 readings" in cli("predict", folder, "--data", data, "--out", out, "--probabilities")[1]
    )
    for row in lines(out):
        assert row["a_confidence"] == row[f"a={row['a']}"]
        assert sum(float(row[f"a={value}"]) for value in range(4)) == pytest.approx(1, abs=1e-4)
        assert sum(float(row[f"y={value}"]) for value in range(7)) == pytest.approx(1, abs=1e-4)
    known = tasks.write_numbers(tmp_path / "known.csv", PAIRS, ROWS, annotated=ROWS)
    scores = lw.Run.load(folder).score(known)
    assert scores["concept_log_loss"] == pytest.approx(np.log(3), abs=0.1)
    assert scores["concept_brier"] == pytest.approx(2 / 3, abs=0.05)


def test_labels_under_other_rules_are_as_doubtful_as_the_readings_make_them(data, swapped):
    product = tasks.on_numbers("y == a * b", most=9)
    assert np.min(swapped.predict(data)["y_confidence"]) > 0.9
    assert np.mean(swapped.predict(data, task=product)["y_confidence"]) < 0.7


def test_where_the_labels_leave_one_reading_nothing_is_asked(tmp_path):
    table = tasks.write_numbers(tmp_path / "all.csv", list(np.ndindex(4, 4)), ROWS)
    run = lw.train(tasks.on_numbers(), table, encoders=tasks.reading([0, 1, 2, 3]), epochs=1)
    assert run.ask(table) == []
    assert min(run.predict(table)["a_confidence"]) > 0.9
    assert not run.rivals.verified


def test_only_training_rows_are_asked_about(tmp_path):
    split = {"split": lambda row: "train" if row >= 120 else "test"}
    table = tasks.write_numbers(tmp_path / "data.csv", PAIRS, ROWS, **split)
    run = lw.train(tasks.on_numbers(), table, encoders=tasks.reading(SWAPPED), epochs=1)
    assert min(q["row"] for q in run.ask(table) + run.ask(table, check=60)) >= 122
    with pytest.raises(lw.LongwayError, match="no training row '5'"):
        run.answer(table, [{"row": 5, "concept": "a", "answer": 1}])


@pytest.mark.parametrize("which", range(2))
@pytest.mark.parametrize("shift", [1, 2, 3])
@pytest.mark.parametrize("stubborn", [False, True])
def test_one_wrong_answer_is_asked_again_and_not_learnt(data, swapped, which, shift, stubborn):
    asked = []

    def oracle(question):
        asked.append(cell := (question["row"], question["concept"]))
        wrong = asked.index(cell) == which and (stubborn or asked.count(cell) == 1)
        return (truth(question) + shift * wrong) % 4

    rounds = teach(swapped, data, oracle)
    assert accuracy(swapped, data) == 1
    assert asked.count(asked[which]) == 2
    assert len(asked) <= 6
    assert not any(outcome.retrained for _, outcome in rounds)


def test_answers_can_be_corrected(data, swapped):
    questions = swapped.ask(data)
    swapped.answer(data, answered(questions, lambda question: question["guess"]))
    assert (accuracy(swapped, data), swapped.ask(data)) == (0, [])
    assert swapped.answer(data, answered(questions)).renamed
    assert (accuracy(swapped, data), swapped.rivals.answered) == (1, len(questions))


def test_cannot_tell_is_not_asked_again_and_the_questions_end(data, swapped):
    rounds = teach(swapped, data, lambda question: "?")
    cells = [(q["row"], q["concept"]) for questions, _ in rounds for q in questions]
    assert len(set(cells)) == len(cells) <= 8
    assert swapped.rivals.count == "3"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3,left,,a,0,7", "row 3, column 'answer': '7' is outside the domain"),
        ("3,left,,c,0,1", "row 3, column 'concept': there is no concept 'c'"),
        ("x,left,,a,0,1", "row 3, column 'row': this is not the number of a row"),
        ("999,left,,a,0,1", "no training row '999'"),
        ("3,left,other.png,a,0,1", "Pass the table as it was"),
        ("2,left,,a,0,1", "row 2 has another answer"),
    ],
)
def test_one_bad_line_refuses_the_sheet(cli, data, folder, write, line, message):
    sheet = write("q.csv", f"row,input,file,concept,guess,answer\n2,left,,a,0,0\n{line}\n")
    status, _, err = cli("answer", folder, "--data", data, "--answers", sheet)
    assert status == 2
    assert message in err
    assert not (folder / "answers.safetensors").exists()


@pytest.mark.parametrize("options", [{"count": 0}, {"check": -1}, {"count": 1.5}])
def test_bad_counts(data, swapped, options):
    with pytest.raises(lw.LongwayError, match="whole number"):
        swapped.ask(data, **options)


def test_a_spot_check_is_scored_before_it_is_used(data, swapped):
    first = swapped.answer(data, answered(swapped.ask(data, check=10))).rivals
    assert (first.check.accuracy, first.check.current, first.verified) == (0, False, False)
    assert accuracy(swapped, data) == 1

    questions = answered(swapped.ask(data, check=50))
    questions[0]["answer"], questions[1]["answer"] = "?", (questions[1]["answer"] + 1) % 4
    second = swapped.answer(data, questions[:40]).rivals
    assert (second.check.inputs, second.check.accuracy, second.verified) == (40, 38 / 39, True)
    assert second.check.low == pytest.approx(stats.binomtest(38, 40).proportion_ci().low)
    assert second.check.high == pytest.approx(stats.binomtest(39, 40).proportion_ci().high)
    assert "95% interval" in str(swapped)


def test_a_merge_is_announced_and_answers_that_fit_no_reading_retrain(cli, data, tmp_path):
    folder, factory = tmp_path / "run", tasks.reading([1, 2, 1, 2])
    run = lw.train(tasks.on_numbers(), data, encoders=factory, out=folder, **tasks.QUICK)
    assert run.metrics["train"]["label_accuracy"] == 1
    assert "merged" in run.rivals.cautions[0]
    assert "may be too high" in lw.report.write_report(folder).read_text()
    assert any(outcome.retrained for _, outcome in teach(run, data))
    loaded = lw.Run.load(folder, encoders=factory)
    assert (accuracy(loaded, data), loaded.rivals.cautions) == (1, [])


def test_predict_warns_of_a_run_without_readings_until_ask_finds_them(cli, data, folder, tmp_path):
    (folder / "readings.safetensors").unlink()
    command = "predict", folder, "--data", data, "--out", tmp_path / "out.csv", "--json"
    assert "did not look for rival" in json.loads(cli(*command)[1])["warnings"][0]
    assert lw.Run.load(folder).ask(data)
    assert json.loads(cli(*command)[1])["warnings"] == []


@pytest.mark.parametrize("method", ["sl", "ltn", "cbm"])
def test_other_methods_keep_their_labels(data, method):
    options = tasks.QUICK | {"epochs": 30, "method": method}
    # cbm has no readings to rename by.
    encoders = None if method == "cbm" else tasks.reading(SWAPPED)
    run = lw.train(tasks.on_numbers(), data, encoders=encoders, **options)
    teach(run, data)
    assert accuracy(run, data) > 0.98
    assert run.metrics["train"]["label_accuracy"] > 0.95


def test_untaught_concepts_are_named_and_learnt_from_answers():
    task = lw.Knowledge(
        concepts={"size": "0..2", "shiny": "bool"},
        labels={"y": "0..2"},
        rules={"same": "y == size"},
        inputs={"x": ["size", "shiny"]},
    )
    random = np.random.default_rng(0)
    size, shiny = random.integers(3, size=300), random.integers(2, size=300)
    features = np.column_stack([np.eye(3)[size], shiny]) + random.normal(0, 0.1, (300, 4))
    items = [{"x": x, "y": y} for x, y in zip(features, size, strict=True)]
    run = lw.train(task, items, **tasks.QUICK)
    assert run.rivals.untaught == ["shiny"]
    assert run.predict(items)["shiny_confidence"] == pytest.approx([0.5] * 300)
    rounds = teach(run, items, lambda q: {"size": size, "shiny": shiny}[q["concept"]][q["row"]])
    assert rounds[0][1].tuned
    assert run.rivals.answered <= 40
    predicted = run.predict(items)
    assert np.mean(predicted["shiny"] == shiny) > 0.98
    assert 0.75 < np.mean(predicted["shiny_confidence"]) < 0.99


@pytest.mark.parametrize("extractor", ["disentangled", "entangled"])
def test_other_extractors(data, extractor):
    run = lw.train(tasks.on_numbers(), data, guided=True, extractor=extractor, **tasks.QUICK)
    questions = run.ask(data, count=6)
    assert 0 < len(questions) <= 6
    assert run.answer(data, answered(questions)).cells == len(questions)


def test_one_annotation_that_was_trained_on_still_leaves_some_doubt(tmp_path):
    table = tasks.write_numbers(tmp_path / "data.csv", PAIRS, ROWS, annotated=1)
    run = lw.train(tasks.on_numbers(), table, **tasks.QUICK)
    assert 0.8 < np.mean(run.predict(table)["a_confidence"]) < 0.99
    assert [question["row"] != 2 for question in run.ask(table)] == [True]


def test_answers_outlast_the_model_and_the_order_of_the_table(data, folder, tmp_path):
    teach(lw.Run.load(folder), data)
    header, *rows = data.read_text().splitlines(keepends=True)
    (backwards := tmp_path / "sorted.csv").write_text("".join([header, *rows[::-1]]))
    options = {"encoders": tasks.reading(SWAPPED), "epochs": 1, "out": folder, "overwrite": True}
    run = lw.train(tasks.on_numbers(), backwards, **options)
    assert run.rivals.misnamed
    assert max(run.predict(data)["a_confidence"]) < 0.05
    assert (run.ask(backwards), accuracy(run, data)) == ([], 1)


def test_a_taught_run_is_saved_and_pickled_whole(data, folder, tmp_path):
    teach(run := lw.Run.load(folder), data)
    run.save(tmp_path / "copy")
    for other in (lw.Run.load(tmp_path / "copy"), pickle.loads(pickle.dumps(run))):
        assert other.predict(data) == run.predict(data)
        assert other.answers.ledger == run.answers.ledger


def test_two_teachers_do_not_write_over_each_other(data, folder):
    one, other = (lw.teaching.Teacher(lw.Run.load(folder), data) for _ in range(2))
    questions = answered(one.ask())
    one.answer(questions[:1])
    with pytest.raises(lw.LongwayError, match="has changed since"):
        other.answer(questions[1:])
    assert lw.Run.load(folder).rivals.answered == 1


@pytest.mark.parametrize("strategy", ["cool", "ewc", "offline"])
def test_a_stream_is_renamed_with_its_memory(tmp_path, strategy):
    columns = {"task": lambda row: 1 + row // 80, "split": lambda row: "train"}
    table = tasks.write_numbers(tmp_path / "stream.csv", PAIRS, ROWS, **columns)
    options = {"encoders": tasks.reading(SWAPPED), "out": tmp_path / "run", "strategy": strategy}
    run = lw.training.train_stream(tasks.on_numbers(), table, epochs=2, **options)
    assert (run.rivals.count, accuracy(run, table)) == ("3", 0)
    teach(lw.Run.load(tmp_path / "run", encoders=tasks.linear), table)
    assert accuracy(lw.Run.load(tmp_path / "run", encoders=tasks.linear), table) == 1
    if strategy != "offline":
        later = tasks.write_numbers(tmp_path / "later.csv", PAIRS, 1600, 1, task=lambda row: 3)
        run = lw.training.train_stream(tasks.on_numbers(), later, **options)
        assert (run.rivals.count, accuracy(run, table), run.ask(later)) == ("1", 1, [])
        assert run.record.history[-1]["loss"] < 0.5
