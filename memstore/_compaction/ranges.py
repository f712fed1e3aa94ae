"""Chooses how much of the unsummarised log to summarise next."""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from memstore._compaction.guards import SMALLEST_SUMMARY
from memstore._messages.blocks import SERVER_CALLS, blocks_of, blocks_of_type, ends_in_thinking
from memstore._messages.for_code import calls_by_code, tokens_for_code
from memstore._messages.rounds import Boundary, Shape, boundary, open_calls, pair_calls, shape_of
from memstore._messages.text import json_text, text_of
from memstore._messages.tokens import estimate_text
from memstore._policy import Policy, summary_limit, threshold
from memstore._redis.rows import Row
from memstore._values import Entry

_ABANDONED_AFTER = 600  # Seconds without a result.
_LONGEST_EXTENSION = 16  # Messages by which keep_recent may grow to make whole rounds.


class Range(NamedTuple):
    length: int
    """How many of the rows to summarise."""
    waits: bool = False
    """Whether a call that may yet get its result is what holds the cut back."""


def lookahead(policy: Policy) -> int:
    """After this many tokens without its result, a call no longer holds compaction back."""
    return min(policy.context_tokens // 2, 50_000)


def worthwhile(policy: Policy, chunk: int) -> int:
    """The tokens that a range must save to be worth a call to the summariser."""
    return max(SMALLEST_SUMMARY, min(summary_limit(policy), threshold(policy), chunk // 2) // 2)


def has_enough(rows: list[Row], policy: Policy, chunk: int) -> bool:
    """Whether rows beyond these could change the choice of a range of `chunk` tokens."""
    totals = accumulate(row.tokens for row in rows)
    beyond = [weight for weight, total in zip(_weights(rows), totals, strict=True) if total > chunk]
    return len(beyond) > policy.keep_recent + 2 * _LONGEST_EXTENSION and sum(beyond[1:]) >= lookahead(policy)


def _weights(rows: list[Row]) -> list[int]:
    """Their tokens, less results for the server's code, which a writer may not have known as such."""
    code_calls: set[str] = set()
    weights = []
    for row in rows:
        if row.message["role"] == "assistant":
            code_calls = calls_by_code(row.message)
        is_counted = code_calls and not (row.for_code or row.native)
        weights.append(row.tokens - (tokens_for_code(row.message, code_calls) if is_counted else 0))
    return weights


def choose_range(
    rows: list[Row],
    savings: list[int],
    policy: Policy,
    chunk: int,
    now: float,
    *,
    at_least: int | None = None,
) -> Range:
    """Cut between whole rounds, after at most `chunk` tokens if that can be done.

    `savings` has the tokens that a cut before each row would replace. A range that saves too little to be
    worth a call to the summariser is left for later, unless it saves `at_least` that many.
    """
    shapes = [shape_of(row.message) for row in rows]
    totals = [0, *accumulate(row.tokens for row in rows)]
    unanswered = open_calls([_with_servers(*pair, ended=True) for pair in zip(rows, shapes, strict=True)])
    moved_on = _moved_on(rows, shapes)
    weights = [0, *accumulate(_weights(rows))] if unanswered else []
    waiting = [
        index
        for index in unanswered
        if not rows[index].held
        and weights[-1] - weights[index + 1] < lookahead(policy)
        and now - rows[index].at < _ABANDONED_AFTER
        and moved_on.get(_writer(rows[index]), -1) <= index
    ]
    latest = len(rows) - max(1, policy.keep_recent)
    reach = min([latest, *waiting])

    clean = [index for index in _clean_places(rows, shapes) if index <= reach]
    least = worthwhile(policy, chunk)
    places = [index for index in clean if savings[index] >= least]
    if (
        not places
        and reach - max(clean, default=0) > 2 * _LONGEST_EXTENSION
        and totals[reach] >= threshold(policy) // 3
    ):
        # Several writers' calls overlap without a break. Contexts bring a parted call along.
        avoided = _after_thinking(rows) | {i for i, shape in enumerate(shapes) if shape.results}
        anywhere = [index for index in range(1, reach + 1) if savings[index] >= least]
        places = [index for index in anywhere if index not in avoided] or anywhere[-1:]
    if not places and at_least is not None:
        places = [index for index in clean if savings[index] >= at_least]
    if not places:
        return Range(0, waits=reach < latest)
    places = [index for index in places if totals[index] <= chunk] or places[:1]
    rounds = [index for index in places if boundary(shapes[index - 1], shapes[index]) >= Boundary.ROUND]
    return Range(rounds[-1] if rounds and places[-1] - rounds[-1] <= _LONGEST_EXTENSION else places[-1])


def _clean_places(rows: list[Row], shapes: list[Shape]) -> list[int]:
    """The indexes before which a cut parts no call from its result, and no reply from what led to it."""
    pairs = pair_calls(_with_servers(*pair, ended=False) for pair in zip(rows, shapes, strict=True))
    answered_at = {call: result for result, _, call in pairs}
    after_thinking = _after_thinking(rows)
    clean, open_until = [], -1
    for index in range(1, len(rows)):
        open_until = max(open_until, answered_at.get(index - 1, -1))
        parts_a_reply = shapes[index - 1].prompt and shapes[index].role == "assistant"
        if open_until < index and not parts_a_reply and index not in after_thinking:
            clean.append(index)
    return clean


def _after_thinking(rows: list[Row]) -> set[int]:
    """Where thinking is a message of its own, as OpenAI's is, the indexes of the rest of its reply."""
    found: set[int] = set()
    for index in range(1, len(rows)):
        before = rows[index - 1]
        if not before.message["role"] == rows[index].message["role"] == "assistant":
            continue
        may_have_been = before.redacted and before.native
        if ends_in_thinking(before.message) or index - 1 in found or may_have_been:
            found.add(index)
    return found


def _with_servers(row: Row, shape: Shape, *, ended: bool) -> Shape:
    """With the server's calls and results too. With `ended`, a result that is still running is none."""
    calls = [json_text(call.get("id")) for call in blocks_of_type(row.message, *SERVER_CALLS)]
    results = [
        b
        for b in blocks_of(row.message)
        if "tool_use_id" in b and not (ended and b.get("status") == "running")
    ]
    return shape._replace(
        calls=(*shape.calls, *calls), results=tuple(json_text(b["tool_use_id"]) for b in results)
    )


def _writer(row: Row) -> str:
    return row.id.rpartition(".")[0]


def _moved_on(rows: list[Row], shapes: list[Shape]) -> dict[str, int]:
    """For each writer, its last prompt that it has answered. It awaits no result from before that."""
    prompted: dict[str, int] = {}
    answered: dict[str, int] = {}
    for index, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
        if shape.prompt and not row.mail:
            prompted[_writer(row)] = index
        elif shape.role == "assistant" and _writer(row) in prompted:
            answered[_writer(row)] = prompted[_writer(row)]
    return answered


def in_requests(entries: list[Entry], chunk: int) -> list[list[Entry]]:
    """Divide a range into requests of about `chunk` tokens. A larger message goes as parts of its text."""
    requests: list[list[Entry]] = [[]]
    size = 0
    for entry in entries:
        for part in _parts(entry, chunk) if entry.tokens > chunk else [entry]:
            if requests[-1] and size + part.tokens > chunk:
                requests.append([])
                size = 0
            requests[-1].append(part)
            size += part.tokens
    return requests


def _parts(entry: Entry, chunk: int) -> list[Entry]:
    text, parts, start = text_of(entry.message), [], 0
    length = max(1, len(text) * chunk // max(1, estimate_text(text)))
    while start < len(text):
        piece = text[start : start + length]
        while estimate_text(piece) > chunk:
            piece = piece[: len(piece) * 9 // 10]
        if start + len(piece) < len(text):  # Break between words where there is a place for it.
            piece = (
                piece[: max(piece.rfind(" ", len(piece) // 2), piece.rfind("\n", len(piece) // 2)) + 1]
                or piece
            )
        message = {"role": entry.message["role"], "content": piece}
        parts.append(replace(entry, message=message, tokens=estimate_text(piece)))
        start += len(piece)
    return parts
