"""Tests of the torch.compile back end. They import PyTorch, so other runs leave them alone."""

import importlib.util

import pytest


def pytest_ignore_collect(collection_path, config):
    is_unwanted = "not full" in config.option.markexpr or not importlib.util.find_spec("torch")
    return (is_unwanted and collection_path.name.startswith("test_torch")) or None


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch_device(request, tmp_path_factory, monkeypatch):
    """Each device in turn, with nothing compiled yet. Float32 means float32 on a GPU too."""
    import torch

    monkeypatch.setenv("TENTER_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "aten-cache"))
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param
