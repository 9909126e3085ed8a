"""The cache, the choice of tokens, and how they are handed out."""

import collections

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tenter
from tests.support.languages import VOCABULARY, small_llama, trained

TOKENS = np.random.default_rng(0).integers(3, VOCABULARY, 600).tolist()


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64))


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_chunks_steps_and_the_oracle_agree_and_nothing_recompiles(
    small_folder, interpreted, target, capsys
):
    model = tenter.LanguageModel(small_folder, device=target, debug=1, check_ir=True)
    for length in (1, 2, 3, 33, 70, 5):
        np.testing.assert_allclose(
            model.predict(TOKENS[:length]), interpreted.predict(TOKENS[:length]), atol=1e-4
        )
    model.predict([0])
    at_once = model.predict(TOKENS)
    model.predict([0])
    for length in range(1, len(TOKENS) + 1):
        stepwise = model.predict(TOKENS[:length])
    np.testing.assert_allclose(stepwise, at_once, atol=1e-4)
    assert capsys.readouterr().err.count("compiled ") == 2


@pytest.mark.gpu
def test_half_precision_on_a_gpu(small_folder, interpreted):
    model = tenter.LanguageModel(small_folder, device="cuda", precision="bf16")
    for length in (1, 70):
        np.testing.assert_allclose(
            model.predict(TOKENS[:length]), interpreted.predict(TOKENS[:length]), atol=0.15
        )


def test_greedy_tokens_are_the_likeliest(interpreted):
    made = interpreted.generate(TOKENS[:4], max_tokens=6, ignore_end=True)
    assert (made.ending, made.prompt_tokens) == ("max-tokens", 4)
    text = TOKENS[:4] + made.tokens
    assert made.tokens == [interpreted.predict(text[:n]).argmax() for n in range(4, 10)]
    assert interpreted.generate([*text, 7], max_tokens=1).prompt_tokens == 2


@pytest.mark.parametrize(
    "drawing",
    [
        {"temperature": 0.25},
        {"top_k": 3},
        {"temperature": 0.4, "top_p": 0.5},
        {"top_k": 8, "top_p": 0.6},
    ],
)
def test_draws_follow_the_distribution(small_folder, drawing):
    model = tenter.LanguageModel(small_folder)
    shares = np.exp(log_softmax(model.predict([5]) / drawing.get("temperature", 1)))
    order = np.argsort(-shares)[: drawing.get("top_k")]
    kept = shares[order] / shares[order].sum()
    kept = kept[np.cumsum(kept) - kept < drawing.get("top_p", 2)]
    expected = dict(zip(order.tolist(), kept / kept.sum(), strict=False))
    count = 3000
    drawn = collections.Counter(
        model.generate([5], max_tokens=1, seed=seed, **drawing).tokens[0] for seed in range(count)
    )
    assert set(drawn) <= set(expected)
    for token, share in expected.items():
        assert abs(drawn[token] - count * share) < 5 * (count * share) ** 0.5 + 2


def test_a_seed_decides_the_text_and_no_character_is_split(small_folder):
    model, pieces = tenter.LanguageModel(small_folder), []
    drawing = {"max_tokens": 600, "temperature": 5, "ignore_end": True}
    made = model.generate("é", seed=1, on_token=lambda *piece: pieces.append(piece), **drawing)
    assert [token for token, _ in pieces] == made.tokens
    assert "".join(text for _, text in pieces) == made.text == trained("gpt-2").decode(made.tokens)
    assert any(0x7F < ord(letter) != 0xFFFD for letter in made.text)
    assert model.generate("é", seed=1, **drawing).tokens == made.tokens
    assert model.generate("é", seed=2, **drawing).tokens != made.tokens
    assert (
        model.generate("é", max_tokens=5, temperature=1e-40).tokens
        == model.generate("é", max_tokens=5).tokens
    )


def test_each_way_to_end(interpreted, tmp_path):
    full = interpreted.generate(TOKENS[:78], max_tokens=None, ignore_end=True)
    assert (full.ending, len(full.tokens)) == ("context", 3)
    stopped = interpreted.generate([5], on_token=lambda *_: True)
    assert (stopped.ending, len(stopped.tokens)) == ("stopped", 1)
    folder = small_llama(tmp_path, eos_token_id=[0, *stopped.tokens])
    ended = tenter.LanguageModel(folder, device="reference", context_tokens=8).generate([5])
    assert ended[:3] == ("", stopped.tokens, "end-token")


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("name", ["lm_head.weight", "model.embed_tokens.weight"])
def test_logits_that_are_not_finite_give_no_text(interpreted, tmp_path, name, temperature, target):
    path = small_llama(tmp_path) / "model.safetensors"
    weights = load_file(path)
    weights[name][interpreted.generate([5], max_tokens=1, temperature=temperature).tokens] = np.nan
    save_file(weights, path)
    model = tenter.LanguageModel(tmp_path, device=target)
    with pytest.raises(tenter.ArgumentError, match="logits are not finite"):
        model.generate([5], max_tokens=2, temperature=temperature)
    if "embed" in name:  # The cache now holds NaNs, which must not reach the next text.
        with pytest.raises(tenter.ArgumentError, match="logits are not finite"):
            model.generate([6, 7, *np.flatnonzero(np.isnan(weights[name][:, 0]))])
        np.testing.assert_allclose(model.predict([5]), interpreted.predict([5]), atol=1e-4)


def test_the_empty_prompt_is_the_start_token(interpreted):
    assert (interpreted.predict("") == interpreted.predict([0])).all()


def test_perplexity_is_over_the_second_half_of_each_window(interpreted):
    losses = [
        -log_softmax(interpreted.predict(TOKENS[start : start + n]))[TOKENS[start + n]]
        for start in (0, 10)
        for n in range(6, 10)
    ]
    assert interpreted.perplexity(TOKENS[:25], 10) == pytest.approx(np.exp(np.mean(losses)), 1e-5)


def test_a_callback_that_fails_leaves_the_model_sound(interpreted):
    expected = interpreted.generate([5], max_tokens=3).tokens
    with pytest.raises(ZeroDivisionError):
        interpreted.generate([5], on_token=lambda *_: 1 / 0)
    with pytest.raises(tenter.ArgumentError, match="must not use the model"):
        interpreted.generate([5], on_token=lambda *_: interpreted.predict([5]))
    assert interpreted.generate([5], max_tokens=3).tokens == expected


@pytest.mark.parametrize(
    ("prompt", "options", "part"),
    [
        (TOKENS[:81], {}, "81 tokens, but the context holds 80; the model allows a longer"),
        ([1, VOCABULARY], {}, f"token 1 is {VOCABULARY}"),
        ([1 << 40], {}, "outside the vocabulary"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 1.5}, "top_p"),
        ([1], {"top_k": -1}, "top_k"),
        ([1], {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_bad_arguments(interpreted, prompt, options, part):
    with pytest.raises(tenter.ArgumentError, match=part):
        interpreted.generate(prompt, **options)


@pytest.mark.parametrize(
    ("prompt", "part"),
    [
        (b"a", "not bytes"),
        ({"role": "user", "content": "a"}, "a list of messages or of tokens, not dict"),
        (["a", "b"], "tokens are a list of integers"),
        ([{"content": "a"}], 'a str as its "role"'),
        ([{"role": "user", "content": [{"text": "a"}]}], 'a str as its "content"'),
    ],
)
def test_a_prompt_of_the_wrong_type(interpreted, prompt, part):
    with pytest.raises(TypeError, match=part):
        interpreted.generate(prompt)
