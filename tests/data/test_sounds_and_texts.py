"""Reading recordings and sentences. All are simulated."""

import numpy as np
import pandas as pd
import pytest
import simulated
import soundfile
import torch

import longway as lw
from longway.data import read_examples
from longway.data.inputs.decoding import sounds
from longway.data.inputs.modalities.text import LONGEST, bag_of
from longway.errors import DataError


def task(kind):
    inputs = {"x": {"shows": ["c"], "kind": kind}}
    return lw.Knowledge(
        concepts={"c": "bool"}, labels={"y": "bool"}, rules={"r": "y == c"}, inputs=inputs
    )


def read(kind, *inputs):
    examples = read_examples(task(kind), [{"x": x, "y": True} for x in inputs])
    return examples.batch(range(len(inputs)))["x"], examples.warnings


def sine(hertz, seconds, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def test_a_sound_is_the_same_in_any_format_rate_and_channels(tmp_path):
    inputs = [(sine(900, 1, 8000), 8000), {"array": sine(900, 1, 48000), "sampling_rate": 48000}]
    inputs.append((torch.from_numpy(sine(900, 1, 16000) * 32767).short().expand(2, -1), 16000))
    for ending, rate, channels in zip(
        simulated.SOUND_FILES, (96000, 11025, 22050, 44100), (6, 1, 2, 2), strict=True
    ):
        inputs.append(path := tmp_path / f"a.{ending}")
        soundfile.write(path, np.tile(sine(900, 1, rate)[:, None], channels), rate)
    level, band = read("audio", *inputs)[0][:, :, 50].max(1)
    assert len(band.unique()) == 1
    assert level.max() - level.min() <= 2


def test_the_end_of_a_long_recording_is_kept():
    long = np.concatenate([np.zeros(8000 * 30), sine(900, 0.1, 8000)])
    spectrograms, _ = read("audio", *[(sine(900, 0.3, 8000), 8000)] * 40, (long, 8000))
    assert spectrograms.shape[2] < 40
    assert spectrograms[-1, :, -1].max() >= spectrograms[0].max() - 2


@pytest.mark.parametrize("seed", range(3))
def test_blocks_give_the_samples_of_the_whole(tmp_path, monkeypatch, seed):
    samples = np.random.default_rng(seed).uniform(-1, 1, (5000, 1 + seed))
    soundfile.write(tmp_path / "a.wav", samples, 22050, subtype="FLOAT")
    monkeypatch.setattr(sounds, "_BLOCK", 700)
    whole = sounds.waveform((samples, 22050), 16000)
    assert np.allclose(sounds.waveform(tmp_path / "a.wav", 16000), whole, atol=1e-5)


def test_every_bad_recording_is_named(tmp_path, write):
    soundfile.write(tmp_path / "good.wav", sine(900, 0.2, 8000), 8000)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "long.flac", np.zeros(3601 * 1000, np.int16), 1000)
    write("text.mp3", "hello")
    table = write("t.csv", "x,y\ngood.wav,1\nempty.wav,1\nlong.flac,1\ntext.mp3,1\n")
    causes = r"(?s)row 3.*no sound.*row 4.*3,600 seconds.*row 5.*not a whole WAV"
    with pytest.raises(DataError, match=causes):
        read_examples(task("audio"), table)


def test_a_bag_knows_word_order_but_not_case_or_width():
    def same(one, other):
        return torch.equal(bag_of(one, 8192), bag_of(other, 8192))

    assert same("Not  GOOD", "not \uff47ood")
    assert not same("not good, but bad", "not bad, but good")
    assert (bag_of("我喜欢猫", 8192) & bag_of("猫很好", 8192)).sum() == 1


def test_texts_stay_as_they_were_written(write):
    texts = ["NA", "007", "1,5", 'two\nlines, "quoted"', "a.png", "# no comment"]
    pd.DataFrame({"x": texts, "y": 1}).to_csv(path := write("t.csv", ""), index=False)
    examples = read_examples(task("text"), path)
    assert [examples.show("x", row).text for row in range(len(examples))] == texts


def test_an_empty_text_is_a_warning_and_a_huge_one_an_error():
    assert "row 1: 'x' is empty" in read("text", "fine", " ")[1][0]
    with pytest.raises(DataError, match=r"row 0.*100,000 characters"):
        read("text", "a" * (LONGEST + 1))


def test_sentences_that_were_not_declared_get_advice(write):
    with pytest.raises(DataError, match='kind = "text"'):
        read_examples(task("image"), write("t.csv", "x,y\nThe food was good,1\n"))
