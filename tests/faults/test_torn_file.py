"""A crash that cuts the append-only file in the middle of a script's commands.

Redis drops the cut command, but leaves the script's MULTI open in the file. At the restart after that
one, a later EXEC applies the half script.
"""

import pytest

from chaos.stages import DURABLE, rewrite_log
from memstore import IncompatibleData, MemStore
from support.messages import stored, user
from support.servers import RedisServer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, *DURABLE) as server:
        yield server


@pytest.fixture
def session(server, tmp_path):
    """After a crash in its second append, which the caller has then repeated."""
    with MemStore(server.url) as store:
        session = store.session("s")
        session.append("one")
        session.append("two")
        server.kill()
        (log,) = tmp_path.glob("*/*.incr.aof")
        written = log.read_bytes()
        log.write_bytes(written[: written.index(b"HSET", written.rindex(b"RPUSH")) + 2])
        server.start()
        assert session.append("two") == 1
        yield session


def test_a_rewrite_after_a_torn_write_keeps_the_next_restart_whole(server, session):
    rewrite_log(server)
    server.kill()
    server.start()
    assert stored(session) == [user("one"), user("two")]


def test_half_an_append_replayed_by_redis_is_reported_and_not_served(server, session):
    server.kill()
    server.start()
    with server.client() as client:
        if client.llen("memstore:{s}:messages") == 2:
            pytest.skip("this server drops the whole of a torn script")
    with pytest.raises(IncompatibleData, match="has 3 messages where its state says 2"):
        session.context()
