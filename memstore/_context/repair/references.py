"""Keeps references to tools, and changes to them, to the tools that the request has."""

from collections.abc import Mapping
from typing import NamedTuple

from memstore._context.items import Item
from memstore._messages.blocks import TOOL_CHANGES, Block, changed_tool, text_block
from memstore._messages.tokens import estimate_tool, is_deferred
from memstore._values import Repair


class Toolbox(NamedTuple):
    """The tools of a request, as far as its messages have got."""

    names: frozenset[str] | None
    """None if they are not all known."""
    deferred: Mapping[str, int]
    """The tokens of each tool that the model has not been shown yet."""

    def has(self, name: str) -> bool:
        return self.names is None or name in self.names

    def with_tool(self, definition: Block) -> "Toolbox":
        if self.names is None or definition.get("type") == "mcp_toolset":
            return self._replace(names=None)
        return self._replace(names=self.names | {changed_tool({"tool": definition})})


def toolbox_of(tools: list[Block] | None) -> Toolbox:
    """With no `tools` at all, the caller may be giving them straight to the SDK."""
    is_known = tools is not None and not any(tool.get("type") == "mcp_toolset" for tool in tools)
    named = {changed_tool({"tool": tool}): tool for tool in tools or ()}
    deferred = {name: estimate_tool(tool) for name, tool in named.items() if is_deferred(tool)}
    return Toolbox(frozenset(named) if is_known else None, deferred)


class References:
    """Goes through one message. Afterwards `toolbox` is what follows it, and `tokens` what it has loaded."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox, self.tokens = toolbox, 0

    def mended(self, item: Item, repairs: list[Repair]) -> Item | None:
        blocks = list(filter(None, map(self._block, item.blocks)))
        said = "left out a reference to a tool that the request does not have"
        mended = item.mended(blocks, repairs, "tool_reference", said)
        return mended if blocks else None

    def _block(self, block: Block) -> Block | None:
        kind, content = block["type"], block.get("content")
        if kind in TOOL_CHANGES:
            if isinstance(definition := block["tool"].get("definition"), dict):
                self.toolbox = self.toolbox.with_tool(definition)
                return block
            name = changed_tool(block)
            return (
                block if (self._load(name) if kind == "tool_addition" else self.toolbox.has(name)) else None
            )
        if kind == "tool_result" and isinstance(content, list) and content:
            gone = text_block("[The tools that were found here are no longer available.]")
            return block | {"content": self._known(content) or [gone]}
        if kind == "tool_search_tool_result" and content and isinstance(content.get("tool_references"), list):
            return block | {"content": content | {"tool_references": self._known(content["tool_references"])}}
        return block

    def _known(self, parts: list[Block]) -> list[Block]:
        return [
            part
            for part in parts
            if not isinstance(part, dict)
            or part.get("type") != "tool_reference"
            or self._load(str(part.get("tool_name")))
        ]

    def _load(self, name: str) -> bool:
        if name in self.toolbox.deferred:
            deferred = dict(self.toolbox.deferred)
            self.tokens += deferred.pop(name)
            self.toolbox = self.toolbox._replace(deferred=deferred)
        return self.toolbox.has(name)
