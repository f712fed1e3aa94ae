"""Real worker and agent processes, against the stand-in model."""

import re
import signal
import sys
import threading
from collections import Counter

import pytest

from memstore import MemStore, Policy, Unavailable
from memstore.testing import StandIn
from memstore_workers import Worker, _sweeper
from support.messages import assert_tiled, chat, stored
from support.servers import LossyProxy, RedisServer, free_port
from support.waiting import wait_until

SMALL = Policy(context_tokens=2000, cooldown=0)

AGENT = """
    from memstore.testing import check_request
    name = sys.argv[1]
    session = store.session("s", policy=Policy(context_tokens=16_000, compact_at_tokens=4000, cooldown=0))
    omitted = 0
    for number in range(40):
        label = f"{name}-{number}"
        seqs = [session.append(f"MSG-{label}-q {FILLER}")]
        context = session.context()
        assert check_request(context) == [] and context.tokens <= 16_000
        assert "orphan_result" not in [repair.kind for repair in context.repairs]
        omitted += context.omitted
        seqs.append(session.append(assistant(f"MSG-{label}-c", call(f"id-{label}"))))
        time.sleep(0.1)
        seqs.append(session.append(user(result(f"id-{label}", f"MSG-{label}-r {FILLER}"))))
        seqs.append(session.append(f"MSG-{label}-a {FILLER}", role="assistant"))
        print("acknowledged", *seqs)
    print("omitted", omitted)
"""


def labels(value):
    return re.findall(r"MSG-(\w+-\d+-\w)", str(value))


def test_four_agents_and_three_workers_on_one_session(processes, sync_store):
    with StandIn(delay=0.4) as slow:
        workers = [processes.worker("--concurrency", 4, **slow.env) for _ in range(3)]
        for worker in workers:
            worker.wait_for("worker started")
        agents = {name: processes.agent(AGENT, name) for name in "wxyz"}
        outputs = {name: agent.finish() for name, agent in agents.items()}
        session = sync_store.session("s")
        wait_until(lambda: "below the threshold" in session.status().reason, "compaction to catch up")

    log = [labels(message)[0] for message in stored(session)]
    assert len(log) == 640
    for name, output in outputs.items():
        acknowledged = [int(seq) for line in re.findall("acknowledged (.*)", output) for seq in line.split()]
        assert acknowledged == sorted(acknowledged)
        assert [log[seq] for seq in acknowledged] == [
            f"{name}-{n}-{part}" for n in range(40) for part in "qcra"
        ]
        assert "omitted 0" in output

    summaries = session.summaries()
    assert_tiled(summaries)
    shown = [
        labels(request["messages"][0]["content"].partition("<transcript>")[2]) for request in slow.requests
    ]
    assert shown == [log[summary.start : summary.end] for summary in summaries]
    assert (len(summaries) > 3, slow.peak_concurrency) == (True, 1)
    print(len(summaries), "summaries of", summaries[-1].end, "messages")


class Gate:
    """Holds the stand-in's replies until it is opened."""

    def __init__(self):
        self.opened = threading.Event()

    def __call__(self, request):
        self.opened.wait(150)
        return "Short."


@pytest.fixture
def gated():
    gate = Gate()
    with StandIn(gate) as model:
        model.open = gate.opened.set
        yield model
        gate.opened.set()


def test_one_process_runs_many_summaries_at_once_and_burst_ends(processes, sync_store, gated, db):
    for number in range(40):
        sync_store.session(f"сессия {{{number}}}:*", policy=SMALL).append(*chat(20))
    worker = processes.worker("--burst", "--concurrency", 32, **gated.env)
    wait_until(lambda: gated.peak_concurrency == 32, "32 summaries at once")
    gated.open()
    worker.finish()
    assert Counter(len(session.summaries()) for session in sync_store.sessions()) == {1: 40}
    assert (len(gated.requests), db.zcard("memstore:due"), db.exists("rq:wip:memstore")) == (40, 0, 0)


def test_sigterm_lets_the_summary_under_way_be_committed(processes, sync_store, gated):
    session = sync_store.session("s", policy=SMALL)
    session.append(*chat(20))
    worker = processes.worker(**gated.env)
    wait_until(lambda: gated.requests, "the summary to start")
    worker.terminate()
    gated.open()
    assert "worker stopped" in worker.finish()
    assert (len(session.summaries()), session.status().lock_holder) == (1, None)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_another_worker_finishes_what_a_dead_or_frozen_one_began(processes, sync_store, gated, fault):
    session = sync_store.session("s", policy=SMALL)
    session.append(*chat(20))
    first = processes.worker(**gated.env, MEMSTORE_LOCK_TTL=1.5)
    wait_until(lambda: gated.requests, "the summary to start")
    first.send_signal(fault)
    processes.worker("--summarizer", "extractive")
    wait_until(session.summaries, "the second worker's summary")
    if fault == signal.SIGSTOP:
        gated.open()
        first.send_signal(signal.SIGCONT)
        first.wait_for("compact FAILED code=commit")
    assert [summary.model for summary in session.summaries()] == ["extractive"]


def test_without_credentials_it_says_so_and_does_nothing(processes, sync_store):
    sync_store.session("s", policy=SMALL).append(*chat(20))
    output = processes.worker("--burst").finish(2)
    assert re.fullmatch(r"memstore: .*Anthropic credentials.*--summarizer extractive.*\n", output)
    assert sync_store.session("s").summaries() == []


def test_an_unreachable_redis_is_one_line(processes):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    output = processes.worker(
        "--summarizer", "extractive", MEMSTORE_REDIS_URL=url, MEMSTORE_RETRY_FOR=0
    ).finish(4)
    assert (output.count("\n"), "hunter2" in output) == (1, False)


def burst(url, **settings):
    Worker(url, summarizer="extractive", concurrency=2, **settings).run(burst=True)


def test_lost_hints_are_rebuilt_by_the_sweep(sync_store, url, db):
    sync_store.session("a}:state", policy=SMALL).append(*chat(20))
    db.delete("memstore:due", "memstore:sessions")
    db.zadd("memstore:sessions", {"expired": 1})
    burst(url)
    assert db.zrange("memstore:sessions", 0, -1) == ["a}:state"]
    assert len(sync_store.latest().summaries()) == 1


def test_a_damaged_session_stops_no_other(sync_store, url, db):
    for name in ("damaged", "sound"):
        sync_store.session(name, policy=SMALL).append(*chat(20))
    db.hset("memstore:{damaged}:state", "format", 99)
    burst(url)
    assert len(sync_store.session("sound").summaries()) == 1


def test_workers_take_turns_at_one_pass_of_the_sweep(sync_store, url, db, monkeypatch):
    for number in range(400):
        sync_store.session(f"s{number}").append("Hello")
    db.delete("memstore:sessions")
    monkeypatch.setattr(_sweeper, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(_sweeper, "_REST_PER_WORK", 10**6)
    first, second = (Worker(url, summarizer="extractive")._sweeper for _ in range(2))
    first.sweep_if_rested()
    restored = db.zcard("memstore:sessions")
    second.sweep_if_rested()
    assert 0 < restored == db.zcard("memstore:sessions") < 400
    for _ in range(10):  # Each is a worker that has just started.
        Worker(url, summarizer="extractive")._sweeper.sweep()
    assert db.zcard("memstore:sessions") == 400


@pytest.mark.standalone("it writes to the queue's keys")
def test_a_running_worker_recovers_when_the_queue_and_hints_are_wiped(processes, sync_store, db):
    worker = processes.worker("--summarizer", "extractive", "--concurrency", 1).wait_for("worker started")
    wait_until(lambda: db.scard("rq:workers:memstore"), "the thread to be listed")
    worker.send_signal(signal.SIGSTOP)
    sync_store.session("s", policy=SMALL).append(*chat(20))
    db.delete("memstore:due", *db.keys("rq:*"))
    worker.send_signal(signal.SIGCONT)
    wait_until(sync_store.session("s").summaries, "a summary")
    (listed,) = db.smembers("rq:workers:memstore")
    assert db.hget(listed, "pid") == str(worker.pid)


def test_a_summariser_that_exits_fails_its_session_and_not_its_thread(sync_store, url):
    for name in "ab":
        sync_store.session(name, policy=SMALL).append(*chat(20))
    Worker(url, summarizer=sys.exit, concurrency=1).run(burst=True)
    assert all("SystemExit" in session.status().last_error.message for session in sync_store.sessions())


def test_a_queue_on_its_own_server(sync_store, url, db, tmp_path):
    sync_store.session("s", policy=SMALL).append(*chat(20))
    with RedisServer(tmp_path) as queue:
        burst(url, queue_url=queue.url)
    assert (len(sync_store.session("s").summaries()), db.keys("rq:*")) == (1, [])
    with pytest.raises(Unavailable, match=f"queue's Redis at 127.0.0.1:{queue.port} .* MEMSTORE_QUEUE_URL"):
        burst(url, queue_url=queue.url)


def test_a_worker_carries_on_after_redis_restarts_empty(processes, tmp_path):
    with RedisServer(tmp_path) as server, MemStore(server.url) as store:
        worker = processes.worker(
            "--summarizer", "extractive", MEMSTORE_REDIS_URL=server.url, MEMSTORE_RETRY_FOR=0
        )
        worker.wait_for("worker started")
        server.kill()
        worker.wait_for("cannot dispatch")
        server.start()
        store.session("s", policy=SMALL).append(*chat(20))
        wait_until(store.session("s").summaries, "a summary")
        worker.terminate()
        worker.finish()


def test_the_queue_follows_an_address_that_moves_to_a_new_primary(processes, sync_store, tmp_path):
    with RedisServer(tmp_path) as old, RedisServer(tmp_path) as new, LossyProxy(old.port) as address:
        worker = processes.worker("--summarizer", "extractive", MEMSTORE_QUEUE_URL=address.url)
        with old.client() as client:
            wait_until(lambda: client.scard("rq:workers") == 16, "the threads to be listed")
            address.port = new.port
            client.replicaof("127.0.0.1", free_port())
            wait_until(lambda: len(client.client_list()) == 1, "the worker to leave the old primary")
        sync_store.session("s", policy=SMALL).append(*chat(20))
        wait_until(sync_store.session("s").summaries, "a summary")
        worker.terminate()
        worker.finish()


def test_up_and_down(processes):
    up = processes.command("up", "--summarizer", "extractive", MEMSTORE_REDIS_URL="")
    try:
        up.wait_for("worker started")
        with MemStore() as store:
            store.session("s", policy=SMALL).append(*chat(20))
            wait_until(store.session("s").summaries, "a summary")
        up.send_signal(signal.SIGINT)
        up.finish()
        assert "has stopped" in processes.command("down").finish()
        with MemStore.local() as store:
            assert stored(store.session("s")) == chat(20)
    finally:
        processes.command("down").finish()


def test_agents_import_neither_rq_nor_anthropic(processes):
    processes.agent("""
        session = store.session("s")
        with session.turn("Hello") as turn:
            turn.context(recall="x")
        assert not {"rq", "anthropic", "rich", "typer"} & set(sys.modules)
    """).finish()
