"""The fields that the API takes in each block type, as in the SDK's stable and beta param types."""

from typing import Any, NamedTuple


class Fields(NamedTuple):
    roles: frozenset[str]
    """Where the block may stand: in a message of a role, or in a tool's `result`."""
    required: dict[str, Any]
    optional: dict[str, Any]


def _fields(roles: str, required: dict[str, Any], *, cached: bool = True, **optional: Any) -> Fields:
    marker = {"cache_control": dict | None} if cached else {}
    return Fields(frozenset(roles.split()), {"type": str, **required}, optional | marker)


_CALL = {"id": str, "name": str, "input": dict}
_SERVER_RESULT = {"tool_use_id": str, "content": dict | list}

BLOCK_FIELDS = {
    "text": _fields("user assistant system result", {"text": str}, citations=list | None),
    "image": _fields("user result", {"source": dict}, transformations=dict | list | None),
    "document": _fields(
        "user result", {"source": dict}, citations=dict | None, context=str | None, title=str | None
    ),
    "search_result": _fields("user result", {"content": list, "source": str, "title": str}, citations=dict),
    "tool_reference": _fields("result", {"tool_name": str}),
    "container_upload": _fields("user", {"file_id": str}),
    "thinking": _fields("assistant", {"thinking": str, "signature": str}, cached=False),
    "redacted_thinking": _fields("assistant", {"data": str}, cached=False),
    "tool_use": _fields("assistant", _CALL, caller=dict, toolset_name=str | None),
    "tool_result": _fields(
        "user", {"tool_use_id": str}, content=str | list, is_error=bool, status=str, toolset_name=str | None
    ),
    "server_tool_use": _fields("assistant", _CALL, caller=dict),
    "web_search_tool_result": _fields("assistant", _SERVER_RESULT, caller=dict),
    "web_fetch_tool_result": _fields("assistant", _SERVER_RESULT, caller=dict),
    "advisor_tool_result": _fields("assistant", _SERVER_RESULT),
    "code_execution_tool_result": _fields("assistant", _SERVER_RESULT),
    "bash_code_execution_tool_result": _fields("assistant", _SERVER_RESULT),
    "text_editor_code_execution_tool_result": _fields("assistant", _SERVER_RESULT),
    "tool_search_tool_result": _fields("assistant", _SERVER_RESULT),
    "mcp_tool_use": _fields("assistant", _CALL | {"server_name": str}),
    "mcp_tool_result": _fields("assistant", {"tool_use_id": str}, content=str | list, is_error=bool),
    "mcp_tool_listing": _fields("assistant", {"mcp_server_name": str, "tools": list}, cached=False),
    "compaction": _fields(
        "assistant",
        {},
        content=str | None,
        encrypted_content=str | None,
        signature=str | None,
        tool_changes=list | None,
    ),
    "fallback": _fields("assistant", {"from": object, "to": object}, cached=False, trigger=object),
    "tool_addition": _fields("system", {"tool": dict}),
    "tool_removal": _fields("system", {"tool": dict}),
}

SYSTEM_MESSAGE_FIELDS = ("clear_at", "output_config")
