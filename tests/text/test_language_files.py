"""The same model from every form of its files, and clear words for those that are wrong."""

import json
import re

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tenter
from bench.gguf_files import finish, gguf_tensors, start_gguf, write_gguf
from tests.support.languages import SMALL_LLAMA, small_llama

Kind = gguf.GGMLQuantizationType
PROMPT = [5, 300, 41, 7, 99]
BLOCKS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}


def logits_of(path, device="reference"):
    return tenter.LanguageModel(path, device=device, context_tokens=8).predict(PROMPT)


def assert_near(actual, expected, share):
    assert np.linalg.norm(actual - expected) <= share * np.linalg.norm(expected)


# ---- GGUF


@pytest.mark.parametrize(("matrices", "share"), [("F32", 1e-6), ("F16", 3e-3), ("BF16", 2e-2)])
def test_a_gguf_of_floats(small_folder, tmp_path, matrices, share):
    write_gguf(small_folder, tmp_path / "a.gguf", "gpt-2", matrices)
    assert_near(logits_of(tmp_path / "a.gguf"), logits_of(small_folder), share)


def random_blocks(shape, kind, random):
    """Every bit is random, but for the f16 scales, which keep the values near 1 / 16."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (shape[0], shape[1] // elements, size), np.uint8)
    scales = blocks.view(np.float16)
    count = 2 if kind in (Kind.Q4_1, Kind.Q5_1, Kind.Q4_K, Kind.Q5_K) else 1
    scales = scales[..., -1:] if kind == Kind.Q6_K else scales[..., :count]
    scales[:] = random.uniform(-1, 1, scales.shape)
    scales /= 16 * gguf.dequantize(blocks, kind).std()
    return blocks.reshape(shape[0], -1)


def write_twins(folder, kinds):
    """A quantised file, aligned to only 2 bytes, and the same values as floats."""
    small_llama(folder, **WIDE)
    quantized, plain = (start_gguf(folder, folder / name, None) for name in ("q.gguf", "f.gguf"))
    quantized.add_custom_alignment(2)
    random = np.random.default_rng(0)
    for n, (name, values) in enumerate(
        sorted(gguf_tensors(folder, SMALL_LLAMA | WIDE), key=lambda pair: -pair[1].ndim)
    ):
        kind = Kind[kinds[n % len(kinds)]] if values.ndim == 2 else Kind.F32
        stored = values if kind == Kind.F32 else random_blocks(values.shape, kind, random)
        quantized.add_tensor(name, stored, raw_dtype=kind)
        plain.add_tensor(name, gguf.dequantize(stored, kind))
    finish(quantized)
    finish(plain)
    return folder / "q.gguf", folder / "f.gguf"


@pytest.mark.parametrize("kind", BLOCKS)
def test_each_quantisation(tmp_path, kind):
    quantized, plain = write_twins(tmp_path, [kind])
    assert_near(logits_of(quantized), logits_of(plain), 3e-3)  # its cache is f16


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_all_quantisations_compiled(tmp_path, target):
    quantized, plain = write_twins(tmp_path, BLOCKS)
    assert_near(logits_of(quantized, target), logits_of(plain), 4e-2)  # activations may be int8


def test_the_divisors_of_llama_3s_frequencies(tmp_path):
    folder = small_llama(tmp_path, rope_scaling={"rope_type": "linear", "factor": 3})
    writer = start_gguf(folder, tmp_path / "a.gguf", None)
    for name, values in [
        *gguf_tensors(folder, SMALL_LLAMA),
        ("rope_freqs.weight", np.full(8, 3, "f4")),
    ]:
        writer.add_tensor(name, values)
    finish(writer)
    assert_near(logits_of(tmp_path / "a.gguf"), logits_of(folder), 1e-6)


def test_a_gguf_that_is_cut_short_anywhere(small_folder, tmp_path):
    write_gguf(small_folder, tmp_path / "a.gguf", "gpt-2")
    whole = (tmp_path / "a.gguf").read_bytes()
    for length in [*range(4, 400), *range(400, len(whole), 997), len(whole) - 1]:
        (tmp_path / "b.gguf").write_bytes(whole[:length])
        with pytest.raises(tenter.FileError, match="cut short"):
            logits_of(tmp_path / "b.gguf")


def test_what_a_gguf_has_that_is_not_known_is_named(small_folder, tmp_path):
    path = tmp_path / "a.gguf"
    finish(gguf.GGUFWriter(path, "mamba"))
    with pytest.raises(tenter.UnsupportedError, match='architecture is "mamba"'):
        logits_of(path)
    writer = start_gguf(small_folder, path, "tekken")
    writer.add_tensor("x", np.zeros((1, 84), "u1"), raw_dtype=Kind.Q2_K)
    finish(writer)
    with pytest.raises(tenter.UnsupportedError, match='"x" has the quantisation Q2_K'):
        logits_of(path)
    with pytest.raises(tenter.UnsupportedError, match='pre-tokeniser "tekken"'):
        tenter.Tokenizer(path)


def test_a_gguf_ends_at_the_end_of_text_though_it_names_only_the_end_of_a_turn(tmp_path):
    weights = load_file(small_llama(tmp_path, eos_token_id=2) / "model.safetensors")
    weights["lm_head.weight"][0] = 2 * weights["lm_head.weight"][logits_of(tmp_path).argmax()]
    save_file(weights, tmp_path / "model.safetensors")
    write_gguf(tmp_path, tmp_path / "a.gguf", "gpt-2")
    model = tenter.LanguageModel(tmp_path / "a.gguf", device="reference", context_tokens=8)
    assert model.generate(PROMPT)[1:3] == ([0], "end-token")


@pytest.mark.parametrize(("family", "name"), [("qwen2", "q.bias"), ("qwen3", "q_norm.weight")])
def test_a_gguf_that_lacks_what_its_family_has(tmp_path, family, name):
    write_gguf(small_llama(tmp_path, model_type=family), tmp_path / "a.gguf", None)
    with pytest.raises(tenter.FileError, match=f'"blk.0.attn_{name}" is missing'):
        logits_of(tmp_path / "a.gguf")


# ---- Folders


def shard(folder):
    weights = load_file(folder / "model.safetensors")
    places = {name: f"part é {n % 3}.safetensors" for n, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "model.safetensors").unlink()
    return folder


def test_shards_and_json_as_windows_saves_it(small_folder, tmp_path):
    folder = shard(small_llama(tmp_path))
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 10**30}))
    for path in folder.glob("*.json"):
        path.write_text(
            json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig", newline="\r\n"
        )
    assert (logits_of(folder) == logits_of(small_folder)).all()
    assert tenter.Tokenizer(folder).encode("é a") == tenter.Tokenizer(small_folder).encode("é a")


def test_tied_embeddings_under_the_heads_name(tmp_path):
    expected = logits_of(small_llama(tmp_path, tie_word_embeddings=True))
    weights = load_file(tmp_path / "model.safetensors")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    save_file(weights, tmp_path / "model.safetensors")
    assert (logits_of(tmp_path) == expected).all()


def test_a_missing_shard_is_named(tmp_path):
    (shard(small_llama(tmp_path)) / "part é 1.safetensors").unlink()
    with pytest.raises(tenter.FileError, match=r"part é 1\.safetensors: No such file"):
        logits_of(tmp_path)


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"model_type": "gemma"}, 'model_type is "gemma"'),
        ({"hidden_act": "relu"}, 'hidden_act is "relu"'),
        ({"rope_scaling": {"type": "longrope"}}, 'type is "longrope"'),
        ({"quantization_config": {"quant_method": "awq"}}, 'quant_method is "awq"'),
        ({"num_hidden_layers": 3}, '"layers.2.input_layernorm.weight" is missing'),
        (
            {"intermediate_size": 90},
            "has the shape [96, 64], but the model's settings make it [90, 64]",
        ),
        ({"model_type": "qwen2"}, '"layers.0.self_attn.q_proj.bias" is missing'),
        ({"attention_bias": True}, '"layers.0.self_attn.q_proj.bias" is missing'),
        ({"model_type": "qwen3"}, '"layers.0.self_attn.q_norm.weight" is missing'),
        ({"num_key_value_heads": 3}, "4 heads cannot evenly share 3"),
        ({"hidden_size": None}, "config.json: hidden_size is missing"),
        ({"hidden_size": "64"}, "config.json: hidden_size should be a number"),
        ({"num_hidden_layers": 1e18}, "from 1 to 1024"),
        ({"rope_theta": 0}, "give no frequencies"),
        ({"max_position_embeddings": 4}, "the model takes 1 to 4"),
    ],
)
def test_wrong_settings_are_named(tmp_path, changes, part):
    (small_llama(tmp_path) / "config.json").write_text(json.dumps(SMALL_LLAMA | changes))
    with pytest.raises(tenter.Error, match=re.escape(part)):
        logits_of(tmp_path)


@pytest.mark.parametrize(
    ("name", "values", "part"),
    [
        ("layers.1.mlp.up_proj.bias", np.ones(96, "f4"), '"layers.0.mlp.up_proj.bias" is missing'),
        ("layers.0.mlp.up_proj.bias", np.ones(96, "f8"), '"layers.0.mlp.up_proj.bias" is f64 [96]'),
        ("norm.weight", np.ones(64, "i1"), '"norm.weight" is i8 [64]'),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(tmp_path, name, values, part):
    path = small_llama(tmp_path) / "model.safetensors"
    save_file(load_file(path) | {f"model.{name}": values}, path)
    with pytest.raises(tenter.Error, match=re.escape(part)):
        logits_of(tmp_path)


def test_pickled_weights_are_named(tmp_path):
    (small_llama(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(tenter.UnsupportedError, match=r"pytorch_model\.bin.*save_pretrained"):
        logits_of(tmp_path)


def test_a_download_that_failed(tmp_path):
    (small_llama(tmp_path) / "model.safetensors").write_text("version https://git-lfs.github.com")
    with pytest.raises(tenter.FileError, match=r"model\.safetensors: is a Git LFS pointer"):
        logits_of(tmp_path)


def test_seeded_weights_need_only_the_settings(tmp_path):
    path = tmp_path / "shape.json"
    path.write_text(json.dumps(SMALL_LLAMA | {"dtype": "bfloat16"}))
    model = tenter.LanguageModel(path, seeded_weights=True, device="reference", context_tokens=8)
    assert 0.8 < model.predict(PROMPT).std() < 1.2
    assert model.generate(PROMPT, max_tokens=2, ignore_end=True).text == ""
    with pytest.raises(tenter.FileError, match=r"no tokenizer\.json"):
        model.generate("text")
    path.write_text(json.dumps(SMALL_LLAMA | {"hidden_size": 1 << 20, "num_hidden_layers": 1000}))
    with pytest.raises(tenter.OutOfMemoryError, match="the weights need"):
        tenter.LanguageModel(path, seeded_weights=True)
