"""A turn: its lease, its fenced writes, and undoing it."""

import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

from memstore._blocks import Block, Message, blocks_of_type
from memstore._checks import check_name, check_seconds
from memstore._context.result import Context
from memstore._errors import InvalidArgument, InvalidMessage, MemStoreError, TurnBusy, TurnLost
from memstore._messages import decode, encode, prepare, to_json
from memstore._ops.append import Batch, append_prepared, content_digest, prepare_all
from memstore._ops.handle import Handle, holder_label, holder_name
from memstore._ops.log import Scan
from memstore._ops.receipts import Receipts
from memstore._ops.undo import retract
from memstore._store.effects import Op
from memstore._store.link import Writer, return_writer, take_writer
from memstore._text import json_text

_PATIENCE = 3  # Seconds of silence after which a waiter loses its place. It asks every second.


class TurnState:
    def __init__(self, handle: Handle, prompt: Any, key: str | None, wait: float) -> None:
        self.handle = handle
        self._prompt = None if prompt is None else prepare(prompt, "user", "the prompt")
        if self._prompt and self._prompt.message["role"] != "user":
            raise InvalidMessage("the prompt must be a user message; append others inside the turn")
        self._key = None if key is None else check_name("key", key)
        self._wait = check_seconds("wait", wait)
        self._token = secrets.token_urlsafe(9)
        self._lease = holder_name(self._token, handle.agent)
        self._writer: Writer | None = None
        self._fence: dict[str, Any] | None = None
        self._stop_renewing: Callable[[], Any] | None = None
        self.receipts = Receipts()
        self._calls: dict[str, Block] = {}
        self.last_reply: Message | None = None
        self.stop_reason: str | None = None

    @property
    def open_calls(self) -> list[Block]:
        calls: list[Block] = decode(encode(list(self._calls.values())))
        return calls

    @property
    def reply(self) -> Message | None:
        if self.last_reply is None or self.stop_reason == "pause_turn":
            return None
        return None if self.stop_reason == "tool_use" else self.last_reply

    def _track(self, message: Message, stop_reason: str | None) -> None:
        if message["role"] == "assistant":
            calls = blocks_of_type(message, "tool_use")
            self._calls |= {json_text(call.get("id")): call for call in calls}
            self.last_reply, self.stop_reason = message, stop_reason or ("tool_use" if calls else "end_turn")
        for result in blocks_of_type(message, "tool_result"):
            if result.get("status") != "running":
                self._calls.pop(json_text(result.get("tool_use_id")), None)

    def begin(self) -> Op[None]:
        if self._writer is not None:
            raise InvalidArgument("a turn can be entered only once; call session.turn() again")
        self._writer = take_writer()
        try:
            turn_id, generation, first, last, reopened = yield from self._acquire()
            self._fence = self._fence_of(turn_id, generation, self._key)
            self._stop_renewing = yield self.handle.keep(
                "turn", self._lease, self.handle.backend.settings.turn_ttl
            )
            if reopened:
                yield from self._recall(turn_id.decode(), first, last)
        except BaseException as error:
            # A refusal wrote nothing. After anything else the prompt may be stored, unknown to us.
            yield from self.end(failed=not isinstance(error, TurnBusy))
            raise

    def _acquire(self) -> Op[list[Any]]:
        handle, link = self.handle, self.handle.backend.link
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
        while True:
            left = deadline - time.monotonic()
            patience = {"patience": _PATIENCE if left > 0 else None}
            answer = yield from handle.write("turn_begin", args | patience, *batch.rows, writer=self._writer)
            if answer[0] == b"ok":
                return answer[1:]
            if left <= 0:
                holder = holder_label(answer[1]) or "an earlier waiter"
                raise TurnBusy(
                    f"the turn on session {handle.id!r} is held by {holder}, and did not come within "
                    f"{self._wait:g} s; try again, or pass a longer wait"
                )
            lease_left = answer[2] / 1000 if answer[2] > 0 else left
            pause = max(0.01, min(left, lease_left, link.longest_block))
            yield from link.send(("BLPOP", handle.keys.named(f"wake:{self._token}"), f"{pause:.3f}"))

    def _recall(self, turn_id: str, first: int, last: int) -> Op[None]:
        scan = Scan(self.handle, first, last + 1)
        while (rows := (yield from scan.live_rows())) is not None:
            for row in rows:
                if row.turn == turn_id:
                    self._track(row.message, row.stop_reason)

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
        prepared = prepare_all(messages, role)
        seq = yield from append_prepared(
            self.handle, prepared, key, None, context, self.receipts, self._held()
        )
        for message, _, reply in prepared:
            self._track(message, (reply or message).get("stop_reason"))
        return seq

    def add_result(self, call_id: str, content: Any, is_error: bool) -> Op[int]:
        self._held()
        if not isinstance(call_id, str) or call_id not in self._calls:
            raise InvalidArgument(
                f"this turn has no open call {call_id!r}; append the reply first, and each result once"
            )
        content, _ = to_json(content, f"the result of {call_id}")
        is_blocks = (
            isinstance(content, list) and content and all(_is_result_block(block) for block in content)
        )
        result = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": content if is_blocks else json_text(content),
        }
        return (
            yield from self.append([[result | ({"is_error": True} if is_error else {})]], "user", None, None)
        )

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
        answer = yield from self.handle.once("turn_seal", {"lease": self._lease}, writer=self._writer)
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
        """Never raises for Redis: the caller's own outcome matters more, and the lease runs out anyway."""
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
            if self._writer:
                return_writer(self._writer)


def _is_result_block(block: Any) -> bool:
    kinds = ("text", "image", "document", "search_result", "tool_reference", "browser_state")
    return isinstance(block, dict) and block.get("type") in kinds
