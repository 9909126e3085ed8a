"""The libraries and headers, as another project's build meets them."""

import re
import subprocess

import pytest

from tests.support.models import DIGIT_IMAGE, DIGITS, ROOT

HEADERS = sorted((ROOT / "include/tenter").glob("*.h"))
EXAMPLE = ROOT / "examples/run_onnx.c"


@pytest.mark.parametrize(("library", "flag"), [("libtenter.so", "-D"), ("libtenter.a", "-g")])
def test_a_library_exports_the_declared_functions_and_no_more(tenter, library, flag):
    source = "".join(header.read_text() for header in HEADERS)
    declared = set(re.findall(r"^TN_API [^(]*\b(tn_\w+)\(", source, re.MULTILINE))
    listing = subprocess.check_output(["nm", flag, "--defined-only", tenter.build / library])
    assert set(re.findall(r"^\w+ \w (\S+)$", listing.decode(), re.MULTILINE)) == declared


@pytest.mark.parametrize("compiler", ["gcc -std=c99 -xc", "g++ -std=c++11 -xc++"])
def test_each_header_stands_alone(compiler):
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", f"-I{ROOT}/include"]
    subprocess.run([*compiler.split(), *flags, *HEADERS], check=True)


def assert_reads_a_three(tenter, program):
    words = [program, DIGITS, "image", DIGIT_IMAGE]
    assert subprocess.check_output(words, env=tenter.environment).startswith(b"class 3,")


def test_the_example(tenter):
    assert_reads_a_three(tenter, tenter.build / "examples/run_onnx")


def test_the_archive_links_into_a_cpp_program_that_has_the_same_inner_names(tenter):
    clash, program = tenter.folder / "clash.cpp", tenter.folder / "program"
    clash.write_text('extern "C" { int compile = 1, attempt = 2, arena_create = 3; }')
    sources = ["-xc++", EXAMPLE, clash, "-xnone", tenter.build / "libtenter.a"]
    flags = [f"-I{ROOT}/include", "-pthread", "-ldl", "-lm", "-o", program]
    subprocess.run(["g++", *sources, *flags], check=True)
    assert_reads_a_three(tenter, program)
