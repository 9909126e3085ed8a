"""tenter tune, and the tutorial on schedules."""

import subprocess

import pytest

from tests.conftest import BUILD


@pytest.mark.parametrize("operation", ["gemm:40,48,24", "conv:1,8,9,9,8,3,1", "reduce:64,100"])
def test_one_operation_is_tuned(tenter, tmp_path, operation):
    report = tenter.output_of("tune", operation, "--tune-seconds=1", "--cache-dir", tmp_path)
    stored = tenter.output_of("tune", "--cache-dir", tmp_path)
    assert ("kept in" in report) != ("holds 0 plans" in stored)


def test_a_wrong_operation_is_explained(tenter):
    assert "is none of gemm:M,N,K" in tenter.message_of("tune", "gemm:4,0,4")


def test_each_stage_of_the_tutorial_is_right():
    printed = subprocess.check_output([BUILD / "examples/matmul_schedule", "401", "0"], text=True)
    assert printed.count("right") == 6
