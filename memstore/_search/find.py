"""Searching the whole log, through an index that each process keeps current."""

import re
from bisect import bisect
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from memstore._checks import check_count
from memstore._errors import InvalidArgument, SessionNotFound
from memstore._messages.blocks import Message, blocks_of
from memstore._messages.text import block_text, escape_tag, quoted
from memstore._messages.tokens import estimate_message, estimate_text
from memstore._messages.validate import whole_characters
from memstore._redis.effects import Call, Op
from memstore._redis.rows import Row
from memstore._search.index import Index, Ranked
from memstore._search.passages import Passage, locate_passage
from memstore._sessions.handle import Handle
from memstore._sessions.labels import day, source
from memstore._sessions.log import Page, Scan, read_page, read_rows, read_runs
from memstore._values import Entry, Hit

MAX_QUERY_LENGTH = 4_000
HIT_LENGTH = 2_000
_PASSAGE_LENGTH = 800
_FETCH = 50
_SHORTEST_LINE = 12  # Tokens.
_RECALL_INTRO = (
    "A record of earlier messages that may be relevant, word for word, "
    "each after its number and under its date:\n"
)
_LIKE_A_LABEL = re.compile(
    r"(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029])"
    r"(?=\d++ [^\n:]{1,600}+:|(?:\w{3} )?\d{4}-\d\d-\d\d(?![ \t]*+\w))"
)

TOOL_NAME = "recall"
TOOL_TAG = "message"
_TOOL_TRAFFIC = (f"[call {TOOL_NAME}] ", f'[result] <{TOOL_TAG} seq="')


def check_query(query: object) -> str:
    """A whole prompt is a natural query, so a long one is cut to its two ends, where its request is."""
    if not isinstance(query, str):
        raise InvalidArgument(f"the query must be a string, not a {type(query).__name__}")
    if len(query) > MAX_QUERY_LENGTH:
        query = f"{query[: MAX_QUERY_LENGTH // 2 - 1]} {query[-MAX_QUERY_LENGTH // 2 :]}"
    return whole_characters(query)


def _searchable(message: Message) -> str:
    """The message's text without the recall tool's calls, which would match themselves, and without its
    results, whose copies would outlive a redaction."""
    if isinstance(content := message.get("content"), str):
        return content
    texts = ((block.get("type"), block_text(block)) for block in blocks_of(message))
    return "\n".join(
        text for kind, text in texts if text and (kind == "text" or not text.startswith(_TOOL_TRAFFIC))
    )


class _Current:
    """An index of exactly the live rows before `bound`, so that it ranks alike in every process."""

    def __init__(self, epoch: str) -> None:
        self.index = Index()
        self.epoch, self.stamp, self.head = epoch, "", ""
        self.holds = bytearray()
        """For each seq before the bound, whether its row is in the index."""

    def update(self, handle: Handle, start: int, stop: int, bound: int) -> Op[bool]:
        """Make the index right for a range. False if the session was redacted or deleted meanwhile."""
        scan = Scan(handle, start, stop, length=256)
        self.holds.extend(bytes(max(0, stop - len(self.holds))))
        while page := (yield from scan.page()):
            if page.epoch != self.epoch:
                return False
            changes: dict[bool, list[tuple[int, str]]] = {True: [], False: []}
            for row in page.rows():
                if row.redacted and self.holds[row.seq]:
                    return False  # Just after the page's epoch was read.
                wanted = row.seq < bound and not row.redacted and not (page.runs and page.run_at(row.seq))
                if wanted != self.holds[row.seq] and (text := _searchable(row.message)):
                    self.holds[row.seq] = wanted
                    changes[wanted].append((row.seq, text))
            yield Call(partial(self.index.change, changes[True], changes[False]))
        return scan.start >= stop

    def catch_up(self, handle: Handle, now: Page, bound: int) -> Op[bool]:
        known = len(self.holds)
        ranges = [(min(known, bound), max(known, bound))] if known != bound else []
        if now.stamp != self.stamp and known:
            undone = yield from read_runs(handle, 0, known)
            ranges += [
                (r.start, min(r.end, known))
                for r in (undone.runs if undone else ())
                if 1 in self.holds[r.start : r.end]
            ]
        for start, stop in ranges:
            if not (yield from self.update(handle, start, stop, bound)):
                return False
        del self.holds[bound:]
        self.stamp = now.stamp
        if known != bound:
            last = yield from read_page(handle, max(0, bound - 1), bound)
            self.head = last.last_head if last else ""
        return True


def _ranked(handle: Handle, query: str, bound: int | None, limit: int) -> Op[list[Ranked]]:
    """The best seqs before `bound`, or in the whole log, with their scores."""
    cache, key = handle.backend.cache, ("index", handle.id)
    current: _Current | None = cache.take(key)
    while True:
        known = len(current.holds) if current else 0
        now = yield from read_page(handle, max(0, known - 1), known)
        if now is None:
            return []
        if current is None or current.epoch != now.epoch or current.head != now.last_head:
            current = _Current(now.epoch)
        stop = now.count if bound is None else min(bound, now.count)
        with suppress(SessionNotFound):
            if (yield from current.catch_up(handle, now, stop)):
                break
        current = None
    ranked: list[Ranked] = yield Call(partial(current.index.search, query, current.holds, limit))
    cache.put(key, current, current.index.size + len(current.holds))
    return ranked


class Found(NamedTuple):
    seq: int
    score: float
    matches: bool
    speaker: str
    passage: Passage
    by: str
    """The speaker, as a model is told."""
    day: str | None
    recallable: bool


def may_recall(row: Row) -> bool:
    """Whether its text may go back to a model, as a passage or from the recall tool."""
    return not (row.redacted or row.aside)


def _found(handle: Handle, query: str, ranked: list[Ranked], length: int) -> Op[list[Found]]:
    """The passages come from Redis and not from the index, so what was undone just now is not among them."""
    by_seq = {hit.seq: hit for hit in ranked}
    rows = [row for row in (yield from read_rows(handle, by_seq)) if not row.redacted]
    found = []
    for row in rows:
        entry, passage = row.entry(), locate_passage(_searchable(row.message), query, length)
        found.append(
            Found(*by_seq[row.seq], speaker(entry), passage, source(entry), day(entry), may_recall(row))
        )
    return found


def find(handle: Handle, query: str, limit: int, length: int = HIT_LENGTH) -> Op[list[Found]]:
    query, limit = check_query(query), check_count("limit", limit, 1)
    ranked, found = (yield from _ranked(handle, query, None, limit)), []
    for start in range(0, len(ranked), _FETCH):
        found += yield from _found(handle, query, ranked[start : start + _FETCH], length)
    return found


def search(handle: Handle, query: str, limit: int) -> Op[list[Hit]]:
    found = yield from find(handle, query, limit)
    return [Hit(hit.seq, hit.score, hit.passage.text) for hit in found]


def fitting_length(query: str, tokens: int) -> int:
    """How many characters in the query's script are likely to fit, with a margin."""
    return max(20, min(2 * tokens, tokens * len(query) // max(1, estimate_text(query)) * 2 // 3))


def speaker(entry: Entry) -> str:
    """As people are told, with the name as it was given."""
    return source(entry, str)


def recall_passages(
    handle: Handle, query: str, before: int, room: int, shown: frozenset[int]
) -> Op[str | None]:
    """The best passages from before the context's start that fit in `room` tokens, in their order."""
    room -= estimate_message({"role": "user", "content": _recalled([])})
    if room < _SHORTEST_LINE:
        return None
    ranked = yield from _ranked(handle, query, before, room // _SHORTEST_LINE + _FETCH)
    ranked = [hit for hit in ranked if hit.seq not in shown]
    length = min(_PASSAGE_LENGTH, fitting_length(query, room))
    chosen: list[Found] = []
    taken: set[str] = set()
    for start in range(0, len(ranked), _FETCH):
        for hit in (yield from _found(handle, query, ranked[start : start + _FETCH], length)):
            if not hit.recallable or hit.passage.text in taken:
                continue
            place = bisect(chosen, hit.seq, key=lambda other: other.seq)
            earlier, later = chosen[max(0, place - 1) : place], chosen[place : place + 1]
            dates = _dates_cost([*earlier, hit, *later]) - _dates_cost(earlier + later)
            cost = estimate_text(_line(hit)) + dates
            if cost <= room:
                chosen.insert(place, hit)
                taken.add(hit.passage.text)
                room -= cost
        if room < 2 * _SHORTEST_LINE:
            break
    lines = [date + _line(hit) for date, hit in zip(_dates(chosen), chosen, strict=True)]
    return _recalled(lines) if lines else None


def _line(hit: Found) -> str:
    """A line of the text that looks like a label is indented, so it cannot pass for a message or a date."""
    return escape_tag("recalled", f"{hit.seq} {hit.by}: {_LIKE_A_LABEL.sub('  ', hit.passage.text)}\n")


def _dates(hits: list[Found]) -> list[str]:
    """The line that goes before each: its date, if that is not the date of the one before."""
    days = [None, *(hit.day for hit in hits)]
    return ["" if this == last else f"{this or 'No date'}\n" for last, this in pairwise(days)]


def _dates_cost(hits: list[Found]) -> int:
    return sum(estimate_text(line) for line in _dates(hits) if line)


def _recalled(lines: list[str]) -> str:
    return _RECALL_INTRO + quoted("recalled", "\n" + "".join(lines))
