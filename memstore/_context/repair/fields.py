"""The fields that the API takes in each block. `scripts/block_shapes.py` reads them from the SDK's types."""

from importlib.resources import files
from types import NoneType
from typing import Any, NamedTuple

from memstore._messages.validate import decode

_TYPES = {
    "any": object,
    "array": list,
    "boolean": bool,
    "integer": int,
    "null": NoneType,
    "object": dict,
    "string": str,
}


class Fields(NamedTuple):
    required: dict[str, tuple[type, ...]]
    optional: dict[str, tuple[type, ...]]

    def are_in(self, given: dict[str, Any]) -> bool:
        """Whether it has the required ones. One that may be null may also be absent."""
        return all(isinstance(given.get(name), types) for name, types in self.required.items())

    def only(self, given: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in given.items()
            if name in self.required or isinstance(value, self.optional.get(name, ()))
        }


def _table(shapes: dict[str, dict[str, str]]) -> dict[str, Fields]:
    table = {kind: Fields({"type": (str,)}, {}) for kind in shapes}
    for kind, fields in shapes.items():
        for name, types in fields.items():
            group = table[kind].optional if name.endswith("?") else table[kind].required
            group[name.rstrip("?")] = tuple(_TYPES[each] for each in types.split())
    return table


_SHAPES = decode((files("memstore._context.repair") / "shapes.json").read_bytes())
BLOCK_FIELDS, CITATION_FIELDS = _table(_SHAPES["blocks"]), _table(_SHAPES["citations"])
OUTCOME_FIELDS = _table(_SHAPES["outcomes"])
"""Of what a server tool's result holds."""

_PLACES = {
    "user assistant system result": "text",
    "user result": "image document search_result",
    "user": "tool_result container_upload",
    "result": "tool_reference browser_state",
    "system": "tool_addition tool_removal",
    "assistant": """thinking redacted_thinking tool_use server_tool_use mcp_tool_use mcp_tool_result
        mcp_tool_listing web_search_tool_result web_fetch_tool_result advisor_tool_result
        code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result
        tool_search_tool_result compaction fallback""",
}
PLACES = {kind: frozenset(places.split()) for places, kinds in _PLACES.items() for kind in kinds.split()}
"""Where each block may stand: in a message of a role, or in a tool's `result`.

Add a new type of the SDK's here once you have looked at what else the API asks of it."""

SYSTEM_MESSAGE_FIELDS = ("clear_at", "output_config")
