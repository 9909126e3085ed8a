"""ONNX's own node cases, from the installed package, through tenter.onnx_backend.

Every case runs on the reference device. Compiled, each costs a run of the C compiler, so a fixed
spread of them runs by default and all of them under the marker `long`.
"""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime.backend
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tenter import onnx_backend
from tools import operator_table

SPREAD = 9
LISTED_RELEASE = "1.24."


def expected_failures(device):
    """The list's names, but for those that it ties to other devices."""
    lines = Path(__file__).with_name("expected_failures.txt").read_text().splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    return {name for name, *devices in rows if not devices or device in devices}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_arrays(values):
    is_proto = lambda value: isinstance(value, onnx.TensorProto)  # noqa: E731
    return [onnx.numpy_helper.to_array(value) if is_proto(value) else value for value in values]


def failures(cases, prepare):
    found = {}
    for case in cases:
        try:
            model = prepare(case.model)
            for inputs, outputs in case.data_sets:
                actual = model.run(as_arrays(inputs))
                Runner.assert_similar_outputs(as_arrays(outputs), actual, case.rtol, case.atol)
        except Exception as error:
            found[case.name.removeprefix("test_")] = " ".join(str(error).split())[:300]
    return found


def failures_on(cases, device, folder):
    options = {"device": device, "threads": 1, "cache_dir": folder, "check_ir": True}
    return failures(cases, lambda model: onnx_backend.TenterRep(model, options))


def check(cases, device, folder):
    """Exactly the listed cases fail, so the list cannot keep one that has come to pass.

    A GPU machine may have another release of onnx, some of whose cases expect other answers.
    There, what fails on the reference device counts as listed.
    """
    found = failures_on(cases, device, folder)
    listed = expected_failures(device) & {case.name.removeprefix("test_") for case in cases}
    if device == "cuda" and not onnx.__version__.startswith(LISTED_RELEASE):
        listed |= failures_on(cases, "reference", folder).keys()
    assert {name: why for name, why in found.items() if name not in listed} == {}
    assert listed - found.keys() == set(), "these pass: take them off the list"
    assert not [why for why in found.values() if "internal error" in why]
    return len(cases) - len(found)


def test_every_case_on_the_reference_device(cases, tmp_path):
    assert check(cases, "reference", tmp_path) >= 0.9 * len(cases)
    assert expected_failures("cpu") <= {case.name.removeprefix("test_") for case in cases}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_spread_of_cases_compiled(cases, device, tmp_path):
    check(cases[::SPREAD], device, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_case_compiled(cases, device, tmp_path):
    passed = check(cases, device, tmp_path)
    onnxruntime.set_default_logger_severity(4)
    peer = len(cases) - len(failures(cases, onnxruntime.backend.prepare))
    print(f"of {len(cases)} cases, Tenter passes {passed} on {device} and ONNX Runtime {peer}")
    assert passed >= 0.9 * len(cases)
    assert passed > peer


def test_the_back_end_runs_a_node_and_names_what_it_lacks():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["difference"])
    assert onnx_backend.run_node(node, [np.float32([5]), np.float32([3])])["difference"] == 2
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(onnx_backend.Error, match=r"operator StringSplit \(1 node\)"):
        onnx_backend.run_node(onnx.helper.make_node("StringSplit", ["a"], ["b"]), [np.zeros(1)])


def test_the_table_of_operators_is_the_importers():
    root = Path(__file__).parents[2]
    assert operator_table.table(root) + "\n" in (root / operator_table.PAGE).read_text()
