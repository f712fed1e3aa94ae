"""Keeps each server tool call with its result.

A call may get its result in a later assistant message, but only while nothing except tool results
comes in between. Once something else does, the result is moved up, or the call becomes a note.
"""

from memstore._context.items import Item
from memstore._messages.blocks import (
    SERVER_CALLS,
    Block,
    calling_code,
    for_the_model,
    is_server_result,
    text_block,
)
from memstore._messages.text import block_text
from memstore._values import Repair


def has_unanswered_call(blocks: list[Block]) -> bool:
    answered = {block.get("tool_use_id") for block in blocks if is_server_result(block)}
    return any(block["type"] in SERVER_CALLS and block["id"] not in answered for block in blocks)


def pair_server_results(items: list[Item], repairs: list[Repair]) -> tuple[list[Item], bool]:
    """Return the mended items, and whether a call is still pending at their end."""
    if not any(item.uses_server for item in items):
        return items, False
    pending: set[str] = set()
    interrupted: dict[str, Block | None] = {}  # Each with its result, if that came later.
    in_place: set[tuple[int, int]] = set()  # The results, and calls made by server code, that are right.
    moved: set[tuple[int, int]] = set()
    made_direct: set[str] = set()

    for index, item in enumerate(items):
        if item.role != "assistant" and pending:
            if item.role != "user" or any(block["type"] != "tool_result" for block in item.blocks):
                interrupted |= dict.fromkeys(pending)
                pending.clear()
        elif item.uses_server:
            for position, block in enumerate(item.blocks):
                if calling_code(block) in pending:
                    in_place.add((index, position))
                if block["type"] in SERVER_CALLS:
                    pending.add(block["id"])
                elif is_server_result(block):
                    call_id = block["tool_use_id"]
                    if call_id in pending:
                        pending.remove(call_id)
                        in_place.add((index, position))
                    elif call_id in interrupted and interrupted[call_id] is None:
                        interrupted[call_id] = block
                        moved.add((index, position))

    def mended(index: int, position: int, block: Block) -> list[Block]:
        def note(detail: str) -> None:
            repairs.append(Repair(items[index].seq, "server_tool", detail))

        if (index, position) in moved:
            note("moved a server tool's result next to its call")
            return [text_block("[The result of an earlier server tool call arrived here.]")]
        if block["type"] == "tool_result" and block["tool_use_id"] in made_direct:
            return [for_the_model(block)]
        if is_server_result(block):
            if (index, position) in in_place:
                return [block]
            note("sent as text a server tool's result that has no open call")
            return [text_block(block_text(block))]
        if block["type"] == "tool_use" and (code := calling_code(block)) is not None:
            if (index, position) not in in_place or code in interrupted:
                note("sent a call made by server code as a direct call, since that code is not running")
                made_direct.add(block["id"])
                return [{key: value for key, value in block.items() if key != "caller"}]
        elif block["type"] in SERVER_CALLS and block["id"] in interrupted:
            if result := interrupted[block["id"]]:
                return [block, result]
            note("sent as text a server tool call that never finished")
            return [text_block(f"{block_text(block)} (this call did not finish)")]
        return [block]

    return [
        item.revised(
            [new for position, old in enumerate(item.blocks) for new in mended(index, position, old)]
        )
        if item.uses_server or not made_direct.isdisjoint(item.shape.results)
        else item
        for index, item in enumerate(items)
    ], bool(pending)
