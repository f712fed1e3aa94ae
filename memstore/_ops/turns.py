"""A turn: its lease, its fenced writes, and undoing it."""

import contextlib
import math
import secrets
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from memstore._blocks import Block, Message, blocks_of_type, is_prompt
from memstore._checks import check_name, check_seconds
from memstore._context.result import Context
from memstore._errors import InvalidArgument, InvalidMessage, MemStoreError, TurnBusy, TurnLost
from memstore._forks import process_id
from memstore._messages import decode, encode, prepare, to_json
from memstore._ops.append import Batch, append_prepared, content_digest, prepare_all
from memstore._ops.handle import Handle, holder_label, holder_name
from memstore._ops.log import Scan
from memstore._ops.receipts import Receipts
from memstore._ops.undo import retract
from memstore._store.effects import Keep, Op
from memstore._store.writers import Writer
from memstore._text import json_text

T = TypeVar("T")

_PATIENCE = 3  # A waiter that is silent for this many times its usual pause loses its place.
_GOES_ON = ("tool_use", "pause_turn", "compaction")  # The stop reasons of a reply that is not the last.


class TurnState:
    def __init__(self, handle: Handle, prompt: Any, key: str | None, wait: float) -> None:
        self.handle = handle
        self._prompt = None if prompt is None else prepare(prompt, "user", "the prompt")
        if self._prompt and self._prompt.message["role"] != "user":
            raise InvalidMessage("the prompt must be a user message; append others inside the turn")
        self._key = None if key is None else check_name("key", key)
        self._wait = check_seconds("wait", wait)
        self._token = self._lease = ""
        self._entered_by: int | None = None
        self._writer: Writer | None = None
        """Held until the turn has begun, so that undoing it outdates a beginning that is still on its way."""
        self._fence: dict[str, Any] | None = None
        self._stop_renewing: Callable[[], Any] | None = None
        self.receipts = Receipts()
        self._calls: dict[str, Block] = {}
        self._last_seq = -1
        self.last_reply: Message | None = None
        self.stop_reason: str | None = None
        """The last reply's, until a further prompt follows it."""
        self.container: str | None = None
        """The id of the server's container, if a reply has named one."""

    @property
    def open_calls(self) -> list[Block]:
        return copied(list(self._calls.values()))

    @property
    def reply(self) -> Message | None:
        return None if self.stop_reason in (None, *_GOES_ON) else copied(self.last_reply)

    def _track(self, message: Message, about: dict[str, Any] | None) -> None:
        """`about` holds an SDK response's other fields. A response given as a dict has them itself."""
        if message["role"] == "assistant":
            about, calls = about or message, blocks_of_type(message, "tool_use")
            self._calls |= {json_text(call.get("id")): call for call in calls}
            reason = about.get("stop_reason") or "tool_use"
            self.last_reply = message
            self.stop_reason = "end_turn" if reason == "tool_use" and not calls else reason
            if isinstance(container := about.get("container"), dict):
                self.container = container.get("id")
        elif is_prompt(message):
            self.stop_reason = None
        for result in blocks_of_type(message, "tool_result"):
            if result.get("status") != "running":
                self._calls.pop(json_text(result.get("tool_use_id")), None)

    def begin(self) -> Op[None]:
        """Once this has returned an operation, the caller must run `end`, whatever becomes of it."""
        if self._entered_by is not None:
            raise InvalidArgument("a turn can be entered only once; call session.turn() again")
        self._entered_by, self._token = process_id(), secrets.token_urlsafe(9)
        self._lease, self._writer = holder_name(self._token, self.handle.agent), self.handle.take_writer()
        return self._begin()

    def _begin(self) -> Op[None]:
        turn_id, generation, first, last, reopened = yield from self._acquire()
        self._fence = self._fence_of(turn_id, generation, self._key)
        self._return_writer()
        self._stop_renewing = yield self._renewal()
        if reopened:
            yield from self._recall(turn_id.decode(), first, last)

    def _return_writer(self) -> None:
        if writer := self._writer:
            self._writer = None
            self.handle.return_writer(writer)

    def _renewal(self) -> Keep:
        """Ends when the turn is dropped, since Ctrl-C can land where `with` never calls `__exit__`."""
        keep = self.handle.keep("turn", self._lease, self.handle.backend.settings.turn_ttl)
        turn = weakref.ref(self)

        def renew() -> Op[bool]:
            return turn() is not None and (yield from keep.renew())

        return replace(keep, renew=renew)

    def _acquire(self) -> Op[list[Any]]:
        handle = self.handle
        batch = Batch([], [])
        if self._prompt:
            batch.add(self._prompt, handle.agent, turn=self._token)
        args = {
            "token": self._token,
            "lease": self._lease,
            "ms": round(handle.backend.settings.turn_ttl * 1000),
            "entries": batch.entries or None,
            "key": self._key,
            "digest": self._key and content_digest(self._prompt and self._prompt.message),
        }
        deadline = time.monotonic() + self._wait
        with handle.waiter(f"turn:{self._token}") as waiter:
            while True:
                left, pause = deadline - time.monotonic(), max(1, waiter.poll)
                asking = args | {"patience": math.ceil(_PATIENCE * pause) if left > 0 else None}
                answer = yield from handle.write("turn_begin", asking, *batch.rows, writer=self._writer)
                if answer[0] == b"ok":
                    return answer[1:]
                if left <= 0:
                    holder = holder_label(answer[1]) or "an earlier waiter"
                    raise TurnBusy(
                        f"the turn on session {handle.id!r} is held by {holder}, and did not come within "
                        f"{self._wait:g} s; try again, or pass a longer wait"
                    )
                lease_left = answer[2] / 1000 if answer[2] > 0 else left
                yield handle.wait(waiter, max(0.01, min(deadline - time.monotonic(), lease_left, pause)))

    def _recall(self, turn_id: str, first: int, last: int) -> Op[None]:
        scan = Scan(self.handle, first, last + 1)
        while (rows := (yield from scan.live_rows())) is not None:
            for row in rows:
                if row.turn == turn_id:
                    self._track(row.message, row.reply)
                    self._last_seq = row.seq

    def _fence_of(self, turn_id: bytes, generation: int, key: str | None) -> dict[str, Any]:
        return {"id": turn_id.decode(), "lease": self._lease, "generation": generation, "key": key or False}

    def _held(self) -> dict[str, Any]:
        if self._fence is None:
            raise TurnLost("this turn is not open; use it inside its `with` block")
        return self._fence

    def append(
        self, messages: Sequence[Any], role: str | None, key: str | None, context: Context | None
    ) -> Op[int]:
        if role is None and any(isinstance(message, str) for message in messages):
            raise InvalidMessage("inside a turn a bare string needs its role: append(text, role='assistant')")
        prepared, known = prepare_all(messages, role), self._last_seq
        seq = yield from append_prepared(
            self.handle, prepared, key, None, context, self.receipts, self._held()
        )
        if seq > known:  # Otherwise the key was a repeat, and its calls may have been answered since.
            for message, _, reply in prepared:
                self._track(message, reply)
            self._last_seq = seq
        return seq

    def add_result(self, call_id: str, content: Any, is_error: bool) -> Op[int]:
        self._held()
        call = self._calls.get(call_id) if isinstance(call_id, str) else None
        if call is None:
            raise InvalidArgument(
                f"this turn has no open call {call_id!r}; append the reply first, and each result once"
            )
        content, _ = to_json(content, f"the result of {call_id}")
        is_blocks = (
            isinstance(content, list) and content and all(_is_result_block(block) for block in content)
        )
        result: Block = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": content if is_blocks else json_text(content),
        }
        if is_error:
            result["is_error"] = True
        if call.get("toolset_name"):  # The API wants it repeated.
            result["toolset_name"] = call["toolset_name"]
        return (yield from self.append([[result]], "user", None, None))

    def rollback(self) -> Op[None]:
        self._held()
        if not (yield from self._undo(only_if_unanswered=False)):
            raise TurnLost(
                f"the turn's lease on session {self.handle.id!r} ran out, so it was not rolled back"
            )
        self._calls, self.last_reply, self.stop_reason = {}, None, None
        self.receipts = Receipts()

    def _undo(self, *, only_if_unanswered: bool) -> Op[bool]:
        """The log decides what the turn wrote, since a write that raised may still have been stored."""
        args = {"lease": self._lease, "entering": self._fence is None}
        answer = yield from self.handle.once("turn_seal", args, writer=self._writer)
        if answer[0] != b"ok":
            return False
        _, turn_id, generation, first, last = answer
        fence = self._fence = self._fence_of(turn_id, generation, None)
        if only_if_unanswered:
            yield from self._recall(fence["id"], first, last)
        if not (only_if_unanswered and self.last_reply):
            yield from retract(self.handle, first, last + 1, lambda row: row.turn == fence["id"], fence)
        return True

    def end(self, *, failed: bool) -> Op[None]:
        """Never raises for Redis: the caller's own outcome matters more, and the lease runs out anyway.

        The turn belongs to the process that entered it. A forked child that leaves the block leaves it be.
        """
        if process_id() != self._entered_by:
            self._fence = None
            return
        try:
            if failed and self.last_reply is None:
                with contextlib.suppress(MemStoreError):
                    yield from self._undo(only_if_unanswered=True)
        finally:
            self._fence = None
            if self._stop_renewing:
                self._stop_renewing()
            with contextlib.suppress(MemStoreError):
                yield from self.handle.script("turn_end", {"lease": self._lease, "token": self._token})
            self._return_writer()


def copied(value: T) -> T:
    """For the caller, who may change it."""
    return cast(T, decode(encode(value)))


def _is_result_block(block: Any) -> bool:
    kinds = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
    return isinstance(block, dict) and block.get("type") in kinds
