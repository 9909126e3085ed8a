"""tenter.export, of ONNX models and of torch.export programs."""

import numpy as np
import pytest

import tenter
from bench import zoo
from tests.export.networks import assert_same, convolutional


@pytest.fixture(autouse=True)
def cache(monkeypatch, shared_cache):
    monkeypatch.setenv("TENTER_CACHE_DIR", str(shared_cache))


def test_the_path_says_what_to_make_of_an_onnx_model(tmp_path):
    built = convolutional()
    for name in ("folder", "eye.so", "graph.mlir"):
        tenter.export(built.model(), tmp_path / name, prefix="eye")
    assert (tmp_path / "folder/eye_kernels.c").exists()
    assert "module @eye" in (tmp_path / "graph.mlir").read_text()
    expected = tenter.load(built.model()).run(built.feeds)
    assert_same(tenter.load(tmp_path / "eye.so").run(built.feeds), expected)
    with pytest.raises(tenter.ArgumentError, match="it takes c, so, stablehlo"):
        tenter.export(built.model(), tmp_path / "other", emit="wasm")


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def arrays(*tensors):
    return [x.detach().contiguous().numpy() for x in tensors]


@pytest.mark.full
def test_a_program_with_dynamic_axes(torch, tmp_path):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(20, 16)
            self.layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
            self.register_buffer("shift", torch.randn(16), persistent=False)

        def forward(self, unused, gain, ids, mode="single"):
            y = self.layer(self.table(ids) * gain + self.shift) * len(mode)
            return {"states": y.transpose(1, 2), "none": None, "gain": gain + torch.tensor([1.5])}

    module, dim = Network().eval(), torch.export.Dim
    example = torch.ones(2), torch.randn(1), torch.randint(20, (2, 5)), "two"
    axes = None, None, {0: dim("batch", max=8), 1: dim.DYNAMIC}, None
    torch.export.save(torch.export.export(module, example, dynamic_shapes=axes), tmp_path / "a.pt2")
    tenter.export(torch.export.load(tmp_path / "a.pt2"), tmp_path / "a.so")
    assert b"attention" in (tmp_path / "a.so").read_bytes()
    loaded = tenter.load(tmp_path / "a.so")
    assert [(port.name, port.shape) for port in loaded.inputs] == [
        ("unused", (2,)),
        ("gain", (1,)),
        ("ids", ("ids_0", "ids_1")),
    ]
    for shape in ((1, 1), (8, 33)):
        feeds = {"unused": example[0], "gain": example[1], "ids": torch.randint(20, shape)}
        expected = module(**feeds, mode="two")
        assert_same(loaded.run(feeds), arrays(expected["states"], expected["gain"]), 1e-4)
    with pytest.raises(tenter.ArgumentError, match="axis 0 is 9"):
        loaded.run({**feeds, "ids": torch.randint(20, (9, 2))})


@pytest.mark.full
def test_buffers_that_change_are_variables(torch, tmp_path):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = torch.nn.Conv2d(2, 3, 3).to(memory_format=torch.channels_last)
            self.norm = torch.nn.BatchNorm2d(3)

        def forward(self, x):
            return self.norm(self.convolution(x)), self.norm.running_mean * 2

    module = Network()
    tenter.export(torch.export.export(module, (torch.zeros(2, 2, 5, 5),)), tmp_path / "a.so")
    assert "variable 0 is b_norm_running_mean: f32 [3]" in (tmp_path / "a.h").read_text()
    loaded = tenter.load(tmp_path / "a.so")
    for _ in range(3):
        x = torch.randn(2, 2, 5, 5)
        assert_same(loaded.run({"x": x}), arrays(*module(x)), 1e-4)


@pytest.mark.full
def test_what_cannot_be_exported_is_named(torch, tmp_path):
    def refusal(function, error=tenter.UnsupportedError, **options):
        module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()
        with pytest.raises(error) as caught:
            tenter.export(
                torch.export.export(module, (torch.ones(2, 2),)), tmp_path / "a", **options
            )
        assert not list(tmp_path.iterdir())
        return str(caught.value)

    assert "linalg_qr" in refusal(torch.linalg.qr)
    assert "depends on data" in refusal(torch.nonzero)
    assert "changes an input" in refusal(lambda x: x.add_(1))
    assert "sizes are: none" in refusal(torch.sin, tenter.ArgumentError, dim={"batch": 1})
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        tenter.export(torch.nn.ReLU(), tmp_path / "a")


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_real_architectures_from_pytorch(torch, tmp_path, name):
    from bench import modules

    module = modules.make_module(name, pretrained=False)
    feeds = {key: torch.from_numpy(x) for key, x in zoo.make_inputs(name, 2).items()}
    axes = tuple({0: torch.export.Dim.DYNAMIC} for _ in feeds)
    program = torch.export.export(module, tuple(feeds.values()), dynamic_shapes=(axes,))
    tenter.export(program, tmp_path / "a.so")
    loaded = tenter.load(tmp_path / "a.so")
    given = list(zoo.make_inputs(name, 1, seed=1).values())
    actual = loaded.run(dict(zip((port.name for port in loaded.inputs), given, strict=True)))
    expected = module(*map(torch.from_numpy, given))
    assert zoo.relative_error(actual[0], np.asarray(expected.detach())) < 1e-4
    assert ("attention" in (tmp_path / "a.so").read_text("latin-1")) == (name == "minilm")
