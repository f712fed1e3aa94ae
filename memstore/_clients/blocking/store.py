"""The way in: the sessions and owners on one Redis."""

from collections.abc import Iterator
from typing import Self, Unpack

from memstore._checks import check_name
from memstore._clients.base import StoreBase, local_url
from memstore._clients.blocking.owner import Owner
from memstore._clients.blocking.session import Session
from memstore._owners.account import Account
from memstore._policy import Policy
from memstore._redis.drivers import Driver
from memstore._sessions import listing, status
from memstore._sessions.handle import Handle
from memstore._transcripts import importing, omissions
from memstore._types import (
    BlockingRedis,
    File,
    PolicyFields,
    StoreSettings,
)
from memstore._values import (
    Status,
)


class MemStore(StoreBase):
    """The sessions on one Redis. Make one for each process; threads may share it.

    `redis` is a URL or a redis-py client. Without it, the store uses `MEMSTORE_REDIS_URL`, or else
    the local server if that is up. Settings come from arguments, then `MEMSTORE_*`, then `.env`.
    """

    _is_async = False

    def __init__(self, redis: str | BlockingRedis | None = None, **settings: Unpack[StoreSettings]) -> None:
        super().__init__(redis, settings)
        self._driver = Driver(self._client, self._connect)

    @classmethod
    def local(cls, **settings: Unpack[StoreSettings]) -> Self:
        """Start the local server if it is not running, and connect to it."""
        return cls(local_url(settings), **settings)

    def session(
        self,
        id: str | None = None,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
        **fields: Unpack[PolicyFields],
    ) -> Session:
        """A handle on a session, which comes to exist with its first write. No id makes a new one.

        Handles with different `agent` names see each other's replies as labelled text. Any field of `Policy`
        may be a keyword, and is laid over the stored policy; a `policy` replaces that whole. Either governs
        this handle's contexts, and is stored with its next write for workers and other handles.
        """
        return Session(Handle(self._backend, id, agent, policy, origin, fields), self._driver)

    def owner(self, name: str) -> Owner:
        """The user or tenant of this name, which is any text. Its handles reach only its own sessions."""
        return Owner(Account(self._backend, name), self._driver)

    def sessions(self) -> Iterator[Session]:
        """Every session, the most recently written first, fetched a page at a time.

        Each that exists throughout comes once. One that is written to before its turn comes at the end.
        """
        for id in self._driver.iterate(listing.session_ids(self._backend)):
            yield self.session(id)

    def resume(
        self,
        id: str,
        *,
        agent: str | None = None,
        policy: Policy | None = None,
        **fields: Unpack[PolicyFields],
    ) -> Session:
        """A session that must exist, or `SessionNotFound`."""
        session = self.session(check_name("the session id", id), agent=agent, policy=policy, **fields)
        self._driver.run(status.require(session._handle))
        return session

    def latest(
        self, *, agent: str | None = None, policy: Policy | None = None, **fields: Unpack[PolicyFields]
    ) -> Session:
        """The most recently written session, or `SessionNotFound`."""
        id = self._driver.run(listing.latest_id(self._backend))
        return self.session(id, agent=agent, policy=policy, **fields)

    def members(self, group: str, name: str | None = None) -> dict[str, Status]:
        """The sessions that have joined `group`, by their names in it; or only the one called `name`.

        One that no longer exists is given a last time, with `exists` false, and leaves the group.
        """
        return self._driver.run(listing.members(self._backend, group, name))

    def import_session(
        self, file: File, id: str | None = None, *, conversation: int | None = None
    ) -> Session:
        """Make a session from a path or an open file, whole or not at all. A repeat changes nothing.

        The file is an export, a list of messages, a framework's history, or a transcript of Claude Code or
        Codex. Each kind of thing that is left out gets a `UserWarning`. If the file holds several
        conversations, `conversation` chooses one, counting from 1. With no `id`, an export keeps its own,
        and any other file is named by its content. An id in other use raises `Conflict`.
        """
        done = self._driver.run(
            importing.import_session(self._backend, file, id, conversation, omissions.warn)
        )
        return Session(done.handle, self._driver)

    def close(self) -> None:
        """Close the connections, unless the client was given by the caller."""
        self._driver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
