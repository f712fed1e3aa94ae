import logging
import os

import pytest

from memstore import AsyncMemStore, MemStore
from memstore.testing import StandIn
from support import storage
from support.bridge import blocking_facade
from support.processes import Processes
from support.topologies import TOPOLOGIES

TOPOLOGY = os.environ.get("MEMSTORE_TEST_TOPOLOGY", "standalone")


def pytest_collection_modifyitems(items):
    for item in items:
        if (mark := item.get_closest_marker("standalone")) and TOPOLOGY != "standalone":
            item.add_marker(pytest.mark.skip(reason=f"needs one plain server: {mark.args[0]}"))
        if (mark := item.get_closest_marker("not_on")) and mark.args[0] == TOPOLOGY:
            item.add_marker(pytest.mark.skip(reason=mark.args[1]))
        if storage.MODES and item.get_closest_marker("own_storage"):
            item.add_marker(pytest.mark.skip(reason="it chooses its own storage"))
        if item.originalname in storage.SKIPPED:
            item.add_marker(pytest.mark.skip(reason="see tests/support/plain_only.txt"))


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, tmp_path_factory):
    """No test sees the developer's settings, credentials, `.env` or local server."""
    for name in list(os.environ):
        if name.startswith(("MEMSTORE_", "ANTHROPIC_", "OPENAI_")) and not name.startswith("MEMSTORE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MEMSTORE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path / "anthropic"))
    monkeypatch.chdir(tmp_path)
    storage.turn_on(monkeypatch, tmp_path_factory.mktemp("archive") if storage.MODES else None)
    logger = logging.getLogger("memstore")
    logger.setLevel(logging.NOTSET)  # The benchmarks, and a command run in this process, set these.
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with TOPOLOGIES[TOPOLOGY](tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def db(redis_server, isolated, monkeypatch):
    """A plain client on the emptied server."""
    for name, value in redis_server.env.items():
        monkeypatch.setenv(name, value)
    redis_server.empty()
    with redis_server.client() as client:
        yield client


@pytest.fixture
def url(redis_server, db):
    return redis_server.url


@pytest.fixture(params=["blocking", "asyncio"])
def make_store(request, url):
    """Makes stores of each API in turn. The asyncio one is wrapped, so that one test serves both."""
    stores = []

    def make(redis=url, **settings):
        if request.param == "blocking":
            stores.append(MemStore(redis, **settings))
        else:
            stores.append(blocking_facade(AsyncMemStore(redis, **settings)))
        return stores[-1]

    yield make
    for store in stores:
        store.close()


@pytest.fixture
def store(make_store):
    return make_store()


@pytest.fixture
def session(store):
    return store.session("s")


@pytest.fixture
def sync_store(url):
    """For tests of logic that the two APIs share, where running both would show nothing more."""
    with MemStore(url) as store:
        yield store


@pytest.fixture
def model():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def processes(url, tmp_path):
    with Processes(url, tmp_path) as started:
        yield started
