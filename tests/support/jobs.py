"""A worker's job, run in the test's own thread, and whole workers in its process."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from memstore import Policy
from memstore._internal import StoreAdmin
from memstore_workers._runner import Runner
from support.messages import chat
from support.waiting import wait_until


def failing(error):
    def summarizer(request):
        raise error

    return summarizer


def due_session(store, id="s", **changes):
    """A session that is near its budget, where ordinary cooldowns give way."""
    session = store.session(id, policy=Policy(**{"context_tokens": 2000} | changes))
    session.append(*chat(20))
    return session


@contextmanager
def running(service):
    """A `Worker` or a `Dispatcher`, in a thread until the block ends."""
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(service.run)
        try:
            yield service
        finally:
            service.stop()
        ended.result()


def wait_for_rounds(service, count=3):
    """Until it has had that many chances to enqueue, so that a test can show that it took none."""
    for _ in range(count):
        last = service._health._round_at
        wait_until(lambda last=last: service._health._round_at != last, "a round of dispatching")


@pytest.fixture(name="job")
def job_fixture(sync_store, caplog):
    """Runs what a worker would for a session, and gives the outcome."""
    caplog.set_level(logging.INFO, "memstore")

    def run(summarizer=lambda request: "Short.", stopping=lambda: False, id="s", others_wait=lambda: False):
        runner = Runner(StoreAdmin(sync_store), summarizer)
        return runner.run(id, runner.summarize, stopping, others_wait).outcome

    return run


@pytest.fixture(name="due_in")
def due_in_fixture(db):
    """Seconds until session "s" is due, or None if it is not marked."""

    def seconds():
        score, (now, microseconds) = db.zscore("memstore:due", "s"), db.time()
        return score and max(0, score - now - microseconds / 1e6)

    return seconds
