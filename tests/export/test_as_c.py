"""`tenter compile --emit c`, built and used as its users do."""

import re
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.export.networks import (
    STRICT,
    assert_same,
    convolutional,
    encoder,
    export,
    make,
    run_sample,
    sample_refusal,
    sentences,
    shell,
)
from tests.onnx.builder import Builder, onnx_runtime
from tests.support.models import ROOT

WEIGHTS = "model.weights.safetensors"


@pytest.fixture(scope="module")
def text(lasting):
    folder = export(lasting, encoder(), "c")
    make(folder, flags="-O2 -std=c11")
    return folder


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (2, 5), (3, 300)])
def test_it_gives_the_bits_of_the_jit_at_any_size(tenter, text, batch, length):
    feeds = sentences(batch, length)
    expected = tenter.run(encoder().model(), feeds)
    for threads in (1, 3):
        assert_same(run_sample(tenter, [text / "main", "-t", threads], feeds), expected)


def test_its_kernels_are_those_of_the_jit(tenter, text):
    listing = tenter.output_of("compile", *tenter.arguments(encoder().model()), "--depth", "source")
    kernels = re.findall(r"^void .*?^}", (text / "model_kernels.c").read_text(), re.M | re.S)
    assert len(kernels) > 3
    assert all(kernel in listing for kernel in kernels)


def test_clang_builds_it_and_sets_its_own_target_too(tenter, text):
    folder = shutil.copytree(text, tenter.new_path())
    feeds = sentences(2, 9)
    actual = run_sample(tenter, [make(folder, "clang", "-O2 -std=c2x")], feeds)
    assert_same(actual, run_sample(tenter, [text / "main"], feeds), 1e-5)
    if "for avx" in (text / "model.h").read_text():
        for built in (folder, text):
            assert re.search(r"vfmadd\w+ps.*%[yz]mm", shell("objdump", "-d", built / "main"))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fast_math_is_refused(text, compiler):
    words = [compiler, "-ffast-math", "-E", text / "model_kernels.c"]
    assert "without fast-math" in subprocess.run(words, capture_output=True, text=True).stderr


def test_the_header_serves_c99_and_cpp(text):
    for compiler in ("gcc -std=c99 -xc", "g++ -std=c++11 -xc++"):
        shell(*f"{compiler} {STRICT} -Wpedantic -fsyntax-only".split(), text / "model.h")


def test_two_models_link_into_one_program_that_never_allocates(tenter):
    image = convolutional()
    first = export(tenter, image, "c", "--prefix", "eye", "--inline-parameters")
    second = export(tenter, encoder(), "c", "--prefix", "ear", "--dim", "batch=1:2,length=1:40")
    sources = [path for folder in (first, second) for path in folder.glob("e*.c")]
    program = tenter.folder / "program"
    flags = ["-O2", *STRICT.split(), "-fstack-usage", "-pthread", f"-I{first}", f"-I{second}"]
    flags += [f"-Wl,--wrap={name}" for name in ("malloc", "calloc", "aligned_alloc", "mmap")]
    user = ROOT / "tests/export/two_models.c.in"
    shell("gcc", *flags, *sources, "-xc", user, "-lm", "-o", program, cwd=tenter.folder)
    found = shell(program, second / "ear.weights.safetensors").splitlines()

    blank = {name: np.zeros_like(value) for name, value in image.feeds.items()}
    assert float(found[0]) == pytest.approx(tenter.run(image.model(), blank)[0][0, 36], 1e-5)
    blank = {name: np.zeros_like(value) for name, value in sentences(2, 40).items()}
    assert float(found[1]) == pytest.approx(tenter.run(encoder().model(), blank)[1][1, 0], 1e-4)
    assert found[2] == 'input "v0": axis 1 is 41, and the export takes at most 40'
    assert found[3] == 'input "v0" needs a shape'
    assert "lies in the arena" in found[4]
    assert re.fullmatch(r"the arena is too small: these inputs need \d+ bytes", found[5])
    assert found[6] == "the instance is not open"
    for prefix, folder in (("eye", first), ("ear", second)):
        promised = re.search(r"_STACK_BYTES (\d+)", (folder / f"{prefix}.h").read_text())
        frames = [
            max(int(line.split()[-2]) for line in usage.read_text().splitlines())
            for usage in (tenter.folder / f"program-{prefix}{end}.su" for end in ("", "_kernels"))
        ]
        assert sum(frames) < int(promised[1])


def test_large_inline_weights_are_not_spelled_out(tenter):
    m = Builder()
    m.output(m.Gather(m.values(4000, 128), m.input([3999, 7])))
    folder = export(tenter, m, "c", "--inline-parameters")
    assert not list(folder.glob("*.safetensors"))
    assert sum(path.stat().st_size for path in folder.glob("*.[ch]")) < 200_000
    program = tenter.folder / "elsewhere"
    shell("gcc", "-pthread", *folder.glob("*.c"), "-lm", "-o", program, cwd="/")
    shutil.rmtree(folder)
    assert_same(run_sample(tenter, [program], m.feeds), tenter.run(m.model(), m.feeds))


@pytest.mark.parametrize("arch", ["", "generic"])
@pytest.mark.parametrize("lacks", ["kernels", "inputs", "elements"])
def test_the_barest_models_build_without_warnings(tenter, arch, lacks):
    m = Builder()
    if lacks == "inputs":
        m.output(m.Neg([1.0, 2.0]))
    else:
        m.output(m.Identity(m.random(3 if lacks == "kernels" else 0)))
    folder = export(tenter, m, "c", f"--arch={arch}")
    shell("clang", *STRICT.split(), "-fsyntax-only", *folder.glob("*.c"))
    program = make(folder, flags="-O2" if arch else "-Os")
    assert_same(run_sample(tenter, [program], m.feeds), onnx_runtime(m.model(), m.feeds))


def test_users_names_stay_text(tenter):
    name = 'a"*/ \\ ??/\n%s Prefix_x é'
    m = Builder(prefix=name)
    m.output(m.Gather(m.values(4, 2), m.input([1], [name])), m.inputs[0].name)
    program = make(export(tenter, m, "c"), flags="-std=c11")
    assert shell(program).startswith(name)
    assert "index 4 is out of range" in sample_refusal(tenter, [program], {"x": np.array([4])})


# ---- Bad input


def test_bad_sizes_and_indices_get_messages(tenter, text):
    def refusal(feeds):
        return sample_refusal(tenter, [text / "main"], feeds)

    assert "axis 1 is 0, and the export takes at least 1" in refusal(sentences(2, 0))
    mixed = {**sentences(2, 5), "v1": sentences(2, 6)["v1"]}
    assert 'input "v1": axis "length" is 6, but 5 elsewhere' in refusal(mixed)
    wild = {**sentences(1, 2), "v0": np.array([[3, 50]])}
    assert "(Gather): index 50 is out of range for an axis of length 50" in refusal(wild)


def test_wrong_weights_get_messages(tenter, text):
    whole = (text / WEIGHTS).read_bytes()

    def refusal(content):
        path = tenter.new_path()
        if content is not None:
            path.write_bytes(content)
        return sample_refusal(tenter, [text / "main", "-w", path], {})

    assert "cannot read the weights: No such file" in refusal(None)
    for length in (0, 5, 100, 600, len(whole) - 1):
        assert "the file is cut short" in refusal(whole[:length])
    assert "too long" in refusal(whole + b"x")
    assert "not the weights of a Tenter export" in refusal(b"\xff" * len(whole))
    assert "have format 2" in refusal(whole.replace(b'_export":"1"', b'_export":"2"'))
    other = export(tenter, encoder(width=16), "c")
    assert "weights of another export" in refusal((other / WEIGHTS).read_bytes())


def test_retrained_weights_fit_the_same_code(tenter, text):
    retrained, feeds = encoder(seed=1), sentences(2, 5)
    command = [text / "main", "-w", export(tenter, retrained, "c") / WEIGHTS]
    assert_same(run_sample(tenter, command, feeds), tenter.run(retrained.model(), feeds))


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_failed_export_leaves_nothing_and_harms_nothing(tenter, text):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    m = Builder()
    m.output(m.Gather(m.values(1000, 64), m.input([1])))
    words = ["compile", *tenter.arguments(m.model()), "--emit", "c", "-o"]
    new, old = tenter.folder / "new", shutil.copytree(text, tenter.new_path())
    for folder in (new / "deep", old):
        assert "File too large" in tenter.message_of(*words, folder, preexec_fn=limit_files)
    assert not new.exists()
    assert snapshot(old) == snapshot(text)

    (old / "main.c").write_text("int main(void) { /* a week's work */ }")
    before = snapshot(old)
    assert "main.c is in the way" in tenter.message_of(*words, old)
    assert snapshot(old) == before
    (old / "main.c").unlink()
    tenter.output_of(*words, old)
    assert (old / "model.c").read_bytes() != before["model.c"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--emit c", 2, "--emit needs -o PATH"),
        ("-o out", 2, "-o needs --emit"),
        ("--emit wasm -o out", 2, "it takes c|so|stablehlo"),
        ("--emit c -o out --depth graph", 2, "does not go with --depth"),
        ("--emit c -o out --prefix 3d", 1, "it takes a C identifier"),
        ("--emit c -o out --prefix main", 1, "two of the export's files would be"),
        ("--emit c -o out --device reference", 1, "no code to export"),
        ("--emit so -o out", 1, "a library's name ends in .so"),
        ("--emit so -o out.so --cc /bin/false --arch generic", 1, "/bin/false"),
        ("--emit c -o /dev/null/out", 1, "cannot create the folder"),
    ],
)
def test_wrong_requests(tenter, flags, status, message):
    words = ["compile", *tenter.arguments(encoder().model()), *flags.split()]
    assert message in tenter.message_of(*words, status=status, cwd=tenter.folder)
    assert not list(tenter.folder.glob("out*"))
