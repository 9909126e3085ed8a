"""Devices for tensors, and one kernel cache for these tests, apart from the user's own."""

import pytest

import tenter


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("TENTER_CACHE_DIR", str(folder))
    return folder


def use_device(device, cache):
    tenter.set_options(device=device, cache_dir=cache)
    yield device
    tenter.set_options(device="cpu")


@pytest.fixture
def interpreted(kernel_cache):
    """Tensors on the reference device, where nothing is compiled."""
    yield from use_device("reference", kernel_cache)


@pytest.fixture
def on_device(device, kernel_cache):
    """Tensors on each device in turn."""
    yield from use_device(device, kernel_cache)
