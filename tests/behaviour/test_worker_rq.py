"""RQ's own workers and tools, beside `memstore dispatch` and `memstore worker`."""

import contextlib
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import redis
import rq
from click.testing import CliRunner
from rq.cli import main as rq_main
from rq.cli.helpers import get_redis_from_config
from rq.job import Job

from memstore import MemStore, SummaryError
from memstore._compaction.job import Report
from memstore_workers import Dispatcher, Worker, _records, _stock
from memstore_workers._records import Records
from memstore_workers._rq import COMPACT, enqueue, open_queue
from support.acl import AclServer
from support.commands import cli_fixture  # noqa: F401
from support.jobs import due_session, running, wait_for_rounds
from support.messages import chat
from support.waiting import wait_until

pytestmark = pytest.mark.standalone("it uses the queue with plain RQ")

SETTINGS = ("-c", "memstore_workers.rq_settings")


@pytest.fixture
def queue(url):
    with redis.Redis.from_url(url) as client:
        yield open_queue(client, "memstore")


@pytest.fixture
def rq_command(url):
    def run(*arguments):
        ran = CliRunner().invoke(rq_main, [*arguments, "--url", url])
        assert ran.exit_code == 0, ran.output
        return ran.output

    return run


@pytest.fixture
def stock(url, tmp_path):
    """Starts `rq`, in a process group of its own: a pool and its scheduler must end with the test."""
    started, log = [], tmp_path / "rq.log"

    def start(*arguments, **env):
        env = os.environ | {"MEMSTORE_REDIS_URL": url, "MEMSTORE_SUMMARIZER": "extractive"} | env
        command = [sys.executable, "-m", "rq.cli", *arguments, "--serializer", "json"]
        with log.open("a") as output:
            started.append(subprocess.Popen(command, env=env, stdout=output, stderr=output, process_group=0))
        started[-1].log = log
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def in_place(queue, url, monkeypatch):
    """Runs the queued jobs in this process, with one of RQ's own workers."""
    monkeypatch.setenv("MEMSTORE_REDIS_URL", url)
    monkeypatch.setenv("MEMSTORE_SUMMARIZER", "extractive")
    runners = []

    def run(summarizer=None):
        def make():
            runners.append(runner := _stock._from_environment())
            runner._summarizer = summarizer or runner._summarizer
            return runner

        monkeypatch.setattr(_stock, "process_runner", make)
        worker = rq.SimpleWorker([queue], serializer="json")
        worker.register_birth()
        worker.set_state("idle")
        while taken := rq.Queue.dequeue_any([queue], None, queue.connection, serializer="json"):
            worker.execute_job(*taken)

    yield run
    for runner in runners:
        runner.admin._store.close()


def queued(queue):
    return [job.args[0] for job in queue.get_jobs()]


def only_job(registry):
    (job_id,) = registry.get_job_ids()
    return Job.fetch(job_id, registry.connection, serializer="json")


def findings_of(cli):
    return {line["check"]: line for line in cli("doctor", "--quick", "--json").lines}


def test_a_stock_worker_compacts_with_the_model_and_prefix_of_its_environment(stock, processes, url, model):
    with MemStore(url, prefix="shop") as store, redis.Redis.from_url(url) as client:
        session = due_session(store)
        stock(
            "worker",
            "shop",
            "--url",
            url,
            MEMSTORE_PREFIX="shop",
            MEMSTORE_SUMMARIZER="anthropic",
            **model.env,
        )
        dispatcher = processes.command("dispatch", MEMSTORE_PREFIX="shop")  # It has no credentials.
        finished = open_queue(client, "shop").finished_job_registry
        wait_until(finished.get_job_ids, "a finished job")
        assert ([summary.model for summary in session.summaries()], len(model.requests)) == (
            ["claude-haiku-5-5"],
            1,
        )
    dispatcher.terminate()
    assert "dispatcher stopped" in dispatcher.finish()


@pytest.mark.parametrize("settings", [True, False])
def test_a_stock_pool_compacts_each_session_once(stock, sync_store, url, queue, cli, settings):
    sessions = [due_session(sync_store, f"s{number}") for number in range(4 if settings else 2)]
    stock("worker-pool", "-n", "2", *(SETTINGS if settings else ("memstore", "--url", url)))
    with running(Dispatcher(url, metrics=False)):
        wait_until(lambda: all(session.status().compacted for session in sessions), "the summaries")
        wait_until(lambda: "2 running" in findings_of(cli)["workers"]["message"], "doctor to see both")
        assert "dispatcher" not in findings_of(cli)
    assert {session.status().attempts for session in sessions} == {1}
    assert queue.failed_job_registry.count == 0


@pytest.fixture
def load_settings(url, monkeypatch):
    monkeypatch.setattr(_stock, "process_runner", _stock._from_environment)

    def load(**env):
        for name, value in ({"redis_url": url, "summarizer": "extractive"} | env).items():
            monkeypatch.setenv(f"MEMSTORE_{name.upper()}", value)
        return runpy.run_module(SETTINGS[1])

    return load


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"summarizer": "no_such:thing"}, "no_such"),
        ({"summarizer": "anthropic"}, "ANTHROPIC_API_KEY"),
        ({"redis_url": "redis+cluster://127.0.0.1:1"}, "MEMSTORE_QUEUE_URL"),
        ({"queue_url": "http://:hunter2@127.0.0.1:1"}, "not valid"),
    ],
)
def test_the_settings_module_stops_a_worker_that_could_not_compact(load_settings, env, words):
    with pytest.raises(SystemExit, match=f"^memstore: .*{words}") as stopped:
        load_settings(**env)
    assert "hunter2" not in str(stopped.value)


def test_the_settings_module_leads_rq_to_the_queue_through_sentinel(load_settings):
    address = "redis+sentinel://worker:pw@127.0.0.1:1,127.0.0.1:2/main/3"
    settings = load_settings(queue_url=address, sentinel_password="other", prefix="shop")
    pool = get_redis_from_config(settings).connection_pool
    sentinels = [client.get_connection_kwargs() for client in pool.sentinel_manager.sentinels]
    assert [(each["port"], each["password"]) for each in sentinels] == [(1, "other"), (2, "other")]
    login = [pool.connection_kwargs[name] for name in ("username", "password", "db")]
    assert (settings["QUEUES"], pool.service_name, login) == (["shop"], "main", ["worker", "pw", 3])


def test_a_burst_waits_for_a_job_that_is_slow_to_start(sync_store, url, monkeypatch):
    session, start = due_session(sync_store), Records.start
    worker = Worker(url, summarizer="extractive", concurrency=1, metrics=False)

    def slowly(*arguments):
        wait_for_rounds(worker, 5)
        return start(*arguments)

    monkeypatch.setattr(Records, "start", slowly)
    worker.run(burst=True)
    assert len(session.summaries()) == 1


def test_the_documented_rights_are_enough_for_a_stock_pool(stock, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    (rules,) = re.findall("^ACL SETUSER worker .*", manual, re.MULTILINE)
    with AclServer(tmp_path) as server, server.client() as admin, MemStore(server.url_of("agent")) as store:
        admin.execute_command(*rules.split())
        session = due_session(store)
        stock("worker-pool", *SETTINGS, MEMSTORE_REDIS_URL=server.url_of("worker"))
        with running(Dispatcher(server.url_of("worker"), metrics=False)):
            wait_until(lambda: admin.zcard("rq:finished:memstore"), "a finished job")
        assert session.summaries()
        assert {what for _, _, what in server.denials()} <= {"client|list"}  # RQ does without it.


def test_a_failure_under_a_stock_worker_is_a_failed_job_and_is_not_dispatched_again(
    sync_store, url, queue, in_place
):
    due_session(sync_store)
    Dispatcher(url, metrics=False).run(burst=True)
    in_place(lambda request: int("secret"))
    job = only_job(queue.failed_job_registry)
    text = job.latest_result().exc_string
    assert "the summariser raised ValueError" in text and "secret" not in text
    assert 0 < queue.connection.ttl(job.key) <= 86_400
    Dispatcher(url, metrics=False).run(burst=True)
    assert queued(queue) == []


def test_rqs_timeout_ends_the_job_and_is_not_taken_for_an_error_to_retry(sync_store, queue, in_place):
    session, calls = due_session(sync_store), []
    enqueue(queue, ["s"], timeout=1)
    in_place(lambda request: calls.append(request) or time.sleep(150))
    assert "JobTimeoutException" in only_job(queue.failed_job_registry).latest_result().exc_string
    assert len(calls) <= 1 and session.summaries() == []


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [("MEMSTORE_PREFIX", "other", "MEMSTORE_PREFIX"), ("MEMSTORE_SUMMARIZER", "no_such:thing", "no_such")],
)
def test_doctor_names_a_stock_worker_that_is_set_up_wrongly(
    sync_store, queue, in_place, cli, monkeypatch, variable, value, words
):
    due_session(sync_store)
    enqueue(queue, ["s"])
    with monkeypatch.context() as patched:
        patched.setenv(variable, value)
        in_place()
    findings = findings_of(cli)
    assert (findings["workers"]["level"], words in findings["workers"]["message"]) == ("problem", True)
    assert "memstore dispatch" in findings["dispatcher"]["fix"]


@pytest.mark.parametrize("dispatched", [True, False])
def test_a_stock_job_gives_way_only_if_a_dispatcher_will_bring_it_back(
    sync_store, queue, in_place, dispatched
):
    long, small = due_session(sync_store, "long", chunk_tokens=500), due_session(sync_store, "small")
    long.append(*chat(40))
    if dispatched:
        queue.connection.set("memstore:dispatcher", 1)
    enqueue(queue, ["long", "small"])
    in_place(lambda request: "Short.")
    assert (len(long.summaries()) == 1, len(small.summaries())) == (dispatched, 1)


def test_a_dispatcher_only_enqueues_and_each_session_once(sync_store, url, queue, db):
    sessions = [due_session(sync_store, name) for name in ("a", "b: ü/.", "c")]
    sync_store.session("short").append("Hello")
    for _ in range(2):
        Dispatcher(url, metrics=False).run(burst=True)
        assert sorted(queued(queue)) == [session.id for session in sessions]
        db.zadd("memstore:due", {session.id: 0 for session in sessions})  # As when their claims run out.
    assert {job.func_name for job in queue.get_jobs()} == {COMPACT}
    assert {session.status().attempts for session in sessions} == {0}


def test_a_backlog_waits_in_the_due_set_while_no_worker_is_free(sync_store, url, queue):
    for number in range(5):
        due_session(sync_store, f"s{number}")
    with running(Dispatcher(url, metrics=False)) as dispatcher:
        wait_for_rounds(dispatcher)
    assert queued(queue) == ["s0"]


@pytest.mark.parametrize("kind", ["worker", "dispatcher"])
def test_nothing_starts_between_rq_suspend_and_rq_resume(sync_store, url, queue, rq_command, cli, kind):
    options = {"summarizer": "extractive", "concurrency": 1} if kind == "worker" else {}
    with running((Worker if options else Dispatcher)(url, metrics=False, **options)) as service:
        wait_for_rounds(service, 1)
        rq_command("suspend")
        wait_for_rounds(service, 2)
        session = due_session(sync_store)
        wait_for_rounds(service)
        assert (session.status().attempts, queued(queue)) == (0, [])
        assert "rq resume" in findings_of(cli)["suspended"]["fix"]
        if options:
            wait_until(lambda: "suspended" in rq_command("info"), "the thread to say so")
        rq_command("resume")
        wait_until(session.summaries if options else lambda: queued(queue), "the work to go on")


@pytest.mark.parametrize("kind", ["memstore", "stock"])
def test_rq_suspend_ends_a_long_job_after_its_chunk(sync_store, url, queue, in_place, db, kind):
    session = due_session(sync_store, chunk_tokens=500)

    def summarize(request):
        rq.suspension.suspend(queue.connection)
        return "Short."

    if kind == "stock":
        enqueue(queue, ["s", "s"])
        in_place(summarize)
    else:
        Worker(url, summarizer=summarize, concurrency=1, metrics=False).run(burst=True)
    assert (len(session.summaries()), db.zrange("memstore:due", 0, -1)) == (1, ["s"])


def test_jobs_are_where_rqs_tools_look_and_all_of_it_expires(sync_store, url, queue, rq_command, db):
    answer = threading.Event()

    def summarize(request):
        if "q1000" in request.transcript():
            raise SummaryError("out of ink", permanent=True)
        answer.wait(150)
        return "Short."

    due_session(sync_store)
    with running(Worker(url, summarizer=summarize, concurrency=1, metrics=False)):
        try:
            wait_until(queue.started_job_registry.get_job_ids, "a started job")
            job, (thread,) = only_job(queue.started_job_registry), rq.Worker.all(queue.connection)
            assert (job.get_status(), job.args, job.worker_name) == ("started", ["s"], thread.name)
            assert thread.get_current_job() is None, "rq-dashboard would try to unpickle it"
            assert "1 executing, 0 finished, 0 failed" in rq_command("info")
        finally:
            answer.set()
        sync_store.session("bad", policy=sync_store.session("s").status().policy).append(*chat(20, 1000))
        wait_until(lambda: "jobs: 1 finished, 1 failed" in rq_command("info"), "both jobs")
        assert "0 executing, 1 finished, 1 failed" in rq_command("info")
    finished, failed = only_job(queue.finished_job_registry), only_job(queue.failed_job_registry)
    assert (finished.return_value(), failed.latest_result().exc_string) == ("compacted", "out of ink")
    assert 0 < db.ttl(finished.key) <= 600 < db.ttl(failed.key) <= 86_400
    assert [key for key in db.keys("rq:*") if db.ttl(key) == -1] == ["rq:queues"]


@pytest.mark.parametrize("outcome", ["compacted", "failed"])
def test_only_the_newest_jobs_are_kept(queue, db, monkeypatch, outcome):
    monkeypatch.setattr(_records, "MOST_KEPT", 3)
    records = Records(queue)
    enqueue(queue, [f"s{number}" for number in range(8)])
    ids = queue.get_job_ids()
    for job_id in ids:
        records.finish(records.start(records.read(job_id), "w"), Report(outcome, "why"))
    records.tidy()
    registry = queue.failed_job_registry if outcome == "failed" else queue.finished_job_registry
    assert registry.get_job_ids() == ids[-3:]
    assert sorted(db.keys("rq:*memstore-*")) == sorted(
        f"rq:{k}:{i}" for k in ("job", "results") for i in ids[-3:]
    )


def test_a_dead_workers_job_becomes_a_failed_one(queue, db):
    records, started = Records(queue), queue.started_job_registry.key
    enqueue(queue, ["dead", "alive"])
    dead, alive = (records.start(records.read(job_id), "w") for job_id in queue.get_job_ids())
    db.zadd(started, {dead.composite_key: 1})
    records.tidy()
    job = only_job(queue.failed_job_registry)
    assert (job.args, "its worker died" in job.latest_result().exc_string) == (["dead"], True)
    assert db.zrange(started, 0, -1) == [alive.composite_key]


def test_a_worker_compacts_under_an_acl_that_hides_the_registries_and_the_suspension(tmp_path, caplog):
    """These are the keys that the first release's ACL gives a worker, and it has no XADD either."""
    keys = ("memstore:*", "rq:queues", "rq:queue:memstore", "rq:queue:memstore:*", "rq:failed:memstore")
    keys += ("rq:job:*", "rq:workers", "rq:workers:memstore", "rq:worker:*")
    with AclServer(tmp_path) as server, server.client() as admin, MemStore(server.url_of("agent")) as store:
        admin.execute_command("ACL", "SETUSER", "worker", "resetkeys", *(f"~{key}" for key in keys), "-xadd")
        sessions = [due_session(store, name) for name in "abc"]
        Worker(server.url_of("worker"), summarizer="extractive", concurrency=2, metrics=False).run(burst=True)
        assert [len(session.summaries()) for session in sessions] == [1, 1, 1]
        assert admin.keys("rq:job:*") == []
    assert [record.action for record in caplog.records if record.levelname != "INFO"] == ["not_allowed"] * 2


def test_doctor_names_a_stock_worker_that_lacks_the_json_serializer(sync_store, queue, cli):
    due_session(sync_store)
    enqueue(queue, ["s"])
    pickling = rq.Queue("memstore", queue.connection)
    worker = rq.SimpleWorker([pickling])
    worker.register_birth()
    worker.execute_job(*rq.Queue.dequeue_any([pickling], None, queue.connection))
    found = findings_of(cli)["workers"]
    assert (found["level"], "--serializer json" in found["message"]) == ("problem", True)


def test_a_job_may_name_its_session_by_keyword(sync_store, queue, url):
    session = due_session(sync_store)
    job = queue.enqueue(COMPACT, session_id="s")
    Worker(url, summarizer="extractive", concurrency=1, metrics=False).run(burst=True)
    assert (job.get_status(), bool(session.summaries())) == ("finished", True)
