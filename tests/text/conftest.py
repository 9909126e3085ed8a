"""One kernel cache and one small model for the tests of text generation."""

import importlib.util

import pytest

import tenter
from tests.python.conftest import kernel_cache  # noqa: F401
from tests.support.languages import small_llama

if not importlib.util.find_spec("gguf"):  # as on a GPU machine, which installs nothing
    collect_ignore = [
        "test_against_transformers.py",
        "test_language_files.py",
        "test_tokenizers.py",
    ]


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    return small_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def interpreted(small_folder):
    return tenter.LanguageModel(small_folder, device="reference", context_tokens=80)
