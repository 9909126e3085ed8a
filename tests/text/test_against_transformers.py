"""Pretrained models give transformers' tokens, and every variant of the family its logits."""

import numpy as np
import pytest
import tokenizers

import tenter
from bench.gguf_files import write_gguf
from tests.support.languages import SMALL_LLAMA, TEXTS

pytestmark = pytest.mark.full
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "user", "content": "Write a short story about a robot who paints."}]


def download(name):
    from huggingface_hub import snapshot_download

    return snapshot_download(
        name, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"
    )


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_pretrained_tokens_and_64_greedy_ones(name):
    import torch
    import transformers

    folder = download(name)
    ours = tenter.LanguageModel(folder)
    theirs = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    for text in TEXTS:
        assert ours.tokenizer.encode(text) == theirs.encode(text).ids
    if name == SMOL:
        template = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template
        prompt = theirs.encode(template(CHAT, add_generation_prompt=True, tokenize=False)).ids
        assert ours.tokenizer.encode_chat(CHAT) == prompt
    else:
        prompt = theirs.encode("In a shocking finding, a scientist discovered").ids
    made = ours.generate(prompt, max_tokens=64).tokens
    assert len(made) == 64
    # Each is the likeliest after those before it, so greedy decoding there gives the same.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + made[:-1]])).logits[0, len(prompt) - 1 :]
    assert made == logits.argmax(-1).tolist()


def scaled(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


VARIANTS = {
    "biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 24},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 1},
    "linear": scaled("linear"),
    "dynamic": scaled("dynamic"),
    "llama3": scaled(
        "llama3", original_max_position_embeddings=160, low_freq_factor=1.0, high_freq_factor=4.0
    ),
    "yarn": scaled("yarn", original_max_position_embeddings=160),
    "mistral": {"model_type": "mistral", "sliding_window": 24},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "gpt2": {"model_type": "gpt2", "tie_word_embeddings": True},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_seeded_variant(variant, tmp_path):
    import torch
    import transformers

    settings = SMALL_LLAMA | VARIANTS[variant]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokens = torch.randint(500, (1, 20))
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) / 8
        expected = model(tokens).logits[0, -1].numpy()
    model.save_pretrained(tmp_path)
    paths = [tmp_path]
    if variant in ("biases", "tied", "qwen2", "qwen3", "gpt2"):
        paths.append(tmp_path / "a.gguf")
        write_gguf(tmp_path, paths[1], None, "F32")
    for path in paths:
        ours = tenter.LanguageModel(path, device="reference", context_tokens=24)
        np.testing.assert_allclose(ours.predict(tokens[0].tolist()), expected, atol=1e-4)
