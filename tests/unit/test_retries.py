"""The retry rules, over every way in which an attempt can end."""

import random

import pytest

from memstore import Policy
from memstore._compaction.retries import Again, Caller, Cause, Rest, Tally, what_next

POLLERS = (Caller.POLLING, Caller.WORKER)
WAITS = (0, 0, 1e-9, 0.5, 30, 61, 3600, 86_400)


def policies(chance, count):
    """Zero is drawn often, as a policy with no cooldowns is the one that invites a loop."""
    for _ in range(count):
        seconds = {name: chance.choice((0, 0, 0.001, 1, 300)) for name in ("cooldown", "fail_cooldown")}
        yield Policy(max_retries=chance.choice((0, 1, 3, 20)), **seconds)


def cases(seed, callers=tuple(Caller)):
    chance = random.Random(seed)
    for policy in policies(chance, 60):
        for cause in Cause:
            for caller in callers:
                counts = [chance.choice((0, 0, 1, 2, 7, 10**6)) for _ in range(2)]
                tally = Tally(chance.randint(1, policy.max_retries + 1), chance.random() < 0.3, *counts)
                tally = tally._replace(invested=chance.random() < 0.2)
                yield cause, policy, caller, tally, chance.choice(WAITS)


@pytest.mark.parametrize("seed", range(3))
def test_no_outcome_makes_a_session_due_at_once_without_progress(seed):
    seen = set()
    for case in cases(seed, POLLERS):
        cause, _, _, tally, _ = case
        if isinstance(step := what_next(*case), Rest) and not tally.progressed:
            # A quiet cooldown gives way near the budget, so it would hold nothing back.
            assert step.kind not in (None, "quiet") and 1 <= step.seconds <= 86_400, case
            seen.add(cause)
    assert seen == set(Cause)


def test_a_job_makes_no_more_attempts_than_its_policy_allows():
    for cause, policy, caller, tally, wait in cases(3):
        last = tally._replace(attempt=policy.max_retries + 1)
        assert isinstance(what_next(cause, policy, caller, last, wait), Rest), (cause, caller, last)


def test_a_job_waits_with_the_lock_only_by_hand_or_to_keep_paid_parts():
    steps = [(case, what_next(*case)) for case in cases(4)]
    waits = [(case, step.after) for case, step in steps if isinstance(step, Again) and step.after]
    assert {case[2] for case, _ in waits if not case[3].invested} == {Caller.BY_HAND}
    assert max(seconds for _, seconds in waits) <= 60


def test_the_wait_that_the_model_asks_for_is_kept_up_to_an_hour():
    for case in cases(5):
        if case[0] in (Cause.BUSY, Cause.LIMITED):
            step = what_next(*case)
            assert (step.after if isinstance(step, Again) else step.seconds) >= min(case[4], 3600), case


def test_progress_wipes_out_the_earlier_jobs_troubles():
    for cause, policy, caller, tally, wait in cases(6):
        fresh = Tally(tally.attempt, progressed=True)
        troubled = fresh._replace(backoffs=tally.backoffs, stalls=tally.stalls)
        assert what_next(cause, policy, caller, troubled, wait) == what_next(
            cause, policy, caller, fresh, wait
        )


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_jobs_that_get_nowhere_slows_to_two_a_minute(seed):
    """A job that a shared pause held back is left out, as it calls no model."""
    chance = random.Random(seed)
    causes = [cause for cause in Cause if cause not in (Cause.HELD, Cause.UNREACHABLE)]
    for policy in policies(chance, 30):
        among, tally, pauses = chance.sample(causes, chance.randint(1, 3)), Tally(), []
        while len(pauses) < 40:
            step = what_next(chance.choice(among), policy, Caller.WORKER, tally)
            if isinstance(step, Again):
                tally = tally._replace(attempt=tally.attempt + 1)
            else:
                tally = Tally(backoffs=step.backoffs, stalls=step.stalls)
                pauses.append(step.seconds)
        assert min(pauses[6:]) >= 30, (among, policy, pauses)


def test_a_rate_limit_uses_up_none_of_a_sessions_retries():
    step = what_next(Cause.LIMITED, Policy(max_retries=0), Caller.WORKER, Tally(), 20)
    assert (step.kind, step.seconds, step.backoffs) == ("backoff", 20, 0)


def test_a_session_that_is_always_limited_fails_in_the_end():
    assert what_next(Cause.LIMITED, Policy(), Caller.WORKER, Tally(stalls=8), 10).kind == "failure"
