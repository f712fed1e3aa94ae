# `scripts/twin.py` makes this from its namesake in `blocking/`: change that.
"""The asyncio API."""

from memstore._clients.aio.mailbox import AsyncMailbox
from memstore._clients.aio.owner import AsyncOwner
from memstore._clients.aio.session import AsyncSession
from memstore._clients.aio.store import AsyncMemStore
from memstore._clients.aio.turn import AsyncTurn

__all__ = ["AsyncMailbox", "AsyncMemStore", "AsyncOwner", "AsyncSession", "AsyncTurn"]
