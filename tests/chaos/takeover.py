"""How long the sessions of a dead worker wait for another."""

import time

from chaos.cast import Cast, Plan
from chaos.faults import freeze_a_caller
from support.messages import FILLER
from support.waiting import wait_until

ALLOWED_SECONDS = 5  # On top of lock_ttl.


def abandon_a_session(cast):
    """Kill a worker between its call to the model and its commit. Gives the session and the worker."""
    session = cast.store.session("s0")
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": f"tag0xn{n} {FILLER * 2}"} for n in range(60)
    ]
    worker, _ = freeze_a_caller(cast, lambda: session.append(*messages))
    worker.kill()
    return session, worker


def seconds_to_take_over(directory, lock_ttl):
    """From the kill to the other worker's checkpoint. The lock has just been renewed: the worst case."""
    with Cast(Plan(agents=0, settings={"lock_ttl": lock_ttl}), directory) as cast:
        session, _ = abandon_a_session(cast)
        killed = time.monotonic()
        wait_until(session.summaries, "another worker to finish", lock_ttl + 60)
        return time.monotonic() - killed
