"""Appending to the log."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from hashlib import blake2b
from typing import Any

import msgspec

from memstore._checks import check_count, check_name
from memstore._errors import Conflict, InvalidArgument, InvalidMessage
from memstore._messages.blocks import THINKING, blocks_of_type, is_prompt
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import ROLES, Prepared, hidden_tokens, prepare, to_json
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.loader import STEP_BYTES, STEP_ITEMS
from memstore._sessions.handle import Handle
from memstore._sessions.receipts import Receipts
from memstore._sessions.staging import StagedList, with_staging
from memstore._values import Context, Receipt

MAX_BATCH = 100_000
MAX_BATCH_BYTES = 256 * 2**20
_MAX_SCALE = 3.0


class Batch:
    """Messages as `include/log.lua` takes them."""

    def __init__(self, handle: Handle) -> None:
        self._codec = handle.backend.codec
        self.entries: list[tuple[int, bool]] = []
        self.rows: list[bytes] = []

    def add(self, prepared: Prepared, agent: str | None, **fields: Any) -> None:
        """`fields` are those of `Row`."""
        tokens = estimate_message(prepared.message)
        if prepared.native:
            tokens, fields["native"] = tokens + hidden_tokens(prepared.native), prepared.native
        row = {"agent": agent, "tokens": tokens}
        for name, value in fields.items():
            if value is not None:
                row[name] = value
        self.entries.append((tokens, is_prompt(prepared.message)))
        self.rows.append(self._codec.row_tail(row, prepared.json))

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


def labels(when: datetime | None, speaker: str | None, meta: Any, count: int) -> dict[str, Any]:
    """What the caller says about each of `count` messages, as fields of `Row`."""
    given: dict[str, Any] = {}
    if when is not None:
        try:
            given["when"] = when if when.utcoffset() is not None else when.astimezone()
            msgspec.json.decode(msgspec.json.encode(given["when"]), type=datetime)
        except (AttributeError, TypeError, ValueError, OverflowError, msgspec.MsgspecError):
            raise InvalidArgument(f"when must be a datetime, not {when!r:.80}") from None
    if speaker is not None:
        given["speaker"] = check_name("speaker", speaker)
    if meta is not None:
        given["meta"], encoded = to_json(meta, "meta")
        if len(encoded) * count > MAX_BATCH_BYTES:
            raise InvalidMessage("each message gets a copy of meta, which comes to over 256 MiB; give less")
    return given


def content_digest(value: Any) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


def append(
    handle: Handle,
    messages: list[Prepared],
    labels: Mapping[str, Any],
    key: str | None,
    after: int | None,
    context: Context | Mapping[str, Any] | None,
    receipts: Receipts,
    turn: scripts.Fence | None = None,
) -> Op[int]:
    digest = None if key is None else content_digest([prepared.message for prepared in messages])
    key = None if key is None else check_name("key", key)
    after = None if after is None else check_count("after", after, -1)
    given = None if context is None else _receipt_of(context, handle)

    batch, has_reply, scale = Batch(handle), False, None
    for prepared in messages:
        answers = {}
        if not has_reply and prepared.message["role"] == "assistant":
            has_reply = True
            if receipt := given or receipts.answered():
                answers, scale = _reply_fields(prepared, receipt), _scale_shown_by(prepared, receipt)
        batch.add(prepared, handle.agent, turn=turn and turn["id"], reply=prepared.reply, **labels, **answers)

    overhead = given.overhead if given and handle.overhead is None else None
    write = partial(
        scripts.append, handle, key=key, digest=digest, after=after, turn=turn, scale=scale, overhead=overhead
    )

    def write_staged(staged: StagedList) -> Op[int]:
        """See `include/bulk.lua`."""
        yield from staged.extend(
            b"%d %d %b" % (*entry, row) for entry, row in zip(batch.entries, batch.rows, strict=True)
        )
        about = staged.describe()
        about["tokens"] = sum(tokens for tokens, _ in batch.entries)
        about["prompt"] = max(
            (index for index, (_, prompts) in enumerate(batch.entries) if prompts), default=-1
        )
        return (yield from write(staged=about))

    try:
        if batch.is_large:
            last = yield from with_staging(handle, "rows", write_staged)
        else:
            last = yield from write(*batch.rows, entries=batch.entries)
    except Conflict:
        receipts.clear()
        raise
    if has_reply:
        receipts.clear()
    return last


def _receipt_of(context: Context | Mapping[str, Any], handle: Handle) -> Receipt:
    try:
        receipt = (
            context._receipt
            if isinstance(context, Context)
            else msgspec.convert([context.get(name) for name in Receipt._fields], Receipt)
        )
    except (AttributeError, msgspec.ValidationError):
        receipt = None
    if receipt is None or receipt.session != handle.id:
        raise InvalidArgument("context must be what context() returned for this session, or its receipt")
    return receipt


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
    served = usage.get("server_tool_use")
    used_tools = isinstance(served, dict) and any(served.values())
    if used_tools or blocks_of_type(reply.message, "server_tool_use", "mcp_tool_use", "compaction"):
        return None  # The server added to the prompt, so usage is not the context's size.
    counts = [
        usage.get(name) for name in ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    ]
    excess = sum(count for count in counts if isinstance(count, int)) - receipt.estimate
    if excess <= 0:
        return None
    # In a small request a fixed extra, such as tools not given to context(), would pass for a large ratio.
    return min(_MAX_SCALE, 1 + math.ceil(10 * excess / max(receipt.estimate, receipt.budget / 4)) / 10)
