"""A request's `system` and `tools`: the caller's, and the system messages that lead the log."""

from collections.abc import Iterable
from typing import Any

import msgspec

from memstore._context.items import Item, without_marker
from memstore._context.repair.message import MARKERS
from memstore._context.repair.references import toolbox_of
from memstore._errors import InvalidArgument
from memstore._formats.chat import anthropic_tool
from memstore._messages.blocks import Block, blocks_of, is_blank
from memstore._messages.plain import digest
from memstore._messages.tokens import estimate_overhead, is_deferred
from memstore._messages.validate import decode, encode, to_json

_MOST_KEPT, _LARGEST_KEPT = 16, 2**18


def encode_arguments(system: Any, tools: Any) -> bytes:
    """The caller's `system` and `tools` as JSON. It is made for every context, so the checks wait
    until `Preamble` finds it new."""
    if tools is not None and isinstance(tools, Iterable) and not isinstance(tools, str | dict):
        tools = [tool.to_dict() if hasattr(tool, "to_dict") else tool for tool in tools]
    try:
        return encode([system, tools])
    except (TypeError, UnicodeEncodeError, RecursionError):
        return to_json([system, tools], "system or tools")[1]


class Preamble:
    """With `in_place`, for a framework's own items, the leading messages stay messages, but count here."""

    def __init__(self, arguments: bytes, leading: list[Item], budget: int, in_place: bool) -> None:
        self.arguments, self.leading, self.in_place, self._budget = arguments, leading, in_place, budget
        kept, leading = (leading, []) if in_place else ([], leading)
        system, tools = decode(arguments)
        if not isinstance(system, str | None) and not _is_list_with(system, "text"):
            raise InvalidArgument("system must be a string or a list of text blocks")
        if tools is not None and not (isinstance(tools, list) and all(isinstance(t, dict) for t in tools)):
            raise InvalidArgument(
                "tools must be a list of tool definitions, as dicts or the SDK's tool objects"
            )

        tools = tools and [_legally_marked(anthropic_tool(tool)) for tool in tools]
        system = list(map(_legally_marked, system)) if isinstance(system, list) else system
        sources = [{"content": system}, *(item.message for item in leading)]
        blocks = [b for source in sources for b in blocks_of(source) if not is_blank(b.get("text"))]
        blocks = list({block["text"]: block for block in blocks}.values()) if leading else blocks
        plain = all(isinstance(source.get("content"), str | None) for source in sources)
        request: dict[str, Any] = {
            "system": "\n\n".join(block["text"] for block in blocks) if plain else blocks,
            "tools": tools,
        }
        self._request = {name: value for name, value in request.items() if value}
        self.size = len(encode(self._request))
        self.tokens = estimate_overhead(request["system"], tools, budget) + sum(item.tokens for item in kept)
        self.given_tokens = estimate_overhead(system, tools, 0)
        """Of the caller's own `system` and `tools`."""
        self.toolbox, self.has_tools = toolbox_of(tools), bool(tools)
        self.has_connector = any(tool.get("type") == "mcp_toolset" for tool in tools or ())
        """Whether the API adds tools that memstore does not see."""
        self.markers = sum(part.get("cache_control") is not None for part in blocks + (tools or []))
        unmarked = [_unmarked(blocks_of({"content": request["system"] or []})), _unmarked(tools or [])]
        self.hash = digest(msgspec.json.encode(unmarked, order="sorted"))

    def with_leading(self, leading: list[Item]) -> "Preamble":
        return Preamble(self.arguments, leading, self._budget, self.in_place)

    def is_for(self, arguments: bytes, leading: list[Item]) -> bool:
        return self.arguments == arguments and self.leading == leading

    def request(self) -> dict[str, Any]:
        """A new copy of the request arguments."""
        copied: dict[str, Any] = msgspec.to_builtins(self._request)
        return copied


def preamble_for(
    known: dict[Any, Any], arguments: bytes, leading: list[Item], budget: int, in_place: bool
) -> Preamble:
    """An application has few of them, and many sessions, so a store keeps those that it has `known`."""
    if leading or len(arguments) > _LARGEST_KEPT:
        return Preamble(arguments, leading, budget, in_place)
    preamble: Preamble | None = known.get(key := (arguments, budget, in_place))
    if preamble is None:
        if len(known) >= _MOST_KEPT:
            known.clear()
        preamble = known[key] = Preamble(arguments, [], budget, in_place)
    return preamble


def _legally_marked(part: Block) -> Block:
    is_legal = part.get("cache_control") is None or (
        part["cache_control"] in MARKERS and not is_deferred(part)
    )
    return part if is_legal else without_marker(part)


def _unmarked(parts: list[Block]) -> list[Block]:
    return [without_marker(part) for part in parts]


def _is_list_with(value: Any, name: str) -> bool:
    return isinstance(value, list) and all(
        isinstance(v, dict) and isinstance(v.get(name), str) for v in value
    )
