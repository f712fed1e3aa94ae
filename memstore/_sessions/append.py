"""Appending to the log."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from hashlib import blake2b
from typing import Any

import msgspec

from memstore._checks import check_count, check_name
from memstore._errors import Conflict, InvalidArgument, InvalidMessage
from memstore._formats.chat import prepare_either
from memstore._messages.blocks import (
    THINKING,
    calling_code,
    calls_in,
    is_api_summary,
    is_prompt,
)
from memstore._messages.for_code import calls_by_code, tokens_for_code
from memstore._messages.models import model_name
from memstore._messages.plain import seal_to_store
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import ROLES, Prepared, hidden_tokens, to_json
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.loader import STEP_BYTES, STEP_ITEMS
from memstore._redis.rows import Measured
from memstore._sessions.handle import Handle
from memstore._sessions.labels import name_in
from memstore._sessions.receipts import Receipts
from memstore._sessions.spending import add_reply
from memstore._sessions.staging import StagedList, with_staging
from memstore._sessions.tool_changes import labels_in
from memstore._sessions.usage import counted, measure, usage_of
from memstore._sessions.waking import wake
from memstore._values import Context, Receipt

MAX_BATCH = 100_000
MAX_BATCH_BYTES = 256 * 2**20


class Batch:
    """Messages as `include/log.lua` takes them."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._codec = handle, handle.backend.codec
        self.entries: list[tuple[int, bool]] = []
        self.rows: list[bytes] = []

    def add(self, prepared: Prepared, agent: str | None, fields: Mapping[str, Any]) -> None:
        """`fields` are those of `Row`."""
        tokens = estimate_message(prepared.message)
        row = {"agent": agent, "tokens": tokens, **fields}
        if "name" in prepared.message and (name := name_in(prepared.message)):
            row.setdefault("speaker", name)
        if prepared.reply is not None:
            row["reply"] = prepared.reply
        calls = self._handle.code_calls
        if calls and not prepared.native and (free := tokens_for_code(prepared.message, calls)):
            row["tokens"], row["for_code"] = (tokens := tokens - free), True
        elif prepared.native:
            row["tokens"] = tokens = tokens + hidden_tokens(prepared.native)
            row["native"] = prepared.native
        elif not ("mail" in row or "held" in row) and (
            seal := seal_to_store(prepared.message, prepared.reply, prepared.json)
        ):
            row["plain"] = seal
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
        prepared.append(prepare_either(message, role, what))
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
    labels: dict[str, Any],
    key: str | None,
    after: int | None,
    context: Context | Mapping[str, Any] | None,
    receipts: Receipts,
    turn: scripts.Fence | None = None,
    *,
    calls: list[tuple[str, int]] | None = None,
    settles: str | None = None,
) -> Op[int]:
    """`labels` are fields of each `Row`. For the last two, see `append.lua`."""
    options: dict[str, Any] = {"calls": calls, "settles": settles} if calls or settles else {}
    if key is not None:
        options["key"] = check_name("key", key)
        options["digest"] = content_digest([prepared.message for prepared in messages])
    if after is not None:
        options["after"] = check_count("after", after, -1)
    given = None if context is None else _receipt_of(context, handle)
    if given and handle.overhead is None:
        options["overhead"] = given.overhead
    if turn:
        options["turn"], labels = turn, {"turn": turn["id"], **labels}

    batch, has_reply, usages = Batch(handle), False, []
    spent: scripts.Spent = {}
    for index, prepared in enumerate(messages):
        role, fields = prepared.message["role"], labels
        if role == "assistant":
            if usage := usage_of(prepared):
                usages.append(usage)
            add_reply(spent, prepared)
            if not has_reply and (receipt := given or receipts.answered()):
                measured, options["scale"] = measure(usage, receipt)
                fields = _reply_fields(prepared, receipt, measured) | labels
            has_reply = True
            handle.code_calls = calls_by_code(prepared.message)
        elif role == "system" and (changed := [(label, index) for label in labels_in(prepared.message)]):
            options.setdefault("tool_changes", []).extend(changed)
        batch.add(prepared, handle.agent, fields)
    if usages:
        options["usage"] = counted(usages)
    if spent:
        options["spent"] = spent

    try:
        if batch.is_large:
            last = yield from with_staging(handle, "rows", partial(_append_staged, handle, batch, options))
        else:
            last = yield from scripts.append(handle, *batch.rows, entries=batch.entries, **options)
    except Conflict:
        receipts.clear()
        raise
    if has_reply:
        receipts.clear()
    if handle.is_asleep:
        yield from wake(handle)
    return last


def count_unstored(handle: Handle, reply: Prepared) -> Op[None]:
    """A reply that is thrown away has been paid for all the same."""
    spent: scripts.Spent = {}
    add_reply(spent, reply)
    if spent:
        yield from scripts.add_usage(handle, spent=spent)


def _append_staged(handle: Handle, batch: Batch, options: dict[str, Any], staged: StagedList) -> Op[int]:
    """See `include/bulk.lua`."""
    yield from staged.extend(
        b"%d %d %b" % (*entry, row) for entry, row in zip(batch.entries, batch.rows, strict=True)
    )
    about = staged.describe()
    about["tokens"] = sum(tokens for tokens, _ in batch.entries)
    about["prompt"] = max((index for index, (_, prompts) in enumerate(batch.entries) if prompts), default=-1)
    return (yield from scripts.append(handle, staged=about, **options))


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


def _reply_fields(reply: Prepared, receipt: Receipt, measured: Measured | None) -> dict[str, Any]:
    """What later contexts need to know of the request that it answered."""
    fields: dict[str, Any] = {"nudged": True} if receipt.nudged else {}
    about, thinks = reply.reply or reply.message, False
    if isinstance(blocks := reply.message["content"], list):
        thinks = any(block["type"] in THINKING for block in blocks)
        if receipt.fingerprint and (thinks or any(block.get("citations") for block in blocks)):
            fields["fingerprint"] = receipt.fingerprint
        is_bound = thinks or receipt.turn_thinks is not False or any(map(calling_code, blocks))
        if (is_bound and calls_in(reply.message)) or about.get("stop_reason") == "pause_turn":
            fields["summaries"] = receipt.summaries
        if receipt.last_seq is not None and any(map(is_api_summary, blocks)):
            fields["answers"] = max(0, receipt.last_seq)
    if measured:
        fields["measured"] = measured
    if (thinks or measured) and receipt.model and receipt.model != model_name(str(about.get("model"))):
        fields["model"] = receipt.model
    return fields
