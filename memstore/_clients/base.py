"""What the blocking and asyncio classes have in common: everything that does no I/O."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from memstore._errors import InvalidArgument
from memstore._mail.mailbox import MailboxState
from memstore._messages.blocks import Block, Message
from memstore._owners.account import Account
from memstore._redis.connection.clients import client_from_url, configured_url, started_local_url
from memstore._search.index import Scope
from memstore._sessions.handle import Backend, Handle
from memstore._turns.turn import TurnState

if TYPE_CHECKING:
    from memstore._settings import Settings


def settings_from(given: Mapping[str, Any]) -> "Settings":
    from memstore._settings import load_settings

    return load_settings(**given)


def local_url(given: Mapping[str, Any]) -> str:
    return started_local_url(settings_from(given).data_dir)


class StoreBase:
    _is_async: bool

    def __init__(self, redis: Any, given: Mapping[str, Any]) -> None:
        settings = settings_from(given)
        redis = configured_url(settings) if redis is None else redis
        self._connect: Callable[[], Any] | None = None
        if isinstance(redis, str):
            self._connect = partial(client_from_url, redis, settings, is_async=self._is_async)
        elif not hasattr(redis, "execute_command"):
            raise InvalidArgument(f"redis must be a URL or a redis-py client, not a {type(redis).__name__}")
        elif inspect.iscoroutinefunction(redis.execute_command) != self._is_async:
            raise InvalidArgument("MemStore takes a blocking Redis client, and AsyncMemStore an asyncio one")
        self._client = self._connect() if self._connect else redis
        self._backend = Backend(self._client, settings)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._backend.redis.address}>"


class OwnerBase:
    _account: Account

    @property
    def name(self) -> str:
        """The owner's name, as given."""
        return self._account.given_name

    @property
    def _scope(self) -> Scope:
        return Scope(self._account.backend, self._account)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class SessionBase:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._mail = MailboxState(handle)

    @property
    def id(self) -> str:
        """The session's id, as given or generated."""
        return self._handle.id

    @property
    def agent(self) -> str | None:
        """The name under which this handle writes and reads mail, if it has one."""
        return self._handle.agent

    @property
    def _scope(self) -> Scope:
        return Scope(self._handle.backend, self._handle)

    def _fork_target(self, id: str | None) -> Handle:
        return Handle(
            self._handle.backend, id, self._handle.agent, self._handle.policy, None, self._handle.terms.fields
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r}" + (f" as {self.agent!r}>" if self.agent else ">")


class TurnBase:
    _state: TurnState

    @property
    def open_calls(self) -> list[Block]:
        """This turn's `tool_use` blocks that have no result yet."""
        return self._state.open_calls

    @property
    def reply(self) -> Message | None:
        """The turn's final reply, if it has one. A repeated `key` finds it here, already paid for."""
        return self._state.reply
