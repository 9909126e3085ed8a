"""Pretrained models as C, and ONNX's own cases of control flow as libraries."""

import re

import numpy as np
import pytest

import tenter as package
from bench import zoo
from tests.export.networks import assert_same, make, run_sample
from tests.export.test_other_processors import TARGETS, require

MODELS = [pytest.param("resnet50", marks=pytest.mark.long), "minilm"]


def export_pretrained(tenter, name, *flags):
    model, folder = zoo.onnx_file(name, pretrained=True), tenter.folder / "shipped"
    tenter.output_of("compile", model, "--emit", "c", "-o", folder, *flags)
    return model, folder


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_under_a_megabyte_of_code_gives_the_bits_of_the_jit(tenter, name):
    model, folder = export_pretrained(tenter, name)
    program, feeds = make(folder), zoo.make_inputs(name, batch=2)
    assert_same(run_sample(tenter, [program], feeds), tenter.run(model, feeds))
    assert program.stat().st_size < 1_000_000
    listing = tenter.output_of("compile", model, "--depth", "source")
    kernels = re.findall(r"^void .*?^}", (folder / "model_kernels.c").read_text(), re.M | re.S)
    assert len(kernels) > 5
    assert all(kernel in listing for kernel in kernels)


@pytest.mark.long
@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_on_arm(tenter, name, arch):
    compiler, emulator = TARGETS[arch]
    require(compiler, emulator)
    model, folder = export_pretrained(tenter, name, "--arch", arch)
    feeds = zoo.make_inputs(name, batch=1, tokens=12)
    actual = run_sample(tenter, [emulator, make(folder, compiler, link_flags="-static")], feeds)
    assert zoo.relative_error(actual[0], tenter.run(model, feeds)[0]) < 1e-4


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_standard_cases_of_control_flow_and_of_sizes_from_data(tenter):
    from onnx.backend.test.case.node import collect_testcases

    wanted = r"test_(if|loop11|scan9_\w+|range_\w+|nonzero_\w+|compress_\w+|(lstm|gru|\w*rnn)_\w+)"
    cases = [case for case in collect_testcases() if re.fullmatch(wanted, case.name)]
    cases = [case for case in cases if not re.search("float|negative_delta", case.name)]
    assert len(cases) > 15
    for case in cases:
        path = tenter.new_path(".so")
        package.export(case.model, path)
        for inputs, expected in case.data_sets:
            names = (port.name for port in case.model.graph.input)
            actual = package.load(path).run(dict(zip(names, inputs, strict=True)))
            for got, value in zip(actual, expected, strict=True):
                np.testing.assert_allclose(got, value, case.rtol, 1e-6, err_msg=case.name)
