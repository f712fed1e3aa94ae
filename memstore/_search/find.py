"""A search from end to end: the index and the newest messages nominate, and the log's own text is ranked."""

import contextlib
import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

from memstore._checks import check_count
from memstore._errors import CannotOpen, IncompatibleData, InvalidArgument, SessionNotFound, Unavailable
from memstore._messages.validate import whole_characters
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.rows import Row
from memstore._redis.together import together
from memstore._search import indexing, ranking, supervision
from memstore._search.index import (
    AT_ONCE,
    MOST_POSTINGS,
    NEWEST_POSTINGS,
    Look,
    Scope,
    embedder_of,
    look_at,
    read_lacking,
    searchable,
)
from memstore._search.passages import Passage, locate_passage
from memstore._search.query import Query
from memstore._search.ranking import Candidate, Corpus, Ranked
from memstore._search.segments import Contents, decoded
from memstore._sessions.labels import day, source
from memstore._sessions.log import read_rows
from memstore._values import Entry, Hit

MAX_QUERY_LENGTH = 4_000
HIT_LENGTH = 2_000
_INDEXES_FROM = 100_000  # The weight of unindexed log at which a reader stops waiting for a worker.
_MOST_REFILLS = 3

Place = tuple[str, int]
"""A session's id and a seq."""


def check_query(query: object) -> str:
    """A whole prompt is a natural query, so a long one is cut to its two ends, where its request is."""
    if not isinstance(query, str):
        raise InvalidArgument(f"the query must be a string, not a {type(query).__name__}")
    if len(query) > MAX_QUERY_LENGTH:
        query = f"{query[: MAX_QUERY_LENGTH // 2 - 1]} {query[-MAX_QUERY_LENGTH // 2 :]}"
    return whole_characters(query)


class _Merged(Exception):
    """A segment has been replaced since its postings were read."""


class _Search:
    """Messages are numbered through the segments, and then through those that the index lacks."""

    def __init__(self, scope: Scope, query: Query, look: Look, is_wanted: Callable[[Place], bool]) -> None:
        self._scope, self._query, self._look, self._is_wanted = scope, query, look, is_wanted
        self._segments = look.manifest.segments
        self._void = {each.id for each in look.sources if each.erased is None}
        if self._void and not scope.is_owners:
            self._segments = []
        self._starts = [0, *accumulate(segment.messages for segment in self._segments)]
        self._newest = Contents()
        self._similarity: dict[int, float] = {}

    def ranked(self, by_words: int, by_vector: int) -> Op[list[Ranked]]:
        query, lacking = self._query, [each for each in self._look.sources if each.unread]
        for start in range(0, len(lacking), AT_ONCE):
            reads = (
                read_lacking(self._scope, each, set(query.terms)) for each in lacking[start : start + AT_ONCE]
            )
            for contents, _ in (yield from together(reads)):
                self._newest.extend(contents)
        corpus, postings = yield Call(self._postings)
        if by_vector:
            yield from self._compare_vectors()
        rows: dict[Place, Row | None] = {}
        for times in range(_MOST_REFILLS + 1):  # Nominees may turn out to be undone, or not wanted.
            count = by_words * 3**times
            nominees: list[int] = yield Call(partial(ranking.nominate, query, corpus, postings, count))
            alike = heapq.nlargest(
                by_vector, self._possible(self._similarity), key=self._similarity.__getitem__
            )
            located = yield from self._locate({*nominees, *alike})
            numbers = self._with_neighbours([nominees, alike], located)
            unread = [place for place in numbers if place not in rows]
            rows |= dict.fromkeys(unread) | (yield from rows_at(self._scope, unread))
            if len(nominees) < count or 2 * sum(bool(rows.get(located[n][:2])) for n in nominees) >= by_words:
                break
        candidates = [
            Candidate(place[0], row.entry(), searchable(row.message), self._similarity.get(numbers[place]))
            for place in sorted(numbers)
            if (row := rows[place])
        ]
        found: list[Ranked] = yield Call(partial(ranking.rank, query, corpus, candidates))
        return found

    def _possible(self, numbers: Iterable[int]) -> Iterable[int]:
        """In a session's own index a number is a seq, so what is not wanted need never be nominated."""
        own = self._scope.target.id
        return numbers if self._scope.is_owners else (n for n in numbers if self._is_wanted((own, n)))

    def _postings(self) -> tuple[Corpus, dict[str, dict[int, bool]]]:
        """The same however the messages are spread over segments."""
        frequencies, postings = {}, {}
        for term, stored in zip(self._query.terms, self._look.terms, strict=True):
            newest = self._newest.postings.get(term, [])
            parts = [(self._starts[-1], reversed(newest))]
            parts += [(self._starts[at], decoded(part)) for at, part in stored.parts if self._segments]
            frequencies[term] = len(newest) + stored.frequency * bool(self._segments)
            most = None if frequencies[term] <= MOST_POSTINGS else NEWEST_POSTINGS
            pairs = ((start + (each >> 1), bool(each & 1)) for start, some in parts for each in some)
            strengths = dict(islice(pairs, most))
            postings[term] = {number: strengths[number] for number in self._possible(strengths)}
        return Corpus(self._starts[-1] + self._newest.messages, frequencies), postings

    def _compare_vectors(self) -> Op[None]:
        """Whatever is wrong with the embedder, there are still the words."""
        backend, target = self._scope
        if backend.settings.embedder and not backend.embedders:  # The first time, it may read a folder.
            yield Call(partial(embedder_of, backend))
        embedder, numbers, vectors = embedder_of(backend), list[int](), []
        if not embedder or embedder.supervisor.is_resting:
            return
        for start, segment in zip(self._starts, self._segments, strict=False):
            if segment.model == embedder.tag:
                key = ("vectors", segment.id, segment.model)
                read = ("HMGET", target.keys["search"], f"{segment.id} vectors")
                if not (stored := backend.cache.take(key)):
                    if not (stored := (yield from target.redis.send(read))[0]):
                        raise _Merged
                    stored = self._look.key.opened(stored) if self._look.key else stored
                backend.cache.put(key, stored, len(stored))
                vectors.append(stored)
                numbers += range(start, start + segment.messages)
        if numbers and self._query.text.strip():
            compare = partial(embedder.similarities, self._query.text, b"".join(vectors), len(numbers))
            if found := (yield from embedder.supervisor.call(compare, supervision.QUERY_SECONDS)):
                self._similarity = dict(zip(numbers, found, strict=True))

    def _locate(self, numbers: Iterable[int]) -> Op[dict[int, scripts.Located]]:
        indexed, own = self._starts[-1], self._scope.target.id
        if not self._scope.is_owners:
            return {number: scripts.Located(own, number, number, 2**40) for number in numbers}
        newest = list(self._newest.places())
        found = {n: scripts.Located(*newest[n - indexed], 0, 0) for n in numbers if n >= indexed}
        if stored := [number for number in numbers if number < indexed]:
            places = (bisect_right(self._starts, number) - 1 for number in stored)
            asked = [
                (self._segments[at].id, n - self._starts[at]) for n, at in zip(stored, places, strict=True)
            ]
            if (
                located := (yield from scripts.index_locate(self._scope.target, messages=asked))
            ) == "changed":
                raise _Merged
            for number, each in zip(stored, located, strict=True):
                found[number] = each._replace(seq=-(2**40)) if each.session in self._void else each
        return found

    def _with_neighbours(
        self, lists: list[list[int]], located: Mapping[int, scripts.Located]
    ) -> dict[Place, int]:
        """Each with its number, or -1 if that is not known."""
        numbers: dict[Place, int] = {}
        for nominees in lists:
            for rank, number in enumerate(nominees):
                session, seq, before, after = located[number]
                for offset in (0, *ranking.neighbours(rank, len(nominees))):
                    place, is_known = (session, seq + offset), -before <= offset <= after
                    if place[1] >= 0 and self._is_wanted(place):
                        numbers[place] = number + offset if is_known else numbers.get(place, -1)
        return numbers


def rows_at(scope: Scope, places: Iterable[Place]) -> Op[dict[Place, Row | None]]:
    """Those that are live and not redacted. So what was undone or erased just now is never found."""
    seqs: dict[str, list[int]] = {}
    for session_id, seq in sorted(places):
        seqs.setdefault(session_id, []).append(seq)

    def read(session_id: str) -> Op[list[Row]]:
        try:
            return (yield from read_rows(scope.handle(session_id), seqs[session_id]))
        except (SessionNotFound, IncompatibleData) as error:
            if scope.is_owners and not isinstance(error, CannotOpen):
                return []
            raise

    found = zip(seqs, (yield from together(map(read, seqs))), strict=True)
    return {(session_id, row.seq): row for session_id, rows in found for row in rows if not row.redacted}


def ranked(
    scope: Scope,
    query: Query,
    by_words: int,
    by_vector: int,
    is_wanted: Callable[[Place], bool] = lambda _: True,
) -> Op[list[Ranked]]:
    has_indexed = False
    while True:
        look = yield from look_at(scope, query.terms)
        if (
            look.unread >= _INDEXES_FROM and not has_indexed
        ):  # It must read all that anyway, so it spares others.
            has_indexed = True
            with contextlib.suppress(Unavailable):  # A full Redis can still be searched.
                yield from indexing.update(scope)
            continue
        try:
            return (yield from _Search(scope, query, look, is_wanted).ranked(by_words, by_vector))
        except _Merged:
            yield from indexing.discard(scope, look)


class Found(NamedTuple):
    session: str
    seq: int
    score: float
    matches: bool
    speaker: str
    passage: Passage
    by: str
    """The speaker, as a model is told."""
    day: str | None
    recallable: bool
    """Whether its text may go back to a model."""


def find(scope: Scope, text: str, limit: int, length: int = HIT_LENGTH) -> Op[list[Found]]:
    text, limit = check_query(text), check_count("limit", limit, 1)
    best = (yield from ranked(scope, Query(text), 30 + 2 * limit, 10 + limit))[:limit]
    return [
        Found(
            session,
            entry.seq,
            score,
            matches,
            speaker(entry),
            locate_passage(whole, text, length),
            source(entry),
            day(entry),
            not entry.set_aside,
        )
        for (session, entry, whole, _), score, matches in best
    ]


def search(scope: Scope, query: str, limit: int) -> Op[list[Hit]]:
    return [
        Hit(hit.seq, hit.score, hit.passage.text, hit.session)
        for hit in (yield from find(scope, query, limit))
    ]


def speaker(entry: Entry) -> str:
    """As people are told, with the name as it was given."""
    return source(entry, str)
