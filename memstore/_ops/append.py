"""Appending to the log."""

import math
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from memstore._blocks import THINKING, blocks_of_type, is_prompt
from memstore._checks import check_count, check_name
from memstore._context.result import Context, Receipt
from memstore._errors import Conflict, InvalidArgument, InvalidMessage
from memstore._messages import ROLES, Prepared, Translated, hidden_tokens, prepare
from memstore._ops.bulk import STEP_BYTES, STEP_ITEMS, StagedList, with_staging
from memstore._ops.handle import Handle
from memstore._ops.receipts import Receipts
from memstore._rows import row_tail
from memstore._store.effects import Op
from memstore._tokens import estimate_message

MAX_BATCH = 100_000
MAX_BATCH_BYTES = 256 * 2**20
_MAX_SCALE = 3.0


class Batch(NamedTuple):
    """Messages as `include/log.lua` takes them."""

    entries: list[tuple[int, bool]]
    rows: list[bytes]

    def add(self, prepared: Prepared, agent: str | None, **fields: Any) -> None:
        tokens = estimate_message(prepared.message)
        if isinstance(prepared, Translated):
            tokens, fields["native"] = tokens + hidden_tokens(prepared.native), prepared.native
        row = {"agent": agent, "tokens": tokens}
        for name, value in fields.items():
            if value is not None:
                row[name] = value
        self.entries.append((tokens, is_prompt(prepared.message)))
        self.rows.append(row_tail(row, prepared.json))

    @property
    def is_large(self) -> bool:
        count = len(self.rows)
        return count > 1 and (count > 2 * STEP_ITEMS or sum(map(len, self.rows)) > 2 * STEP_BYTES)


def prepare_all(messages: Sequence[Any], role: str | None) -> list[Prepared]:
    if role is not None and role not in ROLES:
        raise InvalidMessage(f"role is {role!r}; use 'user', 'assistant' or 'system'")
    if not 0 < len(messages) <= MAX_BATCH:
        raise InvalidMessage(
            f"append takes from 1 to {MAX_BATCH:,} messages, and was given {len(messages):,}"
        )
    prepared, size = [], 0
    for number, message in enumerate(messages, 1):
        what = f"message {number} of {len(messages)}" if len(messages) > 1 else "the message"
        prepared.append(prepare(message, role, what))
        size += len(prepared[-1].json)
        if size > MAX_BATCH_BYTES:
            raise InvalidMessage("the messages come to over 256 MiB; append them in several calls")
    return prepared


def content_digest(value: Any) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


def append(
    handle: Handle,
    messages: Sequence[Any],
    role: str | None,
    key: str | None,
    after: int | None,
    context: Context | None,
) -> Op[int]:
    return append_prepared(handle, prepare_all(messages, role), key, after, context, handle.receipts)


def append_prepared(
    handle: Handle,
    messages: list[Prepared],
    key: str | None,
    after: int | None,
    context: Context | None,
    receipts: Receipts,
    turn: dict[str, Any] | None = None,
) -> Op[int]:
    """`turn` is the fence of `include/fence.lua`, with the turn's `id`."""
    batch = Batch([], [])
    args: dict[str, Any] = {"turn": turn}
    if key is not None:
        args |= {"key": check_name("key", key), "digest": content_digest([m.message for m in messages])}
    if after is not None:
        args["after"] = check_count("after", after, -1)
    if context is not None and not (isinstance(context, Context) and context._receipt.session == handle.id):
        raise InvalidArgument("context must be what context() returned for this session")

    reply = None
    for prepared in messages:
        answers = {}
        if reply is None and prepared.message["role"] == "assistant":
            reply = prepared
            if receipt := receipts.answered() if context is None else context._receipt:
                answers, args["scale"] = _reply_fields(reply, receipt), _scale_shown_by(reply, receipt)
        batch.add(prepared, handle.agent, turn=turn and turn["id"], reply=prepared.reply, **answers)

    try:
        if batch.is_large:
            answer = yield from with_staging(handle, "rows", partial(_append_staged, handle, args, batch))
        else:
            answer = yield from handle.write("append", args | {"entries": batch.entries}, *batch.rows)
    except Conflict:
        receipts.clear()
        raise
    if reply:
        receipts.clear()
    return int(answer[1])


def _append_staged(handle: Handle, args: dict[str, Any], batch: Batch, staged: StagedList) -> Op[list[Any]]:
    """See `include/bulk.lua`."""
    yield from staged.extend(b"%d %d %b" % (*entry, row) for entry, row in zip(*batch, strict=True))
    prompt = max((index for index, (_, is_prompt) in enumerate(batch.entries) if is_prompt), default=-1)
    about = staged.describe(tokens=sum(tokens for tokens, _ in batch.entries), prompt=prompt)
    return (yield from handle.write("append", args | {"staged": about}))


def _reply_fields(reply: Prepared, receipt: Receipt) -> dict[str, Any]:
    fields: dict[str, Any] = {"nudged": receipt.nudged or None}
    if blocks_of_type(reply.message, *THINKING):
        fields["fingerprint"] = receipt.fingerprint or None
    if blocks_of_type(reply.message, "tool_use") or (reply.reply or {}).get("stop_reason") == "pause_turn":
        fields["summaries"] = receipt.summaries
    return fields


def _scale_shown_by(reply: Prepared, receipt: Receipt) -> float | None:
    """The scale at which the estimate would have covered the real usage, if it did not."""
    usage = (reply.reply or reply.message).get("usage")
    if not isinstance(usage, dict) or not receipt.estimate or usage.get("iterations"):
        return None
    if blocks_of_type(reply.message, "server_tool_use", "mcp_tool_use", "compaction"):
        return None  # The server added to the prompt, so usage is not the context's size.
    counts = [
        usage.get(name) for name in ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    ]
    excess = sum(count for count in counts if isinstance(count, int)) - receipt.estimate
    if excess <= 0:
        return None
    # In a small request a fixed extra, such as tools not given to context(), would pass for a large ratio.
    return min(_MAX_SCALE, 1 + math.ceil(10 * excess / max(receipt.estimate, receipt.budget / 4)) / 10)
