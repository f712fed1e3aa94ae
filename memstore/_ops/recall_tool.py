"""The tool with which a model searches its history, and reads what was summarised or clipped."""

from typing import Any

from memstore._checks import check_count
from memstore._errors import InvalidArgument
from memstore._ops.handle import Handle
from memstore._ops.search import read_rows, search, speaker
from memstore._ops.sessions import read_snapshot
from memstore._policy import policy_from_state, result_limit
from memstore._quoting import quoted
from memstore._search.terms import best_passage
from memstore._store.effects import Op
from memstore._text import text_of
from memstore._tokens import estimate_text

_HITS = 8
_SNIPPET_LENGTH = 500

DEFINITION: dict[str, Any] = {
    "name": "recall",
    "description": (
        "Look up this conversation's full history, including what was summarised, left out or clipped. "
        "Give `query` to search it by keywords or an exact identifier. Give `seq` to read one message word "
        "for word; a long one comes in parts, and each part says the `offset` of the next."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words to search for."},
            "seq": {"type": "integer", "description": "The number of a message to read."},
            "offset": {"type": "integer", "description": "The character to start reading at."},
        },
    },
}


def recall(handle: Handle, query: str | None, seq: int | None, offset: int) -> Op[str]:
    snapshot = yield from read_snapshot(handle)
    policy = handle.policy or (
        policy_from_state(snapshot.state) if snapshot else handle.backend.default_policy
    )
    room = min(4_000, result_limit(policy)) - 60  # So that the answer is not itself clipped.
    if seq is not None:
        return (yield from _read(handle, check_count("seq", seq), check_count("offset", offset), room))
    if not query:
        raise InvalidArgument("give `query` to search, or `seq` to read a message")

    found: list[str] = []
    for hit in (yield from search(handle, query, 2 * _HITS)):
        if hit.text.startswith(f"[call {DEFINITION['name']}]"):
            continue  # The search itself, which always matches.
        entry = quoted("message", best_passage(hit.text, query, min(_SNIPPET_LENGTH, room)), seq=hit.seq)
        if found and estimate_text("\n".join([*found, entry])) > room:
            break
        found.append(entry)
    return "\n".join(found[:_HITS]) or "Nothing in the history matches. Try other words."


def _read(handle: Handle, seq: int, offset: int, room: int) -> Op[str]:
    rows = yield from read_rows(handle, [seq])
    if not rows:
        return f"There is no message {seq}."
    text = text_of(rows[0].message)
    part = text[offset : offset + 4 * room]
    while len(part) > 1 and estimate_text(part) > room:
        part = part[: len(part) * 9 // 10]
    end = offset + len(part)
    more = (
        f"\nThere are {len(text) - end} more characters: read on with offset={end}."
        if end < len(text)
        else ""
    )
    return quoted("message", part, seq=seq, by=speaker(rows[0])) + more
