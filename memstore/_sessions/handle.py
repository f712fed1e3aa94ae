"""What a store and a session handle hold between operations."""

import os
import secrets
import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from zlib import crc32

from memstore._checks import check_name
from memstore._errors import SessionNotFound
from memstore._forks import PerProcess
from memstore._messages.stand_ins import NOTHING_ASIDE, Aside
from memstore._policy import Policy, check_fields
from memstore._redis import scripts
from memstore._redis.connection.bells import Waiter
from memstore._redis.effects import Op, Wait
from memstore._redis.errors import REFUSALS
from memstore._redis.executor import Bound, Executor
from memstore._redis.rows import Codec
from memstore._redis.state import State
from memstore._redis.stubs import ScriptCall
from memstore._redis.writers import is_newest
from memstore._sessions.cache import Cache
from memstore._sessions.receipts import Receipts
from memstore._sessions.terms import KnownTerms, Terms

if TYPE_CHECKING:
    from memstore._settings import Settings


class Backend:
    """All of a store that its blocking and its asyncio form share. It opens no connection."""

    def __init__(self, client: Any, settings: "Settings") -> None:
        self.settings = settings
        self.redis = Executor(client, settings)
        self.shared = Bound(self.redis)
        self.codec = Codec()
        self.default_policy = settings.default_policy()
        self.terms = KnownTerms(self.default_policy)
        self._cache = PerProcess(lambda: Cache(settings.cache_bytes))
        self.preambles: dict[Any, Any] = {}
        self.summarizers: dict[str, Any] = {}
        self.embedders: dict[str, Any] = {}

    @property
    def cache(self) -> Cache:
        return self._cache.get()


def new_session_id() -> str:
    suffix = "".join(secrets.choice("abcdefghijklmnopqrstuvwxyz0123456789") for _ in range(6))
    return datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f-") + suffix


def reader_name(agent: str | None) -> str:
    """A short name for an agent, by which rows say whose mail they are."""
    return "none" if agent is None else f"{crc32(agent.encode()):x}"


def holder_name(token: str, agent: str | None = None) -> str:
    """The value of a lease: who holds it, for people, and a token that makes it unique."""
    return f"{agent + '@' if agent else ''}{socket.gethostname()}:{os.getpid()} {token}"


def holder_label(lease: str | None) -> str | None:
    return lease and (lease.rpartition(" ")[0] or lease)


class Handle(Bound):
    """One agent's way into one session, which need not exist. Threads and tasks may share it.

    It has a whole `policy` of its own, or some `fields` of one, or neither. They govern its contexts, and go
    with its first write.
    """

    def __init__(
        self,
        backend: Backend,
        session_id: str | None,
        agent: str | None = None,
        policy: Policy | None = None,
        origin: str | None = None,
        fields: Mapping[str, Any] | None = None,
        owner: str | None = None,
    ) -> None:
        self.owner = owner
        self.terms = backend.terms.of(policy, fields)
        session_id = new_session_id() if session_id is None else check_name("the session id", session_id)
        super().__init__(backend.redis, session_id)
        self.backend = backend
        self.agent = None if agent is None else check_name("the agent's name", agent)
        self.origin = None if origin is None else check_name("origin", origin)
        self.created = time.monotonic()
        self.receipts = Receipts()
        self.overhead: int | None = None
        """The tokens that the last context spent outside the history. The next write records them."""
        self.aside = NOTHING_ASIDE
        self.code_calls: set[str] = set()
        """The calls that the server's code made, in the last reply that this handle stored or read."""
        self._has_written = False
        self._cache_key: str | None = None

    @property
    def policy(self) -> Policy | None:
        return self.terms.policy

    @property
    def reader(self) -> str:
        return reader_name(self.agent)

    def policy_for(self, state: State | None) -> Policy:
        """What governs this handle's contexts, given the stored state if there is one."""
        return self.terms.if_new() if state is None or self.terms.policy else self.terms.over(state.policy())

    def configure(self, fields: Mapping[str, Any]) -> Op[None]:
        """Store the fields, with any policy that this handle has yet to write, and go by them from now on."""
        check_fields(fields)
        terms = self.terms
        own = replace(terms.policy, **fields) if terms.policy else None
        policy, unwritten = (None, {}) if self._has_written else (own, terms.fields)
        yield from scripts.configure(
            Handle(self.backend, self.id, None, policy, self.origin, {**unwritten, **fields}, self.owner)
        )
        kept = {name: value for name, value in terms.fields.items() if name not in fields}
        self.terms = Terms(self.backend.default_policy, own, kept, {**terms.configured, **fields})
        self._has_written, self._cache_key = True, None

    def leave_out(self, aside: Aside) -> None:
        self.aside, self._cache_key = aside, None

    @property
    def cache_key(self) -> str:
        """Handles with the same one get the same contexts. It is text, which keeps its hash."""
        if self._cache_key is None:  # On Python 3.11 `cached_property` has a lock, which a fork can copy.
            self._cache_key = (
                f"{self.id}\n{self.agent!r}\n{self.terms.key}\n{self.aside if any(self.aside) else ''}\n"
            )
        return self._cache_key

    def run(self, call: ScriptCall) -> Op[list[Any]]:
        if call.creates:
            return self._write(call)
        return super().run(call)

    def has_seen_nothing_after(self, version: int) -> bool:
        """Whether no call of this process has written or read a later version of the session."""
        return is_newest(self.id, version) and self.redis.trails.of(self.id).version == version

    def _write(self, call: ScriptCall) -> Op[list[Any]]:
        """The policy goes only when it may be needed."""
        if call.args.get("overhead") is None:
            call.args["overhead"] = self.overhead
        if self._has_written and (answer := (yield from self._once(call)))[0] != b"absent":
            return answer
        call.args |= self.terms.first_write
        if self.last_owner:  # Made anew without it, the session would be out of erasure's reach.
            call.args["last_owner"] = self.last_owner.decode()
        if self.origin:
            call.args["origin"] = self.origin
        if (answer := (yield from self._once(call)))[0] == b"absent":
            self.terms.if_new()  # It raises why there is no policy for a new session.
        self._has_written = answer[0] == b"ok"
        return answer

    def waiter(self, *topics: str, patience: float = 1) -> Waiter:
        """For the topics that scripts announce: see `include/wake.lua`."""
        return Waiter(self.keys["news"], *topics, patience=patience)

    def wait(self, waiter: Waiter, seconds: float) -> Wait:
        return Wait(waiter, seconds, lambda: scripts.may_listen(self, patient=False))

    def check_owner(self) -> Op[object]:
        """For a call that might run no script. Any script refuses another's session."""
        return scripts.clock(self)

    def not_found(self) -> SessionNotFound:
        if self.owner:  # In the same words as for another's, so that it shows no more.
            return SessionNotFound(REFUSALS[b"not_yours"][1].format(session=self.id))
        return SessionNotFound(f"there is no session {self.id!r}; store.sessions() lists those that exist")
