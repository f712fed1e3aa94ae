"""A worker's metrics, health and warnings, read over HTTP as Prometheus and a kubelet would."""

import logging
import re
import socket
import threading
from contextlib import ExitStack

import pytest
import redis

from memstore import InvalidArgument, MemStore, Policy
from memstore.summarizers import SummaryReply
from memstore_workers import Worker, _health, _thread, _watch
from support.messages import chat
from support.scraping import Endpoint
from support.servers import RedisServer, free_port
from support.waiting import wait_until

SMALL = Policy(context_tokens=2000, max_retries=1)


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


@pytest.fixture
def start(url, caplog):
    """Runs workers in threads of this process."""
    caplog.set_level(logging.INFO, "memstore")

    def started():
        return [record.fields["metrics"] for record in caplog.records if record.action == "started"]

    def run(summarizer="extractive", url=url, **settings):
        worker, earlier = Worker(url, summarizer=summarizer, **{"concurrency": 2} | settings), len(started())
        thread = threading.Thread(target=worker.run, daemon=True)
        thread.start()
        cleanup.callback(thread.join, 60)
        cleanup.callback(worker.stop)
        endpoint = Endpoint(wait_until(lambda: started()[earlier:], "a worker to start")[0])
        endpoint.worker, endpoint.thread = worker, thread
        return endpoint

    with ExitStack() as cleanup:
        yield run


@pytest.mark.standalone("it writes to the queue's keys")
def test_outcomes_durations_and_tokens_are_counted_without_ids_or_content(start, sync_store, db):
    async def summarize(request):
        text = "" if "hopeless" in request.transcript() else "Short."
        return SummaryReply(text, "secret-model", input_tokens=100, output_tokens=7)

    sync_store.session("secret-a", policy=SMALL).append(*chat(20))
    sync_store.session("secret-b", policy=SMALL).append("hopeless secret", *chat(20))
    db.hset("rq:job:secret", "data", "x")
    db.rpush("rq:queue:memstore", "secret")
    served = start(summarize)
    served.wait_for("memstore_compactions_total:failed", 1)
    served.wait_for("memstore_compaction_duration_seconds_count", 1)
    expected = {
        "memstore_compactions_total:compacted": 1,
        "memstore_compactions_total:deferred": 0,
        "memstore_summarizer_duration_seconds_count": 3,
        "memstore_summarizer_tokens_total:input": 300,
        "memstore_summarizer_tokens_total:output": 21,
        "memstore_refused_jobs_total": 1,
        "memstore_worker_threads": 2,
    }
    assert expected.items() <= served.metrics().items()
    assert "secret" not in served.get("/metrics")[1]


def test_the_backlog_its_age_and_the_busy_threads(start, sync_store, db, gate):
    served = start(lambda request: gate.wait(150) and "Short.", concurrency=1)
    sync_store.session("held", policy=SMALL).append(*chat(20))
    served.wait_for("memstore_worker_busy_threads", 1)
    now = db.time()[0]
    db.zadd("memstore:due", {"old": now - 1000, "new": now - 1, "later": now + 1000, "held": now + 1000})
    served.wait_for("memstore_backlog_sessions", 2)
    assert 1000 <= served.metrics()["memstore_backlog_age_seconds"] < 1200
    gate.set()
    for name in ("backlog_sessions", "backlog_age_seconds", "worker_busy_threads"):
        served.wait_for(f"memstore_{name}", 0)


@pytest.mark.not_on("tls", "the shipped ACL allows one prefix")
def test_workers_in_one_process_keep_their_own_figures_and_free_their_ports(start, make_store):
    first, second = start(prefix="first"), start(prefix="second")
    make_store(prefix="first").session("s", policy=SMALL).append(*chat(20))
    first.wait_for("memstore_compactions_total:compacted", 1)
    assert second.metrics()["memstore_compactions_total:compacted"] == 0
    assert first.url.startswith("http://127.0.0.1:") and first.get("/other")[0] == 404
    first.worker.stop()
    first.thread.join()
    assert start(metrics_port=first.port).url == first.url
    assert start(metrics=False).url is None


def test_an_outage_makes_it_unready_but_not_dead(start, tmp_path):
    with RedisServer(tmp_path) as server:
        served = start(url=server.url, retry_for=0)
        served.wait_until("/readyz", 200)
        server.kill()
        assert "cannot use Redis" in served.wait_until("/readyz", 503)
        served.wait_for("memstore_backlog_sessions", None)
        last_round = served.worker._health._round_at
        wait_until(lambda: served.worker._health._round_at > last_round, "another round")
        assert (served.get("/healthz"), served.metrics()["memstore_worker_ready"]) == ((200, "ok\n"), 0)
        server.start()
        served.wait_until("/readyz", 200)
        served.wait_for("memstore_backlog_sessions", 0)


def test_a_stuck_dispatcher_is_not_alive(start, monkeypatch, gate):
    monkeypatch.setattr(_health, "_PATIENCE", 1)
    served = start(retry_for=0)
    monkeypatch.setattr(served.worker, "_round", lambda burst: gate.wait(150))
    assert "dispatcher has been stuck" in served.wait_until("/healthz", 503)
    assert (served.get("/readyz")[0], served.metrics()["memstore_worker_alive"]) == (503, 0)
    gate.set()
    served.wait_until("/healthz", 200)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_thread_is_not_alive(start, monkeypatch, sync_store):
    served = start()
    assert served.get("/healthz")[0] == 200
    monkeypatch.setattr(_thread.ThreadWorker, "_run", lambda *arguments: 1 / 0)
    sync_store.session("s", policy=SMALL).append(*chat(20))
    assert re.fullmatch(r"the thread memstore-job-\d has died\n", served.wait_until("/healthz", 503))


def test_a_summariser_that_never_returns_is_not_alive(start, monkeypatch, sync_store, gate):
    monkeypatch.setattr(_health, "_PATIENCE", 0)
    served = start(lambda request: gate.wait(150) and "Short.", summary_timeout=0.05, retry_for=100)
    sync_store.session("s", policy=SMALL).append(*chat(20))
    assert "summariser has run for" in served.wait_until("/healthz", 503)
    gate.set()
    served.wait_until("/healthz", 200)


def test_while_it_drains_it_is_alive_but_not_ready(start, sync_store, gate):
    served = start(lambda request: gate.wait(150) and "Short.")
    sync_store.session("s", policy=SMALL).append(*chat(20))
    wait_until(lambda: served.worker._health._calls, "the summary to start")
    served.worker.stop()
    wait_until(lambda: sum(t.is_alive() for t in served.worker._health.threads) == 1, "idle threads to end")
    assert (served.get("/healthz")[0], served.get("/readyz")) == (200, (503, "it is stopping\n"))
    gate.set()
    served.thread.join()
    assert len(sync_store.session("s").summaries()) == 1


def test_a_silent_or_garbled_client_holds_up_no_other(start, capsys):
    served = start()
    with socket.create_connection(("127.0.0.1", served.port)):
        with socket.create_connection(("127.0.0.1", served.port)) as garbled:
            garbled.sendall(b"\x16\x03\x01 nonsense\r\n\r\n")
        assert served.get("/healthz")[0] == 200
    assert capsys.readouterr().err == ""


def test_the_command_serves_on_the_port_given_and_a_taken_one_is_one_line(processes):
    port = free_port()
    options = ("--summarizer", "extractive", "--metrics-port", port, "--metrics-host", "127.0.0.1")
    processes.worker(*options).wait_for(f"http://127.0.0.1:{port}/metrics")
    Endpoint(f"http://127.0.0.1:{port}/metrics").wait_until("/readyz", 200)
    output = processes.worker(*options).finish(2)
    assert re.fullmatch(
        rf"memstore: cannot serve metrics on port {port} .*in use.*--metrics-port.*\n", output
    )


def test_a_host_that_cannot_be_one_is_refused(url):
    with pytest.raises(InvalidArgument, match="--metrics-host"):
        Worker(url, summarizer="extractive", metrics_host="a" * 100).run(burst=True)


def troubles(caplog):
    return [record.fields["check"] for record in caplog.records if record.action == "redis_check"]


def test_it_warns_once_of_a_redis_that_may_lose_data(start, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(_watch, "_CHECK_EVERY", 0)
    with RedisServer(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        served = start(url=server.url)
        assert troubles(caplog) == ["eviction", "persistence"]
        served.wait_for("memstore_redis_check:eviction", 2)
        with redis.Redis.from_url(server.url) as client:
            client.config_set("maxmemory-policy", "noeviction")
        served.wait_for("memstore_redis_check:eviction", 0)
        assert troubles(caplog) == ["eviction", "persistence"]


def test_a_sound_redis_draws_no_warning(start, tmp_path, caplog):
    with RedisServer(tmp_path, "--appendonly", "yes") as server:
        start(url=server.url)
    assert troubles(caplog) == []


def test_it_works_where_info_and_config_are_forbidden(start, tmp_path, caplog):
    rights = ["on", "nopass", "~*", "+@all", "-info", "-config", "-client"]
    with RedisServer(tmp_path, "--user", "default", *rights) as server, MemStore(server.url) as store:
        store.session("s", policy=SMALL).append(*chat(20))
        start(url=server.url).wait_for("memstore_compactions_total:compacted", 1)
    assert troubles(caplog) == ["server"]
