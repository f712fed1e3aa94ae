"""Short runs of the fault harness: the promises hold, and with a safeguard taken out they do not."""

import pytest

from chaos import sabotage
from chaos.cast import Plan
from chaos.faults import FAULTS, faults_for
from chaos.run import run

pytestmark = pytest.mark.timeout(900)
SMALL = {"agents": 2, "sessions": 2, "pause": 0.02}


def assert_clean(report):
    assert report.violations == []
    assert min(report.messages, report.mails, report.contexts) > 0


def test_the_promises_hold_under_every_fault(tmp_path):
    faults = faults_for("standalone", live=False)
    report = run(Plan(faults=faults, **SMALL), tmp_path)
    assert_clean(report)
    assert set(report.faults) == set(faults)
    assert report.checkpoints > 0


def test_lost_replies_and_restarts_cause_no_client_error(tmp_path):
    faults = ("lose_replies", "cut_connections", "restart_redis", "flush_scripts")
    report = run(Plan(faults=faults, calls=300, workers=0, settings={"turn_ttl": 60}, **SMALL), tmp_path)
    assert_clean(report)
    assert set(report.errors) <= {"TurnBusy", "Conflict"}  # Clients racing each other.
    assert report.outcomes["unknown"] == 0


@pytest.mark.long
def test_a_failover_with_replica_waits_loses_nothing(tmp_path):
    assert_clean(run(Plan("sentinel", faults=("fail_over", "lose_replies"), workers=0, **SMALL), tmp_path))


@pytest.mark.long
def test_a_failover_without_replica_waits_loses_the_newest_writes(tmp_path):
    plan = Plan("sentinel", faults=("fail_over",), workers=0, settings={"min_replicas": 0}, **SMALL)
    broken = run(plan, tmp_path).rules_broken
    assert broken["lost"]
    assert not broken.keys() & {"doubled", "reordered", "torn", "refused context", "over budget", "not tiled"}


@pytest.mark.long
def test_a_failover_inside_a_cluster_loses_nothing(tmp_path):
    assert_clean(run(Plan("cluster", faults=("fail_over",), workers=0, **SMALL | {"pause": 0.05}), tmp_path))


@pytest.mark.long
def test_a_stock_rq_worker_summarises_beside_the_others(tmp_path):
    plan = Plan(
        faults=("cut_connections",), workers=1, stock_worker=True, settings={"concurrency": 1}, **SMALL
    )
    report = run(plan, tmp_path)
    assert_clean(report)
    assert report.model_calls >= report.stock_summaries > 0


@pytest.mark.long
def test_moving_slots_lose_nothing_and_cause_no_error(tmp_path):
    plan = Plan("cluster", faults=("move_slot", "lose_replies"), calls=300, workers=0, **SMALL)
    assert_clean(run(plan, tmp_path))


@pytest.mark.parametrize(
    ("safeguard", "fault", "workers", "rule"),
    [
        ("commit-fence", "freeze_worker_before_its_commit", 2, "not tiled"),
        ("turn-fence", "freeze_agent_in_a_tool", 0, "interleaved"),
        ("operation-ids", "lose_replies", 0, "doubled"),
        ("fresh-nonces", "snapshot_agent", 0, "lost"),
    ],
)
@pytest.mark.long
def test_the_checker_catches_a_missing_safeguard(tmp_path, safeguard, fault, workers, rule):
    plan = Plan(faults=(fault,), least_faults=2, workers=workers, without=safeguard, **SMALL)
    assert run(plan, tmp_path).rules_broken[rule]


@pytest.mark.long
def test_the_checker_catches_retries_without_a_pause(tmp_path):
    settings = {"fail_cooldown": 60}  # A long window, which a slow machine can fill too.
    plan = Plan(faults=("model_stays_broken",), workers=1, without="cooldown", settings=settings, **SMALL)
    assert run(plan, tmp_path).rules_broken["runaway"]


@pytest.mark.long
def test_the_archive_loses_nothing_under_its_faults(tmp_path):
    faults = tuple(name for name in faults_for("standalone", storage="both") if FAULTS[name].needs)
    report = run(Plan(storage="both", faults=faults, workers=1, **SMALL), tmp_path)
    assert_clean(report)
    assert set(report.faults) == set(faults)
    assert all(report.storage[kind] for kind in ("objects", "redact", "undo", "races", "kills in a rewrite"))


@pytest.mark.long
def test_the_checker_catches_a_swap_without_its_fence(tmp_path):
    plan = Plan(storage="archived", faults=("overtake_archiver",), workers=0, without="swap-fence", **SMALL)
    assert run(plan, tmp_path).rules_broken.keys() & {"not erased", "bad object"}


def test_a_safeguard_that_cannot_be_found_is_an_error():
    with pytest.raises(LookupError, match="no such Lua"):
        sabotage.replace_lua({"no such Lua": ""})


LIVE = {"agents": 0, "talkers": 2, "watchers": 2, "pause": 0.02}


def assert_live_turns_held(report):
    assert report.violations == []
    assert all(report.live[kind] for kind in ("refunds", "streams close", "watched entry", "watched text"))


@pytest.mark.long
def test_streams_and_approvals_hold_under_faults(tmp_path):
    faults = ("kill_talker_in_a_tool", "freeze_talker_in_a_tool", "kill_talker", "freeze_talker")
    faults += ("lose_replies", "restart_redis", "fill_memory")
    report = run(Plan(faults=faults, calls=400, workers=1, **LIVE), tmp_path)
    assert_live_turns_held(report)
    assert set(report.faults) == set(faults)


@pytest.mark.long
@pytest.mark.parametrize(("topology", "outage"), [("standalone", "restart_redis"), ("sentinel", "fail_over")])
def test_a_watcher_that_is_cut_off_at_random_sees_every_entry_once(tmp_path, topology, outage):
    faults = (outage, "cut_connections", "cut_subscriptions", "kill_watcher", "freeze_watcher")
    plan = Plan(topology, faults=faults, calls=1000, workers=0, sessions=1, **LIVE | {"agents": 1})
    report = run(plan, tmp_path)
    assert_live_turns_held(report)
    assert set(report.faults) == set(faults)


@pytest.mark.parametrize(
    ("safeguard", "fault", "rule"),
    [
        ("holding-calls", "flush_scripts", "ran unapproved"),
        ("start-mark", "kill_talker_in_a_tool", "ran twice"),
        ("first-decision", "flush_scripts", "decided twice"),
        ("keeping-text", "flush_scripts", "other text"),
        ("live-offset", "flush_scripts", "wrong live text"),
        ("watch-position", "flush_scripts", "needless reset"),
        ("telling-owners", "flush_scripts", "usage"),
    ],
)
@pytest.mark.long
def test_the_checker_catches_a_missing_safeguard_of_live_turns(tmp_path, safeguard, fault, rule):
    plan = Plan(faults=(fault,), calls=200, least_faults=2, workers=0, without=safeguard, **LIVE)
    assert run(plan, tmp_path).rules_broken[rule]
