"""CompilerConfig by itself, which needs no PyTorch."""

import copy
import pickle

import pytest

import tenter
from tenter import CompilerConfig


def test_folding_is_off_by_default():
    config = CompilerConfig()
    assert not (config.enable_consteval or config.consteval_parameters or config.inline_parameters)
    assert config.allow_fallback


def test_fields_beat_variables(monkeypatch):
    monkeypatch.setenv("TENTER_INLINE_PARAMETERS", "1")
    monkeypatch.setenv("TENTER_THREADS", "3")
    config = CompilerConfig()
    assert (config.inline_parameters, config.threads) == (True, 3)
    config.inline_parameters = False
    assert config.inline_parameters is False


def test_comparison_is_by_value():
    config = CompilerConfig(enable_consteval=True, threads=2)
    assert config == copy.deepcopy(config) == pickle.loads(pickle.dumps(config))
    assert config == {"threads": "2", "enable_consteval": 1, "allow_fallback": True}
    assert config != CompilerConfig(threads=2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"enable_const_eval": True}, "did you mean enable_consteval"),
        ({"thread": 2}, "did you mean threads"),
        ({"allow_fallback": "perhaps"}, 'allow_fallback cannot be "perhaps"'),
        ({"precision": "f8"}, 'precision cannot be "f8"'),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(tenter.ArgumentError, match=message):
        CompilerConfig(**fields)
