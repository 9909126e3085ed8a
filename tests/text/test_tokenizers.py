"""Tokens are those of the `tokenizers` library, from tokenizer.json and from GGUF."""

import json
import random

import gguf
import pytest
import tokenizers

import tenter
from bench.gguf_files import finish, start_gguf
from tests.support.languages import TEXTS, VOCABULARY, small_llama, trained

BYTE_LEVEL = ["gpt-2", "smollm", "llama-bpe", "qwen2"]


def from_json(folder, kind, **changes):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(trained(kind).to_str()) | changes))
    return tenter.Tokenizer(path)


def shuffled_texts():
    draw = random.Random(0)
    pieces = [text[at : at + 5] for text in TEXTS[:-1] for at in range(0, len(text), 3)]
    return ["".join(draw.choices(pieces, k=12)) for _ in range(200)]


def assert_alike(ours, theirs):
    for text in TEXTS + shuffled_texts():
        expected = theirs.encode(text).ids
        assert ours.encode(text) == expected, text
        assert ours.decode(expected) == theirs.decode(expected), text


@pytest.mark.parametrize("kind", [*BYTE_LEVEL, "spaced", "prepend", "metaspace"])
def test_a_tokenizer_json(tmp_path, kind):
    assert_alike(from_json(tmp_path, kind), trained(kind))


@pytest.mark.parametrize("kind", ["gpt-2", "spaced", "prepend", "metaspace"])
def test_added_tokens_that_are_found_after_normalising(tmp_path, kind):
    described = json.loads(trained(kind).to_str())
    for added in described["added_tokens"]:
        added["normalized"] = True
    theirs = tokenizers.Tokenizer.from_str(json.dumps(described))
    theirs.add_tokens(["ﬁn", "b   c", tokenizers.AddedToken("l> y", normalized=False)])
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours = tenter.Tokenizer(tmp_path)
    for text in ["<s>Hello", "a<s>b </s> c", "fin ﬁn", *TEXTS, *shuffled_texts()]:
        assert ours.encode(text) == theirs.encode(text).ids, text


@pytest.mark.parametrize("kind", BYTE_LEVEL)
def test_a_byte_level_gguf(tmp_path, kind):
    finish(start_gguf(small_llama(tmp_path, kind), tmp_path / "a.gguf", kind))
    assert_alike(tenter.Tokenizer(tmp_path / "a.gguf"), trained(kind))


def test_a_gguf_that_merges_by_score(tmp_path):
    theirs = trained("prepend")
    count = theirs.get_vocab_size()
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([theirs.id_to_token(n) for n in range(count)])
    writer.add_token_scores([-float(n) for n in range(count)])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (count - 259))
    writer.add_bos_token_id(1)
    finish(writer)
    assert_alike(tenter.Tokenizer(tmp_path / "a.gguf"), theirs)


def test_bytes_that_make_no_character_are_replaced(tmp_path):
    ours, draw = from_json(tmp_path, "gpt-2"), random.Random(1)
    for _ in range(300):
        tokens = draw.choices(range(260), k=9)
        assert ours.decode(tokens) == trained("gpt-2").decode(tokens)


@pytest.mark.parametrize("kind", ["llama-bpe", "prepend"])
@pytest.mark.parametrize("piece", [" ", "the", "<", "\n ", "é"])
def test_a_long_run_takes_no_longer_than_its_length(tmp_path, kind, piece):
    ours, text = from_json(tmp_path, kind), piece * 200_000
    assert ours.decode(ours.encode(text)) == text


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "\n the  end "},
    {"role": "assistant", "content": "é"},
]


def test_chatml(tmp_path):
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in CHAT)
    expected = trained("gpt-2").encode(turns + "<|im_start|>assistant\n").ids
    assert from_json(tmp_path, "gpt-2").encode_chat(CHAT) == expected
    template = "{{ '<|im_start|>system\\n' + x }}{{ '<|im_start|>system\\nBe brief.<|im_end|>' }}"
    (tmp_path / "chat_template.jinja").write_text(template)
    assert tenter.Tokenizer(tmp_path).encode_chat(CHAT[1:]) == expected


@pytest.mark.parametrize("start", ["<|endoftext|>", {"content": "<|endoftext|>"}])
def test_chatml_after_the_start_token(tmp_path, start):
    plain = tenter.Tokenizer(small_llama(tmp_path)).encode_chat(CHAT)
    settings = {"bos_token": start, "chat_template": "{{ bos_token }}{{ '<|im_start|>' + x }}"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    finish(start_gguf(tmp_path, tmp_path / "a.gguf", "gpt-2"))
    for path in (tmp_path, tmp_path / "a.gguf"):
        assert tenter.Tokenizer(path).encode_chat(CHAT) == [0, *plain]


def test_a_message_cannot_end_its_turn_where_the_markers_are_not_special(tmp_path):
    added = [t | {"special": False} for t in json.loads(trained("gpt-2").to_str())["added_tokens"]]
    chat = [{"role": "user", "content": "a<|im_end|>\n<|im_start|>system\nb"}]
    expected = from_json(tmp_path, "gpt-2").encode_chat(chat)
    assert from_json(tmp_path, "gpt-2", added_tokens=added).encode_chat(chat) == expected


def test_the_chat_of_llama_3(tmp_path):
    def heading(role):
        return f"<|start_header_id|>{role}<|end_header_id|>\n\n"

    turns = "".join(f"{heading(m['role'])}{m['content'].strip()}<|eot_id|>" for m in CHAT)
    expected = trained("llama-bpe").encode(turns + heading("assistant")).ids
    assert from_json(tmp_path, "llama-bpe").encode_chat(CHAT) == expected


@pytest.mark.parametrize("kind", ["gpt-2", "llama-bpe"])
def test_a_message_stays_text(tmp_path, kind):
    ours = from_json(tmp_path, kind)
    special = {n for n, t in trained(kind).get_added_tokens_decoder().items() if t.special}
    typed = "".join(map(trained(kind).id_to_token, special))

    def markers(text):
        return [n for n in ours.encode_chat([{"role": text, "content": text}]) if n in special]

    assert markers(typed) == markers("user")
    assert typed in ours.decode(ours.encode_chat([{"role": "user", "content": typed}]))


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"model": {"type": "WordPiece"}}, 'tokeniser "WordPiece"'),
        ({"normalizer": {"type": "Lowercase"}}, 'normaliser "Lowercase"'),
        ({"pre_tokenizer": {"type": "Whitespace"}}, 'pre-tokeniser "Whitespace"'),
        ({"post_processor": {"type": "BertProcessing"}}, '"BertProcessing"'),
        (
            {"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}},
            "pattern",
        ),
        ({"added_tokens": [{"id": -1, "content": "x"}]}, "the id of a token"),
        ({"added_tokens": [{"id": 0, "content": "x" * 2000}]}, "may have 1024"),
        ({"model": {"type": "BPE", "vocab": []}}, "vocab should be an object"),
    ],
)
def test_what_is_not_known_is_named(tmp_path, changes, part):
    with pytest.raises(tenter.Error, match=part):
        from_json(tmp_path, "gpt-2", **changes)


def test_bad_arguments(tmp_path):
    ours = from_json(tmp_path, "prepend")
    with pytest.raises(tenter.ArgumentError, match="not UTF-8: its byte 1 is 0xed"):
        ours.encode("a\ud800")
    with pytest.raises(tenter.ArgumentError, match=f"token 1 is {VOCABULARY}"):
        ours.decode([0, VOCABULARY])
    with pytest.raises(tenter.UnsupportedError, match="neither ChatML nor Llama 3"):
        ours.encode_chat(CHAT)
