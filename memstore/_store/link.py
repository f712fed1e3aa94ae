"""Sends commands and scripts, retries them, and turns Redis's errors into memstore's."""

import os
import random
import secrets
import time
from collections.abc import Mapping
from typing import Any

from redis import exceptions

from memstore._errors import IncompatibleData, MemStoreError, Unavailable
from memstore._messages import encode
from memstore._store.connect import address_of, connection_options
from memstore._store.effects import Command, Op, Sleep
from memstore._store.refusals import REFUSALS
from memstore._store.scripts import load_script

_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
)
_DENIED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_RETRY_WINDOW = 300  # Seconds. Scripts remember an operation for twice as long.


class Writer:
    """Numbers operations, one at a time.

    A session remembers each writer's last number and answer. So a repeat gets the same answer
    and writes nothing, and an old command that arrives late is dropped.
    """

    __slots__ = ("_id", "_number")

    def __init__(self) -> None:
        self._id = secrets.token_urlsafe(9)
        self._number = 0

    def next_op(self) -> str:
        self._number += 1
        return f"{self._id}.{self._number}"


_idle_writers: list[Writer] = []
os.register_at_fork(after_in_child=_idle_writers.clear)


def take_writer() -> Writer:
    try:
        return _idle_writers.pop()
    except IndexError:
        return Writer()


def return_writer(writer: Writer) -> None:
    _idle_writers.append(writer)


class Link:
    def __init__(self, client: Any, retry_for: float) -> None:
        self.address = address_of(client)
        self._retry_for = retry_for
        self.longest_block = min(1.0, (connection_options(client).get("socket_timeout") or 2) / 2)
        """Seconds that a blocking read may take, since it does not extend the socket's timeout."""

    def send(self, command: Command) -> Op[Any]:
        """Send a command that is safe to repeat, riding out a short outage."""
        started = time.monotonic()
        deadline, pause = None, 0.01
        while True:
            try:
                return (yield command)
            except exceptions.NoScriptError:
                raise
            except exceptions.RedisError as error:
                now = time.monotonic()
                deadline = deadline or min(now + self._retry_for, started + _RETRY_WINDOW)
                if isinstance(error, _DENIED) or not isinstance(error, _TRANSIENT) or now >= deadline:
                    raise self.explain(error) from None
            yield Sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 0.5)

    def script(
        self, name: str, keys: Mapping[str, bytes], session: str, args: Mapping[str, Any], *payloads: bytes
    ) -> Op[list[Any]]:
        """Run a script and return its answer, or raise its refusal. Arguments that are None are left out."""
        script = load_script(name)
        given = encode({key: value for key, value in args.items() if value is not None})
        rest = (len(script.keys), *[keys[key] for key in script.keys], given, *payloads)
        try:
            answer = yield from self.send(("EVALSHA", script.sha, *rest))
        except exceptions.NoScriptError:
            answer = yield from self.send(("EVAL", script.source, *rest))
        if refusal := REFUSALS.get(answer[0]):
            details = [
                item.decode(errors="replace") if isinstance(item, bytes) else item for item in answer[1:]
            ]
            raise refusal[0](refusal[1].format(*details, session=session))
        return list(answer)

    def explain(self, error: exceptions.RedisError) -> MemStoreError:
        where = f"Redis at {self.address}"
        if isinstance(error, exceptions.AuthenticationError):
            return Unavailable(f"{where} refused the login; check the user and password in its URL")
        if isinstance(error, exceptions.OutOfMemoryError):
            return Unavailable(f"{where} is full, so nothing was written; raise maxmemory or delete sessions")
        if isinstance(error, _TRANSIENT):
            return Unavailable(
                f"{where} cannot be used ({str(error).rstrip('.')}); check that it is running and that "
                "MEMSTORE_REDIS_URL is right. A write that was under way may or may not have been stored"
            )
        if "WRONGTYPE" in str(error):
            return IncompatibleData(f"{where} has a key of the wrong type under memstore's prefix ({error})")
        return Unavailable(f"{where} refused a command ({error}); memstore needs Redis 7 or Valkey, with Lua")
