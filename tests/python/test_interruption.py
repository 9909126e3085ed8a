"""Ctrl-C, forks and the interpreter's end, each during a compilation that would never finish."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.conftest import BUILD, ROOT

DIGITS = ROOT / "examples/digits"

# Like gcc, it has a temporary file and a child. It works once the file "go" is there.
COMPILER = """#!/bin/sh
[ -e go ] && exec cc "$@"
touch "$TMPDIR/litter"
sleep 600 &
echo $! > "$!.new" && mv "$!.new" "$!.pid"
wait
"""

PRELUDE = f"""
import glob, os, threading, time, numpy as np, tenter
model = tenter.load("{DIGITS}/digits.onnx")
def digit():
    return model.run({{"image": np.load("{DIGITS}/image.npy")}})[0].argmax()
def in_background(work):
    threading.Thread(target=work, daemon=True).start()
    while not glob.glob("*.pid"):
        time.sleep(0.01)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.fixture
def stalled(tmp_path):
    """Runs a command, and sends it a signal once it compiles. Nothing of it may be left."""
    compiler, temporary = tmp_path / "cc", tmp_path / "temporary"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    temporary.mkdir()

    def run(words, number=None):
        with subprocess.Popen(
            [sys.executable, "-c", PRELUDE + words] if isinstance(words, str) else words,
            cwd=tmp_path,
            env={**os.environ, "TENTER_CC": str(compiler), "TMPDIR": str(temporary)},
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                wait_until(lambda: list(tmp_path.glob("*.pid")))
                if number:
                    process.send_signal(number)
                output, _ = process.communicate(timeout=60)
            finally:
                process.kill()
        assert list(temporary.iterdir()) == []
        wait_until(lambda: not any(is_alive(file.stem) for file in tmp_path.glob("*.pid")))
        return process.returncode, output

    return run


def test_ctrl_c_stops_a_compilation_and_the_model_still_works(stalled):
    script = """
try:
    digit()
except KeyboardInterrupt:
    open("go", "w").close()
    print(digit())
"""
    assert stalled(script, signal.SIGINT) == (0, "3\n")


def test_a_signal_handler_that_calls_tenter_is_refused(stalled):
    script = """
import signal
signal.signal(signal.SIGUSR1, lambda *_: digit())
try:
    model.compile()
except RuntimeError as error:
    print(error)
"""
    assert stalled(script, signal.SIGUSR1) == (0, "Tenter was called by code that interrupted it\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_clears_up_before_a_signal_ends_it(stalled, number):
    assert stalled([BUILD / "tenter", "compile", DIGITS / "digits.onnx"], number) == (-number, "")


def test_the_interpreter_ends_cleanly_while_a_daemon_thread_compiles(stalled):
    assert stalled("in_background(digit)\nprint('done')") == (0, "done\n")


def test_a_child_runs_a_model_that_its_parent_is_still_compiling(stalled):
    script = """
in_background(model.compile)
if os.fork() == 0:
    open("go", "w").close()
    print(digit())
else:
    print(os.wait()[1])
"""
    assert stalled(script) == (0, "3\n0\n")
