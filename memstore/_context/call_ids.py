"""Gives every call a legal id of its own, and points each result at the newest call with its id."""

import re
from dataclasses import dataclass, field

from memstore._blocks import SERVER_CALLS, Block, is_server_result
from memstore._context.items import Item
from memstore._values import Repair

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
NO_CALL = ""
"""What a result that answers no call is given as its `tool_use_id`."""


class StartOver(Exception):
    """New items change what is already rendered, as a late result does."""


@dataclass
class CallIds:
    stored: set[tuple[bool, str]] = field(default_factory=set)
    sent: set[str] = field(default_factory=set)

    def copy(self) -> "CallIds":
        return CallIds(self.stored.copy(), self.sent.copy())

    def assign(self, items: list[Item], repairs: list[Repair]) -> list[Item]:
        waiting: dict[tuple[bool, str], list[str]] = {}
        return [
            self._in_message(item, waiting, repairs)
            if item.shape.calls or item.shape.results or item.uses_server
            else item
            for item in items
        ]

    def _in_message(
        self, item: Item, waiting: dict[tuple[bool, str], list[str]], repairs: list[Repair]
    ) -> Item:
        blocks: list[Block] = []
        here: dict[tuple[bool, str], list[str]] = {}
        for block in item.blocks:
            kind = block["type"]
            if kind == "tool_use" or kind in SERVER_CALLS:
                key = (kind in SERVER_CALLS, block["id"])
                sent = self._fresh(block["id"], item.seq)
                self.stored.add(key)
                waiting[key] = here.setdefault(key, [])
                here[key].append(sent)
                if sent != block["id"]:
                    repairs.append(Repair(item.seq, "call_id", f"sent a reused or illegal call id as {sent}"))
                    block = block | {"id": sent}
            elif kind == "tool_result" or (is_server_result(block) and item.role == "assistant"):
                key = (kind != "tool_result", str(block.get("tool_use_id")))
                if key not in waiting and key in self.stored:
                    raise StartOver
                calls = waiting.get(key, [NO_CALL])
                # Calls that share an id in one message are answered in order.
                block = block | {"tool_use_id": calls.pop(0) if len(calls) > 1 else calls[0]}
            blocks.append(block)
        return item.revised(blocks)

    def _fresh(self, stored: str, seq: int) -> str:
        sent = stored
        if not stored or _ILLEGAL.search(stored) or stored in self.sent:
            sent = stem = f"{_ILLEGAL.sub('_', stored)[:48] or 'call'}_{seq}"
            while sent in self.sent:
                sent = f"{stem}_{len(self.sent)}"
                stem = sent
        self.sent.add(sent)
        return sent
