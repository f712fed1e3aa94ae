"""Sends commands and scripts, retries them, and turns Redis's errors into memstore's."""

import logging
import random
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError

from memstore._errors import MemStoreError, NotReplicated
from memstore._logs import log
from memstore._messages import encode
from memstore._store import failures
from memstore._store.cluster import is_cluster
from memstore._store.connect import address_of, connection_options
from memstore._store.effects import Command, OnNode, Op, Sleep
from memstore._store.refusals import REFUSALS
from memstore._store.scripts import load_script

if TYPE_CHECKING:
    from memstore._settings import Settings

_RETRY_WINDOW = 300  # Seconds. Scripts remember an operation for twice as long.
_MOST_NODES = 2**14
_CONFIRMED = {  # The scripts that wait for `min_replicas`.
    *("append", "turn_begin", "set_note", "retract", "redact", "install", "delete"),
    *("mail_send", "mail_receive", "mail_ack", "mail_deliver"),
}


class Link:
    def __init__(self, client: Any, settings: "Settings") -> None:
        self.address = address_of(client)
        self.on_cluster = is_cluster(client)
        self._retry_for = settings.retry_for
        self._min_replicas, self._replica_timeout = settings.min_replicas, settings.replica_timeout
        self.longest_block = min(1.0, (connection_options(client).get("socket_timeout") or 2) / 2)
        """Seconds that a blocking read may take, since it does not extend the socket's timeout."""

    def send(self, command: Command | OnNode) -> Op[Any]:
        """Send a command that is safe to repeat, riding out a short outage."""
        started = time.monotonic()
        deadline, pause = None, 0.01
        while True:
            try:
                return (yield command)
            except NoScriptError:
                raise
            except failures.REDIS_ERRORS as error:
                now = time.monotonic()
                deadline = deadline or min(now + self._retry_for, started + _RETRY_WINDOW)
                if now > deadline or not failures.will_pass(error, on_cluster=self.on_cluster):
                    raise self.explain(error) from None
            yield Sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 0.5)

    def explain(self, error: Exception) -> MemStoreError:
        return failures.explain(error, self.address, on_cluster=self.on_cluster)

    def send_to_primary(self, number: int, command: Command) -> Op[Any]:
        """The primaries count from 0. Past the last, the answer is None."""
        if not self.on_cluster:
            return None if number else (yield from self.send(command))
        replies = yield from self.send(OnNode(number, [command]))
        return replies and replies[0]

    def scan(self, cursor: int, pattern: str, count: int) -> Op[tuple[int, list[bytes]]]:
        """As SCAN, through one primary after another."""
        place, node = divmod(cursor, _MOST_NODES)
        answer = yield from self.send_to_primary(node, ("SCAN", place, "MATCH", pattern, "COUNT", count))
        if answer is None:
            return 0, []
        place, keys = int(answer[0]), answer[1]
        return (place * _MOST_NODES + node if place else (node + 1) * self.on_cluster), keys

    def script(
        self, name: str, keys: Mapping[str, bytes], session: str, args: Mapping[str, Any], *payloads: bytes
    ) -> Op[list[Any]]:
        """Run a script and return its answer, or raise its refusal. Arguments that are None are left out."""
        script = load_script(name, self.on_cluster)
        given = {key: value for key, value in args.items() if value is not None}
        send: Any = self.send
        if self._min_replicas and name in _CONFIRMED:
            given["confirm"], send = True, partial(self._send_and_wait, name)
        rest = (len(script.keys), *map(keys.__getitem__, script.keys), encode(given), *payloads)
        try:
            answer = yield from send(("EVALSHA", script.sha, *rest))
        except NoScriptError:
            answer = yield from send(("EVAL", script.source, *rest))
        replicas = answer.pop() if "confirm" in given else None
        if script.gives_hints:
            yield from self._apply_hints(answer.pop(), keys, session)
        if refusal := REFUSALS.get(answer[0]):
            details = [
                item.decode(errors="replace") if isinstance(item, bytes) else item for item in answer[1:]
            ]
            raise refusal[0](refusal[1].format(*details, session=session))
        if replicas is not None:
            raise NotReplicated(
                f"the write to session {session!r} is on the primary, but {replicas} of the "
                f"{self._min_replicas} replicas needed confirmed it within {self._replica_timeout:g} s, so a "
                "failover may lose it; check the replicas. Repeat it only under the same key"
            )
        return answer  # type: ignore[no-any-return]

    def _send_and_wait(self, name: str, script: Command) -> Op[list[Any]]:
        """Gives the answer, and at its end how many replicas have the write, or None if enough do.

        WAIT must follow the script on its connection. To wait longer, both are sent again: if there
        has been a failover meanwhile, it is then the new primary that stores and confirms the write.
        """
        deadline = time.monotonic() + self._replica_timeout
        while True:
            block_ms = max(1, round(1000 * min(deadline - time.monotonic(), self.longest_block)))
            both = OnNode(script[3], [script, ("WAIT", self._min_replicas, block_ms)])
            answer, replicas = yield from self.send(both)
            has_written = answer[0] == b"ok" and (name != "mail_receive" or answer[3])
            if not has_written or replicas >= self._min_replicas:
                return [*answer, None]
            if time.monotonic() >= deadline:
                return [*answer, replicas]

    def _apply_hints(self, hints: list[list[bytes]], keys: Mapping[str, bytes], session: str) -> Op[None]:
        """The session's own write has succeeded, so a failure here is left to the workers' sweep."""
        try:
            for command, name, *rest in hints:
                change = (command.decode(), keys[name.decode()], *rest)
                try:
                    yield change
                except RedisConnectionError:  # Once more, on a new connection, but without a wait.
                    yield change
            # Another writer's hint may have landed between the script and one of ours that clears or delays.
            if any(
                hint[0] == b"ZREM" or (hint[1] == b"due" and hint[2] not in (b"NX", b"LT")) for hint in hints
            ):
                yield from self.script("rehint", keys, session, {"id": session, "restoring": True})
        except (*failures.REDIS_ERRORS, MemStoreError) as error:
            reason = type(error).__name__
            log(
                logging.WARNING,
                "hint_failed",
                "could not update the shared sets",
                session=session,
                reason=reason,
            )
