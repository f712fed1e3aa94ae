"""What a summariser's answer must be to become a checkpoint."""

from bisect import bisect_right
from typing import Any

from memstore._blocks import Message, is_blank
from memstore._compaction.identifiers import collect_identifiers
from memstore._context.parts import summary_item
from memstore._errors import SummaryError
from memstore._messages import whole_characters
from memstore._values import Summary
from memstore.summarizers._protocol import SummaryReply

_WRAPPING = summary_item("", ("",)).tokens


class NotSmaller(SummaryError):
    pass


def as_reply(answer: Any) -> SummaryReply:
    reply = SummaryReply(answer) if isinstance(answer, str) else answer
    if not isinstance(reply, SummaryReply) or not isinstance(reply.text, str):
        kind = type(answer).__name__
        raise SummaryError(
            f"the summariser returned a {kind}; return a string or a SummaryReply", permanent=True
        )
    return reply


def text_room(limit: int, replaced: int) -> int:
    """The tokens to ask for. The identifiers get half, or in a small summary up to three quarters, since
    an agent can ask again what was meant but cannot guess an id."""
    room = min(limit, replaced * 3 // 4) - _WRAPPING
    return max(10, min(room // 2, max(room // 4, room - 360)))


def checked_text(reply: SummaryReply, limit: int) -> str:
    if reply.stop_reason == "refusal":
        raise SummaryError("the model refused to summarise")
    if reply.stop_reason != "end_turn":
        too_large = reply.stop_reason == "model_context_window_exceeded"
        raise SummaryError(f"the summary was cut off (stop_reason {reply.stop_reason})", too_large=too_large)
    if is_blank(reply.text):
        raise SummaryError("the summary was blank")
    text = whole_characters(reply.text).strip()
    if (tokens := summary_item(text).tokens) > limit:
        raise SummaryError(f"the summary has {tokens:,} tokens, over max_summary_tokens ({limit:,})")
    return text


def fitting(text: str, identifiers: tuple[str, ...], limit: int) -> tuple[str, ...]:
    """As many of the identifiers as keep the whole summary within `limit`."""
    counts = range(1, len(identifiers) + 1)
    return identifiers[
        : bisect_right(counts, limit, key=lambda n: summary_item(text, identifiers[:n]).tokens)
    ]


def identifiers_beside(
    text: str, messages: list[Message], previous: Summary | None, limit: int, replaced: int
) -> tuple[str, ...]:
    """Check that the text is smaller than the `replaced` tokens, and fill what is left with identifiers."""
    tokens = summary_item(text).tokens
    if tokens >= replaced:
        raise NotSmaller(
            f"the summary ({tokens:,} tokens) is not smaller than what it replaces ({replaced:,})"
        )
    room = min(min(limit, replaced * 3 // 4) - summary_item(text, ("",)).tokens - 1, limit * 3 // 4)
    return collect_identifiers(messages, previous.identifiers if previous else (), room)
