# `scripts/twin.py` makes this from its namesake in `blocking/`: change that.
"""Mail between agents."""

from memstore._checks import check_name
from memstore._mail.mailbox import MailboxState
from memstore._mail.stored import whole_stream
from memstore._redis import scripts
from memstore._redis.drivers import BaseAsyncDriver
from memstore._sessions.handle import Handle
from memstore._types import (
    Json,
)
from memstore._values import Mail


class AsyncMailbox:
    """An agent's mailbox in one session. Its replicas share it."""

    def __init__(self, handle: Handle, state: MailboxState, driver: BaseAsyncDriver) -> None:
        self._handle, self._state, self._driver = handle, state, driver

    async def send(
        self,
        to: str,
        body: Json,
        *,
        kind: str = "message",
        key: str | None = None,
        reply_to: Mail | str | None = None,
    ) -> str:
        """Send text or any JSON value, and return the mail's id. A repeat of `key` sends nothing."""
        return await self._driver.run(
            self._state.send(check_name("the recipient", to), body, kind, key, reply_to)
        )

    async def broadcast(
        self, body: Json, *, kind: str = "message", key: str | None = None, reply_to: Mail | str | None = None
    ) -> str:
        """Send to every other agent of the session: to all of them, or if a mailbox is full, to none."""
        return await self._driver.run(self._state.send(None, body, kind, key, reply_to))

    async def receive(self, *, wait: float = 0, after: str | None = None, limit: int = 100) -> list[Mail]:
        """Take waiting mail, blocking up to `wait` seconds for some. With `after`, only mail after that id.

        Mail that is not acknowledged within `mail_ttl` is handed out again.
        """
        return await self._driver.run(self._state.receive(wait, after, limit))

    async def ack(self, *mails: Mail | str) -> None:
        """Say that mail has been dealt with, which deletes it."""
        await self._driver.run(self._state.ack(mails))

    async def deliver(self, *, wait: float = 0, after: str | None = None) -> list[Mail]:
        """Move waiting mail into the history, exactly once, and return it. A shutdown is only returned.

        `wait` and `after` are as in `receive`.
        """
        return await self._driver.run(self._state.deliver(after, wait))

    async def latest_id(self) -> str:
        """The id of the session's newest mail, to give as `after`."""
        overview = await self._driver.run(scripts.mail_overview(self._handle))
        return overview.newest

    async def agents(self) -> list[str]:
        """The agents that have sent, read or been sent mail in this session."""
        overview = await self._driver.run(scripts.mail_overview(self._handle))
        return sorted(overview.agents)

    async def dead_letters(self) -> list[Mail]:
        """The session's mail that was handed out `mail_tries` times and never acknowledged."""
        return await self._driver.run(whole_stream(self._handle, "dead"))
