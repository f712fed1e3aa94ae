"""Questions about a message and its content blocks, which may be malformed."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]
Block: TypeAlias = dict[str, Any]

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
TOOL_CHANGES = ("tool_addition", "tool_removal")


class ForCode(dict[str, Any]):
    """The result of a call that the server's code made. The model does not read it, so it takes no room."""

    otherwise: Block
    """What is sent if that code is no longer running."""

    def __or__(self, fields: Any) -> "ForCode":  # type: ignore[override]
        changed = ForCode({**self, **fields})
        changed.otherwise = self.otherwise | {"tool_use_id": changed["tool_use_id"]}
        return changed


def for_the_model(result: Block) -> Block:
    return result.otherwise if isinstance(result, ForCode) else result


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def blocks_of(message: Mapping[str, Any]) -> list[Block]:
    """The message's content as blocks, a string being one text block."""
    content = message.get("content")
    if isinstance(content, str):
        return [text_block(content)]
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def blocks_of_type(message: Mapping[str, Any], *types: str) -> list[Block]:
    content = message.get("content")
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and block.get("type") in types]


def is_blank(text: object) -> bool:
    return not isinstance(text, str) or not text or text.isspace()


def ends_in_thinking(message: Mapping[str, Any]) -> bool:
    return any(block.get("type") in THINKING for block in blocks_of(message)[-1:])


def is_server_result(block: Block) -> bool:
    return str(block.get("type")).endswith("_tool_result")


def is_api_summary(block: Block) -> bool:
    """A `compaction` block with nothing in it is one that failed, and hides nothing."""
    return block.get("type") == "compaction" and bool(block.get("content") or block.get("signature"))


def is_prompt(message: Mapping[str, Any]) -> bool:
    """Whether this is a user message that says something and is not a tool result."""
    if isinstance(content := message.get("content"), str):
        return message.get("role") == "user" and not is_blank(content)
    return (
        message.get("role") == "user"
        and not blocks_of_type(message, "tool_result")
        and any(
            block.get("type") != "text" or not is_blank(block.get("text")) for block in blocks_of(message)
        )
    )


def calls_in(message: Mapping[str, Any]) -> list[Block]:
    """The calls that the client is to run. Those before a fallback to another model are void."""
    calls: list[Block] = []
    for block in blocks_of_type(message, "tool_use", "fallback"):
        if block["type"] == "fallback":
            calls.clear()
        else:
            calls.append(block)
    return calls


def calling_code(block: Block) -> str | None:
    """The id of the server call whose code made this client call."""
    caller = block.get("caller") if block.get("type") == "tool_use" else None
    tool_id = caller.get("tool_id") if isinstance(caller, dict) else None
    return None if tool_id is None else str(tool_id)


def changed_tool(change: Block) -> str:
    """A name for the tool, or the MCP server's tools, that a `tool_addition` or `tool_removal` is about."""
    tool = change.get("tool")
    tool = tool.get("definition", tool) if isinstance(tool, dict) else None
    if not isinstance(tool, dict):
        return ""
    server = tool.get("server_name") or tool.get("mcp_server_name")
    return f"{server}/{tool.get('name', '')}" if server else str(tool.get("name") or tool.get("type"))


def _holder(block: Block) -> Block | None:
    """What has a cleaned block's inner blocks as its `content`, if it has any."""
    kind = block["type"]
    if kind == "document":
        block = block["source"]
    elif kind not in ("tool_result", "search_result", "mcp_tool_result"):
        return None
    return block if isinstance(block.get("content"), list) else None


def all_blocks(blocks: list[Block]) -> Iterator[Block]:
    """Cleaned blocks and those inside them, in the order in which they end."""
    for block in blocks:
        if holder := _holder(block):
            yield from all_blocks(holder["content"])
        yield block


def map_blocks(blocks: list[Block], change: Callable[[Block], Block]) -> list[Block]:
    """Apply `change` to cleaned blocks at every depth, without touching the blocks given."""
    changed = []
    for block in blocks:
        if holder := _holder(block):
            inner = holder | {"content": map_blocks(holder["content"], change)}
            block = inner if holder is block else block | {"source": inner}
        changed.append(change(block))
    return changed
