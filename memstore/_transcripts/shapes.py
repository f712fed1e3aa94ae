"""Which format an object from a file is in, and the errors for one that is in none, or in the wrong one."""

import reprlib
from enum import Enum
from typing import Any

from memstore._errors import InvalidMessage
from memstore._transcripts.lines import FORMAT
from memstore._transcripts.records import Record

FORMATS = (
    "memstore reads its own exports, Anthropic, OpenAI, ShareGPT, LangChain and Pydantic AI messages, "
    "Responses items, and Claude Code and Codex transcripts"
)

_LANGCHAIN_TYPES = (
    *("human", "ai", "system", "tool", "function", "chat", "remove"),
    *(f"{name}MessageChunk" for name in ("Human", "AI", "System", "Tool", "Function", "Chat")),
)
_CLAUDE_CODE_FIELDS = frozenset({"parentUuid", "subtype", "uuid", "sessionId"})
_CODEX_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_OLD_CODEX_HEADER = frozenset({"id", "timestamp", "instructions", "git", "cwd", "originator", "cli_version"})
_ITEMS_WITH_NO_CALL_ID = tuple(
    """web_search_call file_search_call code_interpreter_call image_generation_call local_shell_call
    local_shell_call_output tool_search_call tool_search_output mcp_call mcp_list_tools mcp_approval_request
    mcp_approval_response item_reference compaction_trigger additional_tools configuration_update
    reasoning_deadline current_time_reminder""".split()  # noqa: SIM905 - a long list reads better so.
)


class Shape(Enum):
    """Each value names the format in errors. Claude Code's lines are too varied to be known one by one."""

    EXPORT = "a full export"
    MESSAGE = "a chat message"
    RESPONSES = "a Responses item"
    CODEX = "a line of a Codex rollout"
    LANGCHAIN = "a LangChain message"
    PYDANTIC_AI = "a Pydantic AI message"


def shape_of(value: dict[str, Any]) -> Shape | None:
    """A Responses item that is a message counts as a chat message, since it may be either."""
    if value.get("format") == FORMAT:
        return Shape.EXPORT
    if _is_langchains(value):
        return Shape.LANGCHAIN
    if is_responses_item(value):
        return Shape.RESPONSES
    if "role" in value or value.keys() >= {"from", "value"}:
        return Shape.MESSAGE
    if value.get("kind") in ("request", "response") and isinstance(value.get("parts"), list):
        return Shape.PYDANTIC_AI
    is_wrapped = value.get("type") in _CODEX_TYPES and isinstance(value.get("payload"), dict)
    return Shape.CODEX if is_wrapped or is_old_codex_header(value) else None


def _is_langchains(value: dict[str, Any]) -> bool:
    if value.get("type") == "constructor":
        path = value.get("id")
        is_message = isinstance(path, list) and bool(path) and str(path[-1]).endswith(("Message", "Chunk"))
        return is_message and "lc" in value and isinstance(value.get("kwargs"), dict)
    if value.get("type") not in _LANGCHAIN_TYPES:
        return False
    if "content" not in value:
        return isinstance(value.get("data"), dict) and "content" in value["data"]
    return "additional_kwargs" in value or ("role" not in value and _CLAUDE_CODE_FIELDS.isdisjoint(value))


def is_responses_item(value: dict[str, Any]) -> bool:
    """Other than a message. The API keeps gaining tools, whose items are known by their form."""
    kind = value.get("type")
    if kind == "reasoning":
        return isinstance(value.get("summary"), list)
    if kind == "compaction":
        return "encrypted_content" in value
    if isinstance(kind, str) and isinstance(value.get("call_id"), str) and not kind.startswith("tool_"):
        return kind.endswith(("_call", "_output", "program"))
    return kind in _ITEMS_WITH_NO_CALL_ID


def is_old_codex_header(value: dict[str, Any]) -> bool:
    return {"id", "timestamp"} <= value.keys() <= _OLD_CODEX_HEADER


def unknown(where: str, problem: str) -> InvalidMessage:
    return InvalidMessage(f"{where} {problem}, so its format is unknown; {FORMATS}")


def out_of_place(record: Record) -> InvalidMessage:
    """For an object that the file's reader cannot take."""
    where, value = record
    if shape := shape_of(value):
        return InvalidMessage(
            f"{where} is {shape.value}, unlike what comes before it; give each format a file of its own"
        )
    fields = reprlib.repr(list(value))
    if "type" in value:
        return unknown(where, f"has the type {reprlib.repr(value['type'])} and the fields {fields}")
    return unknown(where, f"has no role, only the fields {fields}")
