"""One kernel cache for the Python package's tests, apart from the user's own."""

import pytest


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TENTER_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
