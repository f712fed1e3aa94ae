"""Retracting and erasing entries."""

from collections.abc import Callable
from typing import Any

import msgspec

from memstore._blocks import Block, Message, blocks_of_type, text_block
from memstore._checks import check_count
from memstore._errors import InvalidArgument
from memstore._messages import encode
from memstore._ops.digests import erase_digest
from memstore._ops.handle import Handle
from memstore._ops.log import Scan, read_page
from memstore._ops.mail import erase_copies
from memstore._rows import Row, decode_row, row_mark
from memstore._store.effects import Op

REDACTED = "[redacted]"


def retract(
    handle: Handle,
    start: int,
    stop: int | None,
    wanted: Callable[[Row], bool],
    turn: dict[str, Any] | None = None,
) -> Op[int]:
    """Retract the live rows in the range that are `wanted`, and say how many they were."""
    while True:
        scan, tokens = Scan(handle, start, stop), 0
        runs: list[list[int]] = []
        while (rows := (yield from scan.live_rows())) is not None:
            for row in filter(wanted, rows):
                tokens += row.tokens
                if runs and runs[-1][1] == row.seq:
                    runs[-1][1] += 1
                else:
                    runs.append([row.seq, row.seq + 1])
        if not runs or not scan.first:
            return 0
        args = {"runs": runs, "tokens": tokens, "stamp": scan.first.stamp, "turn": turn}
        if (yield from handle.once("retract", args))[0] != b"changed":
            return sum(stop - start for start, stop in runs)


def _existing(handle: Handle, seq: int, *, or_end: bool = False) -> Op[bytes | None]:
    page = yield from read_page(handle, check_count("seq", seq), seq + 1)
    if page is None:
        raise handle.not_found()
    if seq >= page.count_ + or_end:
        raise InvalidArgument(
            f"session {handle.id!r} has {page.count_} messages, counted from 0, so none is {seq}"
        )
    return page.raw[0] if page.raw else None


def rewind(handle: Handle, seq: int) -> Op[int]:
    yield from _existing(handle, seq, or_end=True)
    return (yield from retract(handle, seq, None, lambda row: True))


def redact(handle: Handle, seq: int) -> Op[None]:
    row = yield from _redact_one(handle, seq)
    if row.native:
        yield from erase_digest(handle)  # It may quote the item.
    if not row.mail:
        return
    # The waiting copies go first, so that none can reach the log behind the scan.
    yield from erase_copies(handle, row.mail["id"], None if row.mail.get("broadcast") else row.mail["to"])
    if not row.mail.get("broadcast"):
        return
    scan = Scan(handle)
    while page := (yield from scan.page()):
        for other in map(decode_row, page.raw):
            if other.mail and other.mail["id"] == row.mail["id"] and not other.redacted:
                yield from _redact_one(handle, other.seq)


def _redact_one(handle: Handle, seq: int) -> Op[Row]:
    while True:
        raw = yield from _existing(handle, seq)
        assert raw is not None
        row, mark = decode_row(raw), row_mark(raw)
        if row.redacted:
            return row
        links = row.native and {name: row.native[name] for name in ("format", "links") if name in row.native}
        kept = msgspec.structs.replace(
            row, redacted=True, reply=None, fingerprint=None, native=links, message=_tombstone(row.message)
        )
        encoded = encode(kept)
        tombstone = mark.encode() + encoded[len(row_mark(encoded)) :]
        if (yield from handle.once("redact", {"seq": seq, "mark": mark}, tombstone))[0] == b"ok":
            return row


def _tombstone(message: Message) -> Message:
    """Calls and results keep their ids, so that the other half of each pair still has its partner."""
    blocks: list[Block] = [
        {"type": "tool_result", "tool_use_id": block.get("tool_use_id"), "content": REDACTED}
        | _toolset_of(block)
        for block in blocks_of_type(message, "tool_result")
    ]
    calls: list[Block] = [
        {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": {}}
        | _toolset_of(block)
        for block in blocks_of_type(message, "tool_use")
    ]
    content = blocks or ([text_block(REDACTED), *calls] if calls else REDACTED)
    return {"role": message["role"], "content": content}


def _toolset_of(block: Block) -> Block:
    return {"toolset_name": block["toolset_name"]} if block.get("toolset_name") else {}
