"""What a store and a session handle hold between operations."""

import os
import secrets
import socket
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from memstore._checks import check_name
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._forks import PerProcess
from memstore._ops.cache import Cache
from memstore._ops.receipts import Receipts
from memstore._policy import Policy, policy_to_state
from memstore._store.bells import Waiter
from memstore._store.effects import Command, Keep, Op, Wait
from memstore._store.keys import SHARED, Keys, shared_key
from memstore._store.link import Link
from memstore._store.writers import Writer

if TYPE_CHECKING:
    from memstore._settings import Settings


class Backend:
    def __init__(self, client: Any, settings: "Settings") -> None:
        self.settings = settings
        self.link = Link(client, settings)
        self.shared_keys = {name: shared_key(settings.prefix, name) for name in SHARED}
        self.default_policy = settings.default_policy()
        self.default_policy_state = policy_to_state(self.default_policy)
        self._cache = PerProcess(lambda: Cache(settings.cache_bytes))
        self.summarizers: dict[str, Any] = {}

    @property
    def cache(self) -> Cache:
        return self._cache.get()


def new_session_id() -> str:
    suffix = "".join(secrets.choice("abcdefghijklmnopqrstuvwxyz0123456789") for _ in range(6))
    return datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f-") + suffix


def holder_name(token: str, agent: str | None = None) -> str:
    """The value of a lease: who holds it, for people, and a token that makes it unique."""
    return f"{agent + '@' if agent else ''}{socket.gethostname()}:{os.getpid()} {token}"


def holder_label(stored: bytes) -> str | None:
    text = stored.decode(errors="replace")
    return text.rpartition(" ")[0] or text or None


class Handle:
    def __init__(
        self,
        backend: Backend,
        session_id: str | None,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise InvalidArgument(f"policy must be a memstore.Policy, not a {type(policy).__name__}")
        self.backend = backend
        self.id = new_session_id() if session_id is None else check_name("the session id", session_id)
        self.agent = None if agent is None else check_name("the agent's name", agent)
        self.origin = None if origin is None else check_name("origin", origin)
        self.policy = policy
        self.keys = Keys(backend.settings.prefix, self.id)
        self.created = time.monotonic()
        self.receipts = Receipts()
        self.overhead: int | None = None
        """The tokens that the last context spent outside the history. The next write records them."""
        self._has_written = False
        self._view_key: str | None = None

    @property
    def view_key(self) -> str:
        """Handles with the same one can share a cached view. It is text, which keeps its hash."""
        if self._view_key is None:  # On Python 3.11 `cached_property` has a lock, which a fork can copy.
            self._view_key = repr(
                ("view", self.id, self.agent, self.policy and [*vars(self.policy).values()])
            )
        return self._view_key

    def script(
        self,
        name: str,
        args: dict[str, Any],
        *payloads: bytes,
        then: Command | None = None,
        patient: bool = True,
    ) -> Op[list[Any]]:
        args = {"id": self.id, **args}
        return self.backend.link.script(name, self.keys, self.id, args, *payloads, then=then, patient=patient)

    def once(
        self, name: str, args: dict[str, Any], *payloads: bytes, writer: Writer | None = None
    ) -> Op[list[Any]]:
        """Run a script under an operation id, so that sending it again does no harm."""
        link, args = self.backend.link, {"id": self.id, **args}
        used = writer or self.take_writer()
        try:
            return (yield from link.script(name, self.keys, self.id, args, *payloads, writer=used))
        finally:
            if writer is None:
                self.return_writer(used)

    def take_writer(self) -> Writer:
        return self.backend.link.trails.of(self.id).take_writer()

    def return_writer(self, writer: Writer) -> None:
        self.backend.link.trails.of(self.id).idle_writers.append(writer)

    def write(
        self, name: str, args: dict[str, Any], *payloads: bytes, writer: Writer | None = None
    ) -> Op[list[Any]]:
        """Run a script that creates the session if need be. The policy goes only when it may be needed."""
        args["overhead"] = self.overhead
        if self._has_written:
            answer = yield from self.once(name, args, *payloads, writer=writer)
            if answer[0] != b"absent":
                return answer
        policy = policy_to_state(self.policy) if self.policy else self.backend.default_policy_state
        args |= {"policy": policy, "own_policy": self.policy is not None, "origin": self.origin}
        answer = yield from self.once(name, args, *payloads, writer=writer)
        self._has_written = answer[0] == b"ok"
        return answer

    def keep(self, key: str, holder: str, ttl: float) -> Keep:
        """Ask the driver to keep renewing a lease."""
        return Keep(lambda: self.renew(key, holder, ttl, patient=False), ttl / 3, self.keys[key])

    def renew(self, key: str, holder: str, ttl: float, *, patient: bool = True) -> Op[bool]:
        keys, args = {"lease": self.keys[key]}, {"holder": holder, "ms": round(ttl * 1000)}
        answer = yield from self.backend.link.script("renew", keys, self.id, args, patient=patient)
        return bool(answer[0] == b"ok")

    def waiter(self, *topics: str) -> Waiter:
        """For the topics that scripts announce: see `include/wake.lua`."""
        return Waiter(self.keys["news"], *topics)

    def wait(self, waiter: Waiter, seconds: float) -> Wait:
        return Wait(waiter, seconds, self._may_listen)

    def _may_listen(self) -> Op[bool]:
        return bool((yield from self.script("may_listen", {}, patient=False))[1])

    def not_found(self) -> SessionNotFound:
        return SessionNotFound(f"there is no session {self.id!r}; store.sessions() lists those that exist")
