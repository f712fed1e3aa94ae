"""Where a history may be cut. Contexts and compaction rank the places alike."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from memstore._blocks import blocks_of_type, is_prompt
from memstore._text import json_text


class Shape(NamedTuple):
    """What a message does in the conversation."""

    role: str
    prompt: bool = False
    calls: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


class Boundary(IntEnum):
    """The place before a message. A greater one is a better place to cut."""

    NONE = 0
    MESSAGE = 1
    ROUND = 2
    TURN = 3


def shape_of(message: Mapping[str, Any]) -> Shape:
    role = message["role"]
    if isinstance(message.get("content"), str):
        return Shape(role, is_prompt(message))
    if role == "assistant":
        return Shape(
            role, calls=tuple([json_text(call.get("id")) for call in blocks_of_type(message, "tool_use")])
        )
    results = blocks_of_type(message, "tool_result") if role == "user" else []
    return Shape(role, is_prompt(message), results=tuple([json_text(r.get("tool_use_id")) for r in results]))


def boundary(before: Shape, after: Shape) -> Boundary:
    """Rank the place between two neighbours. Whether a call is open across it is for the caller to check."""
    if after.results:
        return Boundary.NONE
    if before.results or (before.role == "assistant" and after.role != "assistant"):
        return Boundary.TURN if after.prompt else Boundary.ROUND
    return Boundary.MESSAGE
