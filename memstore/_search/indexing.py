"""Changing a search index. Each step is one script, so a process may die between any two.

Adding needs the index's lock, which an erasure takes away: what was read before that is then never stored.
"""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec

from memstore._errors import CannotOpen, InvalidArgument, MemStoreError
from memstore._redis import scripts
from memstore._redis.effects import Call, Op
from memstore._redis.state import INDEX_FROM, INDEX_STEP, ROW_WEIGHT
from memstore._redis.together import together
from memstore._search import terms
from memstore._search.embeddings import Embedder
from memstore._search.index import (
    AT_ONCE,
    Look,
    Scope,
    Source,
    embedder_of,
    key_tag,
    keyed_term,
    look_at,
    read_lacking,
    searchable,
)
from memstore._search.segments import (
    MOST_BYTES,
    MOST_MESSAGES,
    Contents,
    Coverage,
    Manifest,
    Segment,
    contents_of,
    worth_merging,
)
from memstore._sessions import undo
from memstore._sessions.archiving import erase_redacted
from memstore._sessions.handle import Backend, Handle, holder_name
from memstore._sessions.log import Page, read_rows
from memstore._sessions.sweep import EMBED_FROM, mark_for_indexing

_MANY_SESSIONS = 8  # That are not indexed. Each costs a search two reads.
_EMBEDDED_AT_ONCE = 64


class _Changed(Exception):
    """Another has changed the index, or has taken the lock away."""


class _Step:
    """One change to the index as it was at `look`."""

    def __init__(self, scope: Scope, look: Look, holder: str | None) -> None:
        self._scope, self._look, self._holder = scope, look, holder
        self._manifest = look.manifest
        """As of this step's last commit."""

    @property
    def _segments(self) -> list[Segment]:
        return self._manifest.segments

    def _read(self, segment: Segment) -> Op[Contents]:
        target = self._scope.target
        values = yield from target.redis.send(("HMGET", target.keys["search"], *segment.fields))
        if values[0] is None:
            yield from self.empty()  # Only if the manifest is unchanged, and so the index is damaged.
            raise _Changed
        if values[1] and self._look.key:
            values[1] = self._look.key.opened(values[1])
        contents: Contents = yield Call(partial(contents_of, segment, values))
        return contents

    def _commit(
        self,
        segments: list[Segment],
        fields: Mapping[str, bytes],
        coverage: Mapping[str, Coverage | None] = {},
        done: Iterable[Source] = (),
    ) -> Op[None]:
        scope, old = self._scope, self._manifest
        manifest = Manifest(secrets.token_hex(8), terms.VERSION, segments, key_tag(key := self._look.key))
        if key:
            fields = {name: key.seal(v) if name.endswith(" vectors") else v for name, v in fields.items()}
        values = {f"of {id}": msgspec.json.encode(each) for id, each in coverage.items() if each}
        values = {**fields, **values, "manifest": msgspec.json.encode(manifest)} if segments else {}
        kept = {segment.id for segment in segments}
        own = self._look.sources[0].now if segments and not scope.is_owners else None
        removed = [name for segment in old.segments if segment.id not in kept for name in segment.fields]
        outcome = yield from scripts.index_commit(
            scope.target,
            *(part for name, value in values.items() for part in (name.encode(), value)),
            version=old.version,
            holder=self._holder,
            created=own and own.created,
            emptied=not (segments and old.segments),
            removed=removed + [f"of {id}" for id, each in coverage.items() if not each],
            done=[(source.id, source.mark) for source in done if source.mark],
        )
        if outcome == "changed":
            raise _Changed
        self._manifest = manifest if segments else Manifest()

    def empty(self) -> Op[None]:
        return self._commit([], {})

    def _replace(self, old: Sequence[Segment], contents: Contents) -> Op[None]:
        """The new segment takes the place of these neighbours."""
        segment, fields = yield Call(contents.stored)
        at = self._segments.index(old[0])
        new = [segment] if contents.messages else []
        yield from self._commit(
            [*self._segments[:at], *new, *self._segments[at + len(old) :]], fields if new else {}
        )

    def erase(self) -> Op[None]:
        """Takes out what has been redacted or has gone, a segment at a time, and then notes that it has."""
        scope, stale = self._scope, [source for source in self._look.sources if source.erased != []]
        gone = {source.id for source in stale if source.erased is None}
        erased = {(source.id, seq) for source in stale for seq in source.erased or ()}
        ids, needles = (
            [each.id for each in self._segments],
            [msgspec.json.encode(each.id).decode() for each in stale],
        )
        holders = yield from scripts.index_holders(scope.target, segments=ids, needles=needles)
        for segment in [each for each in self._segments if each.id in holders]:
            contents = yield from self._read(segment)
            if any(place[0] in gone or place in erased for place in contents.places()):
                yield from self._replace([segment], (yield Call(partial(contents.without, gone, erased))))
        coverage = {
            source.id: None
            if source.id in gone or not source.now
            else msgspec.structs.replace(source.coverage, erasures=source.now.erasures)
            for source in stale
        }
        yield from self._commit(self._segments, {}, coverage, [source for source in stale if not source.now])

    def add(self) -> Op[None]:
        """One segment of the messages that the index lacks."""
        scope, contents, done = self._scope, Contents(), []
        coverage: dict[str, Coverage | None] = {}
        has_sessions = any(source.now for source in self._look.sources)
        if scope.is_owners and has_sessions and scope.target.redis.keyring and not self._look.key:
            raise _Changed  # `update` gave it a key, so it has been erased since.
        if scope.is_owners and not self._segments:  # From now on a reader goes by these marks alone.
            for some in _batches([source for source in self._look.sources if not source.mark]):
                marks = [part for source in some for part in (1, source.id)]
                yield from scope.target.redis.send(("ZADD", scope.target.keys["unindexed"], "NX", *marks))
        for some in _batches(_fitting(self._look.sources)):
            room = (MOST_MESSAGES, MOST_BYTES)
            for source, (part, page) in zip(
                some,
                (yield from together(read_lacking(scope, each, room=room) for each in some)),
                strict=True,
            ):
                contents.extend(part)
                if page:
                    coverage[source.id] = _coverage(source, page)
                if not source.now or source.holding.count + part.messages == source.now.length:
                    done.append(source)
        if key := self._look.key:
            yield Call(partial(contents.rename_terms, partial(keyed_term, key)))
        segment, fields = yield Call(contents.stored)
        new = [segment] if contents.messages else []
        yield from self._commit(self._segments + new, fields if new else {}, coverage, done)

    def embed(self, segment: Segment, embedder: Embedder, stopping: Callable[[], bool]) -> Op[None]:
        """If the embedder fails, the batches that it has made are kept, so that none is paid for twice."""
        batches = [
            (session_id, range(start, min(first + count, start + _EMBEDDED_AT_ONCE)))
            for session_id, first, count in (yield from self._read(segment)).runs
            for start in range(first, first + count, _EMBEDDED_AT_ONCE)
        ]
        cache, key = self._scope.backend.cache, ("unfinished vectors", segment.id, embedder.tag)
        vectors: list[bytes] = cache.take(key) or []
        for session_id, seqs in batches[len(vectors) :]:
            if stopping():
                raise _Changed
            rows = yield from read_rows(self._scope.handle(session_id), seqs)
            texts = {row.seq: searchable(row.message) for row in rows if not row.redacted}
            made = yield from embedder.vectors_or_blanks([texts.get(seq, "") for seq in seqs], stopping)
            if made is None:
                cache.put(key, vectors, sum(map(len, vectors)))
                return
            vectors.append(made)
        embedded = msgspec.structs.replace(segment, model=embedder.tag)
        segments = [embedded if each is segment else each for each in self._segments]
        yield from self._commit(segments, {f"{segment.id} vectors": b"".join(vectors)})

    def merge(self, segments: list[Segment]) -> Op[None]:
        merged = Contents()
        for segment in segments:
            yield Call(partial(merged.extend, (yield from self._read(segment))))
        yield from self._replace(segments, merged)

    def next_work(self, embedder: Embedder | None, stopping: Callable[[], bool]) -> Op[None] | None:
        look, segments = self._look, self._segments
        if any(source.erased != [] for source in look.sources):
            return self.erase()
        if look.manifest.version and not segments:  # It was made with other terms.
            return self.empty()
        if embedder and embedder.supervisor.is_resting:
            embedder = None
        least = EMBED_FROM if embedder else INDEX_STEP // 2 if segments else INDEX_FROM
        marked = [source for source in look.sources if source.unread or source.mark]
        if look.unread >= least or len(marked) >= _MANY_SESSIONS:
            return self.add()
        if embedder and (bare := next((each for each in segments if each.model != embedder.tag), None)):
            return self.embed(bare, embedder, stopping)
        return self.merge(some) if (some := worth_merging(segments)) else None


def _batches(sources: list[Source]) -> list[list[Source]]:
    return [sources[start : start + AT_ONCE] for start in range(0, len(sources), AT_ONCE)]


def _fitting(sources: list[Source]) -> list[Source]:
    """The first few whose new messages make one segment. A long session makes several by itself."""
    messages = weight = 0
    for index, source in enumerate(sources):
        messages += source.now.length - source.holding.count if source.now else 0
        weight += source.unread
        if index and (messages > MOST_MESSAGES or weight > MOST_BYTES):
            return sources[:index]
    return sources


def _coverage(source: Source, last: Page) -> Coverage:
    """The erasures are those from before the reading, so one that came in between is carried out again."""
    assert source.now
    weight = last.codec.row(last.stored[-1]).total + ROW_WEIGHT * last.stop
    return Coverage(
        last.stop, weight, source.now.created, last.last_head, source.now.erasures_base, source.now.erasures
    )


def update(
    scope: Scope, embedder: Embedder | None = None, stopping: Callable[[], bool] = lambda: False
) -> Op[bool]:
    """Brings the index up to date. False if another is at work on it, or got in the way."""
    if _Step(scope, look := (yield from look_at(scope)), None).next_work(embedder, stopping) is None:
        return True
    if scope.is_owners and not look.key and any(source.now for source in look.sources):
        yield from scope.target.data_key(seal=True)  # Its sessions may be sealed.
    target, holder, ttl = scope.target, holder_name(secrets.token_hex(8)), scope.backend.settings.lock_ttl
    if (yield from scripts.index_lock(target, holder=holder, ms=round(ttl * 1000))) == "busy":
        return False
    stop_renewing = yield target.keep("indexing", holder, ttl)
    try:
        while work := _Step(scope, (yield from look_at(scope)), holder).next_work(embedder, stopping):
            if stopping():
                return False
            yield from work
        return True
    except _Changed:
        return False
    finally:
        stop_renewing()
        with contextlib.suppress(MemStoreError):  # It runs out by itself.
            yield from scripts.index_lock(target, holder=holder, ms=0)


def discard(scope: Scope, look: Look) -> Op[None]:
    """For an index that lacks a part of its manifest's. If it has only been changed since, it stays."""
    with contextlib.suppress(_Changed):
        yield from _Step(scope, look, None).empty()


def update_marked(backend: Backend, mark: str, stopping: Callable[[], bool]) -> Op[bool]:
    """A worker's job, for a member of the set `reindex`. If it cannot be done now, the mark is set again."""
    kind, _, name = mark.partition(" ")
    try:
        scope = Scope.of_owner(backend, name) if kind == "owner" else Scope(backend, Handle(backend, name))
    except InvalidArgument:
        return True
    if not (is_done := (yield from update(scope, embedder_of(backend), stopping))):
        yield from mark_for_indexing(backend, [mark])
    return is_done


def _erase_from(scope: Scope, session_id: str) -> Op[None]:
    while True:
        try:
            look = yield from look_at(scope, erasing=session_id)
        except CannotOpen:  # Erasing needs no key. The workers make the index again.
            yield from scope.target.redis.send(
                ("DEL", scope.target.keys["search"], scope.target.keys["indexing"])
            )
            return
        step = _Step(scope, look, None)
        with contextlib.suppress(_Changed):
            if any(source.erased != [] for source in look.sources):
                yield from step.erase()
            elif look.manifest.version and not look.manifest.segments:  # Nobody can tell what it holds.
                yield from step.empty()
            return


def redact(handle: Handle, seq: int) -> Op[None]:
    """Terms and vectors are copies of the text. If this is cut short, the workers' sweep finishes it."""
    yield from undo.redact(handle, seq)
    yield from _erase_from(Scope(handle.backend, handle), handle.id)
    if handle.last_owner:
        yield from _erase_from(Scope.of_owner(handle.backend, handle.last_owner.decode()), handle.id)
    yield from erase_redacted(handle)


def delete(handle: Handle) -> Op[bool]:
    found = yield from undo.erase(handle)
    if owner := found.owner if found else handle.owner:
        yield from _erase_from(Scope.of_owner(handle.backend, owner), handle.id)
    return found is not None
