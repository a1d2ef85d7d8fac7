"""Each modality through every command. All inputs are simulated."""

import html
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import simulated
import tasks
import torch
from torch import nn

import longway as lw
from longway.errors import DataError, LongwayError

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in tasks.QUICK.items()]
PLAIN = {"epochs": 25, "batch_size": 32, "learning_rate": 0.01}
IN_THE_REPORT = {
    "text": html.escape("<b>"),
    "audio": '<audio controls preload="none" src="data:audio/mpeg',
    "deep": '<img src="data:image/png',
    "columns": "_colour=three",
}


@pytest.fixture
def succeed(cli):
    def run(*arguments):
        status, out, err = cli(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("modality", simulated.MAKERS)
def test_from_labels_and_answers_to_predictions(succeed, tmp_path, modality):
    truth = simulated.rows(tmp_path, modality, pairs=tasks.BIASED)
    data = "--data", simulated.write(tmp_path / "data.csv", simulated.hidden(truth))
    simulated.task(modality).save(task := tmp_path / "task.toml")
    run, sheet = tmp_path / "run", tmp_path / "questions.csv"
    succeed("train", task, *data, "--out", run, "--guided", "--no-augment", *FLAGS)

    succeed("ask", run, *data, "--out", sheet)
    questions = simulated.read(sheet)
    assert 1 <= len(questions) <= 4
    for line in questions:
        line["answer"] = truth[int(line["row"]) - 2][line["concept"]]
    succeed("answer", run, *data, "--answers", simulated.write(sheet, questions))

    succeed("predict", run, *data, "--out", tmp_path / "out.csv")
    predicted = [(int(row["a"]), int(row["b"])) for row in simulated.read(tmp_path / "out.csv")]
    assert predicted == [(row["a"], row["b"]) for row in truth]
    succeed("report", run)
    assert IN_THE_REPORT[modality] in (run / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "modalities",
    [pytest.param(("audio", "deep"), marks=pytest.mark.long), ("text", "columns")],
    ids="+".join,
)
def test_a_stream_of_two_modalities_with_values_that_come_later(succeed, tmp_path, modalities):
    simulated.task(*modalities).save(task := tmp_path / "task.toml")
    for name, digits in (("first", (0, 1)), ("later", (2, 3))):
        truth = simulated.rows(tmp_path, *modalities, [(a, b) for a in digits for b in digits], 96)
        table = simulated.write(tmp_path / f"{name}.csv", [row | {"task": name} for row in truth])
        flags = "--data", table, "--out", tmp_path / "run", "--no-guided", "--no-augment"
        succeed("continual", task, *flags, *FLAGS, "--epochs", 40)
    run = lw.Run.load(tmp_path / "run")
    assert run.record.stream.matrix("class_il_c")[-1] == [1, 1]


class Counter(nn.Module):
    """Takes strings."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.linear = nn.Linear(4, outputs)

    def forward(self, texts):
        return self.linear(
            torch.tensor([[9.0 * (w in t.split()) for w in simulated.WORDS] for t in texts])
        )


class Spectrum(nn.Module):
    """Takes waveforms."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.linear = nn.Linear(64, outputs)

    def forward(self, waveforms):
        return self.linear(torch.fft.rfft(waveforms[:, 1000:1128]).abs()[:, :64])


@pytest.mark.parametrize(("modality", "encoder"), [("text", Counter), ("audio", Spectrum)])
def test_your_own_encoder_gets_raw_inputs(tmp_path, modality, encoder):
    table = simulated.write(tmp_path / "data.csv", simulated.rows(tmp_path, modality))
    task, options = simulated.task(modality), PLAIN | {"guided": False, "raw": [modality]}
    lw.train(task, table, encoders=encoder, out=tmp_path / "run", **options)
    assert lw.Run.load(tmp_path / "run", encoders=encoder).score(table)["concept_accuracy"] == 1
    with pytest.raises(LongwayError, match="your own encoder"):
        lw.train(task, table, **options)


def test_any_kind_of_table_trains_the_same_model(tmp_path):
    frame = pd.read_csv(simulated.write(tmp_path / "t.csv", simulated.rows(tmp_path, "columns")))
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    paths = [tmp_path / f"t.{ending}" for ending in ("csv", "xlsx", "parquet", "jsonl", "csv.gz")]
    found = []
    for data in (*paths, frame, pl.from_pandas(frame)):
        run = lw.train(simulated.task("columns"), data, epochs=1, guided=False)
        found.append(run.predict(data)["a_confidence"])
    assert np.allclose(found, found[0], atol=1e-4)


def test_a_path_is_predicted_by_itself(tmp_path):
    task = lw.Knowledge(
        concepts={"a": "0..3"}, labels={"y": "0..3"}, rules={"r": "y == a"}, inputs={"left": ["a"]}
    )
    truth = [row | {"y": row["a"]} for row in simulated.rows(tmp_path, "audio", count=96)]
    run = lw.train(task, simulated.write(tmp_path / "t.csv", truth), guided=False, **PLAIN)
    assert run.predict(tmp_path / truth[-1]["left"])["a"] == [3]


def test_audio_and_images_cannot_share_an_encoder_unawares(tmp_path):
    table = simulated.write(tmp_path / "t.csv", simulated.rows(tmp_path, "audio", "deep", count=16))
    with pytest.raises(DataError, match="give 'left' kind = \"audio\""):
        lw.train(tasks.adding(), table)


def test_concepts_of_one_type_in_one_sentence_get_their_own_shelves():
    task = lw.Knowledge.from_tables(
        tasks.adding().tables | {"inputs": {"both": {"shows": ["a", "b"], "kind": "text"}}}
    )
    run = lw.train(task, [{"both": "one and two", "y": 3}] * 4, epochs=1)
    assert [shelf.concept for shelf in run.evaluation.gallery] == [*"aaaabbbb"]
