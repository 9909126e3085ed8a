import pytest


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def tenter(tenter, shared_cache):
    """These tests compile the same few kernels again and again."""
    tenter.environment["TENTER_CACHE_DIR"] = str(shared_cache)
    return tenter
