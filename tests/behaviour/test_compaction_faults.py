"""Whatever a summariser returns or raises, and whatever breaks in a job, the session stays readable and
is not tried again at once."""

import asyncio
import json
import math
from decimal import Decimal

import pytest

from memstore import Policy, SummaryError
from memstore._compaction import job as compaction
from memstore._compaction import summarizing
from memstore._compaction.summarizing import RangeSummarizer
from memstore._redis import scripts
from memstore._redis.effects import Call
from memstore.summarizers import SummaryReply
from support.jobs import due_in_fixture, due_session, failing, job_fixture  # noqa: F401
from support.messages import FILLER, assert_tiled, assistant, call, chat, result, user

EAGER = {"cooldown": 0, "fail_cooldown": 0, "max_retries": 1}
STATE, SUMMARIES = "memstore:{s}:state", "memstore:{s}:summaries"


@pytest.fixture
def rests(db):
    """Runs a job, and gives its outcome and how long after its start the session is next due."""

    def run(job, *arguments):
        seconds, microseconds = db.time()
        outcome = job(*arguments)
        return outcome, db.zscore("memstore:due", "s") - seconds - microseconds / 1e6

    return run


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class Bare(SummaryError):
    def __init__(self):
        """It sets none of the fields."""


class Undecided:
    def __bool__(self):
        raise ValueError("ambiguous")


@pytest.mark.parametrize(
    ("count", "kept"),
    [
        *((bad, 0) for bad in (math.nan, math.inf, -math.inf, -5, 10**30, None, True, "many", [1], 1j)),
        pytest.param(10**400, 0, id="beyond a float"),
        *((odd, 12) for odd in (12.0, 11.6, "12", Decimal(12))),
    ],
    ids=repr,
)
def test_a_count_that_is_no_count_costs_no_summary(sync_store, job, count, kept):
    session = due_session(sync_store)
    assert job(lambda request: SummaryReply("Short.", "m", count, count)) == "compacted"
    (summary,), status = session.summaries(), session.status()
    figures = (summary.input_tokens, summary.output_tokens, status.summary_input_tokens)
    assert (figures, {type(figure) for figure in figures}) == ((kept,) * 3, {int})


@pytest.mark.parametrize(
    ("reply", "text", "model"),
    [
        (SummaryReply("Short.", math.nan), "Short.", None),
        (SummaryReply("Short.", object()), "Short.", None),
        (SummaryReply("Short.", "m" * 10**6), "Short.", "m" * 200),
        (SummaryReply("Half \ud83d.", "\udc00"), "Half \ufffd.", "\ufffd"),
        ('A \0, a " and a \\.', 'A \0, a " and a \\.', None),
    ],
    ids=range(5),
)
def test_odd_text_is_stored_so_that_it_can_be_read(sync_store, job, reply, text, model):
    session = due_session(sync_store)
    assert job(lambda request: reply) == "compacted"
    assert [(summary.text, summary.model) for summary in session.summaries()] == [(text, model)]
    assert session.context().omitted == 0


UNUSABLE = [
    *(None, 7, b"Short.", ["Short."], {"text": "Short."}, iter(["Short."]), "", " \n", FILLER * 500),
    *(SummaryReply(text) for text in (None, b"Short.", math.nan)),
    *(SummaryReply("Short.", stop_reason=reason) for reason in (None, 7, "max_tokens", "my\nsecret")),
]
ERRORS = [
    *(ValueError("secret"), ValueError("\ud800"), ValueError("x" * 10**6), Unprintable(), Bare()),
    *(StopIteration(), GeneratorExit(), SystemExit(0), asyncio.CancelledError(), MemoryError()),
    ExceptionGroup("several", [ValueError("secret")]),
    SummaryError("\ud800", permanent=True),
    SummaryError("too large", too_large=True),
    SummaryError("odd", permanent=Undecided()),
]


@pytest.mark.parametrize(
    "summarizer",
    [
        *(
            pytest.param(lambda _, a=a: a, id=f"returns {n}: {type(a).__name__}")
            for n, a in enumerate(UNUSABLE)
        ),
        *(pytest.param(failing(e), id=f"raises {n}: {type(e).__name__}") for n, e in enumerate(ERRORS)),
    ],
)
def test_a_summariser_that_goes_wrong_fails_visibly_and_rests(sync_store, job, rests, caplog, summarizer):
    session = due_session(sync_store, **EAGER)
    outcome, pause = rests(job, summarizer)
    status = session.status()
    assert (outcome, session.summaries(), status.failures, status.lock_holder) == ("failed", [], 1, None)
    assert pause > 1 and status.attempts <= 2 and 0 < len(status.last_error.message) <= 500
    assert "compact FAILED" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize(
    ("wait", "least"),
    [
        ("30", 30),
        (Decimal(30), 30),
        (math.inf, 3600),
        *((w, 1) for w in (math.nan, -1, "soon", True, [], 1e-9)),
    ],
    ids=repr,
)
def test_any_retry_after_gives_a_real_pause(sync_store, job, rests, wait, least):
    session = due_session(sync_store, **EAGER)
    outcome, pause = rests(job, failing(SummaryError("busy", retry_after=wait)))
    assert (outcome, session.status().attempts) == ("deferred", 1)
    assert least - 0.01 < pause < least + 300


def broken(*arguments, **options):
    raise KeyError("secret")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (RangeSummarizer, "next_range"),
        (summarizing, "read_summary"),
        (RangeSummarizer, "_commit"),
        (compaction, "require"),
    ],
)
def test_a_bug_in_a_job_is_shown_and_followed_by_a_pause(
    sync_store, job, rests, monkeypatch, caplog, owner, name
):
    session = due_session(sync_store, **EAGER)
    monkeypatch.setattr(owner, name, broken)
    outcome, pause = rests(job)
    status = session.status()
    assert (outcome, pause > 1, status.last_error.code, status.lock_holder) == (
        "failed",
        True,
        "internal",
        None,
    )
    assert "unexpected KeyError at " in caplog.text and "secret" not in caplog.text


def test_a_session_that_cannot_be_locked_is_put_off(sync_store, job, rests, db):
    due_session(sync_store)
    db.rpush("memstore:{s}:lock", "of the wrong type")
    outcome, pause = rests(job)
    assert (outcome, pause > 1) == ("failed", True)


def test_a_job_that_loses_its_lock_each_time_does_not_loop(sync_store, job, rests, db):
    due_session(sync_store, **EAGER)
    outcome, pause = rests(job, lambda request: db.delete("memstore:{s}:lock") and "Short.")
    assert (outcome, pause > 1) == ("failed", True)


def test_a_range_that_keeps_changing_is_left_for_a_while(sync_store, job, rests):
    session, seqs = due_session(sync_store, **EAGER), iter(range(10))
    outcome, pause = rests(job, lambda request: (session.redact(next(seqs)), "Short.")[1])
    assert (outcome, pause > 1, next(seqs)) == ("cancelled", True, 2)


def test_an_open_call_near_the_budget_is_waited_for_until_its_result_comes(
    sync_store, job, rests, due_in, db
):
    session = sync_store.session("s", policy=Policy(context_tokens=4000, keep_recent=1, **EAGER))
    session.append(FILLER * 150, assistant(call("a"), call("b")), user(result("a", FILLER * 30)))
    job()  # It folds what it can.
    for _ in range(2):
        db.hset(STATE, "cooldown_until", 0)
        outcome, pause = rests(job, failing(AssertionError()))
        assert (outcome, pause > 1) == ("nothing", True)
    db.hincrbyfloat(STATE, "cooldown_until", 1000)
    session.append(user(result("b")), assistant("Both are done."))
    assert (due_in(), job()) == (0, "compacted")


@pytest.mark.parametrize("change", ["rewind", "redact"])
@pytest.mark.parametrize("beyond", [-1, 0, 1])
@pytest.mark.parametrize("when", ["during the call", "after the commit"])
def test_a_summary_is_thrown_away_only_if_its_own_range_changes(sync_store, job, change, beyond, when):
    session, ends = due_session(sync_store, max_retries=0), []

    def summarize(request):
        ends.append(request.entries[-1].seq + 1)
        if when == "during the call":
            getattr(session, change)(ends[0] + beyond)
        return "Paid for."

    job(summarize)
    if when == "after the commit":
        getattr(session, change)(ends[0] + beyond)
    assert len(ends) == 1
    assert [(s.text, s.end) for s in session.summaries()] == ([("Paid for.", ends[0])] if beyond >= 0 else [])


def test_a_redaction_in_an_earlier_range_voids_the_summary_that_was_built_on_it(sync_store, job):
    session = due_session(sync_store, cooldown=0, max_retries=0)
    job(lambda request: "It has the card's number.")
    session.append(*chat(20))
    assert job(lambda request: (session.redact(0), request.previous)[1]) == "cancelled"
    assert session.summaries() == []


def test_a_checkpoint_that_the_first_release_stored_with_a_nan_is_read_and_mended(sync_store, job, db):
    """It pushed the checkpoint with null for the NaN, and its script broke off before the state was saved."""
    session = due_session(sync_store)
    before = db.hgetall(STATE)
    job()
    checkpoint = json.loads(db.lindex(SUMMARIES, 0)) | {"input_tokens": None, "model": 7}
    db.lset(SUMMARIES, 0, json.dumps(checkpoint, separators=(",", ":")))
    assert [(s.text, s.input_tokens, s.model) for s in session.summaries()] == [("Short.", 0, None)]

    db.delete(STATE)
    db.hset(STATE, mapping=before | {"summary_output_tokens": "nan"})
    assert job(lambda request: SummaryReply("Anew.", "m", 5, 7)) == "compacted"
    assert [summary.text for summary in session.summaries()] == ["Anew."]
    assert_tiled(session.summaries())
    assert session.status().summary_output_tokens == 7


def long_message_in(store):
    session = store.session("s", policy=Policy(context_tokens=2000, chunk_tokens=1000, max_retries=1))
    session.append("Read it out.", assistant(FILLER * 400), *chat(5))
    return session


def test_a_rate_limit_between_the_parts_of_a_long_message_wastes_none(sync_store, job, monkeypatch, db):
    monkeypatch.setattr(compaction, "Sleep", lambda seconds: Call(lambda: db.delete("memstore:limits")))
    session, asked = long_message_in(sync_store), []

    def limited(request):
        asked.append(request.previous)
        if len(asked) % 3 == 0:
            raise SummaryError("slow down", retry_after=5)
        return f"After call {len(asked)}."

    job(limited)
    assert session.summaries()[0].end == 2
    assert (asked.count(""), asked[:4]) == (1, ["", "After call 1.", "After call 2.", "After call 2."])
    assert len(asked) > 6
    assert session.status().failures == 0


def test_paid_parts_that_must_be_given_up_count_as_a_failure(sync_store, job):
    session, answers = long_message_in(sync_store), iter(["The first part."])
    assert job(lambda r: next(answers, None) or failing(SummaryError("wait", retry_after=900))(r)) == "failed"
    assert session.status().cooldown_left > 800


def test_a_worker_stops_between_the_parts_of_a_long_message(sync_store, job):
    asked = []
    long_message_in(sync_store)
    assert job(lambda request: asked.append(request) or "Short.", lambda: bool(asked)) == "cancelled"
    assert len(asked) == 1


def test_jobs_that_keep_dying_end_in_a_failure_and_a_rest(sync_store, job, db):
    session = due_session(sync_store, **EAGER)
    for _ in range(3):
        began = scripts.compact_begin(session._handle, holder="doomed", ms=60_000, manual=False)
        assert sync_store._driver.run(began) == "ok"
        db.delete("memstore:{s}:lock")
    assert job() == "nothing"
    status = session.status()
    assert (status.failures, status.cooldown_left > 0, "died" in status.last_error.message) == (1, True, True)
    db.hset(STATE, "cooldown_until", 0)
    assert (job(), session.status().last_error) == ("compacted", None)


def test_an_error_cannot_bring_back_what_was_redacted_during_its_call(sync_store, job, db):
    session = due_session(sync_store, max_retries=0)

    def quoting(request):
        session.redact(0)
        raise ValueError(f"cannot take {request.messages[0]}")

    assert job(quoting) == "failed"
    assert session.status().last_error.message == "the summariser raised ValueError"


def test_a_summariser_may_change_its_request(sync_store, job):
    session, calls = due_session(sync_store), []

    def careless(request):
        calls.append(request.messages[0].clear())
        session.redact(session.append("A later secret."))
        return "Short."

    assert job(careless, lambda: bool(calls)) == "compacted"


def test_every_call_of_an_async_summariser_runs_on_one_loop(sync_store, job):
    loops = []

    async def summarize(request):
        loops.append(asyncio.get_running_loop())
        return "Short."

    for id in "st":
        due_session(sync_store, id)
        assert job(summarize, id=id) == "compacted"
    assert loops[0] is loops[1]
    assert loops[0].is_running()


def test_a_summary_that_cannot_be_seen_is_blank(sync_store, job):
    session = due_session(sync_store, max_retries=0)
    assert (job(lambda request: "\u200b \ufeff"), session.summaries()) == ("failed", [])
