"""What a summariser's answer must be to become a summary."""

import re
from bisect import bisect_right
from typing import Any

from memstore._compaction.identifiers import collect_identifiers
from memstore._context.fit.layout import summary_item
from memstore._errors import Outage, RateLimited, SpendLimit, SummaryError
from memstore._messages.blocks import Message
from memstore._messages.validate import whole_characters
from memstore._values import Summary
from memstore.summarizers._protocol import Refused, SummaryReply, reported_number, reported_wait
from memstore.summarizers._sdk import from_sdk

_WRAPPING = summary_item("", ("",)).tokens
SMALLEST_SUMMARY = _WRAPPING + 10
_MOST_TOKENS = 10**9  # No call uses more, so a larger count is a mistake.


class NotSmaller(SummaryError):
    pass


def as_reply(answer: Any) -> SummaryReply:
    """The answer with every field of its declared type. A count that is none costs no summary: it is 0."""
    reply = SummaryReply(answer) if isinstance(answer, str) else answer
    if not isinstance(reply, SummaryReply) or not isinstance(reply.text, str):
        kind = (
            "SummaryReply whose text is not a string"
            if isinstance(reply, SummaryReply)
            else type(answer).__name__
        )
        raise SummaryError(
            f"the summariser returned a {kind}; return a string or a SummaryReply", permanent=True
        )
    model: object = reply.model
    stop: object = reply.stop_reason  # It is logged, so only a word will do.
    return SummaryReply(
        whole_characters(reply.text),
        whole_characters(model)[:200] if isinstance(model, str) else None,
        _count(reply.input_tokens),
        _count(reply.output_tokens),
        word[0] if isinstance(stop, str) and (word := re.fullmatch(r"[\w.-]{1,40}", stop)) else "unknown",
        _count(reply.cache_read_tokens),
        _count(reply.cache_write_tokens),
    )


def _count(value: object) -> int:
    number = reported_number(value)
    return round(number) if number <= _MOST_TOKENS else 0


def error_text(error: BaseException) -> str:
    try:
        return whole_characters(str(error))[:500]
    except Exception:
        return f"a {type(error).__name__} that cannot be printed"


def as_failure(error: Exception) -> SummaryError:
    """What a summariser raised, with every field of its declared type. The cause is for `status` alone."""
    if known := from_sdk(error):  # A summariser of the user's own may call the SDK.
        return known
    if not isinstance(error, SummaryError):
        failure = SummaryError(f"the summariser raised {type(error).__name__}")
        failure.__cause__ = error
        return failure
    given = getattr(error, "retry_after", None)
    wait = None if given is None else reported_wait(given)
    kind = RateLimited if wait else SummaryError
    failure = (type(error) if type(error) in (Outage, RateLimited, Refused, SpendLimit) else kind)(
        error_text(error) or f"the summariser raised {type(error).__name__}",
        retry_after=wait,
        too_large=bool(getattr(error, "too_large", False)),
        permanent=bool(getattr(error, "permanent", False)),
    )
    failure.__cause__ = error.__cause__
    return failure


def text_room(limit: int, replaced: int) -> int:
    """The tokens to ask for. The identifiers get half, or in a small summary up to three quarters, since
    an agent can ask again what was meant but cannot guess an id."""
    room = min(limit, replaced * 3 // 4) - _WRAPPING
    return max(10, min(room // 2, max(room // 4, room - 360)))


def checked_text(reply: SummaryReply, limit: int) -> str:
    if reply.stop_reason == "refusal":
        raise Refused("the model refused to summarise")
    if reply.stop_reason != "end_turn":
        too_large = reply.stop_reason == "model_context_window_exceeded"
        raise SummaryError(f"the summary was cut off (stop_reason {reply.stop_reason})", too_large=too_large)
    if not any(character.isprintable() and character != " " for character in reply.text):
        raise SummaryError("the summary was blank")
    return within_limit(reply.text.strip(), limit)


def within_limit(text: str, limit: int) -> str:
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
