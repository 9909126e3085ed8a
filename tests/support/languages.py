"""Small tokenisers and language models, made on the spot."""

import functools
import json

import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.conftest import ROOT

TEXTS = [
    "",
    " ",
    "Hello, world! It's 3.14159, isn't it? THEY'LL see 1234567.",
    "Crème brûlée à São Paulo; e\u0301 Ångström, straße, İstanbul, ﬁn ①",
    "日本語のテキスト、中文文本，한국어 텍스트. Привет! مرحبا ١٢٣ नमस्ते",  # noqa: RUF001
    "👩‍👩‍👧‍👦 🇫🇷 😀😀 ❤️ \U0010ffff",
    "def f(x):\r\n\treturn {'a': x ** 2}  # note\n\n\n    if (a<=b && c) { *p++; }\n",
    "a  b   c" + " " * 70 + "d \u00a0\u2003\u3000\u180e\u0085 e  \n  \n ",
    "zero\0byte \x04\x1b[0m\x7f \ufeff \u2581mark\u2581",
    "<|im_start|>user\nhi<|im_end|> <|endoftext|> <|im_ <s> x</s><tool> y  <pad>  z",
    "the" * 400,
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LLAMA3 = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
VOCABULARY = 512
SMALL_LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 640,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def corpus():
    return [*TEXTS[2:4], TEXTS[6], TEXTS[7], *(ROOT / "LICENSE").read_text().split("\n\n")]


def start_with(tokenizer, start):
    pair = (start, tokenizer.token_to_id(start))
    tokenizer.post_processor = processors.TemplateProcessing(f"{start} $A", special_tokens=[pair])


def byte_level(kind):
    made = tokenizers.Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    words = LLAMA3_WORDS.replace("{1,3}", "") if kind == "qwen2" else LLAMA3_WORDS
    before = {
        "smollm": [pre_tokenizers.Digits(individual_digits=True)],
        "llama-bpe": [pre_tokenizers.Split(tokenizers.Regex(words), "isolated")],
        "qwen2": [pre_tokenizers.Split(tokenizers.Regex(words), "isolated")],
    }.get(kind, [])
    last = pre_tokenizers.ByteLevel(kind == "spaced", use_regex=kind not in ("llama-bpe", "qwen2"))
    made.pre_tokenizer = pre_tokenizers.Sequence([*before, last])
    made.decoder = decoders.ByteLevel()
    if kind == "spaced":
        made.normalizer = normalizers.NFKC()
    special = LLAMA3 if kind == "llama-bpe" else CHATML
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    made.train_from_iterator(
        corpus(),
        trainers.BpeTrainer(
            vocab_size=VOCABULARY - 2,
            special_tokens=special,
            initial_alphabet=alphabet,
            show_progress=False,
        ),
    )
    made.add_tokens(
        ["<tool>", tokenizers.AddedToken("<pad>", lstrip=kind == "spaced", rstrip=kind == "spaced")]
    )
    if kind == "llama-bpe":
        start_with(made, LLAMA3[0])
    return made


def sentence_pieces(kind):
    """Llama 2's tokeniser, in the older or the newer of its two spellings."""
    made = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    made.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, show_progress=False
    )
    made.train_from_iterator(corpus(), trainer)
    described = json.loads(made.to_str())
    described["added_tokens"] = described["added_tokens"][:3]
    described["pre_tokenizer"] = None
    made = tokenizers.Tokenizer.from_str(json.dumps(described))
    if kind == "prepend":
        made.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    start_with(made, "<s>")
    return made


@functools.cache
def trained(kind):
    return sentence_pieces(kind) if kind in ("prepend", "metaspace") else byte_level(kind)


def llama_shapes(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (width,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }.items():
            yield f"model.layers.{layer}.{name}.weight", shape
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "lm_head.weight", (config["vocab_size"], width)


def write_seeded_llama(folder, config):
    random = np.random.default_rng(0)

    def draw(shape):
        noise = random.standard_normal(shape, np.float32)
        return 1 + noise / 8 if len(shape) == 1 else noise / shape[1] ** 0.5

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    weights = {name: draw(shape) for name, shape in llama_shapes(config)}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def small_llama(folder, tokenizer="gpt-2", **changes):
    write_seeded_llama(folder, SMALL_LLAMA | changes)
    trained(tokenizer).save(str(folder / "tokenizer.json"))
    return folder
