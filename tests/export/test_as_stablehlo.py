"""`tenter compile --emit stablehlo`, compiled and run by IREE."""

import re

import pytest

from bench import zoo
from tests.export.networks import assert_same, convolutional, encoder, export
from tests.export.operations import OPERATIONS

FIXED = ["--dim", "batch=2,length=5"]


def run_with_iree(path, feeds):
    from iree import compiler, runtime
    from safetensors.numpy import load_file

    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    binary = compiler.compile_file(
        str(path), target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=flags
    )
    arguments = list(feeds.values())
    if names := re.findall(r'tenter.weight = "(\w+)"', path.read_text()):
        weights = load_file(path.with_suffix(".weights.safetensors"))
        arguments += [weights[name] for name in names]
    results = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(*arguments)
    return [each.to_host() for each in (results if isinstance(results, tuple) else [results])]


def test_it_is_the_optimised_graph_before_any_target_has_shaped_it(tenter):
    text = export(tenter, convolutional(), "stablehlo").read_text()
    counts = {
        name: text.count(f"stablehlo.{name}")
        for name in ("convolution", "reduce_window", "dot_general", "sqrt", "gather")
    }
    assert counts == {
        "convolution": 2,
        "reduce_window": 1,
        "dot_general": 1,
        "sqrt": 0,
        "gather": 0,
    }
    assert export(tenter, convolutional(), "stablehlo", "--arch", "neon").read_text() == text


def test_sizes_must_be_fixed(tenter):
    words = [*tenter.arguments(encoder().model()), "--emit", "stablehlo", "-o", tenter.new_path()]
    assert 'fix "batch", "length" with option dim' in tenter.message_of("compile", *words)


@pytest.mark.full
@pytest.mark.parametrize(
    ("network", "flags"), [(encoder, FIXED), (convolutional, ["--inline-parameters"])]
)
def test_networks(tenter, network, flags):
    built = network()
    actual = run_with_iree(export(tenter, built, "stablehlo", *flags), built.feeds)
    assert_same(actual, tenter.run(built.model(), built.feeds, "--device", "reference"), 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("operations", OPERATIONS)
def test_operations(tenter, operations):
    built = operations()
    path = export(tenter, built, "stablehlo", "--inline-parameters")
    expected = tenter.run(built.model(), built.feeds, "--device", "reference")
    tolerance = 2e-3 if "half" in operations.__name__ else 2e-5
    assert_same(run_with_iree(path, built.feeds), expected, tolerance)


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet50", "minilm", "vit", "gpt2"])
def test_the_benchmark_architectures(tenter, name):
    import tenter as package

    model, feeds = zoo.onnx_file(name, pretrained=True), zoo.make_inputs(name, batch=2, tokens=32)
    loaded = package.load(model, weights="map")
    sizes = {
        axis: length
        for port in loaded.inputs
        for axis, length in zip(port.shape, feeds[port.name].shape, strict=True)
        if isinstance(axis, str)
    }
    path = tenter.new_path(".mlir")
    flags = [f"--dim={axis}={length}" for axis, length in sizes.items()]
    tenter.output_of("compile", model, "--emit", "stablehlo", "-o", path, *flags)
    actual = run_with_iree(path, {port.name: feeds[port.name] for port in loaded.inputs})
    assert zoo.relative_error(actual[0], loaded.run(feeds)[0]) < 1e-4
