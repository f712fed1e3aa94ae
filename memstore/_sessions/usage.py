"""What a reply's `usage` says about the size of the request that it answered.

It is used twice. Stored with the reply, it is the size of every later context that starts the same way.
As the session's scale, it corrects the estimates for all that no reply has measured yet.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from memstore._formats.chat import COMPLETION
from memstore._messages.blocks import SERVER_CALLS, blocks_of, is_server_result
from memstore._messages.validate import Prepared
from memstore._redis.rows import Measured
from memstore._sessions.spending import token_counts
from memstore._values import Gauge, Receipt

LONG_REQUEST = 5000
"""Tokens. Every model caches a request of this size."""
_MAX_SCALE = 3.0
_MOST_OVERESTIMATE = 3
_HIDDEN_PROMPTS = 900  # Tokens that an estimate allows for, and that a request may not have.
_FAR_ABOVE = 2
_HASH_LENGTH = 12


class Input(NamedTuple):
    tokens: int
    """All the input, from the cache or not."""
    cached: int
    is_the_context: bool
    """False if the server added to the prompt as it worked."""
    is_claudes: bool = True
    """Other tokenizers mostly count less, and the next request may go to Claude."""


def usage_of(reply: Prepared) -> Input | None:
    usage = (reply.reply or reply.message).get("usage")
    if not isinstance(usage, dict):
        return None
    fresh, _, cached, written = token_counts(usage)
    served, steps = usage.get("server_tool_use"), usage.get("iterations")
    has_added = (
        (isinstance(steps, list) and len(steps) > 1)
        or (isinstance(served, dict) and any(served.values()))
        or any(
            block["type"] in (*SERVER_CALLS, "compaction", "fallback") or is_server_result(block)
            for block in blocks_of(reply.message)
        )
    )
    total, is_claudes = fresh + written + cached, (reply.reply or {}).get("object") != COMPLETION
    return Input(total, cached, not has_added, is_claudes) if total else None


def counted(usages: Sequence[Input]) -> tuple[int, int, int]:
    """For the state: all input, the cached part, and the long requests since the last that read any."""
    uncached = 0
    for usage in usages:
        uncached = 0 if usage.cached else uncached + (usage.tokens >= LONG_REQUEST)
    return sum(usage.tokens for usage in usages), sum(usage.cached for usage in usages), uncached


def measure(usage: Input | None, receipt: Receipt) -> tuple[Measured | None, float | None]:
    """What to store with the reply, and the session's new scale if that changes."""
    gauge, estimate = receipt.gauge, receipt.estimate
    if not (usage and usage.is_the_context and gauge and estimate > 0):
        return None, None
    real, least = usage.tokens, max(gauge.messages, estimate - _HIDDEN_PROMPTS)
    if real * _MOST_OVERESTIMATE < least:
        return None, None  # It is not this request's, as with a mock.

    # In a small request a fixed extra, such as tools not given to context(), would pass for a large ratio.
    base = max(estimate, receipt.budget / 4)
    high = real > _FAR_ABOVE * base * gauge.scale and not gauge.has_unseen
    scale = min(_MAX_SCALE, 1 + max(0, math.ceil(10 * (real - estimate) / base)) / 10)
    if gauge.has_unseen or (high and not gauge.was_high):  # The excess may not be the text's.
        scale = min(scale, gauge.scale)
    no_cut_would_help = real - gauge.messages * (1 if gauge.has_unseen else _MAX_SCALE) > receipt.budget
    is_believed = not no_cut_would_help and (gauge.was_high or not high)
    is_believed &= usage.is_claudes or real >= estimate
    measured = Measured(
        request=receipt.fingerprint[:_HASH_LENGTH],
        tokens=real if is_believed else 0,
        room=gauge.room,
        cut=gauge.cut,
        summaries=receipt.summaries,
        scale=gauge.scale,
        high=high,
        steady=_steady(real, estimate, gauge) if gauge.steady else None,
    )
    return measured, None if scale == gauge.scale else scale


def _steady(real: int, estimate: int, gauge: Gauge) -> tuple[str, int, int]:
    """The moving parts' real size is not known, so only what they surely took is taken off."""
    surely = int(gauge.moving * min(1, real / estimate) * 3 / 4)
    return gauge.steady[:_HASH_LENGTH], real - surely, gauge.messages - gauge.moving
