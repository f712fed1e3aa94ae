"""The summarising model: the stand-in, with summaries that prove what they were made from."""

import random
import re
import threading
import time
from collections import deque

from chaos.history import TAG, Call, checksum, session_of
from memstore.testing import Reply, StandIn

TIMEOUT = 3  # Seconds after which a worker gives up on a call.
_TALLY = re.compile(r"Folded (\d+) messages with sum (\d+)\.")


def tally(tags, previous=""):
    """A count and a sum of all the tags folded so far. One that is skipped or folded twice changes both."""
    found = _TALLY.search(previous)
    count, total = map(int, found.groups()) if found else (0, 0)
    return f"Folded {count + len(tags)} messages with sum {total + sum(map(checksum, tags))}."


NONSENSE = (
    Reply(" \n"),
    Reply([]),
    Reply("Lorem ipsum dolor. " * 2000),
    Reply("Half a summ", stop_reason="max_tokens"),
    Reply("No.", stop_reason="refusal"),
    Reply([{"type": "tool_use", "name": "unheard_of"}]),
    Reply("Never sent.", disconnect=True),
)


class Model(StandIn):
    def __init__(self):
        super().__init__(self._summarise, delay=0.05)
        self.requests = deque(maxlen=100)
        self.calls = []
        """A `Call` for each request."""
        self.bad_replies = ()
        """While there are any, each request gets one of them."""
        self.spoiled = threading.Event()
        self.ambushes = deque()
        """Each is called once, with a worker's name and its session, while that worker waits for a reply."""

    def _summarise(self, request):
        previous, _, transcript = request["messages"][0]["content"].partition("<transcript")
        tags = TAG.findall(transcript)
        # After a refusal, a worker tries a greeting that is of no session.
        session, bad = session_of(tags[0]) if tags else "", self.bad_replies
        self.calls.append(Call("model", session, {"spoiled": bool(bad)}, time.monotonic()))
        if bad:
            self.spoiled.set()
            return random.choice(bad)
        if not tags:  # Of a talker's messages, only the prompts have tags.
            return tally(tags, previous) if transcript else "A greeting."
        try:
            ambush = self.ambushes.popleft()
        except IndexError:
            return tally(tags, previous)
        ambush(request["model"], session_of(tags[0]))
        return tally(tags, previous)
