"""Copies the rendered messages for the caller, who may change them."""

from operator import is_not
from typing import Any

from memstore._context.items import Item
from memstore._messages.blocks import Message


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
