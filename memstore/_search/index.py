"""Reading the search index of a session or of an owner, and the messages that it lacks."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from memstore._errors import CannotOpen, IncompatibleData, InvalidArgument, SessionNotFound
from memstore._logging import log
from memstore._messages.blocks import Message, blocks_of
from memstore._messages.text import block_text
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.executor import Bound, BoundOwner
from memstore._redis.together import together
from memstore._search import terms
from memstore._search.embeddings import Embedder, EmbedderMissing, resolve_embedder
from memstore._search.segments import Contents, Coverage, Manifest, term_hash
from memstore._sessions.handle import Backend, Handle
from memstore._sessions.log import Page, Scan, read_source
from memstore._sessions.sweep import listed
from memstore._storage.sealing import KEYED, DataKey

TOOL_NAME, TOOL_TAG = "recall", "message"
NO_MATCH = "Nothing in the history matches. Try other words."
MOST_POSTINGS, NEWEST_POSTINGS = 4000, 1000
"""Of a term that has more than the first, only the newest nominate."""
AT_ONCE = 100
"""Sessions that are read side by side."""
_TOOL_TRAFFIC = (f"[call {TOOL_NAME}] ", f'[result] <{TOOL_TAG} seq="', f"[result] {NO_MATCH}")


def searchable(message: Message) -> str:
    """The message's text without the recall tool's calls, which would match themselves, and without its
    results, whose copies would outlive a redaction."""
    if isinstance(content := message.get("content"), str):
        return content
    texts = ((block.get("type"), block_text(block)) for block in blocks_of(message))
    return "\n".join(
        text for kind, text in texts if text and (kind == "text" or not text.startswith(_TOOL_TRAFFIC))
    )


def embedder_of(backend: Backend, *, strict: bool = False) -> Embedder | None:
    """With `strict`, as when a worker starts, a wrong setting raises."""
    name, known = backend.settings.embedder, backend.embedders
    if name and name not in known:
        try:
            known[name] = resolve_embedder(name)
        except (EmbedderMissing, InvalidArgument) as error:
            if strict and isinstance(error, InvalidArgument):
                raise
            known[name] = None
            log(logging.WARNING, "no_embedder", "searching by words alone", reason=str(error))
    return known.get(name or "")


class Scope(NamedTuple):
    """What an index is of."""

    backend: Backend
    target: Bound
    """Where it lies: a session's handle, or an owner."""

    @classmethod
    def of_owner(cls, backend: Backend, escaped_name: str) -> "Scope":
        return cls(backend, BoundOwner(backend.redis, escaped_name))

    @property
    def is_owners(self) -> bool:
        return isinstance(self.target, BoundOwner)

    def handle(self, session_id: str) -> Handle:
        """The index grants nothing: each session is read through the owner's guard."""
        if isinstance(self.target, Handle):
            return self.target
        assert isinstance(self.target, BoundOwner)
        return Handle(self.backend, session_id, owner=self.target.name)


class Source(NamedTuple):
    """A session of which the index may be out of date."""

    id: str
    mark: str
    coverage: Coverage
    now: scripts.Source | None

    @property
    def erased(self) -> list[int] | None:
        """The indexed entries that have been redacted since, or None if nothing of it in the index holds."""
        had, now = self.coverage, self.now
        if not had.count:
            return []
        if not now or (now.created, now.erasures_base) != (had.created, had.erasures_base):
            return None
        if now.head not in (had.head, "archived"):  # It is not worth fetching an object for.
            return None
        seqs, new = list(map(int, now.erased.split())), now.erasures - had.erasures
        return [seq for seq in seqs[len(seqs) - new :] if seq < had.count] if 0 <= new <= len(seqs) else None

    @property
    def holding(self) -> Coverage:
        return Coverage() if self.erased is None else self.coverage

    @property
    def unread(self) -> int:
        """The weight of what the index lacks."""
        return self.now.weight - self.holding.weight if self.now else 0


class Look(NamedTuple):
    """An index at one moment, and its sessions a moment later."""

    manifest: Manifest
    """It has no segments if they were made with other terms."""
    sources: list[Source]
    terms: list[scripts.StoredTerm]
    key: DataKey | None

    @property
    def unread(self) -> int:
        return sum(source.unread for source in self.sources)


def keyed_term(key: DataKey, term: str) -> str:
    """Short, since a collision only nominates a message in vain."""
    return key.digest(term, 6).removeprefix(KEYED)


def key_tag(key: DataKey | None) -> str:
    return keyed_term(key, "") if key else ""


def look_at(scope: Scope, wanted: Sequence[str] = (), *, erasing: str | None = None) -> Op[Look]:
    """With `erasing`, it looks at that session alone, if the index has any of it, and voids work under
    way."""
    if key := (yield from scope.target.data_key()):
        wanted = [keyed_term(key, term) for term in wanted]
    stored = yield from scripts.index_read(
        scope.target,
        session=erasing or (None if scope.is_owners else scope.target.id),
        terms=wanted,
        hashes=list(map(term_hash, wanted)),
        most=MOST_POSTINGS,
        newest=NEWEST_POSTINGS,
        voiding=bool(erasing),
    )
    manifest = msgspec.json.decode(stored.manifest or b"{}", type=Manifest)
    marks, found = {each.session: each.mark for each in stored.sessions}, stored.terms
    covered = {each.session: each.coverage for each in stored.sessions if each.coverage}
    if (manifest.terms, manifest.key) != (terms.VERSION, key_tag(key)):
        manifest, covered, found = Manifest(manifest.version), {}, [scripts.StoredTerm(0, [])] * len(wanted)
        pages = listed(scope.target) if isinstance(scope.target, BoundOwner) and not erasing else None
        while pages and (entries := (yield from pages())) is not None:
            marks = {id: "" for id, _ in entries} | marks
    ids, sources = list(covered if erasing else marks), []
    for start in range(0, len(ids), 10 * AT_ONCE):
        some = ids[start : start + 10 * AT_ONCE]
        sources += yield from together(_source(scope, id, marks[id], covered.get(id)) for id in some)
    return Look(
        manifest, sorted(sources, key=lambda s: (float(s.now.created) if s.now else 0, s.id)), found, key
    )


def _source(scope: Scope, session_id: str, mark: str, stored: bytes | None) -> Op[Source]:
    coverage = msgspec.json.decode(stored, type=Coverage) if stored else Coverage()
    try:
        return Source(
            session_id, mark, coverage, (yield from read_source(scope.handle(session_id), coverage.count))
        )
    except (SessionNotFound, IncompatibleData) as error:
        if not scope.is_owners or isinstance(error, CannotOpen):
            raise
        return Source(session_id, mark, coverage, None)  # It is another's by now, or damaged.


def read_lacking(
    scope: Scope, source: Source, only: Collection[str] | None = None, room: tuple[int, int] | None = None
) -> Op[tuple[Contents, Page | None]]:
    """The session's messages that the index lacks, with `only` some terms, and the last page that was read.

    With `room`, it stops at that many messages, or at about that size.
    """
    contents, last, start = Contents(), None, source.holding.count
    stop = source.now.length if source.now else 0
    scan = Scan(scope.handle(source.id), start, min(stop, start + room[0]) if room else stop, length=256)
    try:
        while not (room and contents.size >= room[1]) and (page := (yield from scan.page())):
            if source.now and page.created == source.now.created:
                yield Call(partial(_add_page, contents, source.id, last := page, only))
    except SessionNotFound:
        return Contents(), None
    return contents, last


def _add_page(contents: Contents, session_id: str, page: Page, only: Collection[str] | None) -> None:
    for row in page.rows():
        is_gone = row.redacted or (page.runs and page.run_at(row.seq))
        found = {} if is_gone else terms.terms_in(searchable(row.message), row.said_at.date(), row.speaker)
        contents.add(
            session_id, row.seq, found if only is None else {t: found[t] for t in found.keys() & only}
        )
