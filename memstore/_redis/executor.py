"""Runs scripts: once for each operation, never behind what this store has seen, and on enough replicas."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from redis.exceptions import ClusterCrossSlotError, NoScriptError

from memstore._errors import CannotOpen, NotReplicated, Unavailable
from memstore._logging import log
from memstore._messages.text import json_text
from memstore._messages.validate import encode
from memstore._redis import scripts, writers
from memstore._redis.commands import Commands
from memstore._redis.effects import Apart, Command, Keep, Op, Reconnect, Send, Sleep
from memstore._redis.errors import REFUSALS
from memstore._redis.keyed import sealed
from memstore._redis.keys import Keys, OwnerKeys
from memstore._redis.loader import Script, load_script
from memstore._redis.shared_sets import SharedSets
from memstore._redis.stubs import Rider, ScriptCall
from memstore._storage.archive import Archive
from memstore._storage.sealing import DataKey, Keyring, session_names

if TYPE_CHECKING:
    from memstore._settings import Settings

# The flags of `include/frame.lua`.
_REMEMBERED, _UNFINISHED, _ENDED_EXPIRY, _HAS_KEY, _HAS_GAPS, _IS_ASLEEP = 1, 2, 4, 8, 16, 32
_PAUSES_WHEN_BEHIND = (0, 0.05, 0.2)
_DOUBT_ABSENCE_EVERY = 10  # Seconds.
_SESSIONS_TRIED = 100
_WAIT_FOR_BULK = 30  # Seconds.


class Executor(Commands):
    """One for each store. A script reaches it through `Bound`."""

    def __init__(self, client: Any, settings: "Settings") -> None:
        super().__init__(client, settings)
        self.prefix = settings.prefix
        self._min_replicas, self._replica_timeout = settings.min_replicas, settings.replica_timeout
        self.trails = writers.Trails()
        self._shared_sets = SharedSets(partial(self.send, patient=False), self._relist, self._tell_owner)
        self._doubted_absence_at = float("-inf")
        keys, url = [key.get_secret_value() for key in settings.encryption_keys], settings.archive_url
        self.keyring = Keyring(keys) if keys else None
        self._has_the_stores_key = False
        self.archive = Archive(url.get_secret_value() if url else None, self.keyring)

    def run(self, target: "Bound", call: ScriptCall, writer: writers.Writer | None = None) -> Op[list[Any]]:
        """Give the script's answer, or raise its refusal. With a `writer`, it has a new operation id."""
        session, keys = target.id, call.keys or target.keys
        given = {name: value for name, value in call.args.items() if value is not None}
        trail, pauses = self.trails.of(session), _PAUSES_WHEN_BEHIND
        if target.owner:
            given["owner"] = target.owner
        if call.keyless:
            given["keyless"] = True
        nonce, payloads, key, lacked = writers.new_nonce() if writer else None, call.payloads, None, None
        while True:
            script = load_script(call.contract.path, self.sharded)
            if script.is_framed:
                given["id"], given["seen"] = session, trail.version or 0
                if self.keyring and not call.keyless:
                    key = trail.data_key = trail.data_key or self.keyring.offer(*target.names)
                    args, payloads = sealed(call, key, isinstance(target, BoundOwner))
                    given |= args
            if writer:
                given["op"], given["last_op"] = f"{writer.id}.{nonce}", writer.last or ""
            try:
                answer, too_few = yield from self._evaluate(script, call, keys, given, payloads)
            except ClusterCrossSlotError:
                yield from self._find_it_sharded()
                continue
            version, flags, owner, *shared_changes = answer.pop() if script.is_framed else (0, 0, b"")
            if key and flags & _HAS_KEY:
                key.is_stored = True
            if answer[0] == b"ok":
                if key and call.split:
                    key.open_all(answer)
                if not flags & _HAS_GAPS:
                    break
                # Only reads have gaps. An object may have been replaced since, so it is asked for anew.
                fill = partial(self.archive.fill, answer, session, key, lacked)
                if (lacked := (yield Apart(fill, target.archive_seconds))) is None:
                    break
            elif answer[0] == b"behind":
                pauses = yield from self._look_again(trail, version, pauses)
            elif answer[0] == b"unfinished":
                yield from self._finish_bulk(session)
            elif answer[0] == b"unlisted":
                yield from self._tell_owner(answer[1].decode(), session, {"coming": answer[2].decode()})
                given["listed"] = True
            elif writer and answer[0] == b"superseded":  # It was not stored, now or by an earlier try.
                writer.start_afresh()
            elif self.keyring and answer[0] == b"other_key":
                trail.data_key = self.keyring.unwrap(answer[1], *target.names) if answer[1] else None
            elif answer[0] == b"plain":
                if call.contract.optional:
                    return [b"ok"]
                yield from target.take_key()
            elif key and answer[0] == b"key_reused" and "plain_digest" not in given:
                given["plain_digest"] = call.args["digest"]
            else:
                break

        if call.rider and call.rider.answer:
            version = max(version, call.rider.version)
            if key:
                call.rider.open_with(key)
        if flags & _IS_ASLEEP:
            target.is_asleep = True
        trail.saw(version)
        writers.note_version(session, version)
        if writer and flags & _REMEMBERED:
            writer.last = nonce
        if owner:
            target.last_owner = owner
        if (
            too_few is not None
        ):  # A failover may bring a deleted session back, so it stays on its owner's list.
            shared_changes = [change for change in shared_changes if change[0] != b"GONE"]
        if shared_changes:
            yield from self._shared_sets.apply(shared_changes, self.prefix, session)
        if refusal := REFUSALS.get(answer[0]):
            details = [d.decode(errors="replace") if isinstance(d, bytes) else d for d in answer[1:]]
            said = refusal[1].format(*details, session=session.lstrip())
            raise refusal[0](said.replace(f"session {session.lstrip()!r}", target.names[1]))
        if flags & _ENDED_EXPIRY:
            said = "the session no longer expires, as the Policy given for it has no ttl"
            log(logging.WARNING, "expiry_ended", said, session=session)
        if flags & _UNFINISHED:
            yield from self._finish_bulk(session)
        if too_few is not None:
            raise self._not_replicated(target, too_few)
        return answer

    def _evaluate(
        self,
        script: Script,
        call: ScriptCall,
        keys: Mapping[str, bytes],
        given: dict[str, Any],
        payloads: tuple[bytes, ...],
    ) -> Op[tuple[list[Any], int | Exception | None]]:
        """Gives the answer, and what WAIT said if too few replicas have the write.

        WAIT must follow the script on its connection. To wait longer, both are sent again: if there
        has been a failover meanwhile, it is then the new primary that stores and confirms the write.
        """
        purpose = call.contract.purpose
        if confirms := self._min_replicas and call.contract.confirmed:
            given["confirm"], purpose = True, "replicas"
        names = keys.of(script.keys) if isinstance(keys, Keys) else [keys[name] for name in script.keys]
        command = ("EVALSHA", script.sha, len(names), *names, encode(given), *payloads)
        deadline = confirms and time.monotonic() + self._replica_timeout
        while True:
            # The source goes first in line, or all those who wait there would find the script missing too.
            send = Send([command], names[0], purpose, call.patient, command[0] == "EVAL")
            if rider := isinstance(keys, Keys) and call.rider:
                send.commands.append(self._riding(rider, keys, given))
            if confirms:
                block = min(deadline - time.monotonic(), self.longest_block)
                send.commands.append(("WAIT", self._min_replicas, max(1, round(1000 * block))))
            try:
                replies = yield from self._exchange(send, script.places, may_cross=not self.sharded)
            except NoScriptError:
                command = ("EVAL", script.source, *command[2:])
                continue
            answer, replicas = replies[0], replies[-1]
            if rider and isinstance(replies[1], list) and replies[1][0] == b"ok":
                rider.version, flags, *_ = replies[1].pop()
                rider.answer = None if flags & _HAS_GAPS else replies[1]
            must_wait = confirms and answer[0] == b"ok" and (not callable(confirms) or confirms(answer))
            if not must_wait or (isinstance(replicas, int) and replicas >= self._min_replicas):
                return answer, None
            if isinstance(replicas, Exception) or time.monotonic() >= deadline:
                return answer, replicas

    def _riding(self, rider: Rider, keys: Keys, given: dict[str, Any]) -> Command:
        script, rider.answer = load_script(rider.contract.path, self.sharded), None
        args = {name: value for name, value in rider.args.items() if value is not None}
        args["seen"] = given["seen"]
        for name in ("owner", "data_key", "offer"):
            if name in given:
                args[name] = given[name]
        names = keys.of(script.keys)
        return ("EVALSHA", script.sha, len(names), *names, encode(args))

    def _not_replicated(self, target: "Bound", replicas: int | Exception) -> NotReplicated:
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
            f"the write to {target.names[1]} is on the primary, but {cause}, and a failover may lose it; "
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

    def require_the_stores_key(self) -> Op[None]:
        """A process that was given a wrong key must not shut all others out of sessions that are plain."""
        if self._has_the_stores_key or not self.keyring:
            return
        newest = yield from self.send(("ZRANGE", Keys(self.prefix, "")["sessions"], -_SESSIONS_TRIED, -1))
        ids = [member.decode(errors="replace") for member in newest]
        found = yield from self.send_each(
            [("HGET", Keys(self.prefix, id)["state"], "data_key") for id in ids]
        )
        others = {id: wrapped for id, wrapped in zip(ids, found, strict=True) if wrapped}
        self._has_the_stores_key = any(self.keyring.opens(wrapped, id) for id, wrapped in others.items())
        if others and not self._has_the_stores_key:
            raise CannotOpen(
                "none of this process's keys opens the store's other sealed sessions, so nothing that is "
                "plain was sealed or changed; check MEMSTORE_ENCRYPTION_KEYS"
            )

    def _find_it_sharded(self) -> Op[None]:
        """One node of a Cluster refuses mixed slots too. That one sends some of these keys elsewhere."""
        yield from self.send_each([("TYPE", Keys(self.prefix, str(n))["whole"]) for n in range(32)])
        self.sharded = True

    def _finish_bulk(self, session: str) -> Op[None]:
        """Carry a large write through to its end, whoever began it: see `include/bulk.lua`."""
        deadline = time.monotonic() + _WAIT_FOR_BULK
        while (word := (yield from scripts.carry_on(Bound(self, session)))) != "ok":
            if word == "not_allowed":  # A worker's user may only wait for the writer.
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"a large write to session {session!r} was interrupted, and this user of Redis may "
                        "not finish it; any call from an agent does, and so does `memstore status`"
                    )
                yield Sleep(0.1)

    def _relist(self, session: str, restoring: bool) -> Op[object]:
        return scripts.relist(Bound(self, session), restoring=restoring, patient=False)

    def _tell_owner(self, owner: str, session: str, news: str | dict[str, str]) -> Op[None]:
        """News that a script has collected is sent once: its session is stored, whatever becomes of that."""
        patient = not isinstance(news, str)
        return scripts.owner_news(
            BoundOwner(self, owner), session=session, news=json_text(news), patient=patient
        )


class Bound:
    """The `Target` of a script: one session's keys, or with no id, only the shared ones."""

    owner: str | None = None
    """If it is set, scripts refuse a session that is not this owner's. It is spelt as in keys."""
    last_owner = b""
    """The owner that its session was seen to have."""
    archive_seconds: float | None = None
    """How long its reads wait for the archive, if not for as long as that takes to fail."""
    is_asleep = False
    """Whether a write has found that all its earlier rows are in the archive."""

    def __init__(self, redis: Executor, session_id: str = "") -> None:
        self.redis, self.id, self.keys = redis, session_id, Keys(redis.prefix, session_id)

    @property
    def names(self) -> tuple[str, str]:
        return session_names(self.id)

    def data_key(self, *, seal: bool = False) -> Op[DataKey | None]:
        """None for one that is plain, unless it is to be sealed from now on."""
        if not self.redis.keyring:
            return None
        yield from scripts.clock(self, keyless=False)
        if seal and not self._stored_key():
            yield from self.take_key()
        return self._stored_key()

    def _stored_key(self) -> DataKey | None:
        key = self.redis.trails.of(self.id).data_key
        return key if key and key.is_stored else None

    def take_key(self) -> Op[None]:
        yield from self.redis.require_the_stores_key()
        yield from scripts.take_key(self, of_owner=isinstance(self, BoundOwner))

    def run(self, call: ScriptCall) -> Op[list[Any]]:
        return self._once(call) if call.contract.once or call.contract.creates else self.redis.run(self, call)

    def _once(self, call: ScriptCall) -> Op[list[Any]]:
        writer = call.writer or self.take_writer()
        try:
            return (yield from self.redis.run(self, call, writer))
        finally:
            if call.writer is None:
                self.return_writer(writer)

    def take_writer(self) -> writers.Writer:
        return self.redis.trails.of(self.id).take_writer()

    def return_writer(self, writer: writers.Writer) -> None:
        self.redis.trails.of(self.id).idle_writers.append(writer)

    def keep(self, key: str, holder: str, ttl: float) -> Keep:
        """Ask the driver to keep renewing a lease."""
        return Keep(lambda: self.renew(key, holder, ttl, patient=False), ttl / 3, self.keys[key])

    def renew(self, key: str, holder: str, ttl: float, *, patient: bool = True) -> Op[bool]:
        keys, ms = {"lease": self.keys[key]}, round(ttl * 1000)
        return (yield from scripts.renew(self, holder=holder, ms=ms, keys=keys, patient=patient)) == "ok"


class BoundOwner(Bound):
    """The `Target` of a script on an owner's own keys. No session can have its id."""

    def __init__(self, redis: Executor, escaped_name: str) -> None:
        self.redis, self.name = redis, escaped_name
        self.id, self.keys = f"\nof the owner {escaped_name}", OwnerKeys(redis.prefix, escaped_name)

    @property
    def names(self) -> tuple[str, str]:
        return f"owner {self.name}", f"the owner {self.name!r}"
