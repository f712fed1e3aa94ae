"""A Redis that is partly down, behind, restricted, sharded, or missing a key."""

import asyncio
import contextlib
import itertools
import signal
import time
from pathlib import Path

import pytest
import redis
from redis.cluster import LoadBalancingStrategy

import memstore
from memstore import AsyncMemStore, IncompatibleData, MemStore, NotReplicated, Policy, Unavailable
from memstore._redis import shared_sets
from memstore._redis.loader import load_script
from memstore_workers import Worker
from support.messages import chat, dump
from support.replicated_cluster import ReplicatedCluster
from support.servers import LossyProxy, RedisServer, free_port
from support.topologies import SLOTS, Cluster
from support.turns import said
from support.waiting import wait_until


@contextlib.contextmanager
def frozen(node):
    node._process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node._process.send_signal(signal.SIGCONT)


def ids_on(cluster, node, count):
    return [*itertools.islice((f"s{n}" for n in range(999) if cluster.node_of(f"{{s{n}}}") is node), count)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = ("--cluster-require-full-coverage", "no", "--cluster-node-timeout", "600000")
    with Cluster(tmp_path_factory.mktemp("cluster"), *options) as started:
        yield started


def test_leases_on_other_nodes_are_renewed_while_a_node_hangs(make_store, cluster):
    """The sockets never time out, so a renewal that queued behind the hung node's would never come."""
    healthy = cluster.node_of("memstore:sessions")
    hung = next(node for node in cluster.nodes if node not in (healthy, cluster.node_of("memstore:due")))
    store, (own,) = make_store(f"{cluster.url}?socket_timeout=600", turn_ttl=4), ids_on(cluster, healthy, 1)
    with contextlib.ExitStack() as turns, healthy.client() as db:
        for id in ids_on(cluster, hung, 10):
            turns.enter_context(store.session(id).turn("Hi"))
        turn, key = turns.enter_context(store.session(own).turn("Hi")), f"memstore:{{{own}}}:turn"
        with frozen(hung):
            for _ in range(2):
                first = db.pexpiretime(key)
                wait_until(lambda: db.pexpiretime(key) > first, "a renewal")  # noqa: B023
            turn.append("Hello", role="assistant")


def test_a_hung_node_with_the_shared_sets_holds_up_one_write_and_is_then_caught_up(cluster, monkeypatch):
    cluster.empty()
    hung = cluster.node_of("memstore:sessions")
    ids = ids_on(cluster, next(node for node in cluster.nodes if node is not hung), 8)
    with MemStore(f"{cluster.url}?socket_timeout=1") as store, hung.client() as db:
        store.session(ids[0]).append("Hi")
        send, tried = store._driver.send, []
        monkeypatch.setattr(store._driver, "send", lambda e: tried.append(e.commands[0][0]) or send(e))
        with frozen(hung):
            for id in ids[1:]:
                store.session(id).append("Hi")
            assert tried.count("ZADD") == 1
        wait_until(lambda: db.zcard("memstore:sessions") == len(ids), "the missed sessions to be listed")


def test_a_new_client_does_not_wait_for_a_hung_node(make_store, cluster):
    hung = next(n for n in cluster.nodes if n is not cluster.node_of("memstore:sessions"))
    (id,) = ids_on(cluster, cluster.node_of("memstore:sessions"), 1)
    with frozen(hung):
        for _ in range(8):
            make_store(f"{cluster.url}?socket_timeout=600").session(id).append("Hi")
    assert make_store(cluster.url).session(id).delete()


def test_sessions_that_were_missed_are_listed_though_the_event_loop_has_ended(cluster, monkeypatch):
    cluster.empty()
    monkeypatch.setattr(shared_sets, "_LEFT_ALONE_FOR", 0)
    hung, store = cluster.node_of("memstore:sessions"), AsyncMemStore(f"{cluster.url}?socket_timeout=1")
    missed, later = ids_on(cluster, next(node for node in cluster.nodes if node is not hung), 2)
    with frozen(hung):
        asyncio.run(store.session(missed).append("Hi"))
    asyncio.run(store.session(later).append("Hi"))
    assert {session.id for session in MemStore(cluster.url).sessions()} == {missed, later}


def test_a_client_that_reads_from_replicas_cannot_bring_back_redacted_text(tmp_path):
    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    with (
        ReplicatedCluster(tmp_path) as cluster,
        redis.RedisCluster("127.0.0.1", cluster.nodes[0].port, load_balancing_strategy=strategy) as client,
        cluster.replicas[cluster.nodes.index(cluster.node_of("{s}"))].client() as replica,
    ):
        session = MemStore(client, min_replicas=1, replica_timeout=60).session("s")
        session.append("My card is 4111.", *chat(20))
        replica.client_pause(100_000, all=False)
        MemStore(cluster.url).session("s").redact(0)
        read = [session.context().messages, said(session), [hit.text for hit in session.search("card")]]
        assert "4111" not in dump(read)


@pytest.fixture
def servers(tmp_path):
    """A primary, and a replica that has "First" and then no more."""
    (tmp_path / "old").mkdir()
    with (
        RedisServer(tmp_path, "--repl-diskless-sync-delay", "0") as primary,
        RedisServer(tmp_path / "old", "--replicaof", "127.0.0.1", str(primary.port)) as old,
        MemStore(primary.url, min_replicas=1, replica_timeout=60) as store,
        old.client() as client,
    ):
        store.session("s").append("First")
        client.replicaof("127.0.0.1", old.port)  # Itself, so that it stays a replica and hears nothing.
        yield primary, old


def test_a_replica_answers_no_read(make_store, servers):
    store = make_store(servers[1].url, retry_for=0)
    session = store.session("s")
    for read in (session.context, session.status, session.summaries, lambda: said(session), store.latest):
        with pytest.raises(Unavailable, match="is a replica"):
            read()


@pytest.mark.parametrize("role", ["replica", "primary"])
def test_a_connection_to_the_deposed_primary_gives_no_stale_read(make_store, servers, role):
    """After the write, the store's next connection leads to the old server, and any later one to the new."""
    primary, old = servers
    if role == "primary":
        with old.client() as client:
            client.replicaof("no", "one")
    with LossyProxy(primary.port) as proxy:
        session = make_store(proxy.url, retry_for=60).session("s")
        session.append("Second")

        def go_astray(request):
            if proxy.port == primary.port and not proxy.lost:
                proxy.port = old.port
                return True
            proxy.port = primary.port
            return False

        proxy.lose = go_astray
        assert [message["content"] for message in session.context().messages] == ["First", "Second"]
    with old.client() as client:
        assert "cmdstat_evalsha" in client.info("commandstats")


@pytest.fixture
def sharded(tmp_path):
    """One endpoint that takes any key, but no command whose keys lie in two slots."""
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        with server.client() as client:
            client.execute_command("CLUSTER ADDSLOTSRANGE", 0, SLOTS - 1)
            wait_until(lambda: client.execute_command("CLUSTER INFO")["cluster_state"] == "ok", "its slots")
        yield server


def test_a_sharded_redis_behind_one_endpoint(make_store, sharded, tmp_path):
    for told in (True, False):
        sharded.empty()
        store = make_store(sharded.url, sharded=told, context_tokens=2000)
        session = store.session("s", agent="a")
        with session.turn("Hi") as turn:
            turn.append(*chat(20))
        session.mailbox.send("a", "To myself")
        assert len(session.mailbox.deliver()) == 1
        with RedisServer(tmp_path) as queue:
            Worker(sharded.url, summarizer="extractive", queue_url=queue.url, sharded=told).run(burst=True)
        assert session.summaries()
        session.fork(id="copy").redact(0)
        assert session.delete()
        assert [found.id for found in store.sessions()] == ["copy"]
        with sharded.client() as client:
            assert ("errorstat_CROSSSLOT" in client.info("errorstats")) != told


def test_a_burst_of_first_calls_finds_out_that_it_is_sharded(sharded):
    async def main():
        async with AsyncMemStore(sharded.url) as store:
            return await asyncio.gather(*(store.session().append("Hi") for _ in range(100)))

    assert asyncio.run(main()) == [0] * 100


def test_on_a_sharded_redis_no_script_of_a_session_names_a_shared_key():
    paths = (Path(memstore.__file__).parent / "_redis/lua").glob("*/*.lua")
    scripts = [load_script(f"{p.parent.name}/{p.name}", True) for p in paths if p.parent.name != "include"]
    of_sessions = [script for script in scripts if "state" in script.keys]
    assert len(of_sessions) > 20
    assert [script.keys for script in of_sessions if {"sessions", "due"} & set(script.keys)] == []


@pytest.mark.parametrize(
    "without",
    [["--rename-command", "WAIT", ""], ["--user", "default", "on", "nopass", "~*", "+@all", "-wait"]],
    ids=["unknown", "forbidden"],
)
def test_where_wait_is_missing_a_stored_write_is_not_called_refused(make_store, tmp_path, without):
    with RedisServer(tmp_path, *without) as server:
        session = make_store(server.url, min_replicas=1).session("s")
        for _ in range(2):
            with pytest.raises(NotReplicated, match=r"is on the primary.*refuses WAIT.*min_replicas to 0"):
                session.append("Pay the invoice.", key="k")
        assert said(session) == ["Pay the invoice."]


@pytest.mark.parametrize(
    ("key", "call"),
    [
        ("retractions", lambda session: session.context()),
        ("retractions", said),
        ("retractions", lambda session: session.search("order")),
        ("retractions", lambda session: session.fork()),
        ("summaries", lambda session: session.context()),
        ("summaries", lambda session: session.summaries()),
        ("summaries", lambda session: session.fork()),
        ("keys", lambda session: session.append("Pay.", key="k")),
        ("agents", lambda session: session.mailbox.broadcast("Hi")),
        ("messages", lambda session: session.append("Hi")),
    ],
)
def test_a_key_that_the_state_proves_was_there_is_missed(url, sync_store, db, key, call):
    session = sync_store.session("s", agent="a", policy=Policy(context_tokens=4000))
    session.append(*chat(20))
    assert session.compact("extractive")
    session.rewind(session.append("Cancel my order."))
    session.append("Pay.", key="k")
    session.mailbox.send("b", "Hi")
    db.delete(f"memstore:{{s}}:{key}")
    with MemStore(url) as cold, pytest.raises(IncompatibleData, match="evicted"):
        call(cold.session("s", agent="a"))
    assert session.delete()


def test_a_step_back_of_the_clock_loses_no_shutdown(store, db):
    """Mail that bears a time an hour ahead is what a clock that has since stepped back leaves."""
    lead, reader = (store.session("s", agent=name).mailbox for name in ("lead", "a"))
    assert reader.receive() == []
    ahead = round((time.time() + 3600) * 1000)
    db.hset("memstore:{s}:state", mapping={"mail_id": f"{ahead}-0", "version": ahead * 1000})
    assert reader.receive() == []
    for body in ("Stop", "Stop again"):
        lead.broadcast(body, kind="shutdown")
        (id, _), *_ = db.xrevrange("memstore:{s}:shutdowns", count=1)
        assert id.startswith(f"{ahead}-")
        assert [mail.body for mail in reader.receive()] == [body]


def test_a_shutdown_that_seems_older_than_its_reader_still_arrives(store, db):
    reader = store.session("s", agent="a").mailbox
    assert reader.receive() == []
    fields = {"sender": "lead", "to": "", "kind": "shutdown", "reply_to": "", "at": time.time() - 3600}
    db.xadd("memstore:{s}:shutdowns", fields | {"body": '"Stop"'}, id="1000-0")
    db.hset("memstore:{s}:state", "mail_id", "1000-0")
    assert [mail.body for mail in reader.receive()] == ["Stop"]


def test_a_late_reader_gets_a_shutdown_that_was_sent_after_the_clock_stepped_back(store, db):
    lead, ahead = store.session("s", agent="lead").mailbox, time.time() + 5
    lead.send("a", "Work")
    db.hset("memstore:{s}:agents", "a", ahead)
    db.hset("memstore:{s}:state", "mail_id", f"{ahead * 1000:.0f}-0")
    lead.broadcast("Stop", kind="shutdown")
    assert [mail.body for mail in store.session("s", agent="a").mailbox.receive()] == ["Work", "Stop"]
