"""tenter verify passes sound models, and names what is wrong in the others."""

import csv
import io
import json

import numpy as np
import pytest
from inspected import DIGITS, block, failed_nodes, faulty_compiler, verify
from onnx import TensorProto, helper

from tests.onnx.builder import Builder


def arguments(tenter, built):
    return tenter.arguments(built.model(), built.feeds)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_sound_model_passes(tenter, precision):
    report = verify(tenter, *arguments(tenter, block()), "--precision", precision)
    assert report["first_failure"] is None
    alone = [check for check in report["checks"] if check["mode"] == "op-by-op"]
    assert {"conv", "norm", "softmax", "tanh"} <= {check["node"] for check in alone}
    fused = {check["node"]: check for check in report["checks"] if check["mode"] == "intermediates"}
    assert fused["relu"]["operations"] == ["conv", "norm", "relu"]
    assert fused["query"]["item"] == fused["value"]["item"]  # one product, seen through slices
    last = fused["tanh"]
    assert {"scores", "softmax", "mix"} <= set(last["operations"])
    assert 0 < last["max_rel_error"] < last["rtol"]
    assert last["drift"] > 0
    assert last["pcc"] > 0.999


@pytest.mark.parametrize("flags", [["--opt=0"], ["--opt=2"], ["--precision=f16"]])
def test_every_kernel_that_a_run_launches_is_checked(tenter, flags):
    words = [*arguments(tenter, block()), *flags]
    report = verify(tenter, *words, "--mode=intermediates")
    assert report["first_failure"] is None
    profile = json.loads(tenter.output_of("bench", *words, "--json", "--profile", "--runs=1"))
    assert {check["kernel"] for check in report["checks"]} == {
        row["kernel"] for row in profile["profile"]
    }
    assert len({check["item"] for check in report["checks"]}) == profile["kernels"]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["f32", "tf32", "bf16"])
def test_a_sound_model_passes_on_a_gpu(tenter, precision):
    flags = ["--device=cuda", "--precision", precision]
    assert verify(tenter, *arguments(tenter, block()), *flags)["first_failure"] is None


def test_a_device_with_memory_of_its_own_is_verified(tenter):
    mock = tenter.build / "tests/cuda_mock"
    if not (mock / "libcuda.so.1").exists():
        pytest.skip("no CUDA mock")
    m = Builder()
    m.output(m.Softmax(m.MatMul(m.random(8, 16), m.values(16, 16))))
    environment = {
        "LD_LIBRARY_PATH": str(mock),
        "TENTER_DEVICE": "cuda",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    report = verify(tenter, *arguments(tenter, m), environment=environment)
    assert report["architecture"].startswith("sm_")
    assert [check["verdict"] for check in report["checks"]] == ["ok"] * 4


def test_op_by_op_names_a_faulty_operator_and_no_other(tenter):
    flags = faulty_compiler(tenter.folder, "reduce, sub, exp.*")
    report = verify(tenter, *DIGITS, *flags, "--mode=op-by-op")
    assert failed_nodes(report) == [report["first_failure"]] == ["/8/Softmax"]


def test_intermediates_names_a_fault_that_only_fusion_has(tenter):
    flags = faulty_compiler(tenter.folder, "contract, add, max")
    assert verify(tenter, *DIGITS, *flags, "--mode=op-by-op")["first_failure"] is None
    folder = tenter.folder / "case"
    report = verify(tenter, *DIGITS, *flags, "--mode=intermediates", "--verify-case", folder)
    assert report["first_failure"] == "/1/Relu"
    assert report["failing_operations"] == ["/0/Conv", "/1/Relu"]
    assert failed_nodes(report) == ["/1/Relu", "/4/Relu"]
    innocent = report["checks"][-2]
    assert (innocent["verdict"], innocent["drift"] > 0.01) == ("ok", True)

    assert report["failing_kernel"] in (folder / "kernel.c").read_text()
    assert json.loads((folder / "case.json").read_text())["first_failure"] == "/1/Relu"
    expected, actual = np.load(folder / "expected.npy"), np.load(folder / "actual.npy")
    failed = next(check for check in report["checks"] if check["verdict"] != "ok")
    assert failed["max_abs_error"] == pytest.approx(abs(actual - expected).max())
    assert failed["pcc"] == pytest.approx(np.corrcoef(actual.ravel(), expected.ravel())[0, 1])
    assert np.load(folder / "input_0.npy").sum() == pytest.approx(np.load(DIGITS[2][6:]).sum())


def test_a_fault_in_preparing_the_weights_is_found(tenter):
    m = Builder()
    m.output(m.MatMul(m.random(4, 32), m.Exp(m.values(32, 32)), name="product"))
    flags = faulty_compiler(tenter.folder, ".*exp.*")
    report = verify(tenter, *arguments(tenter, m), *flags, "--mode=intermediates")
    assert report["first_failure"] == "product"


def test_correlation_alone_passes_nothing_and_tolerances_can_be_set(tenter):
    m = Builder()
    m.output(m.Mul(m.random(64), 3.0, name="triple"))
    words = [*arguments(tenter, m), *faulty_compiler(tenter.folder, "mul", r"s/3\.0/3.03/g")]
    folder = tenter.folder / "case"
    for check in verify(tenter, *words, "--verify-case", folder)["checks"]:
        assert (check["verdict"], check["pcc"]) == ("WRONG", pytest.approx(1))
        assert check["max_rel_error"] == pytest.approx(0.01, rel=1e-3)
    np.testing.assert_allclose(
        np.load(folder / "expected.npy"), 3 * np.load(folder / "input_0.npy"), 1e-6
    )
    assert verify(tenter, *words, "--verify-rtol=0.02")["first_failure"] is None
    assert verify(tenter, *words, "--verify-rtol=0", "--verify-atol=1")["first_failure"] is None
    assert verify(tenter, *DIGITS, "--precision=bf16", "--verify-pcc=1")["first_failure"]
    assert "a number from 0 up" in tenter.message_of("verify", *words, "--verify-rtol=-1", status=2)


@pytest.mark.parametrize("mode", ["op-by-op", "intermediates"])
def test_an_overflow_of_float16_is_traced_to_its_start(tenter, mode):
    m = Builder()
    x = m.input(np.full((4, 16), 100, np.float16))
    x = m.MatMul(m.Relu(x), np.full((16, 16), 50, np.float16), name="large")
    x = m.MatMul(m.Add(x, np.float16(1)), np.ones((16, 16), np.float16))
    m.output(m.Softmax(x))
    report = verify(tenter, *arguments(tenter, m), "--mode", mode)
    assert failed_nodes(report) == ["large"]
    failed = next(check for check in report["checks"] if check["verdict"] != "ok")
    assert (failed["verdict"], failed["inf_mismatches"]) == ("OVERFLOW", 64)


def test_what_the_model_itself_does_in_its_dtype_is_no_alarm(tenter):
    m = Builder()
    lowest = m.input(np.full(8, np.finfo(np.float32).min))
    x = m.input(np.float32([np.nan, np.inf, -1, 0, 0.1, 0.3, 0.7, 1]))
    m.output(m.Add(lowest, lowest), m.Log(x), m.Floor(m.Mul(x, 10.0)))
    m.output(m.Cast(m.Mul(m.Abs(m.input(np.float32([0.7, 0.9]))), 10.0), to=TensorProto.INT64))
    m.output(m.Concat(*(m.random(1, 2048) for _ in range(3)), axis=0), m.Neg(m.random(0, 3)))
    halves = m.values(4, 500)
    m.output(m.ReduceSum(m.input(np.hstack([halves, -halves])), np.array([1])))  # it cancels
    m.output(m.ReduceSum(m.random(1 << 20)))  # in two stages, of which the first is not the user's
    assert failed_nodes(verify(tenter, *arguments(tenter, m))) == []


def test_a_model_that_runs_in_stages_is_verified_stage_by_stage(tenter):
    m = Builder()
    places = m.NonZero(m.Relu(m.random(64), name="before"))
    m.output(m.Sqrt(m.Cast(places, to=TensorProto.FLOAT), name="after"))
    words = arguments(tenter, m)
    report = verify(tenter, *words)
    assert {"before", "after"} <= {check["node"] for check in report["checks"]}
    assert failed_nodes(report) == []
    report = verify(tenter, *words, *faulty_compiler(tenter.folder, ".*sqrt"))
    assert failed_nodes(report) == ["after", "after"]
    assert "no one schedule" in tenter.output_of("inspect", *words)


def test_names_stay_text_in_every_table(tenter):
    name = '=HYPERLINK("x"),\n</script>\x1b[2J é'
    m = Builder()
    m.output(m.Neg(m.random(4), name=name))
    words = arguments(tenter, m)
    assert verify(tenter, *words)["checks"][0]["node"] == name
    rows = list(csv.DictReader(io.StringIO(tenter.output_of("verify", *words, "--csv"))))
    shown = '=HYPERLINK("x"),\\u000a</script>\\u001b[2J é'
    assert [(row["node"], row["verdict"]) for row in rows] == [("'" + shown, "ok")] * 2
    assert shown in tenter.output_of("verify", *words)


def test_the_options_verify_a_run(tenter):
    environment = {"TENTER_VERIFY_INTERMEDIATES": "True"}
    process = tenter("run", *DIGITS, environment=environment)
    assert (process.returncode, process.stdout) == (0, tenter.output_of("run", *DIGITS))
    assert "intermediates: all" in process.stderr
    flags = faulty_compiler(tenter.folder, "contract, add, max")
    process = tenter("run", *DIGITS, *flags, environment=environment)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr.endswith('verification failed, first at node "/1/Relu"\n')


# ---- Depths


@pytest.mark.parametrize("depth", ["graph", "schedule", "lowered", "source"])
def test_a_run_stops_at_the_compile_depth(tenter, depth):
    listing = tenter.output_of("run", *DIGITS, environment={"TENTER_COMPILE_DEPTH": depth.upper()})
    assert listing == tenter.output_of("compile", DIGITS[0], "--depth", depth)


def troubled_model():
    m = Builder()
    x = m.Neg(m.Neg(m.random(2, 3, dims=["rows", 3]), name="first"))
    declared = m.node("Mystery", x, domain="local", name="mystery")
    x = m.Gather(m.Exp(declared, name="exp"), m.input(np.array([7])), axis=1, name="gather")
    m.output(
        m.Abs(m.node("Enigma", m.Sqrt(x, name="root"), domain="local", name="enigma"), name="abs")
    )
    model = m.model()
    model.graph.value_info.append(
        helper.make_tensor_value_info(declared, TensorProto.FLOAT, ["rows", 3])
    )
    return model, m.feeds


@pytest.mark.parametrize("depth", ["compile_op_by_op", "execute_op_by_op"])
def test_op_by_op_goes_on_past_failures(tenter, depth):
    broken = faulty_compiler(tenter.folder, "exp", "s/^void/nonsense/")
    process = tenter(
        "compile", *tenter.arguments(*troubled_model()), "--depth", depth, "--json", *broken
    )
    report = json.loads(process.stdout)
    assert (process.returncode, report["first_failure"]) == (1, "mystery")
    rows = {row["node"]: row for row in report["operations"]}
    runs = depth == "execute_op_by_op"
    end = "execute" if runs else "binary"
    assert {name: (row["count"], row["reached"]) for name, row in rows.items()} == {
        "first": (2, end),
        "mystery": (1, "nothing"),
        "exp": (1, "source"),
        "gather": (1, "binary"),
        "root": (1, end),
        "enigma": (1, "nothing"),
        "abs": (1, "nothing"),
    }
    assert (rows["gather"]["inputs"], rows["gather"]["outputs"]) == (
        "f32[2, 3] i64[1]",
        "f32[2, 1]",
    )
    assert "not supported" in rows["mystery"]["error"]
    assert "the C compiler" in rows["exp"]["error"]
    assert ("index 7 is out of range" in (rows["gather"]["error"] or "")) == runs
    assert "a node that failed" in rows["abs"]["error"]
