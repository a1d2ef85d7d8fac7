"""Backbones, on tiny random models. No test may reach the network."""

import json
import shutil
import socket
import sys

import numpy as np
import pytest
import simulated
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from standin import StandIn

import longway as lw
from longway.data.pretrained import Backbone, Pin
from longway.errors import DataError, LongwayError

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")
pytestmark = pytest.mark.slow

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
LAYERS = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 8}
TOWER = TEXT | {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
SQUARE = {"size": {"height": 16, "width": 16}}
RATE = 16000
WAVEFORM = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": RATE}
SPEECH = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": RATE}
SPECTROGRAM = {"feature_extractor_type": "ASTFeatureExtractor", "sampling_rate": RATE}
SEQ2SEQ = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1}
SEQ2SEQ |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
T5 = {"vocab_size": len(WORDS), "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1}
# For each: its class, its config, and its preprocessor's.
MODELS = {
    "bert": ("BertModel", TEXT, None),
    "masked": ("BertForMaskedLM", TEXT, None),  # has no pooler
    "t5": ("T5ForConditionalGeneration", T5, None),
    "t5 encoder": ("T5EncoderModel", T5, None),
    "clip": ("CLIPModel", {"text_config": TOWER, "vision_config": VISION}, SQUARE),
    "siglip": ("SiglipModel", {"text_config": TOWER, "vision_config": VISION}, SQUARE),
    "dinov2": ("Dinov2Model", VISION, {"crop_size": 16, "size": 20, "resample": 3}),
    "mae": ("ViTMAEModel", VISION, SQUARE),
    "resnet": ("ResNetModel", {"hidden_sizes": [8], "depths": [1]}, {"size": 16}),
    "wide": ("ViTModel", VISION | {"image_size": [8, 24]}, {"size": {"height": 8, "width": 24}}),
    "grey": ("ViTModel", VISION | {"num_channels": 1}, SQUARE | {"image_mean": [0.4]}),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        LAYERS | {"conv_dim": [4] * 7, "num_conv_pos_embedding_groups": 2},
        WAVEFORM,
    ),
    "whisper": (
        "WhisperModel",
        SEQ2SEQ | {"max_source_positions": 50},
        SPEECH | {"chunk_length": 1},
    ),
    "ast": ("ASTModel", LAYERS | {"max_length": 100}, SPECTROGRAM | {"max_length": 100}),
}
READS = {
    "text": ["bert", "masked", "t5", "t5 encoder", "clip", "siglip"],
    "image": ["clip", "siglip", "dinov2", "mae", "resnet", "wide", "grey"],
    "audio": ["wav2vec2", "whisper", "ast"],
}
OLD, NEW = "a" * 40, "b" * 40


def noise(*shape):
    return np.random.default_rng(shape).random(shape, dtype=np.float32)


def photo(height, width):
    return Image.fromarray((noise(height, width, 3) * 255).astype(np.uint8))


INPUTS = {
    "text": ["a b", "", "c d", "e f g h " * 9, "猫 \ud800"],
    "image": [photo(20, 30), photo(1, 90).convert("L"), Image.fromarray(noise(9, 9))] * 3,
    "audio": [noise(8000), noise(0), noise(5), noise(8000) ** 3, noise(11 * RATE)],
}


def close(left, right):
    return np.allclose(left, right, atol=1e-5, rtol=1e-4)


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise RuntimeError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    yield
    assert not attempts


@pytest.fixture
def build(tmp_path, write):
    """Saves a model in the folder `model`, and returns it with a backbone on that folder."""

    def save(name, dtype=torch.float32, **options):
        class_name, config, preprocessor = MODELS[name]
        architecture = getattr(transformers, class_name)
        torch.manual_seed(0)
        model = architecture(architecture.config_class(**config)).eval().to(dtype)
        model.save_pretrained(tmp_path / "model", **options)
        if name not in READS["image"] or name in READS["text"]:
            vocabulary = {word: index for index, word in enumerate(WORDS)}
            transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "model")
        if preprocessor:
            write("model/preprocessor_config.json", json.dumps(preprocessor))
        return model.float().requires_grad_(False), Backbone(str(tmp_path / "model"))

    return save


@pytest.fixture
def publish(tmp_path, build, write):
    """Puts a model into the hub's cache, as the latest commit of `some/model`."""

    def save(name, commit):
        build(name)
        write("hub/models--some--model/refs/main", commit)
        return shutil.move(
            tmp_path / "model", tmp_path / "hub/models--some--model/snapshots" / commit
        )

    return save


def tokens(text):
    return torch.tensor([[WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]]])


@pytest.mark.parametrize(("kind", "name"), [(k, n) for k, names in READS.items() for n in names])
def test_features_are_silent_and_do_not_depend_on_the_batch(build, capfd, caplog, kind, name):
    _, backbone = build(name)
    capfd.readouterr()
    caplog.clear()
    random_state, verbosity = torch.get_rng_state(), transformers.logging.get_verbosity()
    together = backbone.embed(kind, INPUTS[kind])
    assert close(together, [backbone.embed(kind, [item])[0] for item in INPUTS[kind]])
    assert together.dtype == np.float32 and not close(together[0], together[2])
    assert backbone.embed(kind, []).shape == (0, together.shape[1])
    assert backbone.kinds == {other for other, names in READS.items() if name in names}
    assert Pin.model_validate_json(backbone.pin(kind).model_dump_json()) == backbone.pin(kind)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    assert torch.equal(random_state, torch.get_rng_state())
    assert verbosity == transformers.logging.get_verbosity()


def test_features_need_no_cache(build, tmp_path, monkeypatch):
    build("bert")
    monkeypatch.setenv("LONGWAY_CACHE", str(tmp_path / ("x" * 300)))
    rows = [{"left": "a b", "right": "c", "y": 3}] * 4
    run = lw.train(simulated.task("text"), rows, backbone=str(tmp_path / "model"), epochs=1)
    assert len(run.predict(rows)["y"]) == 4


@pytest.mark.long
@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize(("kind", "name"), [(k, n) for k, names in READS.items() for n in names])
def test_features_on_a_device(build, kind, name, device):
    _, backbone = build(name)
    expected = backbone.embed(kind, INPUTS[kind])
    with StandIn(device):
        assert close(Backbone(backbone.name, device=device).embed(kind, INPUTS[kind]), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_run_in_float32(build, dtype):
    model, backbone = build("resnet", dtype)
    expected = model(torch.ones(1, 3, 16, 16)).last_hidden_state.mean((2, 3))
    assert close(backbone.embed("image", [Image.new("L", (5, 5), 255)]), expected)


def test_a_long_text_is_the_average_of_its_windows(build):
    model, backbone = build("bert")
    first, second = (model(tokens(t)).last_hidden_state.mean(1) for t in ("a b c d", "e f g"))
    assert close(backbone.embed("text", ["a b c d e f g"]), (6 * first + 5 * second) / 11)


def test_a_huge_text_is_read_whole_in_small_batches(build):
    _, backbone = build("bert")
    sizes = []
    backbone._network.model.embeddings.word_embeddings.register_forward_pre_hook(
        lambda _, inputs: sizes.append((inputs[0].numel(), int((inputs[0] > 4).sum())))
    )
    backbone.embed("text", ["a b c " * 20_000, "x" * 120_000])
    assert max(size for size, _ in sizes) <= 2048
    assert sum(words for _, words in sizes) == 60_000


@pytest.mark.parametrize(
    ("config", "pooled"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda h: h.sum(0) / 2),
        ({"pooling_mode": "weightedmean"}, lambda h: torch.tensor([0.1, 0.2, 0.3, 0.4]) @ h),
        ({"pooling_mode": ["lasttoken", "max"]}, lambda h: torch.cat([h[-1], h.amax(0)])),
    ],
)
def test_sentence_transformers_pool_as_they_say(build, write, config, pooled):
    model, backbone = build("bert")
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    write("model/modules.json", json.dumps(modules))
    write("model/1_Pooling/config.json", json.dumps(config))
    write("model/sentence_bert_config.json", '{"max_seq_length": 6}')
    assert close(backbone.embed("text", ["a b"]), pooled(model(tokens("a b")).last_hidden_state[0]))
    assert backbone.pin("text").preprocessing["max_tokens"] == 6


def test_a_tokenizer_may_be_a_plain_vocabulary(build, write, tmp_path):
    _, backbone = build("bert")
    expected = backbone.embed("text", ["A b"])
    for path in tmp_path.glob("model/tokenizer*"):
        path.unlink()
    write("model/vocab.txt", "\n".join(WORDS))
    assert close(Backbone(backbone.name).embed("text", ["A b"]), expected)


@pytest.mark.parametrize(("name", "padding"), [("clip", 0), ("siglip", 4)])
def test_dual_encoders_give_their_projections(build, name, padding):
    model, backbone = build(name)
    ids = torch.nn.functional.pad(tokens("a b"), (0, padding))
    output = model(input_ids=ids, pixel_values=torch.ones(1, 3, 16, 16))
    text = backbone.embed("text", ["a b"])
    image = backbone.embed("image", [Image.new("L", (5, 5), 255)])
    assert close(text / np.linalg.norm(text), output.text_embeds)
    assert close(image / np.linalg.norm(image), output.image_embeds)


def test_deep_images_are_on_the_scale_of_bytes_and_keep_their_depth(build):
    _, backbone = build("resnet")
    deep = [Image.new("F", (9, 9), level / 255) for level in (51, 51.2)]
    byte, same, nearly = backbone.embed("image", [Image.new("L", (9, 9), 51), *deep])
    assert close(byte, same) and not close(same, nearly)


def test_format_1_resizes_to_a_square_and_passes_on_errors_of_reading(build):
    model, backbone = build("dinov2")
    pixels = np.asarray(photo(16, 16)).transpose(2, 0, 1)
    hidden = model((torch.tensor(pixels)[None] / 255 - 0.5) / 0.5).last_hidden_state[0]
    features = backbone.embed_as_format_1({(3, 16, 16): pixels}.get)
    assert np.array_equal(features, torch.cat([hidden[0], hidden.mean(0)]))

    def unreadable(shape):
        raise DataError("is not an image.")

    with pytest.raises(DataError, match=r"^is not an image"):
        backbone.embed_as_format_1(unreadable)


def test_whisper_pools_only_the_frames_that_it_heard(build):
    model, backbone = build("whisper")
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    inputs = extractor(noise(RATE // 5), sampling_rate=RATE, return_tensors="pt")
    expected = model.encoder(**inputs).last_hidden_state[:, :10].mean(1)
    assert close(backbone.embed("audio", [noise(backbone.rate // 5)]), expected)


@pytest.mark.parametrize(("name", "seconds"), [("wav2vec2", 10), ("whisper", 1), ("ast", 1)])
def test_a_long_recording_is_the_average_of_its_windows(build, name, seconds):
    _, backbone = build(name)
    halves = [noise(seconds * RATE), np.sin(np.arange(seconds * RATE, dtype=np.float32))]
    whole = backbone.embed("audio", [np.concatenate(halves)])
    assert close(whole, backbone.embed("audio", halves).mean(0))


@pytest.mark.parametrize(
    ("name", "kind", "part"),
    [
        ("bert", "text", "query.weight"),
        ("bert", "text", "word_embeddings"),
        ("t5", "text", "relative_attention_bias"),
        ("t5", "text", "SelfAttention.q"),
        ("whisper", "audio", "k_proj"),
        ("resnet", "image", "running_var"),
        ("clip", "text", "k_proj"),
        ("clip", "image", "visual_projection"),
    ],
)
@pytest.mark.parametrize("is_misshapen", [False, True])
def test_weights_that_the_features_need_are_never_random(
    build, tmp_path, name, kind, part, is_misshapen
):
    _, backbone = build(name)
    path = tmp_path / "model" / "model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    key = next(key for key in weights if part in key and not key.startswith("decoder"))
    del weights[key]
    save_file(weights | ({key: torch.ones(3)} if is_misshapen else {}), path)
    with pytest.raises(LongwayError, match=f"do not fit its config.json: .*{part}"):
        backbone.embed(kind, INPUTS[kind][:1])


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "1KB"}])
def test_a_folder_is_pinned_by_its_content(build, tmp_path, options):
    _, backbone = build("bert", **options)
    pin = backbone.pin("text")
    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    again = Backbone(str(moved), revision=pin.revision)
    assert again.pin("text") == pin and again.embed("text", ["a"]).shape == (1, 8)
    with pytest.raises(LongwayError, match="no such folder"):
        Backbone(backbone.name, revision=pin.revision).pin("text")
    (moved / "tokenizer_config.json").write_text("{}")
    assert Backbone(str(moved)).pin("text").preprocessing != pin.preprocessing
    weights = max(moved.glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    with pytest.raises(LongwayError, match="not those that the run was made with"):
        Backbone(str(moved), revision=pin.revision).pin("text")


@pytest.mark.parametrize("download", [False, True])
def test_a_stored_revision_is_found_after_the_hub_moved_on(publish, download):
    publish("bert", OLD)
    before = Backbone("some/model", download=download).embed("text", ["a"])
    publish("t5", NEW)
    assert Backbone("some/model", download=download).pin("text").revision == NEW
    stored = Backbone("some/model", download=download, revision=OLD)
    assert np.array_equal(stored.embed("text", ["a"]), before)
    with pytest.raises(LongwayError, match=r"revision c+ is not on this machine"):
        Backbone("some/model", revision="c" * 40).pin("text")


def test_with_downloads_off_absent_weights_stay_absent(publish):
    advice = r"To download it, pass --backbone some/model\.$"
    with pytest.raises(LongwayError, match=f"not on this machine. {advice}"):
        Backbone("some/model").embed("text", ["a"])
    snapshot = publish("bert", OLD)
    (snapshot / "model.safetensors").rename(snapshot / "pytorch_model.bin")
    with pytest.raises(LongwayError, match=f"pickled ones are never loaded. {advice}"):
        Backbone("some/model").embed("text", ["a"])


def test_only_what_is_needed_is_downloaded(publish, monkeypatch):
    real, fetched = hub.snapshot_download, []
    needed = ["config.json", "model.safetensors", "1_Pooling/config.json", "tokenizer.json"]
    others = ["pytorch_model.bin", "modeling.py", "onnx/model.onnx", "model.fp16.safetensors"]

    def download(name, *, local_files_only, allow_patterns, revision):
        if not local_files_only:
            if name != "some/model":
                raise OSError("404 Client Error.\nRepository Not Found")
            publish("bert", OLD)
            fetched.extend(
                hub.utils.filter_repo_objects(needed + others, allow_patterns=allow_patterns)
            )
        return real(name, local_files_only=True, revision=revision)

    monkeypatch.setattr(hub, "snapshot_download", download)
    for _ in range(2):
        assert Backbone("some/model", download=True).kinds == {"text"}
    assert fetched == needed
    with pytest.raises(LongwayError, match=r"could not be downloaded \(404 Client Error\)"):
        Backbone("other/model", download=True).pin("text")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", '{"auto_map": {"AutoConfig": "mine.Config"}}', "custom code"),
        ("model.safetensors", "cut short", "Choose another model, or get a new copy"),
        ("tokenizer.json", None, "neither a tokenizer nor"),
        ("tokenizer.json", "[]", "Choose another model, or get a new copy"),
        ("preprocessor_config.json", "{}", "it reads images. Choose a model for text"),
    ],
)
def test_a_model_that_cannot_be_used_is_one_error(build, write, file, content, message):
    _, backbone = build("bert")
    path = write(f"model/{file}", content or "")
    if content is None:
        path.unlink()
    with pytest.raises(LongwayError, match=f"^the backbone .* cannot be used: .*{message}"):
        backbone.embed("text", ["a"])


def test_an_index_cannot_name_a_pickle(build, write, tmp_path):
    model, backbone = build("bert")
    (tmp_path / "model" / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "model" / "weights.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(model.state_dict(), "weights.bin")}
    write("model/model.safetensors.index.json", json.dumps(index))
    with pytest.raises(LongwayError, match="pickled ones are never loaded"):
        backbone.embed("text", ["a"])


def test_nothing_is_needed_until_the_backbone_is_used(monkeypatch, tmp_path):
    with pytest.raises(LongwayError, match="neither a folder nor a name"):
        Backbone(str(tmp_path / "absent")).pin("text")
    monkeypatch.setitem(sys.modules, "transformers.utils", None)
    backbone = Backbone("some/model")
    with pytest.raises(LongwayError, match="needs an extra"):
        backbone.pin("text")


def test_each_input_gets_its_own_backbone_and_the_run_keeps_both(build, cli, tmp_path, monkeypatch):
    for name in ("bert", "wav2vec2"):
        build(name)
        shutil.move(tmp_path / "model", tmp_path / name)
    simulated.task("text", "audio").save(tmp_path / "task.toml")
    rows = simulated.hidden(simulated.rows(tmp_path, "text", "audio", count=16))
    flags = "--data", simulated.write(tmp_path / "t.csv", rows), "--out", tmp_path / "run"
    flags += "--backbone", tmp_path / "bert", "--backbone", f"right={tmp_path / 'wav2vec2'}"
    assert cli("train", tmp_path / "task.toml", *flags, "--epochs", 1)[0] == 0
    run = lw.Run.load(tmp_path / "run")
    assert [own.reads for own in run.record.inputs.values()] == ["text", "audio"]
    cached = run.predict(tmp_path / "t.csv")

    monkeypatch.setenv("LONGWAY_CACHE", str(tmp_path / "empty"))
    anew = lw.Run.load(tmp_path / "run").predict(tmp_path / "t.csv")
    assert anew["y_confidence"] == pytest.approx(cached["y_confidence"], abs=1e-5)

    monkeypatch.setenv("LONGWAY_CACHE", str(tmp_path / "emptier"))
    settings = tmp_path / "wav2vec2" / "preprocessor_config.json"
    settings.write_text(json.dumps(WAVEFORM | {"do_normalize": False}))
    with pytest.raises(LongwayError, match="wav2vec2"):
        lw.Run.load(tmp_path / "run").predict(tmp_path / "t.csv")
