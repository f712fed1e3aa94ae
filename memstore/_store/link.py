"""Runs scripts: once for each operation, never behind what this store has seen, and on enough replicas."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from redis.exceptions import ClusterCrossSlotError, NoScriptError

from memstore._errors import NotReplicated, Unavailable
from memstore._logs import log
from memstore._messages import encode
from memstore._store import writers
from memstore._store.effects import Command, Op, Purpose, Reconnect, Send, Sleep
from memstore._store.hints import Hints
from memstore._store.keys import Keys
from memstore._store.refusals import REFUSALS
from memstore._store.scripts import Script, load_script
from memstore._store.wire import Wire

if TYPE_CHECKING:
    from memstore._settings import Settings

_CONFIRMED = {  # The scripts that wait for `min_replicas`.
    *("append", "turn_begin", "set_note", "retract", "redact", "install", "delete"),
    *("mail_send", "mail_receive", "mail_ack", "mail_deliver", "mail_erase"),
}
_UPKEEP = {"renew", "may_listen"}
_REMEMBERED, _UNFINISHED, _ENDED_EXPIRY = 1, 2, 4  # The flags of `include/frame.lua`.
_PAUSES_WHEN_BEHIND = (0, 0.05, 0.2)
_DOUBT_ABSENCE_EVERY = 10  # Seconds.
_WAIT_FOR_BULK = 30  # Seconds.


class Link(Wire):
    def __init__(self, client: Any, settings: "Settings") -> None:
        super().__init__(client, settings)
        self._prefix = settings.prefix
        self._min_replicas, self._replica_timeout = settings.min_replicas, settings.replica_timeout
        self.trails = writers.Trails()
        self._hints = Hints(partial(self.send, patient=False), self._mend_hints)
        self._doubted_absence_at = float("-inf")

    def script(
        self,
        name: str,
        keys: Mapping[str, bytes],
        session: str,
        args: Mapping[str, Any],
        *payloads: bytes,
        writer: writers.Writer | None = None,
        then: Command | None = None,
        patient: bool = True,
    ) -> Op[list[Any]]:
        """Run a script and return its answer, or raise its refusal. Arguments that are None are left out.

        With a `writer`, it runs under a new operation id. `then` is a read for the same connection, and
        its reply ends the answer.
        """
        given = {key: value for key, value in args.items() if value is not None}
        trail, pauses = self.trails.of(session), _PAUSES_WHEN_BEHIND
        nonce = writers.new_nonce() if writer else None
        while True:
            script = load_script(name, self.sharded)
            if script.is_framed:
                given["seen"] = trail.version or 0
            if writer:
                given["op"], given["last_op"] = f"{writer.id}.{nonce}", writer.last or ""
            try:
                answer, other = yield from self._run(name, script, keys, given, payloads, then, patient)
            except ClusterCrossSlotError:
                yield from self._find_it_sharded()
                continue
            version, flags, *hints = answer.pop() if script.is_framed else (0, 0)
            if answer[0] == b"behind":
                pauses = yield from self._look_again(trail, version, pauses)
            elif answer[0] == b"unfinished":
                yield from self._finish_bulk(keys, session)
            elif writer and answer[0] == b"superseded":  # It was not stored, now or by an earlier try.
                writer.start_afresh()
            else:
                break

        trail.saw(version)
        if writer and flags & _REMEMBERED:
            writer.last = nonce
        if hints:
            yield from self._hints.apply(hints, keys.__getitem__, session)
        if refusal := REFUSALS.get(answer[0]):
            details = [d.decode(errors="replace") if isinstance(d, bytes) else d for d in answer[1:]]
            raise refusal[0](refusal[1].format(*details, session=session))
        if flags & _ENDED_EXPIRY:
            said = "the session no longer expires, as the Policy given for it has no ttl"
            log(logging.WARNING, "expiry_ended", said, session=session)
        if flags & _UNFINISHED:
            yield from self._finish_bulk(keys, session)
        if then:
            answer.append(other)
        elif other is not None:
            raise self._not_replicated(session, other)
        return answer

    def _run(
        self,
        name: str,
        script: Script,
        keys: Mapping[str, bytes],
        given: dict[str, Any],
        payloads: tuple[bytes, ...],
        then: Command | None,
        patient: bool,
    ) -> Op[tuple[list[Any], Any]]:
        """Gives the answer, and the reply to `then`, or what WAIT said if too few replicas have the write.

        WAIT must follow the script on its connection. To wait longer, both are sent again: if there
        has been a failover meanwhile, it is then the new primary that stores and confirms the write.
        """
        purpose: Purpose = "upkeep" if name in _UPKEEP else "calls"
        if confirms := self._min_replicas and name in _CONFIRMED:
            given["confirm"], purpose = True, "replicas"
        rest = (len(script.keys), *map(keys.__getitem__, script.keys), encode(given), *payloads)
        may_cross = not self.sharded
        command, deadline = ("EVALSHA", script.sha, *rest), time.monotonic() + self._replica_timeout
        while True:
            if confirms:
                block = min(deadline - time.monotonic(), self.longest_block)
                then = ("WAIT", self._min_replicas, max(1, round(1000 * block)))
            send = Send([command, then] if then else [command], keys[script.keys[0]], purpose, patient)
            send.first = command[0] == "EVAL"  # Or all those in line would find the script missing too.
            try:
                replies = yield from self._exchange(send, may_cross=may_cross)
            except NoScriptError:
                command = ("EVAL", script.source, *rest)
                continue
            answer, other = replies[0], replies[1] if then else None
            if not confirms:
                return answer, other
            has_written = answer[0] == b"ok" and (name != "mail_receive" or answer[3])
            if not has_written or (isinstance(other, int) and other >= self._min_replicas):
                return answer, None
            if isinstance(other, Exception) or time.monotonic() >= deadline:
                return answer, other

    def _not_replicated(self, session: str, replicas: int | Exception) -> NotReplicated:
        if isinstance(replicas, Exception):
            cause = "this Redis refuses WAIT, so no replica could confirm it"
            fix = "allow WAIT, or set min_replicas to 0"
        else:
            cause = (
                f"{replicas} of the {self._min_replicas} replicas needed confirmed it within "
                f"{self._replica_timeout:g} s"
            )
            fix = "check the replicas"
        return NotReplicated(
            f"the write to session {session!r} is on the primary, but {cause}, and a failover may lose it; "
            f"{fix}. Repeat it only under the same key"
        )

    def _look_again(self, trail: writers.Trail, version: int, pauses: tuple[float, ...]) -> Op[Any]:
        """A server has less of a session than this store has seen, so it may be a deposed primary.

        If the primary that is found anew says the same, the rest has really been lost. Gives the pauses
        that are left. A session that is absent has usually been deleted, and is doubted less.
        """
        if version < 0 and pauses:
            now = time.monotonic()
            if self.on_cluster or now - self._doubted_absence_at < _DOUBT_ABSENCE_EVERY:
                pauses = ()
            else:
                self._doubted_absence_at, pauses = now, pauses[:1]
        if not pauses:
            trail.version = None
            return pauses
        yield Sleep(pauses[0])
        yield Reconnect()
        return pauses[1:]

    def _find_it_sharded(self) -> Op[None]:
        """One node of a Cluster refuses mixed slots too. That one sends some of these keys elsewhere."""
        yield from self.send_each([("TYPE", Keys(self._prefix, str(n))["whole"]) for n in range(32)])
        self.sharded = True

    def _finish_bulk(self, keys: Mapping[str, bytes], session: str) -> Op[None]:
        """Carry a large write through to its end, whoever began it: see `include/bulk.lua`."""
        deadline = time.monotonic() + _WAIT_FOR_BULK
        while (word := (yield from self.script("carry_on", keys, session, {}))[0]) != b"ok":
            if word == b"not_allowed":  # A worker's user may only wait for the writer.
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"a large write to session {session!r} was interrupted, and this user of Redis may "
                        "not finish it; any call from an agent does, and so does `memstore status`"
                    )
                yield Sleep(0.1)

    def _mend_hints(self, session: str, restoring: bool) -> Op[object]:
        args = {"id": session, "restoring": restoring}
        return self.script("rehint", Keys(self._prefix, session), session, args, patient=False)
