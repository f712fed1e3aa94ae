"""A Redis that is missing, drops replies, restarts or is full."""

import threading
import traceback

import pytest
import redis

from memstore import InvalidArgument, MemStore, Unavailable
from support.messages import chat, stored, user
from support.servers import LossyProxy, RedisServer, free_port


def shown(raised):
    return "".join(traceback.format_exception(raised.value, limit=0))


def test_an_unreachable_server_is_one_clear_error_without_the_password(make_store):
    port = free_port()
    store = make_store(f"redis://me:hunter2@127.0.0.1:{port}", retry_for=0.1)
    with pytest.raises(Unavailable, match=f"127.0.0.1:{port} cannot be used.*MEMSTORE_REDIS_URL") as raised:
        store.session("s").append("x")
    assert "hunter2" not in shown(raised) + repr(store)


@pytest.mark.parametrize(
    "bad",
    [
        "redis://:hunter2/x@127.0.0.1",
        "redis://me:22#hunter2@127.0.0.1",
        "hunter2@127.0.0.1",
        "redis://127.0.0.1?hunter2=1",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(bad):
    with pytest.raises(InvalidArgument, match="URL is not valid") as raised:
        MemStore(bad)
    assert "hunter2" not in shown(raised)


def test_a_wrong_password_is_named_as_the_cause(make_store, tmp_path):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        with pytest.raises(Unavailable, match="refused the login") as raised:
            make_store(server.url.replace("//", "//:hunter2@")).session("s").append("x")
        assert "hunter2" not in shown(raised)


def test_with_no_url_and_no_local_server_the_error_says_what_to_do():
    with pytest.raises(Unavailable, match=r"MEMSTORE_REDIS_URL.*memstore up.*MemStore.local\(\)"):
        MemStore()


def every_other_script():
    seen = []

    def lose(request):
        seen.extend([1] * (b"EVAL" in request))
        return b"EVAL" in request and len(seen) % 2 == 1

    return lose


def test_a_lost_reply_doubles_nothing(make_store, redis_server):
    with LossyProxy(redis_server.port) as proxy:
        session = make_store(proxy.url).session("s")
        proxy.lose = every_other_script()
        assert [session.append(message) for message in chat(10)] == list(range(20))
        calls = []
        assert session.compact(lambda request: calls.append(request) or "Short.").outcome == "compacted"
        assert (len(calls), len(session.summaries()), session.status().attempts) == (1, 1, 1)
        assert (stored(session), session.status().lock_holder) == (chat(10), None)
        assert proxy.lost > 20


def test_a_client_that_retries_by_itself_doubles_nothing(db, redis_server):
    with LossyProxy(redis_server.port) as proxy:
        client = redis.Redis("127.0.0.1", int(proxy.url.split(":")[2][:-2]))
        session = MemStore(client, retry_for=0).session("s")
        session.append("first")
        proxy.lose = every_other_script()
        assert session.append("second") == 1
        assert (stored(session), proxy.lost > 0) == ([user("first"), user("second")], True)


def test_a_repeated_delete_spares_a_new_session_of_the_same_id(sync_store, redis_server):
    def lose(request):
        if b'"created":' not in request or b"EVALSHA" not in request:
            return False
        if proxy.lost:
            sync_store.session("s").append("new")
        return not proxy.lost

    sync_store.session("warm").delete()
    sync_store.session("s").append("old")
    with LossyProxy(redis_server.port) as proxy, MemStore(proxy.url) as store:
        proxy.lose = lose
        assert store.session("s").delete()
    assert stored(sync_store.session("s")) == [user("new")]


def test_a_restart_and_forgotten_scripts_are_ridden_out(make_store, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        session = make_store(server.url, retry_for=60).session("s")
        session.append("before")
        server.kill()
        restart = threading.Timer(0.2, server.start)
        restart.start()
        session.append("after")
        restart.join()
        assert session.context().messages == [user("before"), user("after")]


def test_a_tail_rewritten_by_a_failover_is_noticed(session, sync_store, db):
    session.append("kept")
    state = db.hgetall("memstore:{s}:state")
    session.append("lost in the failover")
    session.context()
    db.rpop("memstore:{s}:messages")
    db.hset("memstore:{s}:state", mapping=state)
    sync_store.session("s").append("written after it")
    assert session.context().messages == [user("kept"), user("written after it")]


def test_a_full_server_refuses_writes_whole_and_still_reads_and_deletes(make_store, tmp_path):
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        session = make_store(server.url).session("s")
        session.append(*chat(3))
        client.config_set("maxmemory", 1)
        for write in (
            lambda: session.append("x"),
            lambda: session.pin("p", "x"),
            session.turn("x").__enter__,
        ):
            with pytest.raises(Unavailable, match="is full"):
                write()
        assert stored(session) == session.context(prefill=True).messages == chat(3)
        assert session.delete()
        assert client.keys() == []
