"""A worker's job, run in the test's own thread."""

import logging

import pytest

from memstore import Policy
from memstore_workers._runner import Runner
from support.messages import chat


def failing(error):
    def summarizer(request):
        raise error

    return summarizer


def due_session(store, id="s", **changes):
    """A session that is near its budget, where ordinary cooldowns give way."""
    session = store.session(id, policy=Policy(**{"context_tokens": 2000} | changes))
    session.append(*chat(20))
    return session


@pytest.fixture(name="job")
def job_fixture(sync_store, caplog):
    """Runs what a worker would for a session, and gives the outcome."""
    caplog.set_level(logging.INFO, "memstore")

    def run(summarizer=lambda request: "Short.", stopping=lambda: False, id="s", others_wait=lambda: False):
        runner = Runner(sync_store, summarizer)
        return runner.run(id, runner.summarize, stopping, others_wait).outcome

    return run


@pytest.fixture(name="due_in")
def due_in_fixture(db):
    """Seconds until session "s" is due, or None if it is not marked."""

    def seconds():
        score, (now, microseconds) = db.zscore("memstore:due", "s"), db.time()
        return score and max(0, score - now - microseconds / 1e6)

    return seconds
