"""Whatever is put on its queue, a worker runs only memstore's job, and carries on.

Every trap would make the folder `sprung`, import the module `trap`, or call a listener of the test's.
"""

import json
import os
import pickle
import socket
import zlib

import pytest
import redis
from rq import Callback, Queue, Repeat, Retry, Worker
from rq.job import Job

from memstore import Policy
from support.messages import chat
from support.waiting import wait_until

COMPACT = "memstore_workers.jobs.compact"
QUEUE = "rq:queue:memstore"

pytestmark = pytest.mark.standalone("it writes to the queue with plain RQ")


class Pickled:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def encoded(*call):
    return zlib.compress(json.dumps(call).encode())


@pytest.fixture
def client(url):
    with redis.Redis.from_url(url) as client:
        yield client


@pytest.fixture
def queue(client):
    return Queue("memstore", client, serializer="json")


@pytest.fixture
def drain(processes, sync_store, tmp_path):
    """Runs a worker with one thread, which must get through the queue and then compact a session."""
    (tmp_path / "trap.py").write_text("import os\nos.mkdir('sprung')\ndef run(*arguments): pass\n")

    def run():
        session = sync_store.session("s", policy=Policy(context_tokens=2000))
        session.append(*chat(20))
        output = processes.worker("--burst", "--concurrency", 1, "--summarizer", "extractive").finish()
        assert not (tmp_path / "sprung").exists()
        assert len(session.summaries()) == 1
        assert "Traceback" not in output and all(line.isprintable() for line in output.split("\n"))
        return output

    return run


def test_the_traps_spring_in_plain_rq(client, queue, tmp_path):
    queue.enqueue("os.mkdir", "sprung").perform()
    (tmp_path / "sprung").rmdir()
    Job.fetch(Queue("memstore", client).enqueue("id", meta={"a": Pickled()}).id, client)
    assert (tmp_path / "sprung").exists()


def test_other_calls_are_refused_and_kept_as_failed_jobs(client, queue, drain):
    payloads = [
        encoded("os.mkdir", None, ["sprung"], {}),
        encoded("trap.run", None, [], {}),
        encoded(COMPACT + ".__globals__.clear", None, ["s"], {}),
        encoded(COMPACT, "an instance", ["s"], {}),
        encoded(COMPACT, None, [], {"session_id": "s", "more": 1}),
        encoded(COMPACT, None, ["s"], {"more": 1}),
        *(encoded(COMPACT, None, given, {}) for given in ([], [None], [7], [["s"]], ["s", "t"], "s", None)),
        encoded(COMPACT, None, ["s" * 10**7], {}),
        encoded(COMPACT),
        zlib.compress(b"[" * 8000),
        zlib.compress(b"\xff\xfe\x00"),
        pickle.dumps(Pickled()),
        zlib.compress(pickle.dumps((COMPACT, None, (Pickled(),), {}))),
        b"",
    ]
    for number, payload in enumerate(payloads):
        client.hset(f"rq:job:{number}", "data", payload)
        client.rpush(QUEUE, number)
    assert drain().count("refused a job") == len(payloads)
    assert client.zcard(queue.failed_job_registry.key) == len(payloads)
    for number, payload in enumerate(payloads):
        assert client.hmget(f"rq:job:{number}", "data", "status") == [payload, b"failed"]
        assert client.ttl(f"rq:job:{number}") > 0


def test_what_is_not_a_job_or_not_an_id_is_passed_over(client, queue, drain):
    client.set("rq:job:string", "x")
    client.hset("rq:job:hollow", "status", "queued")
    client.hset("rq:job:\x1b[2J\n", "data", "x")
    client.rpush(QUEUE, "missing", "string", "hollow", "", b"\xff", "a:b", "\x1b[2J\n", "x" * 10**5)
    for session_id in ("", " ", "\x1b[2J\n", "\ud800", "x" * 1000, "*", "no such session"):
        queue.enqueue(COMPACT, session_id, description="odd")
    drain()
    assert client.zrange("memstore:sessions", 0, -1) == [b"s"]


def test_nothing_attached_to_its_own_job_is_followed(client, queue, drain):
    trap = Callback("trap.run")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hooks = [
            {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/", "job_status": status, "timeout": 1}
            for status in ("finished", "failed")
        ]
        for function in (COMPACT, "trap.run"):
            for again in ({"retry": Retry(1000)}, {"repeat": Repeat(1000)}):
                job = queue.enqueue(function, "t", on_success=trap, on_failure=trap, on_stopped=trap, **again)
                Queue("other", client).enqueue("trap.run", depends_on=job.id, meta={"a": Pickled()})
                client.hset(job.key, mapping=dict.fromkeys(("meta", "result"), pickle.dumps(Pickled())))
                client.hset(job.key, mapping={"webhooks": json.dumps(hooks), "origin": "other"})
                client.hset(job.key, mapping={"group_id": "g", "timeout": "soon", "status": "odd"})
        output = drain()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "worker stopped jobs=3" in output
    assert client.exists(QUEUE, "rq:queue:other") == 0
    kept = queue.finished_job_registry.get_job_ids()
    assert len(kept) == 3 and "trap" not in str([client.hgetall(Job.key_for(id)) for id in kept])
    assert not any(client.hexists(Job.key_for(id), field) for id in kept for field in ("meta", "webhooks"))


def test_jobs_planted_in_the_registries_are_left_alone(client, queue, drain):
    planted = {
        "data": encoded("trap.run", None, [], {}),
        "origin": "memstore",
        "failure_callback_name": "trap.run",
        "retries_left": 5,
        "meta": pickle.dumps(Pickled()),
    }
    for status in ("started", "ready", "deferred", "scheduled", "finished", "failed"):
        client.hset(f"rq:job:{status}", mapping=planted | {"status": status})
        client.zadd(getattr(queue, f"{status}_job_registry").key, {status: 1, f"{status}:run": 1})
        client.rpush(queue.intermediate_queue_key, status)
    client.sadd("rq:workers:memstore", "rq:worker:long-dead")
    before = {key: client.hgetall(key) for key in client.keys("rq:job:*")}
    assert "worker stopped jobs=1" in drain()
    assert {key: client.hgetall(key) for key in before} == before
    assert client.smembers("rq:workers:memstore") == set()


def test_rq_lists_the_threads_but_has_no_channel_to_command_them(client, queue, processes):
    processes.worker("--concurrency", 2, "--summarizer", "extractive")
    wait_until(lambda: Worker.count(queue=queue) == 2, "both threads to be listed")
    for thread in Worker.all(queue=queue):
        assert (thread.get_state(), thread.queue_names()) == ("idle", ["memstore"])
    assert client.pubsub_channels() == []


def test_it_carries_on_once_a_queue_of_the_wrong_type_is_removed(client, processes, sync_store):
    worker = processes.worker("--concurrency", 2, "--summarizer", "extractive").wait_for("worker started")
    client.set(QUEUE, "x")
    worker.wait_for("cannot use the queue").wait_for("cannot dispatch")
    client.delete(QUEUE)
    sync_store.session("s", policy=Policy(context_tokens=2000)).append(*chat(20))
    wait_until(sync_store.session("s").summaries, "a summary")
