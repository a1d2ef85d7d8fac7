"""The report's matrices, whose names the browser draws."""

import re
import shutil

import pytest
from release import STORED

import longway as lw
from longway.report.page import render
from longway.training.runs.folder import RunFolder, read_json
from longway.training.scoring.evaluation import Confusion, Evaluation

NAMES = ["猫", "बिल्ली", '"><script>$x^$']
ESCAPED = ["猫", "बिल्ली", "&#34;&gt;&lt;script&gt;$x^$"]


@pytest.fixture
def parts(tmp_path):
    folder = RunFolder(shutil.copytree(STORED / "format-1" / "stream", tmp_path / "run"))
    evaluation = read_json(folder.evaluation, Evaluation)
    return lw.Knowledge.load(folder.task), folder.read_record(), evaluation


def rows_of(page, caption):
    """A matrix's cells by the name of their row."""
    table = page.partition(f"<caption>{caption}</caption>")[2].partition("</table>")[0]
    rows = re.findall(r'<th scope="row"[^>]*><bdi>(.*?)</bdi>(.*)', table)
    return {name: re.findall(r"<td[^>]*>(.*?)</td>", cells) for name, cells in rows}


def test_a_confusion_matrix_is_text_in_any_script(parts):
    knowledge, record, evaluation = parts
    counts = [[3, 1, 0], [0, 0, 0], [0, 0, 7]]
    evaluation.confusions = [Confusion(name="动物", role="concept", values=NAMES, counts=counts)]
    page = render(knowledge, record, evaluation)
    cells = [["75", "25", ""], ["", "", ""], ["", "", "100"]]
    assert rows_of(page, "concept 动物") == dict(zip(ESCAPED, cells, strict=True))
    assert page.startswith("<!DOCTYPE html>") and "default-src 'none'" in page
    assert "<script" not in page


def test_a_stream_matrix_tells_what_was_not_measured_from_zero(parts):
    knowledge, record, evaluation = parts
    first, second = record.stream.tasks = NAMES[:2]
    record.stream.scores = [
        {},
        {first: {"class_il_y": 1.0}},
        {first: {"class_il_y": 0.0}, second: {"class_il_y": 0.5}},
    ]
    page = render(knowledge, record, evaluation)
    assert rows_of(page, "Label accuracy") == {first: ["100", "-"], second: ["", "50"]}
    assert not rows_of(page, "Concept accuracy")
