"""`python -m chaos takeover` measures the wait. These check the schedule that Redis holds."""

import pytest

from chaos.cast import Cast, Plan
from chaos.takeover import ALLOWED_SECONDS, abandon_a_session
from support.messages import assert_tiled
from support.waiting import wait_until


@pytest.mark.timeout(600)
def test_a_dead_workers_session_is_due_when_its_lock_ends_and_another_finishes_it(tmp_path):
    with Cast(Plan(agents=0, settings={"lock_ttl": 2}), tmp_path) as cast, cast.stage.client() as client:
        session, dead = abandon_a_session(cast)
        dead.wait()
        now, lock_ms, due = (
            client.pipeline().time().pttl("memstore:{s0}:lock").zscore("memstore:due", "s0").execute()
        )
        if due is None:  # Only on a machine so slow that the work is done already.
            assert session.summaries()
        else:
            assert due <= now[0] + now[1] / 1e6 + max(lock_ms, 0) / 1000 + ALLOWED_SECONDS
        summaries = wait_until(session.summaries, "another worker to finish")
        assert_tiled(summaries)
        assert summaries[0].model == next(worker.name for worker in cast.workers if worker is not dead)
