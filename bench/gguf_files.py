"""GGUF files made from Hugging Face folders."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

Floats = NDArray[Any]
Config = dict[str, Any]


def read_json(path: Path) -> Config:
    content: Config = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    return content


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Config, splitting: str) -> None:
    described = read_json(folder / "tokenizer.json")
    count = config["vocab_size"]
    tokens, kinds = [f"[PAD{n}]" for n in range(count)], [gguf.TokenType.UNUSED] * count
    for token, number in described["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in described["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = described["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    if template := read_json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def add_llama(writer: gguf.GGUFWriter, config: Config) -> None:
    head = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_rope_dimension_count(head)
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_gpt2(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def gguf_tensors(folder: Path, config: Config) -> Iterator[tuple[str, Floats]]:
    """A GGUF Llama rotates neighbouring features, and a GGUF GPT-2 has its matrices transposed."""
    kind = config["model_type"]
    layers = config.get("num_hidden_layers") or config["n_layer"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], layers)
    for name, stored in load_file(folder / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        values = stored.astype(np.float32)
        if kind == "llama" and (match := re.search(r"([qk])_proj", name)):
            heads = config["num_attention_heads" if match[1] == "q" else "num_key_value_heads"]
            values = values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2)
            values = values.reshape(stored.shape)
        if kind == "gpt2" and re.search(r"\.c_\w+\.weight", name):
            values = values.T
        yield str(names.get_name(name, (".weight", ".bias"))), np.ascontiguousarray(values)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def start_gguf(folder: Path, path: Path, splitting: str | None) -> gguf.GGUFWriter:
    """A writer that lacks only the tensors. `splitting` is llama.cpp's name of the tokeniser."""
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(path, config["model_type"])
    (add_gpt2 if config["model_type"] == "gpt2" else add_llama)(writer, config)
    if splitting:
        add_tokenizer(writer, folder, config, splitting)
    return writer


def write_gguf(folder: Path, path: Path, splitting: str | None, matrices: str = "F16") -> None:
    writer = start_gguf(folder, path, splitting)
    for name, values in gguf_tensors(folder, read_json(folder / "config.json")):
        is_matrix = values.ndim == 2 and name != "position_embd.weight"
        kind = gguf.GGMLQuantizationType[matrices if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    finish(writer)
