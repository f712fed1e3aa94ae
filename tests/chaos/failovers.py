"""Sentinel failovers in a row, under agents that keep losing replies, and so keep asking the Sentinels."""

import contextlib
import random

from chaos.cast import Cast, Plan
from chaos.faults import fail_over, fail_over_and_return_as_primary
from chaos.history import Recorder
from chaos.run import judge
from support.waiting import wait_until

_AS_PRIMARY_EVERY = 5  # Not more often, as the Sentinels take 8 s to demote it.
_WRITES_BETWEEN = 30  # So that the next failover has something to lose.


def fail_over_in_a_row(directory, count, seed, without=None, progress=lambda number: None):
    plan = Plan("sentinel", seed, ("lose_replies",), workers=0, clients=3, sessions=3, without=without)
    dice = random.Random(seed)
    with Cast(plan, directory) as cast, contextlib.closing(Recorder(directory / "faults.jsonl")) as recorder:
        (directory / "lossy").touch()
        for number in range(1, count + 1):
            _wait_for_writes(cast)
            fault = fail_over if number % _AS_PRIMARY_EVERY else fail_over_and_return_as_primary
            with recorder.call(fault.__name__) as recorded:
                recorded.value = fault(cast, dice)
            progress(number)
        _wait_for_writes(cast)
        (directory / "lossy").unlink()
        cast.stop(cast.agents)
        return judge(cast)


def _wait_for_writes(cast):
    with cast.stage.client() as client:

        def stored():
            return sum(client.llen(f"memstore:{{s{n}}}:messages") for n in range(cast.plan.sessions))

        wanted = stored() + _WRITES_BETWEEN
        wait_until(lambda: stored() >= wanted, "the agents to write")
