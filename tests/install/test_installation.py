"""An installed Tenter, as projects outside this checkout meet it."""

import os
import re
import shutil
import tarfile

import pytest

from tests.conftest import BUILD
from tests.export.networks import shell
from tests.support.models import DIGIT_IMAGE, DIGITS, ROOT

# Every symbol that was ever released. `nm -Dj --defined-only build/libtenter.so` makes a new list.
RELEASED = set((ROOT / "tests/install/symbols.txt").read_text().split())


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    shell("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtenter.a")).parent


def assert_reads_a_three(tenter, program, **variables):
    answer = shell(program, DIGITS, "image", DIGIT_IMAGE, env={**tenter.environment, **variables})
    assert answer.startswith("class 3,")


@pytest.mark.parametrize("is_static", [False, True])
def test_pkg_config(tenter, libraries, is_static):
    source, program = shutil.copy(ROOT / "examples/run_onnx.c", tenter.folder), tenter.new_path()
    words = ["pkg-config", "--cflags", "--libs", "tenter", *["--static"] * is_static]
    flags = shell(*words, env={**os.environ, "PKG_CONFIG_PATH": str(libraries / "pkgconfig")})
    if is_static:
        flags = flags.replace("-ltenter", "-l:libtenter.a")
    shell("cc", source, *flags.split(), "-o", program)
    assert ("[libtenter.so.0]" in shell("readelf", "-d", program)) != is_static
    assert_reads_a_three(tenter, program, LD_LIBRARY_PATH=str(libraries))


def test_find_package_from_cpp(tenter, prefix):
    shutil.copy(ROOT / "examples/run_onnx.c", tenter.folder / "run_onnx.cpp")
    (tenter.folder / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(user CXX)
        find_package(tenter 0.1 REQUIRED)
        foreach(kind tenter static)
          add_executable(with_${kind} run_onnx.cpp)
          target_link_libraries(with_${kind} tenter::${kind})
        endforeach()
    """)
    build = tenter.folder / "build"
    shell("cmake", "-S", tenter.folder, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", build)
    assert_reads_a_three(tenter, build / "with_tenter")
    assert_reads_a_three(tenter, build / "with_static")


def test_the_command_and_its_manual(prefix):
    manual = (prefix / "share/man/man1/tenter.1").read_text().replace("\\-", "-")
    terms = re.findall(r"^\.TP\n\\fB(tenter \w+|--[\w-]+)", manual, re.MULTILINE)
    usage = shell(prefix / "bin/tenter", "--help")
    assert terms == re.findall(r"^ *(tenter \w+|--[\w-]+)", usage, re.MULTILINE)
    assert "--emit" in terms


def test_no_symbol_disappears_and_all_are_ours(libraries):
    symbols = set(shell("nm", "-Dj", "--defined-only", libraries / "libtenter.so").split())
    assert len(RELEASED) > 100
    assert RELEASED - symbols == set()
    assert {name for name in symbols if not name.startswith("tn_")} == set()


def test_the_stripped_library_is_under_three_megabytes(libraries, tmp_path):
    shell("strip", libraries / "libtenter.so", "-o", tmp_path / "stripped")
    assert (tmp_path / "stripped").stat().st_size < 3_000_000


@pytest.mark.long
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the archive is made by git")
def test_the_source_archive_builds_and_installs(tenter):
    shell("make", "-C", ROOT, "dist", f"BUILD={tenter.folder}")
    archive = next(tenter.folder.glob("tenter-*.tar.gz"))
    with tarfile.open(archive) as opened:
        top = opened.getnames()[0]
    shell("tar", "-xf", archive, cwd=tenter.folder)
    shell("make", "-C", tenter.folder / top, "install", "BUILD=build", f"PREFIX={tenter.folder}")
    assert shell(tenter.folder / "bin/tenter", "--version").split() == top.split("-")
