"""Each switch has its effect, as TENTER_NAME everywhere and as plain NAME on the command line."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from inspected import DIGITS, ROOT, block
from onnx import TensorProto

from tests.onnx.builder import Builder


@pytest.fixture(params=["", "TENTER_"], ids=["short", "prefixed"])
def switched(request, tenter):
    """Runs the command under some switches, and returns the finished process."""

    def run(*words, status=0, **switches):
        environment = {request.param + name: str(value) for name, value in switches.items()}
        process = tenter(*words, environment=environment, cwd=tenter.folder)
        assert process.returncode == status, process.stderr
        return process

    return run


def kernel_count(listing):
    return listing.split("# main")[1].count(": kernel ")


def test_each_level_of_debug_adds_to_the_last(switched):
    marks = [r"compiled \d+ kernels for", r"1/\d+ \w+ +[\d.]+ us .* GFLOP/s .* GB/s"]
    marks += [r"plan panel_contraction", r"void contract_\w+\("]
    plain = switched("run", *DIGITS)
    for level in range(5):
        process = switched("run", *DIGITS, DEBUG=level)
        assert [bool(re.search(mark, process.stderr)) for mark in marks] == [
            n < level for n in range(4)
        ]
        assert process.stdout == plain.stdout


@pytest.mark.parametrize("name", ["CPU", "CLANG"])
def test_the_cpu_switches_choose_the_cpu(switched, name):
    assert "driver: open cpu" in switched("run", *DIGITS, **{name: 1, "DEBUGCL": 1}).stderr


def test_cuda_says_why_it_is_not_available(switched, no_gpu):
    assert "NVIDIA driver" in switched("run", *DIGITS, status=1, CUDA="ON").stderr
    switched("run", *DIGITS, CUDA=0)
    switched("run", *DIGITS, "--device", "cpu", CUDA=1)


@pytest.mark.parametrize("name", ["METAL", "MPS"])
def test_metal_says_why_it_has_no_driver(switched, name):
    assert "no Metal driver" in switched("run", *DIGITS, status=1, **{name: 1}).stderr
    switched("run", *DIGITS, "--device", "cpu", **{name: 1})


@pytest.mark.parametrize(("name", "mark"), [("LLVM", "define void @"), ("GPU", "get_group_id")])
def test_the_other_back_ends_have_switches(switched, name, mark):
    assert mark in switched("compile", DIGITS[0], "--depth", "source", **{name: 1}).stdout


@pytest.mark.parametrize("name", ["OPTLOCAL", "KOPT"])
def test_the_tuner_runs_before_the_model_and_says_so(switched, name):
    run = switched("run", *DIGITS, "--tune-seconds=0", DEBUG=1, **{name: 1})
    assert "tried 0 plans" in run.stderr


def test_kcache_turns_stored_plans_off(switched):
    assert "not kept" in switched("tune", KCACHE=0).stdout


def test_torch_runs_on_the_oracle(switched):
    assert (
        json.loads(switched("bench", *DIGITS, "--json", "--runs=1", TORCH=1).stdout)["kernels"] == 0
    )


def test_each_level_of_opt_fuses_more_and_keeps_the_answer(tenter):
    m = block()
    (path,) = tenter.arguments(m.model())
    (expected,) = tenter.run(path, m.feeds, "--device", "reference")
    counts = []
    for level in "01234":
        environment = {"OPT": level}
        listing = tenter.output_of("compile", path, "--depth=schedule", environment=environment)
        counts.append(kernel_count(listing))
        (actual,) = tenter.run(path, m.feeds, "--check-ir", environment=environment)
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert counts == sorted(set(counts), reverse=True)
    unfused = tenter.output_of("compile", path, "--depth=schedule", environment={"LAZY": "0"})
    assert kernel_count(unfused) == counts[0]


def test_graph_saves_a_picture_that_pruning_makes_smaller(switched, tenter):
    switched("compile", DIGITS[0], "--depth=schedule", GRAPH=1)
    whole = (tenter.folder / "tenter_graph.dot").read_text()
    switched("compile", DIGITS[0], "--depth=schedule", GRAPH=1, GRAPHPATH="-a b", PRUNEGRAPH=1)
    pruned = (tenter.folder / "-a b.dot").read_text()
    assert "prepared f32" in whole
    assert "reshape f32" in whole
    assert not re.search("prepared f32|reshape f32", pruned)
    assert pruned.count("contract f32") == whole.count("contract f32") > 0
    assert (tenter.folder / "-a b.svg").exists() == bool(shutil.which("dot"))


def test_names_stay_text_in_the_picture_and_the_source(tenter):
    name = '"]; evil [label=<b>] \\N &lt; */ \x1b[2J\n'
    m = Builder()
    m.output(m.Exp(m.random(4), name=name))
    (path,) = tenter.arguments(m.model())
    process = tenter("compile", path, "--graph", "--print-source", cwd=tenter.folder)
    assert "evil" not in process.stderr
    drawn = json.loads(
        subprocess.check_output(["dot", "-Tjson", tenter.folder / "tenter_graph.dot"])
    )
    assert "evil" not in [each["name"] for each in drawn["objects"]]
    svg = (tenter.folder / "tenter_graph.svg").read_text()
    assert "evil [label=&lt;b&gt;] \\N &amp;lt; */ \\u001b[2J\\u000a" in svg


def test_sources_are_printed_all_or_by_name(switched):
    everything = switched("run", *DIGITS, PRINT_PRG=1).stderr
    names = re.findall(r"void (\w+)\(const argument", everything)
    assert len(names) > 3
    one = switched("run", *DIGITS, PRINT_KERNEL=names[1]).stderr
    assert re.findall(r"void (\w+)\(const argument", one) == [names[1]]


def test_debugcl_traces_the_driver(switched):
    calls = re.findall(r"driver: (\w+)", switched("run", *DIGITS, DEBUGCL="true").stderr)
    assert {"open", "load", "allocate", "launch"} <= set(calls)


def test_float16_halves_the_operands(switched):
    assert "f16" in switched("compile", DIGITS[0], "--depth=graph", FLOAT16=1).stdout
    assert "f16" not in switched("compile", DIGITS[0], "--depth=graph", FLOAT16=0).stdout


def test_native_exp_and_log_are_other_code_and_nearly_right(switched, tenter, device):
    m = Builder()
    x = m.input(np.array([-np.inf, -200, -3, 0, 0.5, 80, 200, np.inf, np.nan], np.float32))
    m.output(m.Exp(x), m.Log(x))
    (path,) = tenter.arguments(m.model())
    for flags in [], ["--device=cuda", "--arch=sm_80"]:
        words = ["compile", path, "--depth=source", *flags]
        assert switched(*words, NATIVE_EXPLOG=1).stdout != switched(*words).stdout
    actual = tenter.run(path, m.feeds, "--native-exp-log", "--device", device)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, [np.exp(m.feeds[x]), np.log(m.feeds[x])], rtol=5e-5)


def test_the_method_cache_can_be_turned_off(switched, tenter):
    m = Builder()
    m.output(m.Neg(m.random(4)))
    (path,) = tenter.arguments(m.model())
    switched("compile", path)
    assert "from the cache" in switched("compile", path).stdout
    assert "from the cache" not in switched("compile", path, ENABLE_METHOD_CACHE=0).stdout


def test_early_stopping_ends_the_run_with_a_status(switched):
    process = switched("run", *DIGITS, status=1, EARLY_STOPPING=2, DEBUG=2)
    assert process.stderr.count("GFLOP/s") == 2
    assert "stopped after kernel 2 of" in process.stderr
    switched("run", *DIGITS, EARLY_STOPPING=1000)


def test_onnxlimit_cuts_the_model_before_what_is_unsupported(switched, tenter):
    m = Builder()
    x = m.random(3)
    m.output(m.node("Mystery", m.Cast(m.Neg(x), to=TensorProto.DOUBLE), domain="example"))
    words = tenter.arguments(m.model(), m.feeds)
    assert "v1: f32 [3]" in switched("run", *words, ONNXLIMIT=1).stdout
    process = switched("run", *words, ONNXLIMIT=2, DEBUGONNX=1)
    assert "v2: f64 [3]" in process.stdout
    assert process.stderr.splitlines() == [
        'import node "v1" (Neg): f32[3] -> f32[3]',
        'import node "v2" (Cast): f32[3] -> f64[3]',
    ]


def test_trace_values_shows_where_nans_begin(tenter):
    m = Builder()
    x = m.input(np.array([[-1, 1, 4]], np.float32))
    m.output(m.Sqrt(x, name="root"))
    process = tenter("run", *tenter.arguments(m.model(), m.feeds), "--trace-values")
    expected = 'node "root" (Sqrt): f32[1, 3], range 1 to 2, mean 1.5, 1 NaN, 0 infinite\n'
    assert process.stderr.endswith(expected)


def test_the_ir_log_has_each_stage_or_each_pass(tenter):
    def headings(level):
        log = tenter("run", *DIGITS, environment={"TENTER_IR_LOG_LEVEL": level}).stderr
        return re.findall("^==== (.*)", log, re.M)

    stages = ["graph", "schedule", "lowered", "source", "binary"]
    assert headings("INFO") == stages
    detailed = headings("Debug")
    assert [each for each in detailed if each in stages] == stages
    assert {"before bucket-collectives", "after find-attention", "after legalize"} <= set(detailed)


def test_values_for_other_programs_are_ignored(tenter):
    foreign = {"DEBUG": "express:*", "CUDA": "/usr/local/cuda", "GPU": "0,1", "OPT": "-O2"}
    foreign |= {"CLANG": "/usr/bin/clang", "CPU": "x86_64", "LLVM": "-15", "JIT": "luajit"}
    tenter.output_of("run", *DIGITS, environment=foreign)
    message = tenter.message_of("run", *DIGITS, environment={"TENTER_OPT": "-O2"}, status=2)
    assert "it takes 0|1|2|3|4" in message


def test_the_full_name_beats_the_short_one(tenter):
    tenter.output_of("run", *DIGITS, environment={"DEBUG": "4", "TENTER_DEBUG": "0"})
    tenter.output_of("run", *DIGITS, "--debug=0", environment={"DEBUG": "4"})


def test_a_misspelt_variable_draws_one_warning(tenter):
    process = tenter("run", *DIGITS, "--threads=1", environment={"TENTER_THRAEDS": "2"})
    assert process.returncode == 0
    assert process.stderr == (
        'tenter: warning: the variable "TENTER_THRAEDS" means nothing to Tenter; '
        "did you mean TENTER_THREADS?\n"
    )


def test_the_examples_take_the_short_names(tenter):
    words = [
        tenter.build / "examples/run_onnx",
        DIGITS[0],
        "image",
        ROOT / "examples/digits/image.npy",
    ]
    environment = {**tenter.environment, "DEBUG": "2"}
    assert (
        "GFLOP/s" in subprocess.run(words, env=environment, capture_output=True, text=True).stderr
    )
