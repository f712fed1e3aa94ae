"""What stands in a message's place when it is redacted, or when the API has refused it or a part of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from memstore._messages.blocks import (
    THINKING,
    Block,
    Message,
    blocks_of,
    blocks_of_type,
    calls_in,
    map_blocks,
    text_block,
)

Path: TypeAlias = tuple[int, ...]
"""A block's index in a stored message, and perhaps an index in that tool result. Empty for the whole."""

REFUSED = "as the API refused it.]"
SET_ASIDE = f"[Left out here, {REFUSED}"


class Aside(NamedTuple):
    """What only one handle leaves out of its contexts."""

    blocks: Mapping[tuple[int, str], list[Path]]
    """By each entry's seq and id."""
    fields: frozenset[tuple[str, str]]
    """Each is a type of block, and a field that none of them may have."""

    def with_blocks(self, seq: int, row_id: str, paths: Iterable[Path]) -> "Aside":
        known = self.blocks.get((seq, row_id), ())
        return self._replace(blocks={**self.blocks, (seq, row_id): sorted({*known, *paths})})

    def without(self, seq: int) -> "Aside":
        return self._replace(blocks={key: paths for key, paths in self.blocks.items() if key[0] != seq})


NOTHING_ASIDE = Aside({}, frozenset())


def without_fields(cleaned: Message, fields: frozenset[tuple[str, str]]) -> Message:
    def bare(block: Block) -> Block:
        return {name: value for name, value in block.items() if (block["type"], name) not in fields}

    content = cleaned.get("content")
    return cleaned | {"content": map_blocks(content, bare)} if isinstance(content, list) else cleaned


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
            block = _note_for(block)
        elif block.get("type") == "tool_result" and isinstance(block.get("content"), list):
            parts = enumerate(block["content"])
            block = block | {
                "content": [text_block(SET_ASIDE) if (index, i) in paths else p for i, p in parts]
            }
        blocks.append(block)
    return message | {"content": blocks}


def _note_for(block: Block) -> Block:
    if block.get("type") == "tool_use":  # Or the model might make the call again.
        return text_block(
            f"[A call to {str(block.get('name'))[:64]} was made here. It is left out, {REFUSED}"
        )
    return _emptied_result(block, SET_ASIDE) if block.get("type") == "tool_result" else text_block(SET_ASIDE)


def _emptied_result(result: Block, note: str) -> Block:
    emptied = {"type": "tool_result", "tool_use_id": result.get("tool_use_id"), "content": note}
    return emptied | _toolset_of(result)


def _toolset_of(block: Block) -> Block:
    return {"toolset_name": block["toolset_name"]} if block.get("toolset_name") else {}
