import pytest

from tests.conftest import Tenter


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def with_cache(folder, cache):
    command = Tenter(folder)
    command.environment["TENTER_CACHE_DIR"] = str(cache)
    return command


@pytest.fixture
def tenter(tmp_path, shared_cache):
    """These tests compile a few models many times, so they share a cache."""
    return with_cache(tmp_path, shared_cache)


@pytest.fixture(scope="module")
def lasting(tmp_path_factory, shared_cache):
    """The command, for exports that a whole module uses."""
    return with_cache(tmp_path_factory.mktemp("exports"), shared_cache)
