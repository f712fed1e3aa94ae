"""When workers compact, what `status` says of it, and what is logged."""

import json
import logging

import pytest

from memstore import Policy, SummaryError
from memstore._logging import ROTATE_AT, configure_logging, log, logger
from support.jobs import due_in_fixture, failing, job_fixture  # noqa: F401
from support.messages import FILLER, chat

OVER, NEAR_BUDGET = chat(14), chat(22)
"""Above the threshold of `policy()`, and above 80% of its budget."""


def policy(**changes):
    return Policy(**{"context_tokens": 2500, "compact_at_tokens": 1000} | changes)


def test_the_threshold_is_reached_at_exactly_its_value(sync_store, job, due_in):
    probe = sync_store.session("probe")
    probe.append(*OVER)
    size = probe.status().tokens
    below = sync_store.session("s", policy=Policy(compact_at_tokens=size + 1))
    below.append(*OVER)
    assert (due_in(), job()) == (None, "nothing")
    assert f"below the threshold ({size:,} of {size + 1:,}" in below.status().reason
    below.delete()
    sync_store.session("s", policy=Policy(compact_at_tokens=size)).append(*OVER)
    assert (due_in(), job(), due_in()) == (0, "compacted", None)


def test_system_and_tools_count_toward_the_threshold(sync_store, due_in):
    session = sync_store.session("s", policy=policy())
    session.append(*chat(5))
    session.context(system=FILLER * 30)
    assert due_in() is None
    session.append("Next")
    assert due_in() == 0


@pytest.mark.parametrize(
    ("changes", "origin", "reason"),
    [({"enabled": False}, None, "turned off"), ({"exclude_subagents": True}, "subagent", "subagents")],
)
def test_some_sessions_are_compacted_only_by_hand(sync_store, job, due_in, changes, origin, reason):
    session = sync_store.session("s", policy=policy(**changes), origin=origin)
    session.append(*NEAR_BUDGET)
    assert (due_in(), job()) == (None, "nothing")
    assert reason in session.status().reason
    assert session.compact("extractive")


@pytest.mark.parametrize(("exclude", "origin"), [(True, None), (False, "subagent")])
def test_other_sessions_are_not_excluded(sync_store, job, exclude, origin):
    sync_store.session("s", policy=policy(exclude_subagents=exclude), origin=origin).append(*OVER)
    assert job() == "compacted"


def test_idle_grace_waits_unless_the_budget_is_near(sync_store, job, due_in):
    session = sync_store.session("s", policy=policy(idle_grace=500))
    session.append(*OVER)
    assert (job(), due_in() > 400, "idle_grace" in session.status().reason) == ("nothing", True, True)
    session.append(*chat(8))
    assert (due_in(), job()) == (0, "compacted")


def test_an_open_turn_is_waited_for_unless_the_budget_is_near(sync_store, job, due_in):
    session = sync_store.session("s", policy=policy(cooldown=0))
    with session.turn() as turn:
        turn.append(*OVER)
        assert (job(), "open turn" in session.status().reason) == ("nothing", True)
    assert (due_in(), job()) == (0, "compacted")
    with session.turn() as turn:
        turn.append(*NEAR_BUDGET)
        assert job() == "compacted"


def test_the_cooldown_after_a_success_gives_way_near_the_budget(sync_store, job, due_in):
    session = sync_store.session("s", policy=policy(cooldown=500))
    session.append(*OVER)
    job()
    session.append(*chat(10))
    assert (job(), due_in() > 400, session.status().cooldown_left > 400) == ("nothing", True, True)
    session.append(*chat(8))
    assert (due_in(), job()) == (0, "compacted")


def test_the_cooldown_after_a_failure_holds_for_workers_but_not_by_hand(sync_store, job, due_in, caplog):
    session = sync_store.session("s", policy=policy(max_retries=2, fail_cooldown=900))
    session.append(*OVER)
    assert job(failing(ValueError("choked on: secret words"))) == "failed"
    session.append(*NEAR_BUDGET)
    status = session.status()
    assert (job(), due_in() > 800, "after a failure" in status.reason) == ("nothing", True, True)
    assert (status.attempts, status.retries, status.failures) == (3, 2, 1)
    assert status.last_error.message == "the summariser raised ValueError: choked on: secret words"
    assert "attempt 3/3" in caplog.text
    assert "compact FAILED code=summary" in caplog.text
    assert "secret words" not in caplog.text
    assert session.compact("extractive")
    assert session.status().last_error is None


def test_a_permanent_error_is_not_retried(sync_store, job):
    session = sync_store.session("s", policy=policy())
    session.append(*OVER)
    assert (job(failing(SummaryError("no", permanent=True))), session.status().attempts) == ("failed", 1)


def test_unreadable_history_is_a_persistence_failure(sync_store, job, db):
    session = sync_store.session("s", policy=policy())
    session.append(*OVER)
    db.lset("memstore:{s}:messages", 3, "not json")
    assert (job(), session.status().last_error.code) == ("failed", "persistence")


def test_a_busy_model_frees_the_worker_and_is_asked_again_later(sync_store, job, due_in, db, caplog):
    session = sync_store.session("s", policy=policy(max_retries=3))
    session.append(*NEAR_BUDGET)
    pauses = []
    for _ in range(3):
        assert job(failing(SummaryError("busy", retry_after=0))) == "deferred"
        assert session.status().lock_holder is None
        pauses.append(caplog.records[-1].fields["seconds"])
        db.hset("memstore:{s}:state", "cooldown_until", 0)
    assert pauses == [1, 2, 4]
    assert job(failing(SummaryError("busy", retry_after=0))) == "failed"
    assert due_in() > 200


def test_it_measures_again_and_stops_after_max_retries(sync_store, job, due_in, caplog):
    session = sync_store.session("s", policy=policy(max_retries=2))
    session.append(*OVER)
    assert job(lambda request: session.append(*NEAR_BUDGET) and "Short.") == "compacted"
    assert (session.status().attempts, len(session.summaries()), due_in()) == (3, 3, 0)
    assert "still above threshold" in caplog.text


def test_a_giant_message_gives_a_warning_and_no_loop_until_it_can_be_folded(sync_store, job, due_in, caplog):
    session = sync_store.session("s", policy=policy())
    session.append(*chat(8), FILLER * 200)
    assert job() == "compacted"
    status = session.status()
    assert (status.cooldown_left > 240, status.failures, due_in()) == (True, 0, None)
    assert "still above the threshold" in status.reason
    assert [r.levelname for r in caplog.records if r.action == "still_above"] == ["WARNING"]
    session.append("Read it.", role="assistant")
    assert job() == "nothing"
    session.append(*chat(3))
    assert (job(), session.status().tokens < 1000) == ("compacted", True)


def test_a_dry_run_calls_no_summariser(sync_store, job, due_in, caplog):
    session = sync_store.session("s", policy=policy(dry_run=True))
    session.append(*NEAR_BUDGET)
    assert (job(failing(AssertionError())), due_in(), session.summaries()) == ("dry_run", None, [])
    assert "dry-run: would compact" in caplog.text
    sync_store.session("s", policy=policy()).append("Now for real")
    assert session.compact(dry_run=True).outcome == "dry_run"
    assert job() == "compacted"


def test_a_stopping_worker_commits_its_chunk_and_leaves_the_rest_marked(sync_store, job, due_in):
    session = sync_store.session("s", policy=policy(chunk_tokens=500))
    session.append(*chat(60))
    job(stopping=lambda: bool(session.summaries()))
    assert (len(session.summaries()), due_in(), session.status().lock_holder) == (1, 0, None)


def test_a_job_that_finds_the_lock_held_looks_again_when_it_runs_out(sync_store, job, due_in, db):
    sync_store.session("s", policy=policy()).append(*OVER)
    db.set("memstore:{s}:lock", "dead 1", px=200_000)
    assert (job(), 100 < due_in() <= 200) == ("busy", True)


@pytest.fixture
def restored_logger():
    saved = logger.handlers, logger.level, logger.propagate
    yield
    for handler in logger.handlers:
        handler.close()
    logger.handlers, logger.level, logger.propagate = saved
    logger.setLevel(saved[1])


def test_json_logs_have_a_line_for_each_event_and_no_content(sync_store, job, tmp_path, restored_logger):
    configure_logging("info", "json", tmp_path / "log")
    sync_store.session("s", policy=policy()).append(*OVER)
    job()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(line["action"], line["session"]) for line in lines] == [
        ("idle", "s"),
        ("attempt", "s"),
        ("compacted", "s"),
    ]
    assert "crates" not in str(lines)


@pytest.mark.parametrize(("level", "count"), [("silent", 0), ("error", 1), ("info", 2), ("debug", 3)])
def test_log_levels(capsys, restored_logger, level, count):
    configure_logging(level, "text", None)
    for severity in (logging.DEBUG, logging.INFO, logging.ERROR):
        log(severity, "test", "line", session="a\nb\u2028%s\x9b")
    assert len(capsys.readouterr().err.splitlines()) == count


def test_the_log_file_is_rotated_at_4_mib(tmp_path, restored_logger, capsys):
    configure_logging("info", "text", tmp_path / "log")
    for _ in range(50):
        log(logging.INFO, "test", "x" * 100_000)
    assert ROTATE_AT - 200_000 < (tmp_path / "log.1").stat().st_size <= ROTATE_AT == 4 * 1024 * 1024


def test_a_worker_pays_nothing_for_a_range_too_small_to_shrink(sync_store, job):
    session = sync_store.session("s", policy=policy(keep_recent=1))
    session.append("Hi", {"role": "assistant", "content": "Hello"}, FILLER * 200)
    assert (job(failing(AssertionError())), session.status().failures) == ("nothing", 0)
