"""Tokenisers and text generation, as in tokenizer.h and language.h."""

import array
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tenter import _native, _options
from tenter._errors import ArgumentError

ENDINGS = ("end-token", "max-tokens", "context", "stopped")  # in the order of tn_ending

Message: TypeAlias = Mapping[str, str]
Prompt: TypeAlias = str | Sequence[Message] | Iterable[int]


def _packed(tokens: Iterable[int]) -> bytes:
    try:
        return array.array("i", list(tokens)).tobytes()
    except OverflowError:
        raise ArgumentError("a token is outside the vocabulary") from None
    except TypeError as error:
        raise TypeError(f"tokens are a list of integers: {error}") from None


def _encoded(text: str) -> bytes:
    """A lone surrogate goes through, for the library to refuse."""
    if not isinstance(text, str):
        raise TypeError(f"the text should be a str, not {type(text).__name__}")
    return text.encode(errors="surrogatepass")


def _turn(message: Message) -> tuple[str, bytes]:
    for key in ("role", "content"):
        if not isinstance(message, Mapping) or not isinstance(message.get(key), str):
            raise TypeError(f'a message needs a str as its "{key}", and one is {message!r:.80}')
    return message["role"], _encoded(message["content"])


class Tokenizer:
    """The byte-pair tokeniser of a Hugging Face folder, a tokenizer.json or a GGUF file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._native = _native.load_language(False, 0, False, {}, path)
        self._lock = threading.RLock()

    def encode(self, text: str) -> list[int]:
        """A special token that is spelled in the text is that token."""
        with self._lock:
            return self._native.encode(_encoded(text))

    def encode_chat(self, messages: Iterable[Message]) -> list[int]:
        """Up to the assistant's answer. Each message has a role, and content that stays text."""
        pairs = tuple(map(_turn, messages))
        with self._lock:
            return self._native.encode_chat(pairs)

    def decode(self, tokens: Iterable[int]) -> str:
        """Special tokens are left out."""
        with self._lock:
            return self._native.decode(_packed(tokens))


class Generation(NamedTuple):
    """`prompt_tokens` counts those that the model had not just seen."""

    text: str
    tokens: list[int]
    ending: str
    prompt_tokens: int
    prompt_seconds: float
    decode_seconds: float


class LanguageModel:
    """GPT-2 or a model of the Llama family, from a Hugging Face folder or a GGUF file.

    A prompt is text, a list of messages, or tokens. The options are those that `tenter options`
    lists. The files must not change while the model is in use, unless `weights` is "copy". Threads
    that share a model take turns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        context_tokens: int | None = None,
        seeded_weights: bool = False,
        **options: object,
    ) -> None:
        settings = _options.as_text(options)
        self._native = _native.load_language(
            True, context_tokens or 0, seeded_weights, settings, path
        )
        self._lock = threading.RLock()
        self.vocabulary_size, self.context_tokens = self._native.sizes()
        self.tokenizer = Tokenizer.__new__(Tokenizer)
        self.tokenizer._native, self.tokenizer._lock = self._native, self._lock

    def _tokens_of(self, prompt: Prompt) -> bytes:
        if isinstance(prompt, str):
            return _packed(self.tokenizer.encode(prompt))
        if isinstance(prompt, bytes | bytearray | Mapping):
            kind = type(prompt).__name__
            raise TypeError(f"a prompt is text, or a list of messages or of tokens, not {kind}")
        items: list[Any] = list(prompt)
        is_chat = items and isinstance(items[0], Mapping)
        return _packed(self.tokenizer.encode_chat(items) if is_chat else items)

    def predict(self, prompt: Prompt) -> NDArray[np.float32]:
        """The logits of the next token."""
        with self._lock:
            return self._native.predict(self._tokens_of(prompt))

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = 256,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        ignore_end: bool = False,
        on_token: Callable[[int, str], object] | None = None,
    ) -> Generation:
        """Takes the likeliest tokens, unless a temperature, `top_k` or `top_p` is given.

        `on_token` is given each token with the characters that it completes, and may return True
        to stop. With `max_tokens=None` the text may fill the context.
        """
        if max_tokens == 0 or top_p == 0:
            raise ArgumentError(f"{'top_p' if top_p == 0 else 'max_tokens'} must be above 0")
        if temperature is None:
            temperature = float(top_k is not None or top_p is not None)
        drawing = (max_tokens or 0, temperature, top_k or 0, top_p or 0, seed, ignore_end)
        with self._lock:
            made = self._native.generate(self._tokens_of(prompt), *drawing, on_token)
        return Generation(made[0], made[1], ENDINGS[made[2]], *made[3:])

    def perplexity(self, text: Prompt, window_tokens: int = 512) -> float:
        """Over the second half of each whole window, as llama.cpp has it."""
        with self._lock:
            return self._native.perplexity(self._tokens_of(text), window_tokens)
