"""A turn: its lease, its fenced writes, and undoing it."""

import contextlib
import math
import secrets
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from memstore._checks import check_name, check_seconds
from memstore._context.build import Wanted, build_context, read_ahead
from memstore._errors import InvalidArgument, InvalidMessage, MemStoreError, TurnBusy, TurnLost
from memstore._forks import process_id
from memstore._formats.chat import prepare_either
from memstore._messages.blocks import Block, Message, blocks_of_type, calls_in, is_prompt
from memstore._messages.for_code import calls_by_code
from memstore._messages.text import json_text
from memstore._messages.validate import Prepared, decode, encode, to_json
from memstore._redis import scripts
from memstore._redis.effects import Call, Keep, Op
from memstore._redis.rows import Row
from memstore._redis.stubs import Rider
from memstore._redis.writers import Writer
from memstore._sessions.append import Batch, append, content_digest, prepare_all
from memstore._sessions.handle import Handle, holder_label, holder_name
from memstore._sessions.log import Scan
from memstore._sessions.receipts import Receipts
from memstore._sessions.undo import retract, rewind
from memstore._sessions.waking import wake
from memstore._values import Context

T = TypeVar("T")

_PATIENCE = 3  # A waiter that is silent for this many times its usual pause loses its place.
_AT_ONCE, _SINCE_SENT = 0.005, 0.1  # Seconds. A busy event loop may have had the answer for long.
GOES_ON = ("tool_use", "pause_turn", "compaction", "failed")
"""The stop reasons of a reply that is not the last."""


class TurnState:
    """One turn, from asking for the lease to giving it up. It follows the calls that are open."""

    def __init__(self, handle: Handle, prompt: Any, key: str | None, wait: float) -> None:
        self.handle = handle
        self._prompt = None if prompt is None else prepare_either(prompt, "user", "the prompt")
        if self._prompt and self._prompt.message["role"] != "user":
            raise InvalidMessage("the prompt must be a user message; append others inside the turn")
        self._key = None if key is None else check_name("key", key)
        self._wait = check_seconds("wait", wait)
        self._token = self._lease = ""
        self._entered_by: int | None = None
        self._writer: Writer | None = None
        """Held until the turn has begun, so that undoing it outdates a beginning that is still on its way."""
        self._fence: scripts.Fence | None = None
        self._stop_renewing: Callable[[], Any] | None = None
        self.receipts = Receipts()
        self._ahead: Rider | None = None
        self._sent_at = self._began_at = 0.0
        self._calls: dict[str, list[Block]] = {}
        """The open ones by id. Some models give several calls one id, and those are answered in order."""
        self._first_seq, self._last_seq = 0, -1
        self.last_reply: Message | None = None
        self.stop_reason: str | None = None
        """The last reply's, until a further prompt follows it."""
        self.container: str | None = None
        """The id of the server's container, if a reply has named one."""
        self.reply_seq = -1
        self.is_kept = False
        """Whether it stays in the history even if it fails with no reply."""
        self.has_new_prompt = self.has_held_calls = False
        self.waited = 0.0
        """Seconds for which another had the turn."""
        self.finish: Callable[[], object] | None = None
        """Waits for work that outlives a cancellation, and needs the turn to store its outcome."""

    @property
    def open_calls(self) -> list[Block]:
        return copied([call for calls in self._calls.values() for call in calls])

    @property
    def reply(self) -> Message | None:
        return None if self.stop_reason in (None, *GOES_ON) else copied(self.last_reply)

    def _track(self, message: Message, about: dict[str, Any] | None) -> None:
        """`about` holds an SDK response's other fields. A response given as a dict has them itself."""
        if message["role"] == "assistant":
            about, calls = about or message, calls_in(message)
            made: dict[str, list[Block]] = {}
            for call in calls:
                made.setdefault(json_text(call.get("id")), []).append(call)
            self._calls |= made
            reason = about.get("stop_reason") or "tool_use"
            self.last_reply = message
            self.stop_reason = "end_turn" if reason == "tool_use" and not calls else reason
            if isinstance(container := about.get("container"), dict):
                self.container = container.get("id")
        elif is_prompt(message):
            self.stop_reason = None
        for result in blocks_of_type(message, "tool_result"):
            if result.get("status") != "running":
                call_id = json_text(result.get("tool_use_id"))
                if later := self._calls.pop(call_id, [])[1:]:
                    self._calls[call_id] = later

    def begin(self) -> Op[None]:
        """Once this has returned an operation, the caller must run `end`, whatever becomes of it."""
        if self._entered_by is not None:
            raise InvalidArgument("a turn can be entered only once; call session.turn() again")
        self._entered_by, self._token = process_id(), secrets.token_urlsafe(9)
        self._lease, self._writer = holder_name(self._token, self.handle.agent), self.handle.take_writer()
        return self._begin()

    def _begin(self) -> Op[None]:
        held = yield from self._acquire()
        self._fence, self._first_seq = self._fence_of(held, self._key), held.first
        self._return_writer()
        self._stop_renewing = yield self._renewal()
        self.has_new_prompt, self.has_held_calls = bool(self._prompt) and not held.is_reopened, held.has_calls
        if self.handle.is_asleep:
            yield from wake(self.handle)
        if held.is_reopened:
            yield from self._read_back(held)
        self._began_at = time.monotonic()

    def context(self, wanted: Wanted) -> Op[Context]:
        """One built at once uses what was read as the turn began, unless this process knows of newer."""
        ahead, self._ahead = self._ahead, None
        is_fresh = time.monotonic() < min(self._began_at + _AT_ONCE, self._sent_at + _SINCE_SENT)
        if not (ahead and ahead.answer and is_fresh and self.handle.has_seen_nothing_after(ahead.version)):
            ahead = None
        return build_context(self.handle, wanted, self.receipts, ahead)

    def _return_writer(self) -> None:
        if writer := self._writer:
            self._writer = None
            self.handle.return_writer(writer)

    def _renewal(self) -> Keep:
        """Ends when the turn is dropped, since Ctrl-C can land where `with` never calls `__exit__`."""
        keep = self.handle.keep("turn", self._lease, self.handle.backend.settings.turn_ttl)
        turn = weakref.ref(self)

        def renew() -> "Op[bool]":
            return turn() is not None and (yield from keep.renew())

        return replace(keep, renew=renew)

    def _acquire(self) -> Op[scripts.HeldTurn]:
        handle, batch = self.handle, Batch(self.handle)
        if self._prompt:
            batch.add(self._prompt, handle.agent, {"turn": self._token})
        digest = self._key and content_digest(self._prompt and self._prompt.message)
        self._sent_at = time.monotonic()
        deadline = self._sent_at + self._wait
        self._ahead = read_ahead(handle) if self._prompt else None
        with handle.waiter(f"turn:{self._token}") as waiter:
            while True:
                left, pause = deadline - time.monotonic(), max(1, waiter.poll)
                answer = yield from scripts.turn_begin(
                    handle,
                    *batch.rows,
                    token=self._token,
                    lease=self._lease,
                    ms=round(handle.backend.settings.turn_ttl * 1000),
                    entries=batch.entries or None,
                    key=self._key,
                    digest=digest,
                    patience=math.ceil(_PATIENCE * pause) if left > 0 else None,
                    writer=self._writer,
                    rider=self._ahead,
                )
                if isinstance(answer, scripts.HeldTurn):
                    self.waited = self.waited and time.monotonic() - self._sent_at
                    return answer
                self._ahead, self.waited = None, 1
                if left <= 0:
                    holder = holder_label(answer.holder) or "an earlier waiter"
                    raise TurnBusy(
                        f"the turn on session {handle.id!r} is held by {holder}, and did not come within "
                        f"{self._wait:g} s; try again, or pass a longer wait"
                    )
                lease_left = answer.ms_left / 1000 if answer.ms_left > 0 else left
                yield handle.wait(waiter, max(0.01, min(deadline - time.monotonic(), lease_left, pause)))

    def _read_back(self, held: scripts.HeldTurn) -> Op[None]:
        scan = Scan(self.handle, held.first, held.last + 1)
        while (rows := (yield from scan.live_rows())) is not None:
            for row in rows:
                if row.turn == held.id:
                    self._track(row.message, row.reply)
                    if row.message["role"] == "assistant":
                        self.handle.code_calls, self.reply_seq = calls_by_code(row.message), row.seq
                    self._last_seq = row.seq

    def _fence_of(self, held: scripts.HeldTurn, key: str | None) -> scripts.Fence:
        return {"id": held.id, "lease": self._lease, "generation": held.generation, "key": key or False}

    def fence(self) -> scripts.Fence:
        if self._fence is None:
            raise TurnLost("this turn is not open; use it inside its `with` block")
        return self._fence

    def append(
        self,
        messages: Sequence[Any],
        role: str | None,
        labels: dict[str, Any],
        key: str | None = None,
        context: Context | Mapping[str, Any] | None = None,
    ) -> Op[int]:
        if role is None and any(isinstance(message, str) for message in messages):
            raise InvalidMessage("inside a turn a bare string needs its role: append(text, role='assistant')")
        return self.store(prepare_all(messages, role), labels, key, context)

    def store(
        self,
        prepared: list[Prepared],
        labels: dict[str, Any],
        key: str | None = None,
        context: Context | Mapping[str, Any] | None = None,
        *,
        calls: list[tuple[str, int]] | None = None,
        settles: str | None = None,
    ) -> Op[int]:
        known, fence = self._last_seq, self.fence()
        seq = yield from append(
            self.handle,
            prepared,
            labels,
            key,
            None,
            context,
            self.receipts,
            fence,
            calls=calls,
            settles=settles,
        )
        if seq > known:  # Otherwise the key was a repeat, and its calls may have been answered since.
            for each in prepared:
                self._track(each.message, each.reply)
                if each.message["role"] == "assistant":
                    self.reply_seq = seq
            self._last_seq = seq
        return seq

    def add_result(self, call_id: str, content: Any, is_error: bool) -> Op[int]:
        self.fence()
        calls = self._calls.get(call_id) if isinstance(call_id, str) else None
        if not calls:
            raise InvalidArgument(
                f"this turn has no open call {call_id!r}; append the reply first, and each result once"
            )
        return self.append([[result_block(calls[0], content, is_error)]], "user", {})

    def take_up(self, reply: Row) -> None:
        """Go on from an earlier turn's reply, as if it were this one's."""
        self._track(reply.message, reply.reply)
        self._calls, self.handle.code_calls = {}, calls_by_code(reply.message)

    def catch_up(self) -> Op[None]:
        """After a write was cut short: stop it if it is still on its way, and learn whether it was stored."""
        held = yield from scripts.turn_seal(self.handle, lease=self._lease, entering=False, writer=None)
        if held != "lost":
            self._fence = self._fence_of(held, self._key)
            yield from self._read_back(held)

    def rewind(self, seq: int, before: int | None) -> Op[int]:
        count = yield from rewind(self.handle, seq, before, fence := self.fence())
        last, self._calls, self.last_reply, self.stop_reason = self._last_seq, {}, None, None
        yield from self._read_back(
            scripts.HeldTurn(fence["id"], fence["generation"], self._first_seq, last, True, False)
        )
        return count

    def rollback(self) -> Op[None]:
        self.fence()
        if not (yield from self._undo(only_if_unanswered=False)):
            raise TurnLost(
                f"the turn's lease on session {self.handle.id!r} ran out, so it was not rolled back"
            )
        self._calls, self.last_reply, self.stop_reason = {}, None, None
        self.receipts = Receipts()

    def _undo(self, *, only_if_unanswered: bool) -> Op[bool]:
        """The log decides what the turn wrote, since a write that raised may still have been stored."""
        entering = self._fence is None
        held = yield from scripts.turn_seal(
            self.handle, lease=self._lease, entering=entering, writer=self._writer
        )
        if held == "lost":
            return False
        self._fence = self._fence_of(held, None)
        if only_if_unanswered:
            yield from self._read_back(held)
        if not (only_if_unanswered and self.last_reply):
            yield from retract(
                self.handle, held.first, held.last + 1, lambda row: row.turn == held.id, self._fence
            )
        return True

    def end(self, *, failed: bool) -> Op[None]:
        """Never raises for Redis: the caller's own outcome matters more, and the lease runs out anyway.

        The turn belongs to the process that entered it. A forked child that leaves the block leaves it be.
        """
        if process_id() != self._entered_by:
            self._fence = None
            return
        try:
            if self.finish:
                yield Call(self.finish, inline=True)
            if failed and self.last_reply is None and not self.is_kept:
                with contextlib.suppress(MemStoreError):
                    yield from self._undo(only_if_unanswered=True)
        finally:
            self._fence = None
            if self._stop_renewing:
                self._stop_renewing()
            with contextlib.suppress(MemStoreError):
                yield from scripts.turn_end(self.handle, lease=self._lease, token=self._token)
            self._return_writer()


def copied(value: T) -> T:
    """For the caller, who may change it."""
    return cast(T, decode(encode(value)))


def result_block(call: Block, content: Any, is_error: bool) -> Block:
    call_id = json_text(call.get("id"))
    content, _ = to_json(content, f"the result of {call_id}")
    is_blocks = isinstance(content, list) and content and all(_is_result_block(block) for block in content)
    result: Block = {
        "type": "tool_result",
        "tool_use_id": call_id,
        "content": content if is_blocks else json_text(content),
    }
    if is_error:
        result["is_error"] = True
    if call.get("toolset_name"):  # The API wants it repeated.
        result["toolset_name"] = call["toolset_name"]
    return result


def _is_result_block(block: Any) -> bool:
    kinds = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
    return isinstance(block, dict) and block.get("type") in kinds
