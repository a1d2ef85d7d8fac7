"""`longway teach` as a process, with its page in a real browser. The images are simulated."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import simulated
import soundfile
import tasks
from playwright.sync_api import expect

import longway as lw

pytestmark = pytest.mark.slow
NAMES = ["<b>none</b>", "one", "two & a half", "=three"]
WORTH = " + ".join(f"{n} * ((a == {name!r}) + (b == {name!r}))" for n, name in enumerate(NAMES))
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in tasks.QUICK.items()]


@pytest.fixture
def files(tmp_path):
    """Writes a task and its table, and returns the truth."""
    tables = tasks.adding().tables | {"types": {"digit": NAMES}, "rules": {"sum": f"y == {WORTH}"}}
    task = lw.Knowledge.from_tables(tables)
    task.save(tmp_path / "task.toml")
    pairs = [(NAMES[a], NAMES[b]) for a, b in tasks.BIASED]
    examples = tasks.patterns().examples(task, pairs, train=24, test=8)
    lw.data.save_table(examples.keep_annotations(rate=0), tmp_path / "data.csv")
    return examples.values


@pytest.fixture
def teach(files, tmp_path):
    """Starts the command, and returns its process and its address."""
    processes = []

    def start(*flags):
        command = [sys.executable, "-m", "longway", "teach", "task.toml", "--data", "data.csv"]
        process = subprocess.Popen(
            [*command, "--out", "run", "--no-browser", *FLAGS, *flags],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        return process, process.stdout.readline().split()[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def page():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs Debian's chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


def test_from_the_first_question_to_the_saved_run(teach, files, page, tmp_path):
    process, address = teach()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def act(action, *arguments):
        with page.expect_response(lambda response: response.request.method == "POST"):
            action(*arguments)
        page.wait_for_selector("body:not(.busy)")

    def shown():
        """The true position of the input on show."""
        row = int(re.search(r"row (\d+)", page.inner_text("#shown figcaption"))[1])
        return files[row - 2, "ab".index(page.inner_text("legend")[-2])]

    page.goto(address)
    first = page.inner_text("#shown figcaption")
    assert "Readings left: 3 " in page.inner_text("#progress")
    assert page.locator("#alike img").count() == 8
    assert page.locator("#choices button").first.inner_text() == "<b>none</b> 1"
    page.wait_for_load_state("networkidle")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth === 8)")

    act(page.keyboard.press, "?")
    assert page.inner_text("#shown figcaption") != first
    act(page.keyboard.press, "Backspace")
    assert page.inner_text("#shown figcaption") == first
    assert not lw.Run.load(tmp_path / "run").answers.ledger.answers

    act(page.locator("#choices button").nth(shown()).click)
    page.reload()
    page.wait_for_selector("legend")
    assert page.inner_text("#progress") == "Readings left: 1 · Inputs answered: 1"
    act(page.keyboard.press, str(shown() + 1))
    assert page.inner_text("#findings h2") == "No question is open"
    assert page.locator(".shelf strong").all_inner_texts() == NAMES
    assert page.locator(".shelf img").count() == 48
    assert lw.Run.load(tmp_path / "run").metrics["test"]["concept_accuracy"] == 1

    act(page.click, "#check")
    for number in range(1, 41):
        assert page.inner_text("#progress") == f"Spot check: input {number} of 40"
        act(page.keyboard.press, str(shown() + 1))
    assert "100.0% (95% interval 91.2% to 100.0%)" in page.inner_text("#sentences")

    process.send_signal(signal.SIGINT)
    assert "verified to that extent" in process.communicate()[0]
    assert process.returncode == 0
    assert lw.Run.load(tmp_path / "run").rivals.verified
    assert not errors
    assert all(url.startswith(address) for url in requests)


@pytest.mark.parametrize("modality", ["text", "audio", "columns"])
def test_a_person_can_read_hear_or_see_the_input(teach, page, tmp_path, modality):
    simulated.task(modality).save(tmp_path / "task.toml")
    rows = simulated.rows(tmp_path, modality, pairs=tasks.BIASED)
    simulated.write(tmp_path / "data.csv", simulated.hidden(rows))
    page.goto(teach("--restarts=1")[1])
    row = rows[int(re.search(r"row (\d+)", page.inner_text("#shown figcaption"))[1]) - 2]
    side = {"a": "left", "b": "right"}[page.inner_text("legend")[-2]]
    if modality == "text":
        assert page.inner_text("#shown blockquote") == row[side]
    elif modality == "columns":
        assert f"{side}_colour\t{row[f'{side}_colour']}" in page.inner_text("#shown table")
    else:
        sound = page.locator("#shown audio")
        page.keyboard.press("Space")
        expect(sound).not_to_have_js_property("currentTime", 0, timeout=30_000)
        seconds = soundfile.info(tmp_path / row[side]).duration
        assert sound.evaluate("audio => audio.duration") == pytest.approx(seconds, abs=0.01)


def request(address, path, sent=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    try:
        body = None if sent is None else json.dumps(sent)
        headers = {"Content-Type": "application/json"} | headers
        connection.request("GET" if sent is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_the_server_keeps_to_its_page_and_a_kill_loses_no_answer(teach, cli, tmp_path):
    process, address = teach()
    own = urlsplit(address).path
    assert urlsplit(address).hostname == "127.0.0.1"
    for path in ("/", "/state", "/wrong/state", "/static/page.js", f"/x{own}state"):
        assert request(address, path)[0] == 403
    assert request(address, f"{own}state", Host="elsewhere.invalid")[0] == 400
    for path in ("input/192/0", "input/0/2", "input/-1/0", "static/../server.py", "task.toml"):
        assert request(address, own + path)[0] == 404  # 192 is the first test row
    assert request(address, f"{own}input/191/1")[1].startswith(b"\x89PNG")

    sent = {"turn": json.loads(request(address, f"{own}state")[1])["turn"], "positions": [1]}
    assert request(address, f"{own}answer", sent, Origin="http://elsewhere.invalid")[0] == 403
    for positions in ([4], [-1], ["1"], [1, 1], None):
        assert request(address, f"{own}answer", sent | {"positions": positions})[0] == 400
    assert request(address, f"{own}answer", sent)[0] == 200
    assert b"out of date" in request(address, f"{own}answer", sent)[1]

    process.kill()
    process.wait()
    table = "--data", tmp_path / "data.csv"
    assert "not applied" in cli("predict", tmp_path / "run", *table, "--out", tmp_path / "p.csv")[1]
    process, address = teach()
    assert json.loads(request(address, f"{urlsplit(address).path}state")[1])["answered"] == 1
    process.terminate()
    assert process.wait() == 0
    again = "teach", tmp_path / "task.toml", *table, "--out", tmp_path / "run", "--seed", 5
    assert "holds a run with another seed" in cli(*again)[2]


def test_a_port_that_is_taken_is_refused_before_the_training(cli, files, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        table, port = tmp_path / "data.csv", taken.getsockname()[1]
        flags = "--data", table, "--out", tmp_path / "run", "--port", port
        status, _, err = cli("teach", tmp_path / "task.toml", *flags)
    assert (status, f"the port {port} cannot be used" in err) == (2, True)
    assert not (tmp_path / "run").exists()
