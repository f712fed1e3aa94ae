"""The rule that a reference to a tool, or a change of tools, names a tool that the request defines."""

from collections.abc import Iterator

from memstore.testing._refusals import Coded
from memstore.testing._schema import Json, Placed


def reference_errors(declared: list[Json], blocks: list[Placed]) -> Iterator[str]:
    tools = list(declared)
    for path, block, _ in blocks:
        for name in references(block):
            if not any(_provides(tool, name) for tool in tools):
                yield f"{path}: Tool reference '{name}' not found in available tools"
        for change in tool_changes(block):
            match change.get("tool"):
                case {"type": "tool_definition", "definition": dict(definition)}:
                    tools.append(definition)
                case {"type": "tool_reference", "name": name}:
                    if not any(tool.get("name") == name for tool in tools):
                        yield _unresolved(path, f"tool '{name}'")
                case {"type": "mcp_tool_reference" | "mcp_toolset_reference", "server_name": name}:
                    if not any(tool.get("mcp_server_name") == name for tool in tools):
                        yield _unresolved(path, f"MCP server '{name}'")


def references(block: Json) -> list[object]:
    """The names of the tools that a block loads, not counting the blocks that `walk` finds inside it."""
    match block:
        case {"type": "tool_reference", "tool_name": name}:
            return [name]
        case {"type": "tool_search_tool_result", "content": {"tool_references": [*found]}}:
            return [reference.get("tool_name") for reference in found if isinstance(reference, dict)]
    return []


def tool_changes(block: Json) -> list[Json]:
    """The additions and removals that a block makes. A compaction block carries those that it replaced."""
    if block["type"] == "compaction":
        return [change for change in block.get("tool_changes") or () if isinstance(change, dict)]
    return [block] if block["type"] in ("tool_addition", "tool_removal") else []


def _provides(tool: Json, name: object) -> bool:
    """An MCP server's tools are not listed in the request, but their names start with the server's."""
    server = tool.get("mcp_server_name")
    return str(name).startswith(f"{server}_") if server else tool.get("name") == name


def _unresolved(path: str, what: str) -> str:
    return Coded(
        f"{path}: {what} is not defined at this point of the conversation", "tool_reference_unresolved"
    )
