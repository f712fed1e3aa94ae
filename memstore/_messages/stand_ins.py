"""What stands in a message's place when it is redacted, or when the API has refused it or a part of it."""

from collections.abc import Sequence
from typing import TypeAlias

from memstore._messages.blocks import (
    THINKING,
    Block,
    Message,
    blocks_of,
    blocks_of_type,
    calls_in,
    text_block,
)

Path: TypeAlias = tuple[int, ...]
"""A block's index in a stored message, and perhaps an index in that tool result. Empty for the whole."""

SET_ASIDE = "[Left out here, as the API refused it.]"


def tombstone(message: Message, note: str) -> Message:
    """Calls and results keep their ids, so that the other half of each pair still has its partner."""
    results = [_emptied_result(block, note) for block in blocks_of_type(message, "tool_result")]
    calls: list[Block] = [
        {"type": "tool_use", "id": call.get("id"), "name": call.get("name"), "input": {}} | _toolset_of(call)
        for call in calls_in(message)
    ]
    return {"role": message["role"], "content": results or ([text_block(note), *calls] if calls else note)}


def with_notes(message: Message, aside: Sequence[Path]) -> Message:
    """The message with a note in place of each block that is set aside. Thinking goes whole, and unnoted."""
    if not aside:
        return message
    if () in aside or not isinstance(message.get("content"), list):
        return tombstone(message, SET_ASIDE)
    stored, paths, blocks = blocks_of(message), set(aside), []
    no_thinking = any((i,) in paths and block.get("type") in THINKING for i, block in enumerate(stored))
    for index, block in enumerate(stored):
        if no_thinking and block.get("type") in THINKING:
            continue
        if (index,) in paths:
            is_result = block.get("type") == "tool_result"
            block = _emptied_result(block, SET_ASIDE) if is_result else text_block(SET_ASIDE)
        elif block.get("type") == "tool_result" and isinstance(block.get("content"), list):
            parts = enumerate(block["content"])
            block = block | {
                "content": [text_block(SET_ASIDE) if (index, i) in paths else p for i, p in parts]
            }
        blocks.append(block)
    return message | {"content": blocks}


def _emptied_result(result: Block, note: str) -> Block:
    emptied = {"type": "tool_result", "tool_use_id": result.get("tool_use_id"), "content": note}
    return emptied | _toolset_of(result)


def _toolset_of(block: Block) -> Block:
    return {"toolset_name": block["toolset_name"]} if block.get("toolset_name") else {}
