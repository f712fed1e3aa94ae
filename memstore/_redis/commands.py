"""Sends commands, retries them, and turns Redis's errors into memstore's."""

import random
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from redis.exceptions import ClusterCrossSlotError, NoScriptError, ReadOnlyError
from redis.exceptions import TimeoutError as RedisTimeoutError

from memstore._errors import MemStoreError
from memstore._redis import errors
from memstore._redis.connection.clients import address_of, connection_limit, connection_options
from memstore._redis.connection.cluster import is_cluster
from memstore._redis.effects import Command, Op, Reconnect, Send, Sleep
from memstore._redis.together import together

if TYPE_CHECKING:
    from memstore._settings import Settings

_RETRY_WINDOW = 300  # Seconds. Scripts remember an operation for twice as long.
_MOST_NODES = 2**14
_jitter = random.SystemRandom()


class Commands:
    """Plain commands, for the few reads that need no script."""

    def __init__(self, client: Any, settings: "Settings") -> None:
        self.address = address_of(client)
        self.on_cluster = is_cluster(client)
        self.sharded = self.on_cluster or settings.sharded
        """Whether a command's keys must share a slot. Behind one endpoint, the first refusal shows it."""
        self._retry_for, self._connection_limit = settings.retry_for, connection_limit(client)
        self.longest_block = min(1.0, (connection_options(client).get("socket_timeout") or 2) / 2)
        """Seconds that a blocking command may take, since it does not extend the socket's timeout."""

    def send(self, command: Command, *, patient: bool = True) -> Op[Any]:
        """Send a command that is safe to repeat, riding out a short outage. Its key comes first."""
        where = None if command[0] == "TIME" else command[1]
        return (yield from self._exchange(Send([command], where, patient=patient)))[0]

    def send_each(self, commands: list[Command]) -> Op[list[Any]]:
        """Send commands whose keys may lie anywhere. Those for one server go together."""
        if self.on_cluster:
            return (yield from together(map(self.send, commands)))
        return (yield from self._exchange(Send(commands, commands[0][1]))) if commands else []

    def send_to_primary(self, number: int, command: Command) -> Op[Any]:
        """The primaries count from 0. Past the last, the answer is None."""
        if number and not self.on_cluster:
            return None
        replies = yield from self._exchange(Send([command], number))
        return replies and replies[0]

    def scan(self, cursor: int, pattern: str, count: int) -> Op[tuple[int, list[bytes]]]:
        """As SCAN, through one primary after another."""
        place, node = divmod(cursor, _MOST_NODES)
        answer = yield from self.send_to_primary(node, ("SCAN", place, "MATCH", pattern, "COUNT", count))
        if answer is None:
            return 0, []
        place, keys = int(answer[0]), answer[1]
        return (place * _MOST_NODES + node if place else (node + 1) * self.on_cluster), keys

    def explain(self, error: Exception, places: Sequence[str] = ()) -> MemStoreError:
        return errors.explain(error, self.address, self.on_cluster, self._connection_limit, places)

    def _exchange(self, send: Send, places: Sequence[str] = (), *, may_cross: bool = False) -> Op[Any]:
        """`places` are a script's.

        With `may_cross`, a refusal of keys in several slots is raised as `ClusterCrossSlotError`.
        """
        started = time.monotonic()
        deadline, pause = None, 0.01
        while True:
            try:
                replies = yield send
                for index, reply in enumerate(replies or ()):
                    if isinstance(reply, Exception) and not self._is_an_answer(send, index, reply):
                        raise reply
                return replies
            except errors.REDIS_ERRORS as error:
                if isinstance(error, NoScriptError):
                    raise
                if may_cross and errors.crosses_slots(error):
                    raise ClusterCrossSlotError from None
                now = time.monotonic()
                deadline = deadline or min(now + self._retry_for * send.patient, started + _RETRY_WINDOW)
                hangs = isinstance(error, RedisTimeoutError) and not send.patient
                if now > deadline or hangs or not errors.will_pass(error, on_cluster=self.on_cluster):
                    raise self.explain(error, places) from None
                is_a_replica = isinstance(error, ReadOnlyError) and not self.on_cluster
            if is_a_replica:
                yield Reconnect()
            yield Sleep(pause * _jitter.uniform(0.5, 1))
            pause, send.again = min(pause * 2, 0.5), True

    def _is_an_answer(self, send: Send, index: int, error: Exception) -> bool:
        """If WAIT is refused, or a `Rider`, the write before it has been stored all the same."""
        name = send.commands[index][0]
        if name == "WAIT":
            return not errors.will_pass(error, on_cluster=self.on_cluster)
        return index > 0 and name == "EVALSHA"


def pairs_in(reply: Any) -> list[tuple[bytes, bytes]]:
    """Fields and values, which RESP3 gives as a map, and RESP2 one after the other."""
    return list(reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True))
