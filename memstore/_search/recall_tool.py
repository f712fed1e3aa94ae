"""The tool with which a model searches its history, and reads what was summarised or clipped."""

from typing import Any

from memstore._checks import check_count, check_name
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._messages.text import quoted, text_of
from memstore._messages.tokens import estimate_message, estimate_text
from memstore._policy import result_limit
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._search.find import find
from memstore._search.index import NO_MATCH, TOOL_NAME, TOOL_TAG, Scope
from memstore._search.packing import fitting_length
from memstore._search.recall import titles_of
from memstore._sessions.handle import Handle
from memstore._sessions.labels import day, source
from memstore._sessions.log import read_rows

_HITS = 8
_MOST_TOKENS = 4_000
_RESULT_FRAME = estimate_message({"content": [{"type": "tool_result"}]})
_SNIPPET_LENGTH = 500
_SHORTEST_PART = 16

DEFINITION: dict[str, Any] = {
    "name": TOOL_NAME,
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


FOR_AN_OWNER: dict[str, Any] = {
    "name": TOOL_NAME,
    "description": (
        "Look up all of this user's conversations, this one included. Give `query` to search them by "
        "keywords or an exact identifier. Give `session` and `seq` from a hit to read that message word for "
        "word; a long one comes in parts, and each part says the `offset` of the next."
    ),
    "input_schema": {
        "type": "object",
        "properties": DEFINITION["input_schema"]["properties"]
        | {"session": {"type": "string", "description": "The conversation that has the message."}},
    },
}


def recall(
    scope: Scope, query: str | None, seq: int | None, offset: int, session: str | None = None
) -> Op[str]:
    policy = scope.backend.default_policy
    if isinstance(scope.target, Handle):
        snapshot = yield from scripts.status(scope.target)
        policy, session = scope.target.policy_for(snapshot.state if snapshot else None), scope.target.id
    room = min(_MOST_TOKENS, result_limit(policy)) - _RESULT_FRAME  # The answer must not be clipped.
    if seq is not None:
        seq, offset = check_count("seq", seq), check_count("offset", offset)
        handle = scope.handle(check_name("session, which says whose message to read,", session))
        try:
            rows = yield from read_rows(handle, [seq])
        except SessionNotFound:
            rows = []
        return _part_of(rows[0], offset, room) if rows else f"There is no message {seq}."
    if not query:
        raise InvalidArgument("give `query` to search, or `seq` to read a message")

    entries: list[str] = []
    hits = yield from find(scope, query, _HITS, min(_SNIPPET_LENGTH, fitting_length(query, room // 2)))
    titles = yield from titles_of(scope, {hit.session for hit in hits if scope.is_owners})
    for hit in hits:
        where = {"session": hit.session, "title": titles[hit.session][:80]} if titles else {}
        entry = _message(
            hit.passage.text, hit.seq, **where, by=hit.by, date=hit.day, offset=hit.passage.offset
        )
        if hit.recallable and (not entries or estimate_text("\n".join([*entries, entry])) <= room):
            entries.append(entry)
    return "\n".join(entries) or NO_MATCH


def _message(text: str, seq: int, **labels: object) -> str:
    return quoted(TOOL_TAG, text, seq=seq, **{name: value for name, value in labels.items() if value})


def _part_of(row: Row, offset: int, room: int) -> str:
    if row.redacted or row.aside:
        return f"Message {row.seq} is {'[redacted]' if row.redacted else 'withheld'}."
    entry, text = row.entry(), text_of(row.message)
    if offset and offset >= len(text):
        return f"Message {row.seq} has only {len(text)} characters."
    length = max(_SHORTEST_PART, 4 * room)
    while True:
        end = offset + length
        answer = _message(text[offset:end], row.seq, by=source(entry), date=day(entry))
        if end < len(text):
            answer += f"\nThere are {len(text) - end} more characters: read on with offset={end}."
        if length <= _SHORTEST_PART or estimate_text(answer) <= room:
            return answer
        length = length * 9 // 10
