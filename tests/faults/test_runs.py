"""Short runs of the fault harness: the promises hold, and with a safeguard taken out they do not."""

import pytest

from chaos import sabotage
from chaos.cast import Plan
from chaos.faults import faults_for
from chaos.run import run

pytestmark = pytest.mark.timeout(900)
SMALL = {"agents": 2, "sessions": 2, "pause": 0.02}


def assert_clean(report):
    assert report.violations == []
    assert min(report.messages, report.mails, report.contexts) > 0


def test_the_promises_hold_under_every_fault(tmp_path):
    faults = faults_for("standalone")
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


def test_a_safeguard_that_cannot_be_found_is_an_error():
    with pytest.raises(LookupError, match="no such Lua"):
        sabotage.replace_lua({"no such Lua": ""})
