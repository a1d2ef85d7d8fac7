"""`Examples` keep every row's own inputs and labels, wherever they go."""

import io
import pickle
import tempfile

import numpy as np
import pytest
import tasks
import torch
from torch.utils.data import DataLoader

import longway as lw
from longway.errors import DataError

TWO_LABELS = {
    "concepts": {"c": "bool"},
    "labels": {"same": "bool", "opposite": "bool"},
    "rules": {"r": "same == c", "s": "opposite != c"},
    "inputs": {"x": {"shows": ["c"], "columns": "x*"}},
}


@pytest.fixture
def photos(tmp_path):
    lw.data.save_table(tasks.biased_examples(), tmp_path / "data.csv")
    return tmp_path / "data.csv"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create|.*use of fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_data_loader_with_workers_gets_the_right_rows(photos, context):
    examples = lw.data.read_examples(tasks.adding(), photos)
    order = np.random.default_rng(0).integers(len(examples), size=3200).tolist()
    loader = DataLoader(examples, 64, sampler=order, num_workers=2, multiprocessing_context=context)
    found = torch.cat([batch["left"] for batch in loader])
    assert torch.equal(found, tasks.biased_examples().batch(order)["left"])


def test_examples_pickle(photos):
    examples = lw.data.read_examples(tasks.adding(), photos)
    assert pickle.loads(pickle.dumps(examples)).fingerprint() == examples.fingerprint()


def test_a_disk_that_fills_on_the_last_input_is_an_error(photos, monkeypatch, tmp_path):
    room = 64 * len(list(photos.parent.glob("images/*"))) - 10

    class Small(io.FileIO):
        def write(self, content):
            if self.tell() >= room:
                raise OSError(28, "No space left on device")
            return super().write(content[: room - self.tell()])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Small(tmp_path / "spool", "w+"))
    with pytest.raises(DataError, match="No space left on device"):
        lw.data.read_examples(tasks.adding(), photos)


def test_variables_that_are_named_like_a_mask_or_a_confidence(write):
    knowledge = lw.Knowledge(
        concepts={"c": "bool", "c_confidence": "bool"},
        given={"y_known": "bool"},
        labels={"y": "bool"},
        rules={"r": "y == (c != y_known)", "s": "c_confidence == c"},
        inputs={"x": {"shows": ["c", "c_confidence"], "columns": "x*"}},
    )
    rows = [(c, given, c ^ given) for c in (0, 1) for given in (0, 1)] * 20
    table = write("t.csv", "x1,y_known,y\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    batch = lw.data.read_examples(knowledge, table).batch(range(4))
    assert (batch["y_known"].tolist(), batch["y:known"].all()) == ([0, 1, 0, 1], True)
    found = lw.train(knowledge, table, epochs=20, learning_rate=0.01).predict(table)
    assert found["y"] == [y for _, _, y in rows]
    assert found["c"] == found["c_confidence"] == [c for c, _, _ in rows]
    assert min(found["c:confidence"]) > 0.5


@pytest.mark.parametrize(
    ("rules", "kept"),
    [({"total": "y == a + b"}, True), ({"sum": "b + a == y"}, True), ({"sum": "y == a"}, False)],
)
def test_labels_stay_under_rules_that_mean_the_same(rules, kept):
    examples = tasks.biased_examples()
    other = lw.Knowledge.from_tables(tasks.adding().tables | {"rules": rules})
    batch = lw.data.read_examples(other, examples).batch(range(len(examples)))
    assert set(batch["y_known"].tolist()) == {kept}
    assert not kept or batch["y"].tolist() == examples.values[:, 2].tolist()


def test_a_label_that_is_misspelt_or_missing_gets_a_message(write):
    knowledge = lw.Knowledge(**TWO_LABELS)
    with pytest.raises(DataError, match="no column 'opposite', but there is 'oposite'"):
        lw.data.read_examples(knowledge, write("t.csv", "x1,same,oposite\n1,1,0\n0,0,1\n"))
    run = lw.train(knowledge, write("t.csv", "x1,same,other\n1,1,0\n0,0,1\n"), epochs=1)
    assert "no training row has the label 'opposite'" in run.warnings[0]


def test_annotate_fills_in_the_cells_that_it_is_given():
    examples = tasks.biased_examples().keep_annotations(rate=0)
    assert examples.annotate({1: {"a": 2}}).values[:3, :2].tolist() == [[-1, -1], [2, -1], [-1, -1]]
    for annotations, cause in [
        ({999: {"a": 0}}, "no row 999"),
        ({0: {"y": 0}}, "'y' is not a concept"),
        ({5: {"a": 7}}, "row 5"),
    ]:
        with pytest.raises(DataError, match=cause):
            examples.annotate(annotations)
