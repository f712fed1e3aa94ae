"""Workers share their model's limits, and share their threads fairly among sessions."""

import json
import time
from email.utils import formatdate

import anthropic
import httpx2
import pytest

from memstore import Policy, SummaryError
from memstore._compaction.pauses import Pauses
from memstore._errors import RateLimited
from memstore.summarizers import AnthropicSummarizer
from memstore.testing import Reply
from memstore_workers import Worker
from support.commands import cli_fixture  # noqa: F401
from support.jobs import due_in_fixture, due_session, job_fixture, running, wait_for_rounds  # noqa: F401
from support.messages import assert_tiled, chat
from support.waiting import wait_until

LIMITS = "memstore:limits"


class Model:
    """A summariser that raises `error` while there is one."""

    def __init__(self, error=None):
        self.error, self.calls = error, []

    def __call__(self, request):
        self.calls.append(request)
        if self.error:
            raise self.error
        return "Short."


@pytest.fixture
def end_pause(db):
    def end():
        for scope, stored in db.hgetall(LIMITS).items():
            db.hset(LIMITS, scope, json.dumps(json.loads(stored) | {"resume_at": 0}))

    return end


class Calls:
    """Starts and ends calls as a worker's jobs do."""

    def __init__(self, store):
        self._run, self._pauses = store._driver.run, Pauses(store._backend)

    def start(self, most=100):
        """As many as are let through."""
        answers = [self._run(self._pauses.admit("m")) for _ in range(most)]
        return [at for wait, at in answers if not wait]

    def end(self, started, error=None):
        for at in started:
            self._run(self._pauses.report("m", at, error))

    @property
    def pause(self):
        return self._run(self._pauses.read()).get("m")


def test_a_rate_limit_holds_other_sessions_and_other_workers_but_not_other_models(sync_store, job, url):
    sessions = [due_session(sync_store, name) for name in "stu"]
    limited, another_worker = Model(SummaryError("slow down", retry_after=900)), Model()
    assert (job(limited), job(limited, id="t"), len(limited.calls)) == ("deferred", "deferred", 1)
    Worker(url, summarizer=another_worker, concurrency=2, metrics=False).run(burst=True)
    assert another_worker.calls == []
    assert job(lambda request: "From another model.", id="u") == "compacted"
    assert [session.status().failures for session in sessions] == [0, 0, 0]


def test_a_limited_worker_makes_one_call_a_thread_at_most_and_later_catches_up(
    sync_store, url, db, end_pause
):
    sessions = [due_session(sync_store, f"s{number}") for number in range(20)]
    model = Model(SummaryError("slow down", retry_after=900))
    with running(Worker(url, summarizer=model, concurrency=3, metrics=False)) as worker:
        wait_until(lambda: worker._watch.pauses and not worker._busy, "the pause")
        wait_for_rounds(worker)
        assert 1 <= (refused := len(model.calls)) <= 3
        model.error = None
        end_pause()

        def have_caught_up():
            for session in (left := [session for session in sessions if not session.summaries()]):
                db.hset(f"memstore:{{{session.id}}}:state", "cooldown_until", 0)  # Each one's own pause.
                db.zadd("memstore:due", {session.id: 0})
            return not left

        wait_until(have_caught_up, "every session's summary")
    assert len(model.calls) == refused + len(sessions)


def test_workers_come_back_one_call_first_and_twice_as_many_each_time(sync_store, end_pause):
    calls = Calls(sync_store)
    calls.end(calls.start(8), RateLimited("429", retry_after=900))
    assert calls.start(3) == []
    end_pause()
    waves = []
    while calls.pause:
        waves.append(len(started := calls.start(calls.pause.calls + 1)))
        calls.end(started)
    assert waves == [1, 2, 4, 8, 16, 32, 64, 128, 256]


def test_a_limit_met_on_the_way_back_starts_over_from_one_call(sync_store, end_pause):
    calls = Calls(sync_store)
    calls.end(calls.start(1), RateLimited("429", retry_after=900))
    end_pause()
    calls.end(calls.start(5))
    refused, answered = calls.start(5)
    calls.end([refused], RateLimited("429", retry_after=900))
    calls.end([answered])  # It began before the new pause, so it does not show that the limit is over.
    assert calls.start(5) == []
    end_pause()
    assert len(calls.start(5)) == 1


def test_a_pause_with_no_stated_length_doubles_once_for_each_wave(sync_store, db, end_pause):
    calls, lengths = Calls(sync_store), []
    for _ in range(8):
        calls.end(calls.start(4), RateLimited("429", retry_after=0))
        stored = json.loads(db.hget(LIMITS, "m"))
        lengths.append(round(stored["resume_at"] - stored["paused_at"]))
        end_pause()
    assert lengths == [1, 2, 4, 8, 16, 32, 60, 60]
    assert db.ttl(LIMITS) > 0


def test_only_five_server_errors_in_a_row_pause_everyone(sync_store):
    calls, error = Calls(sync_store), SummaryError("500", retry_after=0)
    for _ in range(2):
        calls.end(calls.start(1))
        calls.end(calls.start(4), error)
        assert calls.pause is None
    calls.end(calls.start(1), error)
    assert calls.pause.kind == "outage"


def test_workers_go_on_if_the_pauses_cannot_be_read(sync_store, job, db, caplog):
    due_session(sync_store)
    db.set(LIMITS, "of the wrong type")
    assert (job(), "cannot share pauses" in caplog.text) == ("compacted", True)


def answering(status, headers, error):
    response = {"headers": headers, "json": {"type": "error", "error": error}}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(status, **response))
    options = {"base_url": "http://127.0.0.1:1", "api_key": "none", "max_retries": 0}
    return anthropic.Anthropic(**options, http_client=httpx2.Client(transport=transport))


def own_summarizer(client):
    return lambda request: client.messages.create(model="m", max_tokens=9, messages=chat(1)[:1])


def findings_of(cli):
    ran = cli("doctor", "--quick", "--json")
    return ran.code, {line["check"]: line for line in ran.lines}


@pytest.mark.parametrize("make", [lambda client: AnthropicSummarizer(client=client), own_summarizer])
@pytest.mark.parametrize(
    ("status", "headers", "kind", "message"),
    [
        (429, {"x-should-retry": "false"}, "rate_limit_error", "No more for now."),
        (429, {"retry-after": "5"}, "rate_limit_error", "You have reached your monthly API usage limits."),
        (400, {}, "invalid_request_error", "Your credit balance is too low."),
        (402, {}, "billing_error", "Payment is needed."),
    ],
)
def test_a_spend_limit_is_a_failure_that_doctor_names(
    sync_store, job, cli, make, status, headers, kind, message
):
    first, second = due_session(sync_store), due_session(sync_store, "t")
    summarizer = make(answering(status, headers, {"type": kind, "message": message}))
    assert (job(summarizer), job(summarizer, id="t")) == ("failed", "deferred")
    assert (first.status().attempts, second.status().attempts) == (1, 0)
    assert "spend limit" in first.status().last_error.message
    code, findings = findings_of(cli)
    assert (code, findings["spend-limit"]["level"]) == (7, "problem")
    assert "raise the limit" in findings["spend-limit"]["fix"]


def test_doctor_stops_naming_a_spend_limit_once_a_call_is_answered(sync_store, job, cli, model, end_pause):
    for name in "st":
        due_session(sync_store, name)
    claude = AnthropicSummarizer(client=model.client())
    model.script(Reply(status=402))
    assert (job(claude), "spend-limit" in findings_of(cli)[1]) == ("failed", True)
    end_pause()
    assert (job(claude, id="t"), "spend-limit" in findings_of(cli)[1]) == ("compacted", False)


@pytest.mark.parametrize("make", [lambda client: AnthropicSummarizer(client=client), own_summarizer])
def test_a_plain_429_is_a_pause_that_doctor_and_top_show(sync_store, job, cli, make):
    due_session(sync_store)
    client = answering(429, {"retry-after": "900"}, {"type": "rate_limit_error", "message": "Too fast."})
    assert job(make(client)) == "deferred"
    findings = findings_of(cli)[1]
    assert (findings["rate-limit"]["level"], "spend-limit" in findings) == ("warning", False)
    assert "a rate limit pauses the workers" in cli("top", "--once").out


def backlog(store, id):
    session = store.session(id, policy=Policy(context_tokens=2000, chunk_tokens=1000))
    session.append(*chat(150))
    return session


def test_a_job_gives_way_after_a_chunk_only_if_others_wait(sync_store, job, due_in):
    session = backlog(sync_store, "s")
    for chunks in (1, 2):
        assert (job(others_wait=lambda: True), len(session.summaries()), due_in()) == ("compacted", chunks, 0)
    assert (job(), due_in()) == ("compacted", None)
    assert_tiled(session.summaries())


def test_a_small_session_waits_for_one_chunk_of_each_backlog_at_most(sync_store, url):
    backlogs, served = [backlog(sync_store, name) for name in ("a", "b")], []

    def summarize(request):
        served.append("small" if "q1000" in request.transcript() else "backlog")
        if len(served) == 3:
            sync_store.session("small", policy=Policy(context_tokens=2000)).append(*chat(20, 1000))
        return "Short."

    Worker(url, summarizer=summarize, concurrency=1, metrics=False).run(burst=True)
    assert len(served) > 20 and served.index("small") <= 3 + len(backlogs)
    for session in backlogs:
        assert_tiled(session.summaries())
        assert "below the threshold" in session.status().reason


def test_one_5xx_with_a_retry_after_pauses_only_its_session(sync_store, job):
    session = due_session(sync_store)
    assert job(AnthropicSummarizer(client=answering(503, {"retry-after": "600"}, {}))) == "deferred"
    assert session.status().cooldown_left > 300
    assert sync_store._driver.run(Pauses(sync_store._backend).read()) == {}


@pytest.mark.parametrize("header", ["retry-after", "retry-after-ms"])
def test_a_wait_may_be_a_date_or_in_milliseconds(sync_store, job, header):
    session = due_session(sync_store)
    wait = formatdate(time.time() + 900, usegmt=True) if header == "retry-after" else "900000"
    assert job(AnthropicSummarizer(client=answering(429, {header: wait}, {}))) == "deferred"
    assert 600 < session.status().cooldown_left <= 900


def test_a_pause_that_cannot_be_shared_still_holds_its_own_worker(sync_store, db):
    db.set(LIMITS, "in the way")
    calls = Calls(sync_store)
    calls.end(calls.start(1), RateLimited("429", retry_after=900))
    assert calls.start(3) == []
