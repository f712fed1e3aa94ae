"""Searching the whole log, through an index that each process keeps current."""

from collections.abc import Iterable
from functools import partial

from memstore._checks import check_count
from memstore._context.items import Item, user_item
from memstore._errors import InvalidArgument
from memstore._messages import whole_characters
from memstore._ops.handle import Handle
from memstore._ops.log import Page, Scan, read_page
from memstore._quoting import escape_tag, quoted
from memstore._search.index import Index
from memstore._search.terms import best_passage
from memstore._store.effects import Call, Op
from memstore._store.rows import Row, decode_row, row_mark
from memstore._text import text_of
from memstore._tokens import estimate_text
from memstore._values import Hit

MAX_QUERY_LENGTH = 4_000
_HIT_LENGTH = 2_000
_PASSAGE_LENGTH = 800
_FETCH = 50
_RECALL_INTRO = "Earlier messages that may be relevant, word for word, each after its number:\n"


def check_query(query: object) -> str:
    """A long query is cut, since a whole prompt is a natural one to give."""
    if not isinstance(query, str):
        raise InvalidArgument(f"the query must be a string, not a {type(query).__name__}")
    return whole_characters(query[:MAX_QUERY_LENGTH])


class _Current:
    """An index of exactly the live rows before `bound`, so that it ranks alike in every process."""

    def __init__(self, epoch: str) -> None:
        self.index = Index()
        self.epoch, self.stamp, self.mark = epoch, "", ""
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
            for row in map(decode_row, page.raw):
                wanted = row.seq < bound and not row.redacted and not (page.runs and page.run_at(row.seq))
                if wanted != self.holds[row.seq]:
                    self.holds[row.seq] = wanted
                    changes[wanted].append((row.seq, text_of(row.message)))
            yield Call(partial(self.index.change, changes[True], changes[False]))
        return scan.position >= stop

    def catch_up(self, handle: Handle, now: Page, bound: int) -> Op[bool]:
        known = len(self.holds)
        ranges = [(min(known, bound), max(known, bound))] if known != bound else []
        if now.stamp != self.stamp and known:
            undone = yield from read_page(handle, 0, known, rows=False)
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
            self.mark = _mark_of(last)
        return True


def _mark_of(page: Page | None) -> str:
    return row_mark(page.raw[0]) if page and page.raw else ""


def _ranked(handle: Handle, query: str, bound: int | None, limit: int) -> Op[list[tuple[int, float]]]:
    """The best seqs before `bound`, or in the whole log, with their scores."""
    cache, key = handle.backend.cache, ("index", handle.id)
    current: _Current | None = cache.take(key)
    while True:
        known = len(current.holds) if current else 0
        now = yield from read_page(handle, max(0, known - 1), known)
        if now is None:
            return []
        if current is None or current.epoch != now.epoch or current.mark != _mark_of(now):
            current = _Current(now.epoch)
        if (
            yield from current.catch_up(handle, now, now.count_ if bound is None else min(bound, now.count_))
        ):
            break
        current = None
    ranked: list[tuple[int, float]] = yield Call(partial(current.index.search, query, current.holds, limit))
    cache.put(key, current, current.index.size + len(current.holds))
    return ranked


def read_rows(handle: Handle, seqs: Iterable[int]) -> Op[list[Row]]:
    """Those of the rows that are live."""
    _, raw = yield from handle.script("read_rows", {"seqs": list(seqs)})
    return [decode_row(row) for row in raw]


def search(handle: Handle, query: str, limit: int) -> Op[list[Hit]]:
    query, limit = check_query(query), check_count("limit", limit, 1)
    scores = dict((yield from _ranked(handle, query, None, limit)))
    seqs, hits = list(scores), []
    for start in range(0, len(seqs), _FETCH):
        for row in (yield from read_rows(handle, seqs[start : start + _FETCH])):
            if not row.redacted:
                hits.append(
                    Hit(row.seq, scores[row.seq], best_passage(text_of(row.message), query, _HIT_LENGTH))
                )
    return hits


def speaker(row: Row) -> str:
    if row.mail:
        return f"mail from {row.mail['sender']}"
    return row.agent if row.agent and row.message["role"] == "assistant" else str(row.message["role"])


def recall_passages(
    handle: Handle, query: str, before: int, room: int, shown: frozenset[int]
) -> Op[Item | None]:
    """The best passages from before the context's start that fit in `room` tokens, in their order."""
    seqs = [seq for seq, _ in (yield from _ranked(handle, query, before, room // 12)) if seq not in shown]
    room -= _recalled([]).tokens
    lines: dict[int, str] = {}
    for start in range(0, len(seqs), _FETCH):
        for row in (yield from read_rows(handle, seqs[start : start + _FETCH])):
            passage = best_passage(text_of(row.message), query, min(_PASSAGE_LENGTH, max(100, room * 2)))
            line = escape_tag("recalled", f"{row.seq} {speaker(row)}: {passage}\n")
            if passage and (cost := estimate_text(line)) <= room:
                lines[row.seq] = line
                room -= cost
        if room < 20:
            break
    return _recalled([lines[seq] for seq in sorted(lines)]) if lines else None


def _recalled(lines: list[str]) -> Item:
    return user_item(_RECALL_INTRO + quoted("recalled", "\n" + "".join(lines)))
