"""The cache markers of a request: those that were stored or given, and those that `cache=` asks for.

The API writes to its cache only at a marker, and reads what an earlier request wrote up to 20 blocks
before one. So a marker goes wherever the next request will still be the same.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from memstore._context.items import UNSTORED, Item
from memstore._context.repair.fields import BLOCK_FIELDS
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Block, ForCode, all_blocks, calling_code, text_block
from memstore._messages.tokens import is_deferred
from memstore._values import Repair

MAX_MARKERS = 4
_LOOKS_BACK = 18  # Blocks, with a margin.
_MARKABLE = frozenset(kind for kind, fields in BLOCK_FIELDS.items() if "cache_control" in fields.optional) - {
    "compaction"  # It must go back unedited.
}
_TOOLS, _SYSTEM, _MESSAGES = -2, -1, 0  # The order of a request's parts.


def marker_for(cache: object) -> Block | None:
    if not isinstance(cache, bool) and cache not in ("5m", "1h"):
        raise InvalidArgument(f'cache must be True, False or "1h", not {cache!r:.80}')
    return {"type": "ephemeral"} | ({"ttl": "1h"} if cache == "1h" else {}) if cache else None


class _Rank(IntEnum):
    """When there are too many, the first of these stay."""

    GIVEN = 0
    STEADY = 1
    END = 2
    PREAMBLE = 3
    STORED = 4
    BRIDGE = 5


class _Place(NamedTuple):
    rank: _Rank
    order: tuple[int, int]
    block: Block
    seq: int = UNSTORED


def place_markers(
    request: dict[str, Any],
    items: list[Item],
    moving: int | None,
    marker: Block | None,
    top_level: Any,
    repairs: list[Repair],
) -> None:
    """Change the caller's copy. `moving` is the index of the reminder or the recalled passages.

    A `top_level` `cache_control` is a marker on the last block, which the API places.
    """
    own = list(_own_places(request, items, moving)) if marker else []
    places: dict[int, _Place] = {}
    found = [*own, *_marked_places(request, items)]
    for place in sorted(found, key=lambda place: (place.rank, -place.order[0], -place.order[1])):
        places.setdefault(id(place.block), place)
    if top_level and (end := _last_place(request, items, len(items), _Rank.END)) and id(end.block) in places:
        del places[id(end.block)], end.block["cache_control"]

    ranked, slots = list(places.values()), MAX_MARKERS - bool(top_level)
    for place in ranked[slots:]:
        if place.block.pop("cache_control", None):
            said = f"left out a cache marker, as at most {MAX_MARKERS} are allowed"
            repairs.append(Repair(place.seq, "cache_marker", said))

    # Longer lifetimes must come first. All that precedes one is written for an hour anyway.
    is_long = _is_long(top_level)
    for place in sorted(ranked[:slots], key=lambda place: place.order, reverse=True):
        given = place.block.get("cache_control")
        is_long = (
            is_long or _is_long(given) or (_is_long(marker) and any(place.block is p.block for p in own))
        )
        if given and is_long and not _is_long(given):
            repairs.append(Repair(place.seq, "cache_marker", "raised a marker to an hour, as a later one is"))
        if is_long or not given:
            place.block["cache_control"] = marker_for("1h" if is_long else True)


def _is_long(marker: Any) -> bool:
    return isinstance(marker, dict) and marker.get("ttl") == "1h"


def _marked_places(request: dict[str, Any], items: list[Item]) -> Iterator[_Place]:
    for part, name in ((_TOOLS, "tools"), (_SYSTEM, "system")):
        for at, block in enumerate(request[name] if isinstance(request.get(name), list) else ()):
            if block.get("cache_control") is not None:
                yield _Place(_Rank.GIVEN, (part, at), block)
    for index in [index for index, item in enumerate(items) if item.markers]:
        for at, block in enumerate(all_blocks(request["messages"][index]["content"])):
            if block.get("cache_control") is not None:
                yield _Place(_Rank.STORED, (_MESSAGES + index, at), block, items[index].seq)


def _own_places(request: dict[str, Any], items: list[Item], moving: int | None) -> Iterator[_Place]:
    if isinstance(request.get("system"), str):
        request["system"] = [text_block(request["system"])]
    tools = [(at, tool) for at, tool in enumerate(request.get("tools", ())) if not is_deferred(tool)]
    if system := request.get("system"):
        yield _Place(_Rank.PREAMBLE, (_SYSTEM, len(system) - 1), system[-1])
    elif tools:
        yield _Place(_Rank.PREAMBLE, (_TOOLS, tools[-1][0]), tools[-1][1])

    stops = {_Rank.END: len(items), _Rank.STEADY: moving, _Rank.BRIDGE: _out_of_reach(items, moving)}
    for rank, stop in stops.items():
        if stop and (place := _last_place(request, items, stop, rank)):
            yield place


def _out_of_reach(items: list[Item], moving: int | None) -> int | None:
    """Where the last request's entry ends, if that is too far back for this one's other markers to find."""
    stop, blocks = len(items), 0
    is_new_turn = moving is not None and all(item.role != "assistant" for item in items[moving:])
    if moving is not None and is_new_turn:
        stop = moving  # The last request had the reminder after the prompt before this one.
    has_passed_a_reply = False
    for index in reversed(range(stop)):
        item = items[index]
        if has_passed_a_reply and (item.shape.prompt if is_new_turn else item.role != "assistant"):
            return index + 1 if blocks > _LOOKS_BACK else None
        has_passed_a_reply |= item.role == "assistant"
        blocks += len(item.blocks)
    return None


def _last_place(request: dict[str, Any], items: list[Item], stop: int, rank: _Rank) -> _Place | None:
    """The last block before the message at `stop` that may have a marker."""
    for index in reversed(range(stop)):
        item, message = items[index], request["messages"][index]
        if message.get("clear_at") == "next_user_message":
            continue
        for at, block in reversed(list(enumerate(item.blocks))):
            if block["type"] in _MARKABLE and not isinstance(block, ForCode) and calling_code(block) is None:
                if isinstance(message["content"], str):
                    message["content"] = [block]
                position = sum(1 for _ in all_blocks(item.blocks[: at + 1])) - 1
                return _Place(rank, (_MESSAGES + index, position), message["content"][at], item.seq)
    return None
