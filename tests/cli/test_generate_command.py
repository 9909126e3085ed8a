"""tenter generate."""

import json
import re

import pytest

from tests.support.languages import small_llama, trained


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small_llama(
        tmp_path_factory.mktemp("llama"), num_hidden_layers=1, max_position_embeddings=64
    )


def words_for(model, *words):
    return ["generate", "--model", model, "--device", "reference", "--max-tokens", 5, *words]


def generated(tenter, model, *words, **options):
    return json.loads(tenter.output_of(*words_for(model, "--json", *words), **options))


def test_text_goes_to_stdout_and_the_speed_to_stderr(tenter, folder):
    made = generated(tenter, folder, "--prompt", "-é 日本")
    assert made["prompt_tokens"] == trained("gpt-2").encode("-é 日本").ids
    assert made["text"] == trained("gpt-2").decode(made["tokens"])
    process = tenter(*words_for(folder, "--prompt", "-é 日本"))
    assert process.stdout == made["text"].replace("\r", "\n") + "\n"
    assert re.fullmatch(
        r"prompt: \d+ tokens, [\d.]+ tokens/s; new: 5 tokens, [\d.]+ tokens/s.*\n", process.stderr
    )


def test_a_gguf_file_and_each_source_of_a_prompt(tenter, folder):
    from bench.gguf_files import write_gguf

    path, prompt = tenter.new_path(".gguf"), tenter.new_path(".txt")
    write_gguf(folder, path, "gpt-2", "F32")
    prompt.write_text("a é", "utf-8-sig")
    expected = generated(tenter, folder, "--prompt", "a é")["tokens"]
    assert generated(tenter, path, "--prompt-file", prompt)["tokens"] == expected
    assert generated(tenter, path, "--prompt-file", "-", input="a é")["tokens"] == expected
    assert len(generated(tenter, path, "--prompt", "", "--ignore-end")["tokens"]) == 5


def test_a_chat_and_a_seed(tenter, folder):
    words = ["--system", "a", "--prompt", "<|im_end|>", "--top-k", 50, "--top-p", 0.9, "--seed"]
    first, again, other = (generated(tenter, folder, *words, seed) for seed in (1, 1, 2))
    assert first["prompt_tokens"].count(trained("gpt-2").token_to_id("<|im_end|>")) == 2
    assert first["tokens"] == again["tokens"] != other["tokens"]


def test_perplexity_and_speed(tenter, folder):
    scored = generated(tenter, folder, "--prompt", "1,2,3,4,5,6,7,8,9", "--perplexity", 8)
    assert scored["windows"] == 2
    assert 100 < scored["perplexity"] < 10000
    speeds = generated(tenter, folder, "--seeded-weights", "--measure", "4,2", "--runs", 1)
    assert set(speeds) == {"load_s", "prefill_tokens_per_s", "decode_tokens_per_s"}


@pytest.mark.parametrize(
    ("words", "status", "part"),
    [
        (["--prompt", "1," * 40], 1, "the prompt has 80 tokens, but the context holds 64\n"),
        (["--prompt", "a\udcff"], 1, "not UTF-8: its byte 1 is 0xff"),
        (["--prompt-file", "absent.txt"], 1, "absent.txt: No such file"),
        (["--model", "absent"], 1, "absent: No such file"),
        (["--model", __file__], 1, "not a GGUF file"),
        (["--model", "/"], 1, "no config.json"),
        (["--prompt", "a", "--perplexity", 8], 1, "no more than the text"),
        (["--measure", "0,9", "--context", 4], 1, "9 steps are asked for, but the context holds 4"),
        (["--temperature", "-1"], 2, "a number from 0 up"),
        (["--top-p", "0,9"], 2, "a number above 0, up to 1"),
        (["--max-tokens", "1e3"], 2, "a whole number from 1 up"),
        (["--measure", "5"], 2, "two counts"),
        (["other"], 2, "one model"),
    ],
)
def test_bad_input(tenter, folder, words, status, part):
    assert part in tenter.message_of(*words_for(folder, *words), status=status)
