"""The sessions that talkers use, and the model that answers them."""

import itertools
import random
import time
from collections import deque

from chaos.history import Call
from memstore.testing import Reply, StandIn
from memstore.testing._usage import request_tokens
from support.messages import call, text, thinking

NAME = "claude-sonnet-5"
OWNER = "ada"
SESSIONS = {"s100": None, "s101": OWNER, "s102": OWNER}
"""With their owners."""


def open_session(store, id):
    return (store.owner(owner) if (owner := SESSIONS.get(id)) else store).session(id)


class Chat(StandIn):
    """A request's `user_id` is "SESSION STREAM", and then "drop" if its reply is to break off.

    Each reply starts with its stream's name, and no two have a word or an order in common.
    """

    def __init__(self, seed):
        super().__init__(self._reply)
        self.requests = deque(maxlen=100)
        self.calls = []
        """A `Call` for each request that was accepted."""
        self._seed, self._numbers = seed, itertools.count()

    def _reply(self, request):
        session, stream, *drop = request["metadata"]["user_id"].split()
        self.calls.append(Call("request", session, {"tokens": request_tokens(request)}, time.monotonic()))
        number = next(self._numbers)
        dice = random.Random(f"{self._seed}:{number}")
        words = " ".join(f"wö{number}.{place}" for place in range(dice.randrange(4, 40)))
        blocks = [thinking()] * dice.randrange(2) + [text(f"{stream} {words}")]
        for place in range(dice.choice((0, 0, 0, 1, 1, 2))):
            id = f"toolu_{place}" if dice.random() < 0.5 else f"toolu_{number}_{place}"  # Models reuse ids.
            is_refund = dice.random() < 0.7
            blocks.append(call(id, "refund", order=f"o{number}p{place}") if is_refund else call(id))
        return Reply(blocks, chunk_delay=dice.choice((0, 0.005, 0.015)), disconnect=bool(drop))
