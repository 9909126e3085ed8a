"""tenter inspect counts what a schedule does, and its profile can be opened elsewhere."""

import json

import numpy as np
import pytest
from inspected import DIGITS

from tests.onnx.builder import Builder


def analyse(tenter, built, *flags):
    return json.loads(
        tenter.output_of("inspect", *tenter.arguments(built.model()), "--json", *flags)
    )


def branches():
    """A short branch and a long one, which meet."""
    m = Builder()
    x = m.random(64, 128, dims=["rows", 128])
    short = m.Softmax(x, name="softmax")
    hidden = m.Relu(m.MatMul(x, m.values(128, 512), name="up"), name="relu")
    long = m.MatMul(hidden, m.values(512, 128), name="down")
    return m.output(m.MatMul(long, m.Transpose(short), name="meet"))


def by_operation(report):
    return {name: kernel for kernel in report["kernels"] for name in kernel["operations"]}


def test_work_is_counted_for_the_sizes_given(tenter):
    kernels = by_operation(analyse(tenter, branches(), "--dim", "rows=64"))
    up = kernels["up"]
    assert up["flops"] == 2 * 64 * 128 * 512 + 64 * 512
    assert (up["bytes_read"], up["bytes_written"]) == (4 * 128 * (64 + 512), 4 * 64 * 512)
    assert 0 < up["occupancy"] <= 1
    assert up["registers"] >= 8


def test_a_gather_reads_only_what_it_takes(tenter):
    m = Builder()
    m.output(m.Gather(m.values(1000, 16), m.input(np.arange(3))))
    (kernel,) = analyse(tenter, m)["kernels"]
    assert kernel["bytes_read"] == 3 * 16 * 4 + 3 * 8


def test_dependencies_and_the_critical_path(tenter):
    report = analyse(tenter, branches(), "--dim", "rows=64")
    kernels = by_operation(report)
    item = {name: kernel["item"] for name, kernel in kernels.items()}
    assert kernels["up"]["dependents"] == [item["down"]]
    assert item["down"] in kernels["meet"]["needs"]
    for kernel in report["kernels"]:
        place = report["order"].index
        assert all(place(need) < place(kernel["item"]) for need in kernel["needs"])
    path = ["up", "down", "meet"]
    assert report["critical_path"] == [item[name] for name in path]
    along_path = sum(kernels[name]["estimated_us"] for name in path)
    assert 1e3 * report["critical_path_ms"] == pytest.approx(along_path)
    in_all = sum(kernel["estimated_us"] for kernel in report["kernels"])
    assert 1e3 * report["estimated_ms"] == pytest.approx(in_all)
    assert in_all > along_path


def test_the_memory_plan_is_the_runs_own(tenter):
    report = json.loads(tenter.output_of("inspect", *DIGITS, "--json"))
    live = [
        [each for each in report["buffers"] if each["first_item"] <= item <= each["last_item"]]
        for item in report["order"]
    ]
    padded = [sum(-(-each["bytes"] // 128) * 128 for each in buffers) for buffers in live]
    assert report["peak_live_bytes"] == max(padded) <= report["arena_bytes"]
    run = json.loads(tenter.output_of("bench", *DIGITS, "--json", "--runs=1"))
    assert run["peak_bytes"] == report["arena_bytes"] + report["output_bytes"]


def test_fusions_come_with_their_worth_and_reason(tenter):
    def fusions(*flags):
        found = analyse(tenter, branches(), "--dim", "rows=64", *flags)["fusions"]
        return {(each["producer"], each["consumer"]): each for each in found}

    taken, refused = fusions()["up", "relu"], fusions()["relu", "down"]
    assert (taken["decision"], taken["bytes_saved"]) == ("taken", 2 * 4 * 64 * 512)
    assert taken["benefit_us"] > 0
    assert refused["decision"] == "refused"
    assert "operand of a product" in refused["reason"]
    assert fusions("--opt=1")["up", "relu"]["decision"] == "refused"


def test_a_gpu_is_analysed_without_one(tenter):
    flags = ["--device=cuda", "--arch=sm_80", "--precision=bf16", "--dim", "rows=8192"]
    report = analyse(tenter, branches(), *flags)
    up = by_operation(report)["up"]
    assert (report["peaks"], up["peak_gflops"]) == ("nominal", pytest.approx(312e3))
    assert up["shared_bytes"] > 0
    assert up["registers"] > 32
    assert 0 < up["occupancy"] < 1


def test_people_get_the_same_in_words(tenter):
    text = tenter.output_of("inspect", DIGITS[0])
    for part in [
        "operators",
        "estimated time",
        "critical path",
        "peak memory",
        "refused",
        "/3/Conv",
    ]:
        assert part in text


def test_a_profile_stands_beside_the_estimate_and_makes_a_trace(tenter, device):
    if device == "reference":
        assert "the oracle" in tenter.message_of(
            "inspect", *DIGITS, "--profile", "--device", device
        )
        return
    path = tenter.new_path(".json")
    report = json.loads(
        tenter.output_of("inspect", *DIGITS, "--json", "--trace", path, "--device", device)
    )
    for kernel in report["kernels"]:
        traffic = kernel["bytes_read"] + kernel["bytes_written"]
        assert kernel["gflops"] == pytest.approx(kernel["flops"] / kernel["measured_us"] / 1e3)
        assert kernel["gbytes_per_second"] == pytest.approx(traffic / kernel["measured_us"] / 1e3)
        shares = (
            kernel["gflops"] / kernel["peak_gflops"],
            kernel["gbytes_per_second"] / report["peak_gbytes_per_second"],
        )
        assert kernel["roofline_share"] == pytest.approx(max(shares))
    events = json.loads(path.read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["ph"] == "M"] == [
        "measured",
        "estimated",
    ]
    measured = [event for event in events if event["ph"] == "X" and event["tid"] == 1]
    assert [event["name"] for event in measured] == [
        kernel["kernel"] for kernel in report["kernels"]
    ]
    assert measured[-1]["ts"] + measured[-1]["dur"] == pytest.approx(
        1e3 * report["measured_ms"], abs=0.01
    )
    rows = json.loads(tenter.output_of("bench", *DIGITS, "--json", "--profile", "--runs=1"))[
        "profile"
    ]
    assert all(row["estimated_ms"] > 0 and row["roofline_share"] > 0 for row in rows)
