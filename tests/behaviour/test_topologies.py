"""What is particular to TLS, Sentinel, Cluster and waiting for replicas.

The rest of this folder runs on each of them too, by `MEMSTORE_TEST_TOPOLOGY`.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memstore import InvalidArgument, MemStore, NotReplicated, Policy, Unavailable
from memstore._internal import StoreAdmin
from memstore._redis.connection.urls import several_hosts
from memstore_workers import Worker
from support.messages import assert_tiled, chat, stored, user
from support.processes import Processes
from support.servers import LossyProxy, RedisServer, free_port
from support.topologies import Cluster, SentinelSet, TlsServer
from support.waiting import wait_until

pytestmark = pytest.mark.standalone("it starts servers of its own")
SMALL = Policy(context_tokens=2000, cooldown=0)


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    _cluster.empty()
    return _cluster


@pytest.fixture(scope="module")
def sentinels(tmp_path_factory):
    with SentinelSet(tmp_path_factory.mktemp("sentinel")) as group:
        yield group


def test_urls_with_several_hosts():
    target = several_hosts("rediss+sentinel://me:p%40ss@a,b:1,[::1]:2/my%20set/3?ssl_ca_certs=/ca.pem")
    assert target.hosts == [("a", 26379), ("b", 1), ("::1", 2)]
    assert target.service == "my set"
    assert target.options == {
        "username": "me",
        "password": "p@ss",
        "db": 3,
        "ssl": True,
        "ssl_ca_certs": "/ca.pem",
    }
    assert several_hosts("REDIS+Cluster://a, b:7/").hosts == [("a", 6379), ("b", 7)]


@pytest.mark.parametrize(
    "rest",
    [
        "sentinel://:hunter2@127.0.0.1:1",
        "sentinel://:hunter2@127.0.0.1:1,/set",
        "sentinel://:hun/ter2@127.0.0.1:1/set",
        "sentinel://:hunter2@127.0.0.1:1/set?colour=red",
        "cluster://:hunter2@127.0.0.1:1/5",
        "cluster://:hunter2@127.0.0.1:one",
        "cluster://:hunter2@127.0.0.1:1?colour=red",
        "ring://:hunter2@127.0.0.1:1",
    ],
)
def test_a_bad_url_is_refused_without_its_password(make_store, rest):
    with pytest.raises(InvalidArgument, match=r"redis\+sentinel://") as refused:
        make_store(f"redis+{rest}")
    assert "ter2" not in str(refused.value)


@pytest.mark.parametrize("form", ["redis+cluster://:hunter2@{}", "redis+sentinel://:hunter2@{}/set"])
def test_nothing_listening(make_store, form):
    address = f"127.0.0.1:{free_port()}"
    store = make_store(form.format(address), retry_for=0, sentinel_password="hunter2")
    with pytest.raises(Unavailable, match=address) as refused:
        store.session("s").append("Hi")
    assert "hunter2" not in str(refused.value) + repr(store)


def test_the_wrong_kind_of_url_names_the_right_one(make_store, cluster, redis_server):
    with pytest.raises(Unavailable, match=r"use a redis\+cluster:// URL"):
        make_store(cluster.nodes[0].url).session("s").append("Hi")
    with pytest.raises(Unavailable, match="is not a Cluster"):
        make_store(f"redis+cluster://127.0.0.1:{redis_server.port}", retry_for=0).session("s").append("Hi")


def test_tls_checks_the_certificate_and_the_login(make_store, tmp_path):
    with TlsServer(tmp_path) as server:
        assert make_store(server.url).session("s").append("Hi") == 0
        with pytest.raises(Unavailable, match="certificate verify failed"):
            make_store(server.url.partition("?")[0], retry_for=0).session("s").append("Hi")
        with pytest.raises(Unavailable, match="refused the login"):
            make_store(server.url.replace(server.password, "wrong")).session("s").append("Hi")


@pytest.mark.parametrize("option", ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"])
@pytest.mark.parametrize("scheme", ["rediss://{}", "rediss+sentinel://{}/service", "rediss+cluster://{}"])
def test_a_missing_tls_file_is_named(make_store, scheme, option):
    with pytest.raises(InvalidArgument, match=f"{option} in the Redis URL is 'absent.pem'"):
        make_store(f"{scheme.format(f'127.0.0.1:{free_port()}')}?{option}=absent.pem")


def test_a_failover_under_a_writer_and_a_worker(make_store, sentinels, tmp_path):
    store = make_store(sentinels.url, retry_for=60, min_replicas=1, replica_timeout=60)
    session, messages = store.session(policy=SMALL), []
    with Processes(sentinels.url, tmp_path) as processes, ThreadPoolExecutor(1) as pool:
        processes.worker("--summarizer", "extractive", "--concurrency", 2, MEMSTORE_LOCK_TTL=2)
        session.append(user("First."))
        failover = pool.submit(sentinels.fail_over)
        while not failover.done() and len(messages) < 400:
            messages += chat(1, start=len(messages))
            session.append(*messages[-2:])
        failover.result()
        messages += chat(30, start=len(messages))
        session.append(*messages[-60:])
        assert stored(session) == [user("First."), *messages]
        wait_until(lambda: session.status().summarized > len(messages) - 30, "the worker to catch up")
    assert_tiled(session.summaries())


@pytest.fixture
def pair(tmp_path):
    """A primary and its replica."""
    (tmp_path / "replica").mkdir()
    with (
        RedisServer(tmp_path, "--repl-diskless-sync-delay", "0") as primary,
        RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", str(primary.port)) as replica,
        primary.client() as client,
    ):
        wait_until(lambda: client.set("ready", 1) and client.wait(1, 100), "the replica")
        yield primary, replica


def test_a_confirmed_write_is_on_the_replica(make_store, pair):
    primary, replica = pair
    session = make_store(primary.url, min_replicas=1, replica_timeout=30).session("s")
    with replica.client() as copy:
        copy.client_pause(300, all=False)
        session.append("Hi")
        assert copy.llen("memstore:{s}:messages") == 1


def test_too_few_replicas_is_reported_for_each_kind_of_write(make_store, pair):
    session = make_store(pair[0].url, min_replicas=2, replica_timeout=0.05).session("s", agent="a")
    for write in (
        lambda: session.append("Hi"),
        lambda: session.pin("rule", "Be brief."),
        lambda: session.mailbox.send("b", "Hello"),
        lambda: session.mailbox.send("a", "To myself"),
        lambda: session.mailbox.receive(),
        lambda: session.mailbox.ack("1-0"),
        lambda: session.turn("Never answered").__enter__(),
        lambda: session.fork(),
        lambda: session.redact(0),
    ):
        with pytest.raises(NotReplicated, match=r"is on the primary, but [01] of the 2 replicas"):
            write()
    assert stored(session) == [user("[redacted]")]
    assert (session.status().turn_holder, session.mailbox.receive()) == (None, [])
    with pytest.raises(NotReplicated):
        session.delete()
    assert not session.status().exists


def test_a_repeat_on_a_new_connection_still_waits(make_store, pair):
    """To a connection that has written nothing, WAIT counts every replica, however far behind."""
    primary, replica = pair
    with LossyProxy(primary.port) as proxy, replica.client() as copy:
        settings = {"min_replicas": 1, "replica_timeout": 0.3}
        make_store(primary.url, **settings | {"replica_timeout": 30}).session("s").append("Loads the script.")
        copy.client_pause(60_000, all=False)
        proxy.lose = lambda request: b"Reply lost" in request and not proxy.lost
        with pytest.raises(NotReplicated):
            make_store(proxy.url, **settings).session("s").append("Reply lost", key="k")
        with pytest.raises(NotReplicated):
            make_store(primary.url, **settings).session("s").append("Reply lost", key="k")
        copy.client_unpause()
        patient = make_store(primary.url, **settings | {"replica_timeout": 30}).session("s")
        assert (patient.append("Reply lost", key="k"), proxy.lost, len(stored(patient))) == (1, 1, 2)


def test_sessions_spread_over_a_cluster_and_are_all_listed(make_store, cluster):
    store = make_store(cluster.url)
    ids = [f"s{number}" for number in range(12)]
    for id in ids:
        store.session(id).append("Hi")
    assert {cluster.node_of(f"{{{id}}}") for id in ids} == set(cluster.nodes)
    assert [session.id for session in store.sessions()] == ids[::-1]


def test_a_ready_made_cluster_client(cluster):
    with cluster.client() as client:
        session = MemStore(client).session("s")
        session.append("Привет")
        assert session.context().messages == [user("Привет")]


@pytest.mark.parametrize("min_replicas", [0, 1])
def test_a_session_waits_while_its_slot_moves(make_store, cluster, min_replicas):
    session = make_store(cluster.url).session("s", agent="a")
    session.append("One")
    session.mailbox.send("a", "Kept")
    late = make_store(cluster.url, retry_for=60, min_replicas=min_replicas, replica_timeout=0.05).session("s")
    impatient, raised = make_store(cluster.url, retry_for=0).session("s"), []

    def write():
        try:
            late.append("Two")
        except NotReplicated as error:  # This Cluster has no replicas.
            raised.append(error)

    def halfway():
        writer.start()
        with pytest.raises(Unavailable):
            impatient.append("Never")

    writer = threading.Thread(target=write)
    cluster.move_slot("{s}", halfway)
    writer.join()
    assert stored(session) == [user("One"), user("Two")]
    assert len(raised) == min_replicas
    assert [mail.body for mail in session.mailbox.receive()] == ["Kept"]


def test_a_worker_on_a_cluster_needs_a_queue(cluster):
    with pytest.raises(InvalidArgument, match="MEMSTORE_QUEUE_URL"):
        Worker(cluster.url, summarizer="extractive")


def test_the_sweep_covers_every_node(cluster):
    with MemStore(cluster.url) as store, cluster.client() as client:
        for number in range(12):
            store.session(f"s{number}", policy=SMALL).append(*chat(20))
        client.delete("memstore:due", "memstore:sessions")
        cursor = StoreAdmin(store).sweep(0)
        while cursor:
            cursor = StoreAdmin(store).sweep(cursor)
        assert client.zcard("memstore:due") == client.zcard("memstore:sessions") == 12
        Worker(cluster.url, summarizer="extractive", queue_url=cluster.queue_url).run(burst=True)
        assert all(session.summaries() for session in store.sessions())
        assert client.zcard("memstore:due") == 0


def test_a_mark_made_while_a_worker_clears_its_own_survives(cluster, monkeypatch):
    with MemStore(cluster.url) as store, MemStore(cluster.url) as other, cluster.client() as client:
        session = store.session("s", policy=SMALL)
        session.append(*chat(20))
        send = store._driver.send

        def overtaken(effect):
            if effect.commands[0][0] == "ZREM":
                other.session("s").append(*chat(20, start=20))
            return send(effect)

        monkeypatch.setattr(store._driver, "send", overtaken)
        assert session.compact("extractive")
        assert session.status().messages == 80
        assert client.zscore("memstore:due", "s") is not None


def test_a_write_succeeds_when_the_shared_sets_cannot_be_written(make_store, cluster):
    with cluster.client() as client:
        client.set("memstore:sessions", "in the way")
        session = make_store(cluster.url).session("s")
        assert session.append("Hi") == 0
        assert client.get("memstore:sessions") == "in the way"
