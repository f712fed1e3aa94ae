"""A BM25 index in memory, on SQLite's FTS5. It holds words and seqs, not the texts."""

import heapq
import sqlite3
import weakref
from collections import defaultdict

from memstore._search.terms import indexed_form, phrases

_COMMON = 1000  # Matches. Scoring all those of a commoner word would cost more the longer the history.
_LENT = {1: 0.35, 2: 0.2}  # The share of a hit's score that goes to the messages this far from it.
_LENDERS = 300


class Index:
    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(
            "CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='porter unicode61')"
        )

    @property
    def size(self) -> int:
        (size,) = self._db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()
        return int(size) + 100_000

    def change(self, added: list[tuple[int, str]], removed: list[tuple[int, str]]) -> None:
        """Removing needs the very text that was added."""
        with self._db:
            for statement, rows in (
                ("INSERT INTO words(words, rowid, text) VALUES ('delete', ?, ?)", removed),
                ("INSERT INTO words(rowid, text) VALUES (?, ?)", added),
            ):
                self._db.executemany(statement, [(seq, indexed_form(text)) for seq, text in rows])

    def search(self, query: str, holds: bytearray, limit: int) -> list[tuple[int, float]]:
        """The best seqs with their scores. `holds` says which seqs are in the index."""
        own = self._scores(phrases(query), max(limit, _LENDERS))
        scores: defaultdict[int, float] = defaultdict(float, own)
        for seq, score in own.items():
            for distance, share in _LENT.items():
                for neighbour in (seq - distance, seq + distance):
                    if 0 <= neighbour < len(holds) and holds[neighbour]:
                        scores[neighbour] += share * score
        # The best match itself stays first, whatever its neighbours have borrowed.
        if own:
            scores[max(own, key=lambda seq: (own[seq], scores[seq], seq))] = max(scores.values()) * 1.001
        return heapq.nlargest(limit, scores.items(), key=lambda hit: (hit[1], hit[0]))

    def _scores(self, terms: list[str], limit: int) -> dict[int, float]:
        """Every message with a rare word is scored. Of those with common words alone, the newest
        that have all of them are, and the newest that have any."""
        horizons = {term: self._horizon(term) for term in terms}
        rare = " OR ".join(term for term in terms if not horizons[term])
        common = [term for term in terms if horizons[term]]
        searches = [(rare, 0)] if rare else []
        if common:
            any_common, all_common = " OR ".join(common), " AND ".join(common)
            searches.append((any_common, max(horizons.values())))
            if rare:
                searches.append((f"({rare}) AND ({any_common})", 0))
            if len(common) > 1:
                searches.append((all_common, self._horizon(all_common)))

        best = (
            "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? AND rowid >= ? "
            "ORDER BY 2 DESC, 1 DESC LIMIT ?"
        )
        scores: dict[int, float] = {}
        for match, horizon in searches:
            for seq, score in self._db.execute(best, (match, horizon, limit)):
                scores[seq] = max(score, scores.get(seq, 0))
        return scores

    def _horizon(self, match: str) -> int:
        """The seq from which the newest matches lie, or 0 if there are few in all."""
        past = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT 1 OFFSET ?"
        row = self._db.execute(past, (match, _COMMON)).fetchone()
        return row[0] + 1 if row else 0
