"""Verification of whole models: it names a fault that is planted, and passes the sound model.

The faults are planted by a C compiler that miscompiles some kernels. ResNet-50 and GPT-2 have their
pretrained weights.
"""

import json
import re

import pytest

from bench import zoo
from tests.inspect.inspected import failed_nodes, faulty_compiler, verify

pytestmark = pytest.mark.full
long = pytest.mark.long

# For each: an operator, the summary of its kernel when alone, and a summary that only fusion makes,
# with part of the name of an operation in that kernel.
FAULTS = {
    "resnet50": ("MaxPool", "pad.*reduce", "contract, add, add, max", "relu"),
    "gpt2": ("Tanh", "tanh", "contract, .*tanh.*", "tanh"),
}


@pytest.fixture(params=FAULTS)
def name(request):
    return request.param


@pytest.fixture
def words(tenter, name):
    return tenter.arguments(
        zoo.onnx_file(name, pretrained=True), zoo.make_inputs(name, 1, tokens=16)
    )


@long
@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_sound_model_raises_no_alarm(tenter, words, precision):
    report = verify(tenter, *words, "--precision", precision)
    assert failed_nodes(report) == []
    assert len(report["checks"]) > 150


@long
def test_op_by_op_names_the_faulty_operator(tenter, name, words):
    kind, summary, _, _ = FAULTS[name]
    report = verify(tenter, *words, "--mode=op-by-op", *faulty_compiler(tenter.folder, summary))
    faulty = [check["node"] for check in report["checks"] if check["kind"] == kind]
    assert failed_nodes(report) == faulty
    assert report["first_failure"] == faulty[0]


@long
def test_intermediates_names_the_fault_that_only_fusion_has(tenter, name, words):
    _, _, summary, operation = FAULTS[name]
    flags = faulty_compiler(tenter.folder, summary)
    source = tenter.output_of("compile", words[0], "--depth=source")
    report = verify(tenter, *words, *flags)
    failed = [check for check in report["checks"] if check["verdict"] != "ok"]
    assert {check["mode"] for check in failed} == {"intermediates"}
    fused = [check for check in report["checks"] if check["kernel"]]
    faulty = [
        check
        for check in fused
        if re.search(rf"/\* {summary} \*/\nvoid {check['kernel']}\(", source)
    ]
    assert failed == faulty
    assert (report["first_failure"], report["failing_kernel"]) == (
        faulty[0]["node"],
        faulty[0]["kernel"],
    )
    assert any(operation in each.lower() for each in report["failing_operations"])


@pytest.mark.parametrize("batch", [1, 8])
def test_the_arena_is_within_a_tenth_of_what_is_ever_live(tenter, name, batch):
    path = zoo.onnx_file(name, pretrained=True)
    report = json.loads(tenter.output_of("inspect", path, "--json", "--dim", f"batch={batch}"))
    assert report["peak_live_bytes"] <= report["arena_bytes"] <= 1.1 * report["peak_live_bytes"]
