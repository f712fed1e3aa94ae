"""What a tool result may hold, by itself and for the call that it answers."""

from memstore._messages.blocks import Block, ForCode, calling_code, for_the_model, text_block
from memstore._messages.text import block_text


def as_text(block: Block) -> Block:
    return block if block["type"] == "text" else text_block(block_text(block))


def unmixed(parts: list[Block]) -> list[Block]:
    """Search results stand only among their own kind, so among others they become text."""
    if all(part["type"] == "search_result" for part in parts):
        return parts
    return [as_text(part) if part["type"] == "search_result" else part for part in parts]


def for_code(whole: Block, otherwise: Block) -> ForCode:
    """A result as running code takes it: unclipped, and as text."""
    result = ForCode(whole)
    if isinstance(content := whole.get("content"), list):
        result["content"] = [as_text(part) for part in content]
    result.otherwise = otherwise
    return result


def answering(call: Block, result: Block) -> Block:
    """The result with its call's toolset, and with only what answers such a call."""
    if calling_code(call) is None:
        result = for_the_model(result)
    toolset, content = call.get("toolset_name"), result.get("content")
    if toolset != result.get("toolset_name"):
        result = result | {"toolset_name": toolset}
        if toolset is None:
            del result["toolset_name"]
    if isinstance(content, list):
        states = [index for index, part in enumerate(content) if part["type"] == "browser_state"]
        if spare := set(states[:-1] if toolset else states):
            result = result | {"content": [as_text(p) if i in spare else p for i, p in enumerate(content)]}
    return result
