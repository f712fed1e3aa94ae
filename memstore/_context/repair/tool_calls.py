"""Gives every call a legal id of its own, and exactly one result, at the start of the message after it.

A real result is always used, wherever it was stored. What cannot stay a result is sent as text.
"""

import re
from dataclasses import dataclass, field

from memstore._context.items import Item, user_item, without_marker
from memstore._context.repair.results import answering
from memstore._context.runs import Run, Unfold
from memstore._messages.blocks import (
    SERVER_CALLS,
    THINKING,
    Block,
    for_the_model,
    is_server_result,
    text_block,
)
from memstore._messages.plain import ILLEGAL_IN_ID
from memstore._messages.rounds import open_calls, pair_calls
from memstore._messages.text import block_text, quoted
from memstore._values import Repair

_SERVER_ID = re.compile(r"srvtoolu_[a-zA-Z0-9_]+")
NO_CALL = ""
"""What a result that answers no call is given as its `tool_use_id`."""


class StartOver(Exception):
    """New items change what is already rendered, as a late result does."""


@dataclass
class CallIds:
    stored: set[str] = field(default_factory=set)
    """As `_key` gives them."""
    sent: set[str] = field(default_factory=set)

    def copy(self) -> "CallIds":
        return CallIds(self.stored.copy(), self.sent.copy())

    def take_regular(self, items: list[Item], start: int) -> int:
        """Note the calls of the items from `start` that need no repair here, and say where those end."""
        index, end = start, len(items)
        while index < end:
            item = items[index]
            _, _, calls, results = item.shape
            if isinstance(item, Run):
                if not self.sent.isdisjoint(item.calls):
                    raise Unfold
                self.sent.update(item.calls)
                self.stored.update(item.calls)
            elif results or item.nudged or not (item.is_plain or item.stands_alone):
                break
            if calls:
                if (
                    index + 1 == end
                    or not self.sent.isdisjoint(calls)
                    or not (answer := items[index + 1]).is_plain
                ):
                    break
                if answer.shape.results != calls and sorted(answer.shape.results) != sorted(calls):
                    break
                self.sent.update(calls)
                self.stored.update(calls)
                index += 1
            index += 1
        return index

    def assign(self, items: list[Item], repairs: list[Repair]) -> list[Item]:
        waiting: dict[str, list[str]] = {}
        return [
            self._in_message(item, waiting, repairs)
            if item.shape.calls or item.shape.results or item.uses_server
            else item
            for item in items
        ]

    def _in_message(self, item: Item, waiting: dict[str, list[str]], repairs: list[Repair]) -> Item:
        blocks: list[Block] = []
        here: dict[str, list[str]] = {}
        for block in item.blocks:
            kind = block["type"]
            if kind == "tool_use" or kind in SERVER_CALLS:
                key = _key(block["id"], kind in SERVER_CALLS)
                sent = self._fresh(block["id"], item.seq, kind == "server_tool_use")
                self.stored.add(key)
                waiting[key] = here.setdefault(key, [])
                here[key].append(sent)
                if sent != block["id"]:
                    repairs.append(Repair(item.seq, "call_id", f"sent a reused or illegal call id as {sent}"))
                    block = block | {"id": sent}
                if (code := block.get("caller", {}).get("tool_id")) and (
                    run := waiting.get(_key(str(code), True))
                ):
                    block = block | {"caller": block["caller"] | {"tool_id": run[-1]}}
            elif kind == "tool_result" or (is_server_result(block) and item.role == "assistant"):
                key = _key(str(block.get("tool_use_id")), kind != "tool_result")
                if key not in waiting and key in self.stored:
                    raise StartOver
                calls = waiting.get(key, [NO_CALL])
                # Calls that share an id in one message are answered in order.
                block = block | {"tool_use_id": calls.pop(0) if len(calls) > 1 else calls[0]}
            blocks.append(block)
        if item.held:
            item = item.but(
                held=tuple(sent for stored in item.held for sent in here.get(_key(stored, False), ()))
            )
        return item.revised(blocks)

    def _fresh(self, stored: str, seq: int, by_server: bool) -> str:
        sent = stored
        is_legal = _SERVER_ID.fullmatch(stored) if by_server else stored and not ILLEGAL_IN_ID.search(stored)
        if not is_legal or stored in self.sent:
            sent = stem = f"{id_stem(stored)}_{seq}"
            if by_server:
                sent = stem = "srvtoolu_" + stem.removeprefix("srvtoolu_").replace("-", "_")
            while sent in self.sent:
                sent = f"{stem}_{len(self.sent)}"
                stem = sent
        self.sent.add(sent)
        return sent


def _key(call_id: str, by_server: bool) -> str:
    """The server's calls and the client's may share an id. A legal id of the client's is its own key."""
    return (
        f"server {call_id}"
        if by_server
        else f"client {call_id}"
        if ILLEGAL_IN_ID.search(call_id)
        else call_id
    )


def id_stem(stored: str) -> str:
    """What a new id keeps of the stored one."""
    return ILLEGAL_IN_ID.sub("_", stored)[:48] or "call"


_ORPHAN = "A result whose call is not shown"
UNKNOWN_OUTCOME = (
    "No result was recorded for this call: outcome unknown. It may or may not have taken effect, "
    "so check before repeating it."
)
NOT_RUN = (
    "This call has not run, and nothing has been done: it needs a person's approval first. Do not repeat it. "
    "If it is decided, a later message will give the outcome."
)


@dataclass
class _Slot:
    """The place for one result, after the assistant message at index `host`."""

    call: Block
    host: int
    is_held: bool = False
    result: Block | None = None
    source: tuple[int, int] = (2**62, 0)
    """The indexes of the message and block that the result came from."""


def pair_results(items: list[Item], repairs: list[Repair]) -> list[Item]:
    if not any(item.shape.calls or item.shape.results for item in items):
        return items
    return _Pairing(items, repairs).arranged()


def pair_in_place(items: list[Item], repairs: list[Repair]) -> list[Item]:
    """For a framework's items, which keep their order and ids. It resumes or drops its own open calls."""
    shapes = [item.shape for item in items]
    if [shape.calls for shape in shapes] == [*(shape.results for shape in shapes[1:]), ()] and not any(
        shape.results for shape in shapes[:1]
    ):
        return items  # Each call is answered by the next item.
    orphans = {(index, call_id) for index, call_id, call in pair_calls(shapes) if call is None}
    unanswered, paired = open_calls(shapes), []
    for index, item in enumerate(items):
        if any((index, call_id) in orphans for call_id in item.shape.results):
            blocks: list[Block] = []
            for block in item.blocks:
                is_orphan = block["type"] == "tool_result" and (index, block["tool_use_id"]) in orphans
                blocks += _told(block, item, "orphan_result", _ORPHAN, repairs) if is_orphan else [block]
            item = item.revised(blocks)
        paired.append(item)
        if index in unanswered and not item.native:
            repairs.append(
                Repair(item.seq, "missing_result", "answered its open calls with 'outcome unknown'")
            )
            paired.append(user_item([_missing(id, id in item.held) for id in unanswered[index]]))
    return paired


def _missing(call_id: str, is_held: bool) -> Block:
    return {"type": "tool_result", "tool_use_id": call_id, "content": NOT_RUN if is_held else UNKNOWN_OUTCOME}


def _told(result: Block, item: Item, kind: str, label: str, repairs: list[Repair]) -> list[Block]:
    """A result of `item`'s as text, with its images and documents."""
    result = for_the_model(result)
    content = result.get("content")
    parts = content if isinstance(content, list) else []
    media = [part for part in parts if part["type"] in ("image", "document")]
    words = [part for part in parts if part["type"] not in ("image", "document")] if parts else content
    text = block_text(result | {"content": words})
    if item.other_agent:
        return [text_block(quoted("agent", text, name=item.other_agent)), *media]
    repairs.append(Repair(item.seq, kind, "sent as text a tool result that has no open call"))
    return [text_block(f"{label}: {text}"), *media]


def _failed(result: Block) -> bool:
    return bool(result.get("is_error")) or result.get("status") == "failed"


class _Pairing:
    def __init__(self, items: list[Item], repairs: list[Repair]) -> None:
        self._items = items
        self._repairs = repairs
        self._slots: dict[int, list[_Slot]] = {}
        self._newest: dict[str, _Slot] = {}
        self._rest: dict[int, list[Block]] = {}
        """What stays behind in each message that held results."""

        host = -1
        for index, item in enumerate(items):
            if item.role == "assistant" and any(block["type"] not in THINKING for block in item.blocks):
                host = max(host, self._host_of(index))
                for block in item.blocks:
                    if block["type"] == "tool_use":
                        self._open(block, host).is_held = block["id"] in item.held
            elif item.shape.results:
                self._rest[index] = []
                for position, block in enumerate(item.blocks):
                    if block["type"] == "tool_result":
                        self._place(block, (index, position), host)
                    else:
                        self._rest[index].append(block)

    def _host_of(self, index: int) -> int:
        """The API joins a run of assistant messages, so results that all follow the run may stay there."""
        items, end = self._items, index + 1
        if not items[index].shape.calls or (index and items[index - 1].shape.calls):
            return index
        while end < len(items) and items[end].role == "assistant" and not items[end].nudged:
            end += 1
        calls = {call_id for item in items[index:end] for call_id in item.shape.calls}
        return end - 1 if end < len(items) and calls <= set(items[end].shape.results) else index

    def _open(self, call: Block, host: int) -> _Slot:
        slot = self._newest[call["id"]] = _Slot(call, host)
        self._slots.setdefault(host, []).append(slot)
        return slot

    def _place(self, result: Block, source: tuple[int, int], host: int) -> None:
        slot = self._newest.get(result["tool_use_id"])
        if slot is None:
            self._as_text(result, source[0], "orphan_result", _ORPHAN)
            return
        if (earlier := slot.result) is not None:
            running = earlier.get("status") == "running"
            if running and slot.host != host:
                slot = self._open(slot.call, host)
            elif without_marker(earlier) == without_marker(result):
                self._note(source[0], "doubled_result", "left out a repeat of a tool result")
                return
            elif running or (_failed(earlier) and not _failed(result)):
                self._as_text(earlier, slot.source[0], "doubled_result", "An earlier result of that call")
            else:
                self._as_text(result, source[0], "doubled_result", "A further result of an earlier call")
                return
        slot.result, slot.source = result, source

    def _as_text(self, result: Block, index: int, kind: str, label: str) -> None:
        self._rest[index] += _told(result, self._items[index], kind, label, self._repairs)

    def _note(self, index: int, kind: str, detail: str) -> None:
        self._repairs.append(Repair(self._items[index].seq, kind, detail))

    def arranged(self) -> list[Item]:
        arranged = []
        for index, item in enumerate(self._items):
            if index not in self._rest:
                arranged.append(item)
            elif self._rest[index]:
                arranged.append(item.revised(self._rest[index]))
            if index in self._slots:
                arranged.append(self._answer(index))
        return arranged

    def _answer(self, host: int) -> Item:
        """The message after `host`. It is the stored one, if that was right."""
        slots = sorted(self._slots[host], key=lambda slot: slot.source)
        results = []
        for slot in slots:
            call_id = slot.call["id"]
            results.append(answering(slot.call, slot.result or _missing(call_id, slot.is_held)))
            if slot.result is None and slot.is_held:
                self._note(host, "pending_call", f"said that the call {call_id} has not run")
            elif slot.result is None:
                self._note(host, "missing_result", f"answered the call {call_id} with 'outcome unknown'")
            elif slot.source[0] != host + 1:
                self._note(slot.source[0], "moved_result", f"moved the result of {call_id} next to its call")
            if slot.result and results[-1] != slot.result:
                self._note(slot.source[0], "tool_result", f"made the result of {call_id} fit its call")
        moved = [self._items[slot.source[0]] for slot in slots if slot.result and slot.source[0] != host + 1]
        if host + 1 not in self._rest:
            return user_item(results).holding(moved)

        stored = self._items[host + 1]
        rest, self._rest[host + 1] = self._rest[host + 1], []
        if slots[0].source[0] == host + 1 and any(
            b["type"] != "tool_result" for b in stored.blocks[: len(slots)]
        ):
            self._note(host + 1, "moved_result", "put tool results before the other blocks")
        return stored.revised(results + rest).holding(moved)
