"""Results that go to the server's code. No model reads them, so they bring no summary nearer."""

from collections.abc import Container

from memstore._messages.blocks import ForCode, Message, blocks_of_type, calling_code
from memstore._messages.text import json_text
from memstore._messages.tokens import estimate_block


def calls_by_code(reply: Message) -> set[str]:
    return {json_text(call.get("id")) for call in blocks_of_type(reply, "tool_use") if calling_code(call)}


def tokens_for_code(message: Message, calls: Container[str]) -> int:
    """What its results for these calls add to its estimate."""
    results = blocks_of_type(message, "tool_result") if message["role"] == "user" else []
    free = [block for block in results if json_text(block.get("tool_use_id")) in calls]
    return sum(estimate_block(block) - estimate_block(ForCode(block)) for block in free)
