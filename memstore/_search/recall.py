"""The passages that `recall=` adds to a context."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from memstore._errors import IncompatibleData, SessionNotFound
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.together import together
from memstore._search import packing, ranking
from memstore._search.find import Place, ranked, rows_at
from memstore._search.index import Scope, searchable
from memstore._search.packing import Choice
from memstore._search.query import Query
from memstore._sessions.about import describe
from memstore._sessions.append import content_digest
from memstore._sessions.handle import Handle


class Asked(NamedTuple):
    query: str
    owner: str | None
    """Whose sessions to recall from, if not only from this one."""
    before: int
    """The seq from which the context has the log, as it has the entries that are `shown`."""
    shown: tuple[int, ...]
    room: int
    turn: tuple[str, int]
    """The log's stamp, and the seq of its newest prompt."""


def recall_passages(handle: Handle, asked: Asked) -> Op[str | None]:
    """The choice is kept in Redis, so it holds still through a turn. The text is read anew, so erasure
    reaches it."""
    scope = Scope.of_owner(handle.backend, asked.owner) if asked.owner else Scope(handle.backend, handle)
    name = content_digest(asked)
    if not (kept := (yield from scripts.keep_recalled(handle, name=name))):
        chosen = msgspec.json.encode((yield from _choose(scope, handle.id, asked)))
        kept = yield from scripts.keep_recalled(handle, chosen, name=name)
    choices = msgspec.json.decode(kept, type=list[tuple[Choice, float]])
    rows = yield from rows_at(scope, {(choice.session, choice.seq) for choice, _ in choices})
    passages = [
        (choice, ranking.Candidate(choice.session, row.entry(), searchable(row.message), None))
        for choice, at in choices
        if (row := rows.get((choice.session, choice.seq))) and row.at == at and not row.aside
    ]
    titles = yield from titles_of(scope, {choice.session for choice, _ in passages} - {handle.id})
    return packing.render(passages, handle.id, titles) if passages else None


def _choose(scope: Scope, home: str, asked: Asked) -> Op[list[tuple[Choice, float]]]:
    """Each with its entry's time, which tells it from that of a later session of the same id."""

    def is_wanted(place: Place) -> bool:
        return place[0] != home or (place[1] < asked.before and place[1] not in asked.shown)

    query = Query(asked.query)
    found = yield from ranked(scope, query, ranking.FOR_RECALL, ranking.BY_VECTOR, is_wanted)
    found = [each for each in found if not each.candidate.entry.set_aside]
    times = {(each.candidate.session, each.candidate.entry.seq): each.candidate.entry.at for each in found}
    titles = yield from titles_of(scope, {session for session, _ in times} - {home})
    choices = yield Call(partial(packing.choose, query, found, asked.room, home, titles))
    return [(choice, times[choice.session, choice.seq]) for choice in choices]


def titles_of(scope: Scope, ids: Iterable[str]) -> Op[dict[str, str]]:
    def title(session_id: str) -> Op[tuple[str, str]]:
        try:
            found = yield from describe(scope.handle(session_id))
        except (SessionNotFound, IncompatibleData):
            found = None
        return session_id, found.title if found else ""

    return dict((yield from together(map(title, ids))))
