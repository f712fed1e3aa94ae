"""Finds the stored blocks behind those that the API has refused, and sets them aside."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from memstore._context.build import Sent
from memstore._context.items import UNSTORED, Item, without_marker
from memstore._context.refusals import Named, Refusal
from memstore._context.repair.message import Cleaner
from memstore._context.repair.tool_calls import id_stem
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Block, blocks_of
from memstore._messages.stand_ins import REFUSED, Path
from memstore._messages.text import json_text
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._sessions import undo
from memstore._sessions.handle import Handle
from memstore._sessions.log import read_rows, read_runs
from memstore._values import Context

_JUST_BEFORE = 2
_SAME_START = 24  # Characters that clipping leaves at the start of a text, unless it leaves almost nothing.


def recover(handle: Handle, error: BaseException, context: Context) -> Op[bool]:
    if not isinstance(error, BaseException):
        raise InvalidArgument(
            f"error must be the exception that the SDK raised, not a {type(error).__name__}"
        )
    if not isinstance(context, Context) or context._receipt.session != handle.id:
        raise InvalidArgument("context must be what context() returned for this session")
    refusal = Refusal(error)
    sent: Sent = context._sent
    if handle.owner and refusal.is_one:
        yield from handle.check_owner()
    if (field := refusal.field) and field not in sent.aside.fields:
        handle.leave_out(handle.aside._replace(fields=handle.aside.fields | {field}))
    elif not (yield from _set_aside_named(handle, refusal, context)):
        return False
    sent.receipts.clear()  # No reply will answer that context.
    return True


def _set_aside_named(handle: Handle, refusal: Refusal, context: Context) -> Op[bool]:
    named, sent = refusal.named(context.messages), context._sent
    items: list[Item] = sent.items
    alike = refusal.others_like(named[0], context.messages) if len(named) == 1 else []
    found: dict[tuple[int, str, bool], set[Path]] = defaultdict(set)
    for index, each in enumerate(named + alike):
        item = _item_behind(items, context, each)
        place = item and (yield from _stored_place(handle, item, each, found))
        if place and place[0].seq != sent.asking:
            found[place[0].seq, place[0].id, refusal.depends_on_the_request(each)].add(place[1])
        elif index < len(named):
            return False
    if not (found and (yield from _is_the_same_session(handle, sent))):
        return False
    for (seq, row_id, is_local), paths in found.items():
        if is_local:
            handle.leave_out(handle.aside.with_blocks(seq, row_id, paths))
        else:
            yield from undo.set_aside(handle, seq, paths)
    return True


def _is_the_same_session(handle: Handle, sent: Sent) -> Op[bool]:
    page = yield from read_runs(handle)
    return page is not None and page.created == sent.created


def set_aside_exchange(handle: Handle, context: Context) -> Op[None]:
    """After the model has refused: this turn, the user's messages just before it, and any summary of them.

    Calls keep their names. If the last turn was refused too, all since the last answer goes, mail included.
    """
    sent: Sent = context._sent
    every = sent.items
    at = next((index for index, item in enumerate(every) if item.holds(sent.asking)), None)
    if at is None or not (yield from _is_the_same_session(handle, sent)):
        return
    unanswered = list(takewhile(_is_unanswered, reversed(every[:at])))
    is_again = any(map(_is_set_aside, unanswered))
    items = every[at:] + (unanswered if is_again else unanswered[:_JUST_BEFORE])
    seqs = {item.seq for item in items} | {seq for item in items for seq in item.others if seq >= sent.asking}
    for row in (yield from read_rows(handle, sorted(seqs - {UNSTORED}))):
        is_own = not row.mail and (handle.agent is None or row.agent in (None, handle.agent))
        if row.seq == sent.asking or (row.message["role"] != "system" and (is_own or is_again)):
            yield from undo.set_aside(handle, row.seq, [()], from_summaries=True)


def _is_unanswered(item: Item) -> bool:
    return item.seq != UNSTORED and (item.role != "assistant" or _is_set_aside(item))


def _is_set_aside(item: Item) -> bool:
    return any(repair.kind == "set_aside" for repair in item.repairs)


def _item_behind(items: list[Item], context: Context, named: Named) -> Item | None:
    """None if the caller has added or removed messages, or if what is refused is already a note."""
    is_a_note = str(named.block.get("text") or named.block.get("content")).endswith(REFUSED)
    return items[named.message] if len(items) == len(context.messages) and not is_a_note else None


def _stored_place(
    handle: Handle, item: Item, named: Named, taken: dict[tuple[int, str, bool], set[Path]]
) -> Op[tuple[Row, Path] | None]:
    """A block that memstore made out of an entry, such as mail, stands for that whole entry."""
    rows = yield from read_rows(handle, sorted({item.seq, *item.others} - {UNSTORED}))
    candidates = []
    for row in rows:
        used = {*(row.aside or ()), *handle.aside.blocks.get((row.seq, row.id), ())}
        used.update(*(taken.get((row.seq, row.id, is_local), ()) for is_local in (False, True)))
        candidates += [
            ((likeness, path not in used), row, path) for likeness, path in _matches(row, named.blocks)
        ]
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1:]
    is_all_notes = _is_set_aside(item) and not named.blocks
    own = [row for row in rows if row.seq == item.seq and not (is_all_notes and () in (row.aside or ()))]
    return (own[0], ()) if own else None


def _matches(row: Row, sent: tuple[Block, ...]) -> Iterator[tuple[int, Path]]:
    for index, stored in enumerate(blocks_of(row.message) if sent and not row.mail else ()):
        if likeness := _likeness(stored, sent[0], row.message["role"]):
            parts = stored.get("content") if sent[1:] else None
            inner = [_likeness(part, sent[1], "result") for part in parts] if isinstance(parts, list) else []
            yield likeness, (index,)
            yield from ((likeness + each, (index, at)) for at, each in enumerate(inner) if each)


def _likeness(stored: Any, sent: Block, place: str) -> int:
    """2 if `sent` is the stored block as it is, 1 if it may be that block repaired or clipped, or else 0."""
    for block in Cleaner(UNSTORED).blocks([stored], place):
        if block["type"] != sent.get("type"):
            break
        if without_marker(block) == without_marker(sent):
            return 2
        if name := next((name for name in ("id", "tool_use_id") if name in block), None):
            stem = id_stem(json_text(block[name])).removeprefix("srvtoolu_").replace("-", "_")
            return 2 if block[name] == sent.get(name) else stem in str(sent.get(name)).replace("-", "_")
        if "text" in block:
            return int(str(block["text"])[:_SAME_START] == str(sent.get("text"))[:_SAME_START])
        return int(block.get("source") == sent.get("source"))
    return 0
