"""The blocking API. After a change here, `python scripts/twin.py` writes `aio/` from it."""

from memstore._clients.blocking.mailbox import Mailbox
from memstore._clients.blocking.owner import Owner
from memstore._clients.blocking.session import Session
from memstore._clients.blocking.store import MemStore
from memstore._clients.blocking.turn import Turn

__all__ = ["Mailbox", "MemStore", "Owner", "Session", "Turn"]
