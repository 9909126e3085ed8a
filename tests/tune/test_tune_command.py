"""tenter tune, and the tutorial on schedules."""

import subprocess

import numpy as np
import pytest

from tests.conftest import BUILD
from tests.support.models import make_model


@pytest.mark.parametrize("operation", ["gemm:40,48,24", "conv:1,8,9,9,8,3,1", "reduce:64,100"])
def test_one_operation_is_tuned(tenter, tmp_path, operation):
    report = tenter.output_of("tune", operation, "--tune-seconds=1", "--cache-dir", tmp_path)
    stored = tenter.output_of("tune", "--cache-dir", tmp_path)
    assert ("kept in" in report) != ("holds 0 plans" in stored)


def test_a_model_in_stages_is_tuned_before_its_run(tenter):
    nodes = [("Compress", ["x", "keep"], "kept"), ("Reshape", ["kept", "dims"], "rows")]
    nodes += [("MatMul", ["rows", "w"], "y")]
    x, w = np.ones((300, 200), "f4"), np.ones((200, 300), "f4")
    inputs = {"x": x, "keep": np.arange(60000) % 3 > 0}
    declared = {"x": ("float32", [300, 200]), "keep": ("bool", [60000])}
    model = make_model(
        nodes, declared, {"y": ("float32", [None, 300])}, {"w": w, "dims": np.int64([-1, 200])}
    )
    report = tenter.output_of("tune", *tenter.arguments(model, inputs), "--tune-seconds=1")
    assert "a stage: tried" in report
    (y,) = tenter.run(model, inputs, "--tune=plans", "--tune-seconds=1", "--tuning-cache=off")
    np.testing.assert_array_equal(y, np.full((200, 300), 200))


def test_a_wrong_operation_is_explained(tenter):
    assert "is none of gemm:M,N,K" in tenter.message_of("tune", "gemm:4,0,4")


def test_each_stage_of_the_tutorial_is_right():
    printed = subprocess.check_output([BUILD / "examples/matmul_schedule", "401", "0"], text=True)
    assert printed.count("right") == 6
