"""Real architectures against ONNX Runtime, at sizes other than those they were exported with."""

import onnxruntime
import pytest

from bench import zoo
from bench.binding import Counter, Model, Runner

pytestmark = pytest.mark.full

EXPORTED = [(name, by) for name in ("resnet50", "vit", "gpt2") for by in ("dynamo", "torchscript")]


def session_for(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(("name", "exporter"), [("minilm", None), *EXPORTED])
def test_pretrained_model_matches(tenter, name, exporter):
    path = zoo.onnx_file(name, pretrained=True, exporter=exporter)
    session = session_for(path)
    for batch, tokens in [(1, 128), (3, 37)]:
        inputs = zoo.make_inputs(name, batch, tokens, seed=batch)
        outputs = tenter.run(path, inputs, "--check-ir")
        for actual, expected in zip(outputs, session.run(None, inputs), strict=True):
            assert zoo.relative_error(actual, expected) <= 1e-4


def test_minilm_serves_any_batch_and_length_from_one_compilation(tmp_path):
    path = zoo.onnx_file("minilm", pretrained=True)
    session, runner = session_for(path), Runner(Model(path, cache_dir=tmp_path))
    for batch, tokens in [(1, 1), (1, 7), (2, 128), (5, 33), (1, 512), (17, 16), (3, 2), (1, 7)]:
        inputs = zoo.make_inputs("minilm", batch, tokens)
        runner.run(inputs)
        assert zoo.relative_error(runner.output(), session.run(None, inputs)[0]) <= 1e-4
    assert runner.count(Counter.COMPILATIONS) == 1


def test_minilm_refuses_more_tokens_than_it_has_positions(tenter):
    path = zoo.onnx_file("minilm", pretrained=True)
    message = tenter.refusal(path, zoo.make_inputs("minilm", batch=1, tokens=513))
    assert "512" in message
    assert "node" in message


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 2e-2)])
@pytest.mark.parametrize("name", zoo.ARCHITECTURES)
def test_seeded_model_matches_on_a_gpu(tmp_path, name, precision, tolerance):
    if (name, precision) == ("mobilenet", "bf16"):
        tolerance = 0.1  # with these weights, PyTorch on rounded operands is itself 0.07 away
    path = zoo.onnx_file(name, pretrained=False)
    session = session_for(path)
    runner = Runner(Model(path, device="cuda", precision=precision, cache_dir=tmp_path))
    for batch, tokens in [(1, 128), (5, 37)]:
        inputs = zoo.make_inputs(name, batch, tokens, seed=batch)
        runner.run(inputs)
        assert zoo.relative_error(runner.output(), session.run(None, inputs)[0]) <= tolerance
