"""The rules on cache markers: how many, in what order, and on what."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from memstore.testing._schema import THINKING, Json, inner_blocks, outer_blocks

_MAX_MARKERS = 4
_UNMARKABLE = (*THINKING, "fallback", "mcp_tool_listing")


def lifetime(holder: Mapping[str, Any]) -> str | None:
    """The `ttl` of the marker on a block, a tool or the request itself, if it has one."""
    marker = holder.get("cache_control")
    return None if marker is None else str(marker.get("ttl", "5m"))


def takes_marker(block: Json) -> bool:
    return block.get("type") not in _UNMARKABLE


def markers_in(path: str, block: Json) -> Iterator[tuple[str, str]]:
    """Each as (path, ttl). A marker stands at its block's end, so those inside the block come first."""
    for inner_path, inner, _ in inner_blocks(path, block):
        yield from markers_in(inner_path, inner)
    if ttl := lifetime(block):
        yield f"{path}.{block['type']}.cache_control", ttl


def marker_errors(request: Mapping[str, Any]) -> Iterator[str]:
    markers = []
    for n, tool in enumerate(request.get("tools") or ()):
        if ttl := lifetime(tool):
            markers.append((f"tools.{n}.cache_control", ttl))
            if tool.get("defer_loading"):
                yield f"tools.{n}: a tool cannot have both `defer_loading` and `cache_control`"
    last = None
    for path, block, _ in outer_blocks(request):
        markers += markers_in(path, block)
        last = block if takes_marker(block) else last
    if automatic := lifetime(request):
        markers.append(("cache_control", automatic))
        if last and lifetime(last) not in (None, automatic):
            yield "cache_control.ttl: the top-level marker and the last block's must have the same ttl"
    if len(markers) > _MAX_MARKERS:
        yield f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided. Found {len(markers)}."
    for (_, before), (path, ttl) in pairwise(markers):
        if (before, ttl) == ("5m", "1h"):
            yield (
                f"{path}.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' cache_control "
                "block. Note that blocks are processed in the following order: `tools`, `system`, `messages`."
            )
