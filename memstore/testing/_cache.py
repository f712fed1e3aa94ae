"""The prompt cache, as Anthropic documents it: what a request reads, writes and pays for in full."""

import hashlib
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from memstore.testing._markers import lifetime, markers_in, takes_marker
from memstore.testing._schema import Json
from memstore.testing._signing import encode, essence
from memstore.testing._usage import Part, input_usage, prompt_parts

_LOOKBACK = 20  # Blocks, counting the marked one.
_MAX_ENTRIES = 20_000
_SECONDS = {"5m": 300, "1h": 3600}
_MESSAGE_SETTINGS = (
    "tool_choice",
    "thinking",
)  # A change to one spares only the tools and the system prompt.
# The fewest tokens that a model caches. The first pattern that matches its name applies.
_MINIMUMS = (
    (r"opus-4-[56]|haiku-4-5", 4096),
    (r"opus-4-7", 2048),
    (r"(opus|haiku|fable|mythos)-5|sonnet-5-\d\b", 512),
    (r"", 1024),
)


class PromptCache:
    """Holds digests of prefixes, and forgets the least recently used when it is full."""

    def __init__(self, max_entries: int = _MAX_ENTRIES) -> None:
        self._entries: OrderedDict[bytes, tuple[float, int]] = OrderedDict()  # When last used, and lifetime.
        self._max_entries = max_entries
        self._skipped = 0.0
        self._lock = threading.Lock()

    def advance_clock(self, seconds: float) -> None:
        with self._lock:
            self._skipped += seconds

    def serve(self, request: Mapping[str, Any]) -> Json:
        """Read and write the cache for a valid request, and give the input fields of its `usage`."""
        parts = prompt_parts(request)
        sizes = [0, *accumulate(part.tokens for part in parts)]  # Of each prefix, by its number of parts.
        minimum = next(tokens for pattern, tokens in _MINIMUMS if re.search(pattern, str(request["model"])))
        markers = {end: ttl for end, ttl in _markers(request, parts).items() if sizes[end] >= minimum}
        if not markers:
            return input_usage(sizes[-1])
        hit = self._exchange(_digests(request, parts[: max(markers)]), markers)
        hour = max([hit, *(end for end, ttl in markers.items() if ttl == "1h")])
        return input_usage(
            sizes[-1],
            read=sizes[hit],
            written_1h=sizes[hour] - sizes[hit],
            written_5m=sizes[max(markers)] - sizes[hour],
        )

    def _exchange(self, digests: list[bytes], markers: dict[int, str]) -> int:
        """Renew the longest prefix in reach of a marker, write one at each marker, and say which was read."""
        in_reach = {end for marker in markers for end in range(marker, max(0, marker - _LOOKBACK), -1)}
        with self._lock:
            now = time.monotonic() + self._skipped
            live = {
                end: entry[1]
                for end in in_reach
                if (entry := self._entries.get(digests[end])) and now - entry[0] < entry[1]
            }
            hit = max(live, default=0)
            written = {end: _SECONDS[ttl] for end, ttl in markers.items()}
            renewed = {end: seconds for end, seconds in live.items() if end == hit or end in markers}
            for end, seconds in (written | renewed).items():
                self._entries[digests[end]] = now, seconds
                self._entries.move_to_end(digests[end])
            while len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)
        return hit


def _markers(request: Mapping[str, Any], parts: list[Part]) -> dict[int, str]:
    """The `ttl` of each marked prefix, by its number of parts. A marker inside a block marks all of it."""
    markers = {}
    for end, part in enumerate(parts, 1):
        if part.place == "tools":
            ttl = lifetime(part.block)
        else:
            ttl = next((ttl for _, ttl in markers_in("", part.block)), None)
        if ttl:
            markers[end] = ttl
    if automatic := lifetime(request):
        last = next((end for end in range(len(parts), 0, -1) if takes_marker(parts[end - 1].block)), 0)
        markers.setdefault(last, automatic)
    return markers


def _digests(request: Mapping[str, Any], parts: list[Part]) -> list[bytes]:
    running = hashlib.sha256(encode(request["model"]))
    settings = encode([request.get(name) for name in _MESSAGE_SETTINGS])
    digests = [running.digest()]
    for part in parts:
        if part.place not in ("tools", "instructions"):
            running.update(settings)
        running.update(encode([part.place, essence(part.block)]))
        digests.append(running.digest())
    return digests
