"""A search index is one hash of immutable *segments*, each with the postings of some messages.

| Field | Holds |
|---|---|
| `manifest` | The `Manifest` |
| `of SESSION` | That session's `Coverage` |
| `ID N` | A bucket of the segment: the terms whose hash leads there |
| `ID runs` | Which messages it has, as a list of session, first seq and count |
| `ID vectors` | Their vectors, if it has any |

A bucket is a series of FF, a term, FE and its postings, before which a long entry has their count and FD. A
posting is twice a message's number, plus 1 if the term is strong there. They are stored newest first, each as
its distance from the one before, and each number as one character. So UTF-8 is their code, and it never has
those three bytes.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import sub
from zlib import crc32

import msgspec

MOST_MESSAGES, MOST_BYTES = 16_384, 3 * 2**20
"""In a segment. The first keeps every number below the surrogates."""
_BUCKET_BYTES, _COUNTED_FROM = 3000, 32


class Segment(msgspec.Struct, frozen=True):
    id: str
    messages: int
    buckets: int
    size: int
    model: str = ""
    """The tag of the embedder that made its vectors."""

    @property
    def fields(self) -> list[str]:
        return [f"{self.id} {name}" for name in ("runs", "vectors", *range(self.buckets))]


class Manifest(msgspec.Struct, frozen=True):
    version: str = ""
    """New with each change."""
    terms: int = 0
    """The version of `terms.py`."""
    segments: list[Segment] = []
    key: str = ""
    """Tells the data key under which its terms are keyed and its vectors sealed, if they are."""


class Coverage(msgspec.Struct, frozen=True, array_like=True):
    """How much of a session an index has. Scripts read the first field."""

    count: int = 0
    weight: int = 0
    created: str = ""
    head: str = ""
    erasures_base: str = ""
    erasures: int = 0


def term_hash(term: str) -> int:
    return crc32(term.encode())


def decoded(postings: bytes) -> Iterator[int]:
    """Newest first. They may have been cut off anywhere."""
    return accumulate(map(ord, postings.decode(errors="ignore")), sub)


def _encoded(term: str, postings: list[int]) -> bytes:
    falling = postings[::-1]
    text = chr(falling[0]) + "".join(map(chr, map(sub, falling, falling[1:])))
    count = b"%d\xfd" % len(text) if len(text) >= _COUNTED_FROM else b""
    return b"\xff%b\xfe%b%b" % (term.encode(), count, text.encode())


class Contents:
    """A segment in memory, or any messages that are to be searched like one."""

    def __init__(self) -> None:
        self.runs: list[tuple[str, int, int]] = []
        self.postings: defaultdict[str, list[int]] = defaultdict(list)
        """Oldest first."""
        self.messages = self.size = 0
        """The second is a guess at its bytes."""
        self.model, self.vectors = "", b""

    def places(self) -> Iterator[tuple[str, int]]:
        """Each message's session and seq."""
        return ((session, seq) for session, first, count in self.runs for seq in range(first, first + count))

    def _place(self, session: str, first: int, count: int) -> None:
        self.messages += count
        if self.runs and (last := self.runs[-1])[0] == session and last[1] + last[2] == first:
            first, count = last[1], count + self.runs.pop()[2]
        self.runs.append((session, first, count))

    def add(self, session: str, seq: int, terms: Mapping[str, bool]) -> None:
        number, postings = 2 * self.messages, self.postings
        for term, is_strong in terms.items():
            postings[term].append(number + is_strong)
        self.size += 2 * len(terms)
        self._place(session, seq, 1)

    def extend(self, other: "Contents") -> None:
        """Vectors stay only if both have the same model's."""
        shift = (2 * self.messages).__add__
        for term, postings in other.postings.items():
            self.postings[term] += map(shift, postings)
        if not self.messages or self.model == other.model:
            self.model, self.vectors = other.model, self.vectors + other.vectors
        elif other.messages:
            self.model, self.vectors = "", b""
        self.size += other.size
        for run in other.runs:
            self._place(*run)

    def rename_terms(self, rename: Callable[[str], str]) -> None:
        renamed: defaultdict[str, list[int]] = defaultdict(list)
        for term, postings in self.postings.items():
            both = renamed[new := rename(term)]
            renamed[new] = sorted(both + postings) if both else postings
        self.postings = renamed

    def without(self, sessions: Collection[str], erased: Collection[tuple[str, int]]) -> "Contents":
        """An erased message keeps its place, with no terms and a blank vector."""
        kept, width = Contents(), len(self.vectors) // max(1, self.messages)
        shifts: list[int | None] = []
        vectors = []
        for number, (session, seq) in enumerate(self.places()):
            is_blank = session in sessions or (session, seq) in erased
            shifts.append(None if is_blank else 2 * (kept.messages - number))
            if session not in sessions:
                kept._place(session, seq, 1)
                vectors.append(
                    bytes(width) if is_blank else self.vectors[number * width : (number + 1) * width]
                )
        for term, postings in self.postings.items():
            if left := [each + shift for each in postings if (shift := shifts[each >> 1]) is not None]:
                kept.postings[term] = left
        kept.model, kept.vectors = self.model, b"".join(vectors)
        return kept

    def stored(self) -> tuple[Segment, dict[str, bytes]]:
        """As a new segment, with its fields."""
        entries = {term: _encoded(term, postings) for term, postings in self.postings.items()}
        size = sum(map(len, entries.values()))
        segment = Segment(secrets.token_hex(5), self.messages, size // _BUCKET_BYTES + 1, size, self.model)
        buckets: list[list[bytes]] = [[] for _ in range(segment.buckets)]
        for term, entry in entries.items():
            buckets[term_hash(term) % segment.buckets].append(entry)
        values = [msgspec.json.encode(self.runs), self.vectors, *map(b"".join, buckets)]
        return segment, {name: value for name, value in zip(segment.fields, values, strict=True) if value}


def contents_of(segment: Segment, values: Iterable[bytes | None]) -> Contents:
    """`values` are those of its `fields`."""
    (runs, vectors, *buckets), contents = values, Contents()
    contents.runs = msgspec.json.decode(runs or b"[]", type=list[tuple[str, int, int]])
    contents.messages, contents.model, contents.vectors = segment.messages, segment.model, vectors or b""
    for entry in b"".join(filter(None, buckets)).split(b"\xff")[1:]:
        term, _, postings = entry.partition(b"\xfe")
        contents.postings[term.decode()] = list(decoded(postings.rpartition(b"\xfd")[2]))[::-1]
    return contents


def worth_merging(segments: list[Segment]) -> list[Segment]:
    """Some neighbours, or none. Each message is rewritten only a few times on its way to a full segment."""
    for start in range(len(segments)):
        for length in (4, 3, 2):
            some = segments[start : start + length]
            fill = max(sum(s.messages for s in some) / MOST_MESSAGES, sum(s.size for s in some) / MOST_BYTES)
            share = max(s.size for s in some) / max(1, sum(s.size for s in some))
            is_due = share <= (0.75 if fill >= 0.4 else 0.6 * (length == 4))
            if len(some) == length and fill <= 1 and is_due and len({s.model for s in some}) == 1:
                return some
    return []
