"""Puts exactly one result for each call at the start of the message after it.

A real result is always used, wherever it was stored. What cannot stay a result is sent as text.
"""

from dataclasses import dataclass

from memstore._blocks import THINKING, Block, text_block
from memstore._context.items import Item, user_item, without_marker
from memstore._quoting import quoted
from memstore._text import block_text
from memstore._values import Repair

UNKNOWN_OUTCOME = (
    "No result was recorded for this call: outcome unknown. It may or may not have taken effect, "
    "so check before repeating it."
)


@dataclass
class _Slot:
    """The place for one result, after the assistant message at index `host`."""

    call_id: str
    host: int
    result: Block | None = None
    source: tuple[int, int] = (2**62, 0)
    """The indexes of the message and block that the result came from."""


def pair_results(items: list[Item], repairs: list[Repair]) -> list[Item]:
    if not any(item.shape.calls or item.shape.results for item in items):
        return items
    return _Pairing(items, repairs).arranged()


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
                for call_id in item.shape.calls:
                    self._open(call_id, host)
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

    def _open(self, call_id: str, host: int) -> _Slot:
        slot = self._newest[call_id] = _Slot(call_id, host)
        self._slots.setdefault(host, []).append(slot)
        return slot

    def _place(self, result: Block, source: tuple[int, int], host: int) -> None:
        slot = self._newest.get(result["tool_use_id"])
        if slot is None:
            self._as_text(result, source[0], "orphan_result", "A result whose call is not shown")
            return
        if (earlier := slot.result) is not None:
            running = earlier.get("status") == "running"
            if running and slot.host != host:
                slot = self._open(slot.call_id, host)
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
        content = result.get("content")
        parts = content if isinstance(content, list) else []
        media = [part for part in parts if part["type"] in ("image", "document")]
        words = [part for part in parts if part["type"] not in ("image", "document")] if parts else content
        text = block_text(result | {"content": words})
        if agent := self._items[index].other_agent:
            text = quoted("agent", text, name=agent)
        else:
            text = f"{label}: {text}"
            self._note(index, kind, "sent as text a tool result that has no open call")
        self._rest[index] += [text_block(text), *media]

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
            if slot.result is None:
                self._note(host, "missing_result", f"answered the call {slot.call_id} with 'outcome unknown'")
            elif slot.source[0] != host + 1:
                self._note(
                    slot.source[0], "moved_result", f"moved the result of {slot.call_id} next to its call"
                )
            unknown = {"type": "tool_result", "tool_use_id": slot.call_id, "content": UNKNOWN_OUTCOME}
            results.append(slot.result or unknown)
        if host + 1 not in self._rest:
            return user_item(results)

        stored = self._items[host + 1]
        rest, self._rest[host + 1] = self._rest[host + 1], []
        if slots[0].source[0] == host + 1 and any(
            b["type"] != "tool_result" for b in stored.blocks[: len(slots)]
        ):
            self._note(host + 1, "moved_result", "put tool results before the other blocks")
        return stored.revised(results + rest)
