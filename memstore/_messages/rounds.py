"""Which call a result answers, and where a history may be cut. All that cuts or pairs goes by these."""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from memstore._messages.blocks import blocks_of_type, calls_in, is_prompt
from memstore._messages.text import json_text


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
        return Shape(role, calls=tuple([json_text(call.get("id")) for call in calls_in(message)]))
    results = blocks_of_type(message, "tool_result") if role == "user" else []
    return Shape(role, is_prompt(message), results=tuple([json_text(r.get("tool_use_id")) for r in results]))


def pair_calls(shapes: Iterable[Shape]) -> Iterator[tuple[int, str, int | None]]:
    """Each result's index and id, with the index of its call: the newest with that id, if there is one."""
    made_at: dict[str, int] = {}
    for index, shape in enumerate(shapes):
        for call_id in shape.calls:
            made_at[call_id] = index
        for call_id in shape.results:
            yield index, call_id, made_at.get(call_id)


def open_calls(shapes: list[Shape]) -> dict[int, list[str]]:
    """By index, the calls that no result answers."""
    answered = {(call, call_id) for _, call_id, call in pair_calls(shapes)}
    found = {
        i: [c for c in shape.calls if (i, c) not in answered] for i, shape in enumerate(shapes) if shape.calls
    }
    return {index: calls for index, calls in found.items() if calls}


def boundary(before: Shape, after: Shape) -> Boundary:
    """Rank the place between two neighbours. Whether a call is open across it is for the caller to check."""
    if after.results:
        return Boundary.NONE
    if before.results or (before.role == "assistant" and after.role != "assistant"):
        return Boundary.TURN if after.prompt else Boundary.ROUND
    return Boundary.MESSAGE
