"""The request that the caller gets: a copy of the rendered messages, which the caller may change."""

from operator import is_not
from typing import Any

from memstore._context.items import UNSTORED, Item
from memstore._context.preamble import Preamble
from memstore._context.render import Draft
from memstore._context.repair.images import all_blocks
from memstore._messages.blocks import Block, Message
from memstore._values import Repair


class Copier:
    """Strings are shared, and only lists and dicts are copied.

    It keeps those of the last context in one flat list, with the links between them. So the next
    context, which is mostly the same, is copied with no recursion and no parsing.
    """

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._nodes: list[Any] = []
        self._links: list[tuple[int, Any, int]] = []
        """A parent's place in the nodes, a key or index in it, and the child's place."""
        self._roots: list[int] = []
        self._links_before: list[int] = []

    def copies(self, items: list[Item]) -> list[Message]:
        kept = len(self._items)
        if items[:kept] != self._items:
            kept = [*map(is_not, items, self._items), True].index(True)
            del self._nodes[self._roots[kept] :], self._links[self._links_before[kept] :]
            del self._items[kept:], self._roots[kept:], self._links_before[kept:]
        for item in items[kept:]:
            self._items.append(item)
            self._links_before.append(len(self._links))
            self._roots.append(self._flatten(item.message))

        nodes = [node.copy() for node in self._nodes]
        if not self._links:
            return nodes
        for parent, key, child in self._links:
            nodes[parent][key] = nodes[child]
        return [nodes[root] for root in self._roots]

    def _flatten(self, node: Any) -> int:
        place = len(self._nodes)
        self._nodes.append(node)
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, (dict, list)):
                self._links.append((place, key, self._flatten(value)))
        return place


MAX_MARKERS = 4


def request_from(
    preamble: Preamble, draft: Draft, items: list[Item], copier: Copier, repairs: list[Repair]
) -> dict[str, Any]:
    """A new copy of the request, with only its newest cache markers."""
    messages = copier.copies(items)
    request = {"messages": messages, **preamble.request()}
    excess = preamble.markers + draft.markers - MAX_MARKERS
    if excess <= 0:
        return request

    marked: list[tuple[int, Block]] = []
    for item, message in zip(items, messages, strict=True):
        if item.markers:
            marked += [(item.seq, block) for block in all_blocks(message["content"])]
    for name in ("tools", "system"):  # The caller's own markers go last.
        if isinstance(request.get(name), list):
            marked += [(UNSTORED, part) for part in request[name]]
    for seq, block in [pair for pair in marked if pair[1].get("cache_control") is not None][:excess]:
        del block["cache_control"]
        repairs.append(
            Repair(seq, "cache_marker", f"left out a cache marker, as at most {MAX_MARKERS} are allowed")
        )
    return request
