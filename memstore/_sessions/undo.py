"""Retracting entries, redacting one, and deleting a session."""

from collections.abc import Callable

import msgspec

from memstore._checks import check_count
from memstore._messages.blocks import Block, Message, blocks_of_type, text_block
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._sessions.handle import Handle
from memstore._sessions.log import Scan, read_one

REDACTED = "[redacted]"


def retract(
    handle: Handle,
    start: int,
    stop: int | None,
    wanted: Callable[[Row], bool],
    turn: scripts.Fence | None = None,
) -> Op[int]:
    """Retract the live rows in the range that are `wanted`, and say how many they were."""
    while True:
        scan, tokens = Scan(handle, start, stop), 0
        runs: list[list[int]] = []
        while (rows := (yield from scan.live_rows())) is not None:
            for row in filter(wanted, rows):
                tokens += row.tokens
                extend_runs(runs, row.seq)
        if not runs or not scan.stamp:
            return 0
        if (
            yield from scripts.retract(handle, runs=runs, tokens=tokens, stamp=scan.stamp, turn=turn)
        ) != "changed":
            return sum(stop - start for start, stop in runs)


def extend_runs(runs: list[list[int]], seq: int) -> None:
    if runs and runs[-1][1] == seq:
        runs[-1][1] += 1
    else:
        runs.append([seq, seq + 1])


def rewind(handle: Handle, seq: int, before: int | None, turn: scripts.Fence | None = None) -> Op[int]:
    stop = None if before is None else check_count("before", before)
    yield from read_one(handle, seq, or_end=True)
    return (yield from retract(handle, seq, stop, lambda row: True, turn))


def delete(handle: Handle) -> Op[bool]:
    answer = yield from scripts.delete(handle, created=None)
    if isinstance(answer, scripts.Found):
        answer = yield from scripts.delete(handle, created=answer.created)
    return answer == "ok"


def redact(handle: Handle, seq: int) -> Op[None]:
    if not (mail := (yield from _redact_one(handle, seq)).mail):
        return
    # The waiting copies go first, so that none can reach the log behind the scan. The dead letters, which
    # have no agent, go last of them, as a copy may be moving there.
    mailboxes = (
        [*(yield from scripts.mail_overview(handle)).agents, None] if mail.get("broadcast") else [mail["to"]]
    )
    for agent in mailboxes:
        yield from scripts.mail_erase(handle, mail=mail["id"], agent=agent)
    scan = Scan(handle)
    while mail.get("broadcast") and (page := (yield from scan.page())):
        for other in page.rows():
            if other.mail and other.mail["id"] == mail["id"] and not other.redacted:
                yield from _redact_one(handle, other.seq)


def _redact_one(handle: Handle, seq: int) -> Op[Row]:
    while True:
        page = yield from read_one(handle, seq)
        (row,), head = page.rows(), page.last_head
        if row.redacted:
            return row
        links = row.native and {name: row.native[name] for name in ("format", "links") if name in row.native}
        erased = dict.fromkeys(("reply", "fingerprint", "speaker", "meta"))
        kept = msgspec.structs.replace(
            row, redacted=True, native=links, message=_tombstone(row.message), **erased
        )
        if (yield from scripts.redact(handle, page.codec.stored_row(kept, head), seq=seq, head=head)) == "ok":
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
