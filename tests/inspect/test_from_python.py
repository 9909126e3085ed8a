"""The same tools, through tenter.load and on tensors."""

import json
import warnings

import numpy as np
import pytest
from inspected import DIGITS, ROOT, faulty_compiler

import tenter as package

IMAGE = {"image": np.load(ROOT / "examples/digits/image.npy")}


@pytest.fixture(autouse=True)
def log(monkeypatch, shared_cache):
    monkeypatch.setenv("TENTER_CACHE_DIR", str(shared_cache))
    lines = []
    package.set_log(lambda level, message: lines.append((level, message)))
    yield lines
    package.set_log(None)


def test_a_model_is_verified(tmp_path):
    assert package.load(DIGITS[0]).verify(IMAGE).first_failure is None
    _, compiler = faulty_compiler(tmp_path, "contract, add, max")
    report = package.load(DIGITS[0], cc=compiler).verify(mode="INTERMEDIATES")
    assert report.first_failure == report["first_failure"] == "/1/Relu"
    assert 'first failure: node "/1/Relu" (Relu)' in str(report)
    report.save_case(tmp_path / "case")
    assert (tmp_path / "case/kernel.c").exists()
    with pytest.raises(package.VerificationError, match="/1/Relu"):
        package.load(DIGITS[0], cc=compiler, verify_intermediates=True).run(IMAGE)


def test_a_report_has_every_format(tmp_path):
    model = package.load(DIGITS[0])
    report = model.inspect(profile=True)
    del model
    assert report["measured_ms"] > 0
    assert report.text("csv").count("\n") == len(report["kernels"]) + 1
    assert json.loads(report.text("trace"))["traceEvents"]
    report.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    with pytest.raises(package.ArgumentError, match=r"it takes text\|json\|csv"):
        report.text("pdf")
    with pytest.raises(package.ArgumentError, match="no case"):
        report.save_case(tmp_path)


def test_a_shallow_depth_logs_its_stage_and_stops(log):
    model = package.load(DIGITS[0], compile_depth="schedule")
    with pytest.raises(package.Stopped, match="compile_depth is schedule"):
        model.run(IMAGE)
    assert log == [("info", model.listing("schedule").rstrip("\n"))]
    assert {row["reached"] for row in model.op_by_op(execute=True)["operations"]} == {"execute"}


def test_options_verify_once_for_each_shape(log):
    model = package.load(DIGITS[0], verify_op_by_op=True)
    for batch in [1, 1, 2]:
        model.run({"image": IMAGE["image"].repeat(batch, 0)})
    assert [message.splitlines()[-1] for _, message in log] == ["op-by-op: all 9 checks pass"] * 2


def test_a_config_follows_the_short_names_with_their_prefix(monkeypatch):
    for name in ["TENTER_CONSTEVAL", "TENTER_TORCH", "DEBUG"]:
        monkeypatch.setenv(name, "1")
    config = package.CompilerConfig()
    assert (config.enable_consteval, config.device, config.debug) == (True, "reference", "0")


def test_a_misspelt_variable_is_a_warning(monkeypatch):
    package.set_log(None)
    monkeypatch.setenv("TENTER_DEBUGG", "1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        package.load(DIGITS[0])
    assert "did you mean TENTER_DEBUG?" in str(caught[0].message)
