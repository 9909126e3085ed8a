"""The applications of `make zoo`, and the checks by which it fails."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench.applications import __main__ as command
from bench.applications.catalogue import HEADING, MODELS, Plan, Row, markdown, with_rows
from bench.applications.matching import compare_detections, compare_tensors
from bench.applications.measure import measure

pytestmark = pytest.mark.full

PACKAGES = dict.fromkeys(["yolov8", "retinanet", "mask-rcnn"], "torchvision")
PACKAGES["stable-diffusion"] = "diffusers"
ROW = Row("rnnt", "7 layers", False, "onnx", True, 2e-6, "", [], 1.0, 0.2, 0.1)


def run(name, **plan):
    if plan["device"] == "cuda" and not importlib.util.find_spec(PACKAGES.get(name, "torch")):
        pytest.skip(f"this machine lacks {PACKAGES[name]}")
    return measure(name, Plan(**plan))


@pytest.mark.parametrize("small", [True, pytest.param(False, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", MODELS)
def test_matches_pytorch_without_fallback(torch_device, name, small):
    row = run(name, small=small, device=torch_device)
    assert row.matches and row.error < 1e-4 and not row.fallbacks, row


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_matches_by_the_other_route(torch_device, name):
    route = "torch.compile" if MODELS[name].route == "onnx" else "onnx"
    row = run(name, small=True, device=torch_device, route=route)
    assert row.matches and all("graph breaks" in x for x in row.fallbacks), row


def test_tensors_must_be_near_and_tokens_equal():
    x, tokens = torch.tensor([1.0, -4.0]), torch.tensor([3, 5])
    assert compare_tensors([x + 1e-3, tokens], [x, tokens]).matches
    for wrong in ([x + 0.01, tokens], [x * torch.nan, tokens], [x[:1], tokens], [x, tokens[:1]]):
        assert not compare_tensors(wrong, [x, tokens]).matches
    assert not compare_tensors([x, tokens[:0]], [x, tokens[:0]]).matches


def test_detections_may_come_in_any_order_but_must_be_there():
    torch.manual_seed(0)
    found = [torch.rand(40, 4), torch.arange(40) % 3, torch.rand(40), torch.rand(40, 1, 5, 5)]
    assert compare_detections([x.flip(0) for x in found], found) == (True, 0, "40 of 40 boxes")
    assert compare_detections([x[1:] for x in found], found).detail == "39 of 40 boxes"
    for part in range(4):
        wrong = [x.clone() for x in found]
        wrong[part][:3] += 1
        assert not compare_detections(wrong, found).matches
    assert not compare_detections([torch.cat([x, x]) for x in found], found).matches
    assert not compare_detections(*[[x[:0] for x in found]] * 2).matches


def test_a_page_keeps_its_text_and_its_other_rows():
    yolo, slower = ROW._replace(name="yolov8"), ROW._replace(seconds=0.4)
    page = with_rows("# Zoo\n", [ROW]) + "\nAfter.\n"
    lines = ["# Zoo", "", HEADING, markdown(yolo), markdown(slower), "", "After.", ""]
    assert with_rows(page, [slower, yolo]) == "\n".join(lines)


def test_the_command_writes_its_table(tmp_path):
    page = tmp_path / "zoo.md"
    words = [sys.executable, "-m", "bench.applications", "rnnt", "--small", "--table", page]
    printed = subprocess.check_output(words, cwd=Path(__file__).parents[2], text=True)
    assert printed == page.read_text() and "tokens equal | none |" in printed


def test_the_command_fails_on_a_mismatch(monkeypatch, capsys):
    monkeypatch.setattr(command, "in_new_process", lambda *_: ROW._replace(matches=False))
    monkeypatch.setattr("sys.argv", ["zoo", "rnnt"])
    assert command.main() == 1 and "MISMATCH" in capsys.readouterr().out
