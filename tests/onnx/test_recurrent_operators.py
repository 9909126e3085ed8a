"""RNN, GRU and LSTM, beyond what ONNX's node cases ask."""

import json

import numpy as np
import pytest
from builder import Builder, check

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(kind, tokens=5, lengths=None, extras=(), **attributes):
    m, features = Builder(), 6
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[kind] * features
    weights = [
        0.5 * m.values(sides, *shape) for shape in [(rows, 4), (rows, features), (2 * rows,)]
    ]
    x = m.random(tokens, 3, 4, dims=["tokens", "batch", 4])
    rest = [lengths and m.input(np.int32(lengths)), m.random(sides, 3, features)]
    rest += [m.values(sides, *shape) for shape in extras]
    count = 3 if kind == "LSTM" else 2
    return m.output(
        *m.node(kind, x, *weights, *rest, hidden_size=features, results=count, **attributes)
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"direction": "bidirectional", "lengths": [5, 2, 3], "extras": [(3, 6), (18,)]}),
        ("LSTM", {"direction": "reverse", "clip": 0.7, "input_forget": 1}),
        ("GRU", {"direction": "bidirectional", "lengths": [1, 5, 4], "linear_before_reset": 1}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "ScaledTanh"],
                "activation_alpha": [0.3, 2.0],
                "activation_beta": [0.4, 0.6],
            },
        ),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Softsign"]}),
    ],
)
def test_cells(tenter, device, kind, settings):
    check(tenter, device, recurrent(kind, **settings))


def test_no_tokens_leave_the_first_state(tenter):
    m = recurrent("GRU", tokens=0)
    check(tenter, "reference", m, [np.zeros((0, 1, 3, 6), np.float32), list(m.feeds.values())[1]])


def test_a_long_sequence_is_a_loop(tenter):
    """It runs on the code that a short one left in the cache."""

    def launches(tokens):
        m = recurrent("LSTM", tokens)
        words = tenter.arguments(m.model(), m.feeds)
        return json.loads(tenter.output_of("bench", *words, "--json", "--runs", 1))["kernels"]

    few, entries = launches(3), tenter.output_of("cache")
    assert 2000 <= launches(2003) - few <= 3 * 2000
    assert tenter.output_of("cache") == entries
