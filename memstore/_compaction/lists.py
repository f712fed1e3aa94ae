"""Compaction for a plain list of messages, by the same rules as for a session."""

from itertools import accumulate
from typing import Any

from memstore._compaction import guards
from memstore._compaction.ranges import choose_range, in_requests
from memstore._context.fit.layout import ACKNOWLEDGEMENT, SUMMARY_INTRO, summary_item
from memstore._messages.blocks import THINKING, Message, blocks_of, blocks_of_type
from memstore._messages.text import text_of
from memstore._messages.tokens import estimate_message
from memstore._messages.validate import to_json
from memstore._policy import Policy, summary_limit
from memstore._redis.rows import Row
from memstore.summarizers._protocol import SummaryRequest
from memstore.summarizers._resolve import resolve_summarizer


def summarize_list(
    messages: list[Message], threshold: int, keep_recent: int, given: Any
) -> tuple[list[Message], str]:
    from memstore._settings import load_settings

    lead = start = next((i for i, m in enumerate(messages) if m["role"] != "system"), len(messages))
    previous = ""
    if messages[start + 1 : start + 2] == [_acknowledgement()] and text_of(messages[start]).startswith(
        SUMMARY_INTRO
    ):
        previous = (
            text_of(messages[start]).removeprefix(SUMMARY_INTRO + "<summary>").removesuffix("</summary>")
        )
        start += 2

    plain = [to_json(message, f"messages[{i}]")[0] for i, message in enumerate(messages[start:], start)]
    rows = [
        Row(seq=i, at=0, total=0, id="", agent=None, tokens=estimate_message(m), message=m)
        for i, m in enumerate(plain, start)
    ]
    policy = Policy(
        context_tokens=max(1, threshold), compact_at_tokens=max(1, threshold), keep_recent=keep_recent
    )
    # With the time at infinity no call is still awaited, as none is in a list that one program holds.
    totals = [0, *accumulate(row.tokens for row in rows)]
    length = choose_range(rows, totals, policy, totals[-1], float("inf"), at_least=0).length
    if not length:
        return messages, ""

    summarizer, limit, text = resolve_summarizer(given, load_settings()), summary_limit(policy), previous
    replaced = totals[length] + sum(map(estimate_message, messages[lead:start]))
    replaced -= estimate_message(_acknowledgement())
    for entries in in_requests([row.entry() for row in rows[:length]], policy.chunk_tokens):
        request = SummaryRequest(
            previous=text, entries=tuple(entries), max_tokens=guards.text_room(limit, replaced)
        )
        text = guards.checked_text(guards.as_reply(summarizer(request)), limit)
    if summary_item(text).tokens >= replaced:
        return messages, ""

    # Thinking is bound to the messages that have just been replaced, so the API would refuse it.
    recent = [
        kept
        for original, row in zip(messages[start + length :], rows[length:], strict=True)
        if (kept := _without_thinking(row.message) if blocks_of_type(row.message, *THINKING) else original)
    ]
    return [*messages[:lead], summary_item(text).message, _acknowledgement(), *recent], text


def _acknowledgement() -> Message:
    return {"role": "assistant", "content": ACKNOWLEDGEMENT}


def _without_thinking(message: Message) -> Message | None:
    blocks = [block for block in blocks_of(message) if block.get("type") not in THINKING]
    return message | {"content": blocks} if blocks else None
