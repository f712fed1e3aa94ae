"""A BM25 index in memory, on SQLite's FTS5. It holds words and seqs, not the texts."""

import heapq
import sqlite3
import weakref
from collections import defaultdict
from operator import itemgetter
from typing import NamedTuple

from memstore._search.terms import indexed_form, phrases

_COMMON = 1000  # Matches. Scoring all those of a commoner word would cost more the longer the history.
_MOST_TERMS = 32
_LENDERS = 200
# The share of a word's score that a message lends, by distance. An answer follows its question.
_LENT = {1: 0.6, -1: 0.5, 2: 0.5, -2: 0.5, 3: 0.3, -3: 0.3, 4: 0.3, -4: 0.3}
_BUFFER_BYTES = 16 * 2**20  # With FTS5's own 1 MiB, half of a long history's indexing goes on merging.

_Scores = dict[int, float]
_SCORE_THEN_SEQ = itemgetter(1, 0)


class Ranked(NamedTuple):
    seq: int
    score: float
    matches: bool
    """False if all its score is lent by its neighbours."""


class Index:
    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            "CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61')"
        )
        self._db.execute("INSERT INTO words(words, rank) VALUES ('hashsize', ?)", (_BUFFER_BYTES,))

    @property
    def size(self) -> int:
        """The bytes held, as of the last search."""
        pages, page_size = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size")
        )
        return int(pages * page_size) + 100_000

    def change(self, added: list[tuple[int, str]], removed: list[tuple[int, str]]) -> None:
        """Removing needs the very text that was added. The next search commits, which empties the buffer."""
        for statement, rows in (
            ("INSERT INTO words(words, rowid, text) VALUES ('delete', ?, ?)", removed),
            ("INSERT INTO words(rowid, text) VALUES (?, ?)", added),
        ):
            self._db.executemany(statement, [(seq, indexed_form(text)) for seq, text in rows])

    def search(self, query: str, holds: bytearray, limit: int) -> list[Ranked]:
        """The best seqs with their scores. `holds` says which seqs are in the index.

        For each word a message takes its own score or the most that a neighbour lends, so it gains
        from the words that it lacks, and not from a run of messages that repeat the same one.
        """
        self._db.commit()
        by_word = self._scores_by_word(phrases(query))
        own: defaultdict[int, float] = defaultdict(float)
        for word in by_word:
            for seq, score in word.items():
                own[seq] += score
        if not own:
            return []
        lenders = dict(heapq.nlargest(_LENDERS, own.items(), key=_SCORE_THEN_SEQ))

        scores = own.copy()
        for word in by_word:
            for seq, lent in _lent(word, lenders).items():
                if 0 <= seq < len(holds) and holds[seq] and (gain := lent - word.get(seq, 0)) > 0:
                    scores[seq] += gain
        # The best match itself stays first, whatever others have borrowed.
        best = max(lenders, key=lambda seq: (own[seq], scores[seq], seq))
        scores[best] = max(scores.values()) * 1.001
        ranked = heapq.nlargest(limit, scores.items(), key=_SCORE_THEN_SEQ)
        return [Ranked(seq, score, seq in own) for seq, score in ranked]

    def _scores_by_word(self, terms: list[str]) -> list[_Scores]:
        """The scores for each of the rarest terms. All the common ones together count as one."""
        counts = {term: count for term in terms if (count := self._count(term))}
        terms = sorted(counts, key=counts.__getitem__)[:_MOST_TERMS]
        rare = {term: self._scores(term) for term in terms if counts[term] <= _COMMON}
        common = [term for term in terms if term not in rare]
        if not common:
            return list(rare.values())

        # Common words are scored beside a rare one, in the newest messages that have all of them,
        # and in the newest that have any.
        any_common = " OR ".join(common)
        shared: _Scores = {}
        if rare:
            shared = self._scores(f"({' OR '.join(rare)}) AND ({any_common})")
            for word in rare.values():
                for seq in word.keys() & shared.keys():
                    shared[seq] -= word[seq]
        for match in dict.fromkeys((" AND ".join(common), any_common)):
            shared |= self._scores(match, newest=_COMMON)
        return [*rare.values(), shared]

    def _count(self, match: str) -> int:
        """The number of matches, or one more than `_COMMON`."""
        count = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._db.execute(count, (match, _COMMON + 1)).fetchone()[0])

    def _scores(self, match: str, newest: int = -1) -> _Scores:
        scored = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?"
        return dict(self._db.execute(scored, (match, newest)))


def _lent(word: _Scores, lenders: _Scores) -> _Scores:
    lent: _Scores = {}
    for seq in word.keys() & lenders.keys():
        for distance, share in _LENT.items():
            if (score := share * word[seq]) > lent.get(seq + distance, 0):
                lent[seq + distance] = score
    return lent
