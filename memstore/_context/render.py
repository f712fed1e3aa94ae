"""Turns items into the messages of a request, a stretch at a time.

Rendering two stretches one after the other gives what rendering them together would. That lets a
cache keep the settled part of its last context and render only the end again.
"""

import contextlib
from hashlib import blake2b
from typing import NamedTuple, cast

from memstore._context.items import Item, is_mid_loop, user_item
from memstore._context.repair import citations, compaction, roles
from memstore._context.repair.images import MAX_SIDE_AMONG_MANY, left_out, too_wide_among_many
from memstore._context.repair.references import References, Toolbox
from memstore._context.repair.server_tools import pair_server_results
from memstore._context.repair.tool_calls import CallIds, StartOver, pair_in_place, pair_results
from memstore._context.runs import Run, Unfold
from memstore._context.seen import models_of
from memstore._messages.blocks import calls_in, is_prompt, map_blocks
from memstore._messages.models import is_other_model
from memstore._messages.plain import DIGEST_BYTES, digest
from memstore._redis.rows import Measured, Row
from memstore._values import Repair

_HASHER = blake2b(digest_size=DIGEST_BYTES)  # Copying it is quicker than making one.


class Rules(NamedTuple):
    """What a rendering depends on, apart from its items."""

    seed: bytes
    """The hash of `system` and `tools`."""
    toolbox: Toolbox
    model: str | None
    intact_before: int
    """Nothing stored before this seq is missing from the items."""
    takes_system: bool
    many_images: bool
    cited: frozenset[str] = frozenset()
    """The types of source that must all have citations on."""


class Draft:
    """The messages of a request so far, with their totals."""

    tokens = size = images = pages = unseen_files = markers = calls = 0
    as_stored = True
    turn_thinks = False
    """Whether any thinking follows the last prompt."""
    sources = citations.Sources()
    anchor: tuple[int, int] | None = None
    """The real size of the start of the request, as a reply reported it, and `tokens` at that place."""
    moving: tuple[int, bytes] | None = None
    """The index of the first item that `moves`, and the hash before it."""
    moving_tokens = 0
    rows: tuple[Row, ...] = ()
    """Those that a `Run` stands for among the items."""
    _hash_at_prompt = b""
    _has_api_summary = False

    def __init__(self, rules: Rules) -> None:
        self.rules, self._toolbox = rules, rules.toolbox
        self.hash = rules.seed
        """Of the request so far. A reply's thinking is sent only after the request that it answered."""
        self.items: list[Item] = []
        self.repairs: list[Repair] = []
        self.ids = CallIds()

    def settled(self, items: list[Item]) -> "Draft | None":
        """A copy with `items` added, or None if how they are sent depends on what follows them."""
        draft, start = self._copy(), 0
        with contextlib.suppress(StartOver):
            while True:  # Only the rounds that need it go through the repairs.
                stop = draft.ids.take_regular(items, start)
                draft._added(items[start:stop])
                if stop == len(items):
                    return draft
                start = _end_of_round(items, stop)
                if start == len(items) and not stop:
                    break
                if (longer := draft._repaired(items[stop:start])) is None:
                    break
                draft = longer
        return self._repaired(items)

    def _repaired(self, items: list[Item]) -> "Draft | None":
        draft, items = self._paired(items)
        if items and (items[-1].role == "system" or roles.ends_in_thinking(items[-1])):
            return None
        items, pending = pair_server_results(draft._ordered(items), draft.repairs)
        return None if pending or (items and items[-1].role == "system") else draft._added(items)

    def finished(self, items: list[Item], prefill: bool) -> "Draft":
        """A copy with `items` added as the end of the request."""
        if not items and self._last_role == "user":
            return self
        draft, items = self._paired(items)
        items = draft._ordered(items)
        if not items and draft._last_role == "assistant":
            raise StartOver
        items = roles.finish(items, draft._last_role, prefill, draft.repairs)
        items, _ = pair_server_results(items, draft.repairs)
        if items and items[-1].role == "assistant":
            items = [*items[:-1], roles.strip_prefill(items[-1], draft.repairs)]
        return draft._added(items)

    @property
    def _last_role(self) -> str | None:
        return self.items[-1].role if self.items else None

    def _copy(self) -> "Draft":
        draft = object.__new__(Draft)
        draft.__dict__ = self.__dict__.copy()
        draft.items, draft.repairs, draft.ids = self.items.copy(), self.repairs.copy(), self.ids.copy()
        return draft

    def _paired(self, items: list[Item]) -> "tuple[Draft, list[Item]]":
        if Run in map(type, items):
            raise Unfold
        draft = self._copy()
        if self.rules.many_images:
            items = [_without_wide_images(item) if item.images else item for item in items]
        draft.repairs += [repair for item in items for repair in item.repairs]
        return draft, pair_results(draft.ids.assign(items, draft.repairs), draft.repairs)

    def _ordered(self, items: list[Item]) -> list[Item]:
        items = roles.drop_unfinished_thinking(items, self.repairs)
        return roles.place_roles(items, self._last_role, self.rules.takes_system, self.repairs)

    def _added(self, items: list[Item]) -> "Draft":
        for given in items:
            if given.is_plain and self.items and not (given.thinks or given.measured):  # As `_add`.
                self.items.append(given)
                self.hash = blake2b(self.hash + given.digest, digest_size=DIGEST_BYTES).digest()
                self.tokens += given.tokens
                self.size += given.size
                self.calls += len(given.shape.calls)
                if given.shape.prompt:
                    self._hash_at_prompt, self.turn_thinks = self.hash, False
                continue
            if isinstance(given, Run):
                self._add_run(given)
                continue
            item = self._linked(given) if given.links else given
            if (
                item
                and not self.items
                and item.role == "assistant"
                and item.blocks[0]["type"] != "compaction"
            ):
                self.repairs.append(
                    Repair(item.seq, "starts_on_assistant", "added a short user message first")
                )
                self._add(roles.OPENER)
            if item and item.thinks and (why := self._stale(item)):
                self.repairs.append(Repair(item.seq, "stale_thinking", f"left out thinking {why}"))
                item = roles.without_thinking(item)
            if item:
                self._add(item)
            else:
                self.as_stored = False
        return self

    def _add_run(self, run: Run) -> None:
        """As `_add` for each of its rows."""
        hashes: list[bytes] = []
        chain, added = self.hash, 0
        tokens = self.tokens - run.offset  # Plus a row's `total`, it is the request's after that row.
        self.size, self.calls = self.size + run.size, self.calls + len(run.calls)
        for index, row in enumerate(run.rows):
            if row.measured:
                self._catch_up(run, hashes, row.prompt, chain, tokens + row.total - row.tokens)
                if not self._takes_whole(row, run.viewer.agent):
                    self._stand_in(run, added, index)
                    self._added(cast(list[Item], run.viewer.load([row])))
                    self.calls -= len(calls_in(row.message))
                    added, tokens, chain = index + 1, self.tokens - row.total, self.hash
                    hashes.append(chain)
                    continue
            hasher = _HASHER.copy()
            hasher.update(chain + row.plain[:DIGEST_BYTES])  # type: ignore[index]
            hashes.append(chain := hasher.digest())
        self._catch_up(
            run, hashes, row.seq if is_prompt(row.message) else row.prompt, chain, tokens + row.total
        )
        self._stand_in(run, added, len(run.rows))

    def _catch_up(self, run: Run, hashes: list[bytes], prompt: int, chain: bytes, tokens: int) -> None:
        self.hash, self.tokens = chain, tokens
        if prompt >= run.seq and self._hash_at_prompt != hashes[prompt - run.seq]:
            self._hash_at_prompt, self.turn_thinks = hashes[prompt - run.seq], False

    def _takes_whole(self, reply: Row, agent: str | None) -> bool:
        """Whether any thinking in this reply of a run may be sent. If so, its usage is noted."""
        is_own = not (self.rules.model and is_other_model(self.rules.model, models_of(reply)))
        if reply.fingerprint and not (is_own and reply.fingerprint == self.hash.hex()):
            return False
        self.turn_thinks |= bool(reply.fingerprint)
        if is_own and reply.agent == agent and reply.measured:
            self._take_anchor(reply.measured)
        return True

    def _stand_in(self, run: Run, start: int, stop: int) -> None:
        self.items += [run] * (stop - start)
        self.rows += tuple(run.rows[start:stop])

    def _linked(self, item: Item) -> Item | None:
        """The repairs that depend on what the request has held so far."""
        if item.has_api_summary:
            hides_only_the_log = self.as_stored and self.rules.intact_before > 0 and not self._has_api_summary
            if compaction.may_stay(item, not self.items, hides_only_the_log):
                self._has_api_summary, self.tokens, self.anchor = True, 0, None
            else:
                item = compaction.as_plain_summary(item, self.repairs)
        if item.has_sources:
            self.sources = self.sources.after(item)
            item = citations.with_citations_on(item, self.rules.cited, self.repairs)
        if item.cites:
            item = citations.with_true_citations(
                item, self.sources, self._starts_the_same(item), self.repairs
            )
        if not item.names_tools:
            return item
        references = References(self._toolbox)
        mended = references.mended(item, self.repairs)
        self._toolbox, self.tokens = references.toolbox, self.tokens + references.tokens
        return mended

    def _stale(self, item: Item) -> str | None:
        if is_other_model(self.rules.model, item.models):
            return "of another model"
        return None if not item.unbound and self._starts_the_same(item) else "whose prefix has changed"

    def _starts_the_same(self, item: Item) -> bool:
        """Whether the request so far is the one that this reply answered."""
        if item.fingerprint:
            return item.fingerprint == self.hash.hex()
        if not self.as_stored or item.seq >= self.rules.intact_before:
            return False
        return not any(repair.kind in _REMOVALS and repair.seq <= item.seq for repair in self.repairs)

    def _add(self, item: Item) -> None:
        if item.measured and not (item.has_api_summary or is_other_model(self.rules.model, item.models)):
            self._take_anchor(item.measured)
        if item.moves:
            self.moving = self.moving or (len(self.items), self.hash)
            self.moving_tokens += item.tokens
        self.items.append(item)
        self.hash = digest(self.hash + item.digest)
        self.as_stored &= item.as_stored
        self.tokens += item.tokens
        self.size += item.size
        if item.shape.prompt and not is_mid_loop(self.items, len(self.items) - 1):
            self._hash_at_prompt, self.turn_thinks = self.hash, False
        if not isinstance(item.message.get("content"), str):
            self.turn_thinks |= item.thinks
            self.images += item.images
            self.pages += item.pages
            self.unseen_files += item.unseen_files
            self.markers += item.markers
            self.calls += len(item.shape.calls)

    def _take_anchor(self, measured: Measured) -> None:
        """If the reminder has moved on since, what is left of that request is still no larger than it was."""
        if not measured.tokens:
            return
        if self.hash.hex().startswith(measured.request):
            self.anchor = measured.tokens, self.tokens
        elif measured.steady:
            start, tokens, estimate = measured.steady
            if self._hash_at_prompt.hex().startswith(start) or self.hash.hex().startswith(start):
                self.anchor = tokens, min(self.tokens, estimate)


_REMOVALS = ("doubled_result", "unfinished_thinking")  # These can remove a message and alter no other.


def _without_wide_images(item: Item) -> Item:
    why = f"among so many, none may be over {MAX_SIDE_AMONG_MANY} pixels on a side"
    blocks = map_blocks(
        item.blocks, lambda b: left_out(why) if b["type"] == "image" and too_wide_among_many(b) else b
    )
    return item.revised(blocks, ("image", f"an image was left out: {why}"))


def render_in_place(rules: Rules, items: list[Item]) -> Draft:
    """For a framework that is sent its own items. Claude's rules on roles, ids and thinking do not apply."""
    draft = Draft(rules)
    draft.hash, draft.as_stored = b"", False
    draft.items = [
        user_item(item.message["content"]) if item.moves and item.role == "system" else item
        for item in pair_in_place(items, draft.repairs)
    ]
    for item in draft.items:
        draft.tokens += item.tokens
        draft.size += item.size
        draft.images += item.images
        draft.calls += len(item.shape.calls)
        draft.repairs += item.repairs
    return draft


def _end_of_round(items: list[Item], index: int) -> int:
    """The next place at which a reply follows the user."""
    later = range(index + 1, len(items))
    return next(
        (i for i in later if items[i].role == "assistant" and items[i - 1].role == "user"), len(items)
    )


def _settled_length(items: list[Item], stable: int) -> int:
    """How many of the items later ones are unlikely to change: all but an open round, or a last reply."""
    end = min(stable, len(items) - 1)
    answered: set[str] = set()
    while end > 0 and items[end].shape.results:
        answered.update(items[end].shape.results)
        end -= 1
    is_closed = items and items[-1].role == "user" and answered.issuperset(items[end].shape.calls)
    return len(items) if is_closed and stable == len(items) else end


class Renderer:
    """Renders a growing list of items, keeping the part that later ones cannot change."""

    def __init__(self) -> None:
        self._base: Draft | None = None
        self._settled: list[Item] = []
        self._cited: frozenset[str] = frozenset()

    def render(self, rules: Rules, items: list[Item], stable: int, prefill: bool) -> Draft:
        """`items[:stable]` are expected to start the next call's items too."""
        while True:  # Only the whole request shows whether its citations are mixed.
            draft = self._render(
                rules._replace(cited=self._cited) if self._cited else rules, items, stable, prefill
            )
            mixed = draft.sources.mixed if draft.sources.settings else frozenset()
            if mixed == self._cited:
                return draft
            self._cited = mixed

    def _render(self, rules: Rules, items: list[Item], stable: int, prefill: bool) -> Draft:
        end, done = _settled_length(items, stable), len(self._settled)
        if self._base and self._base.rules == rules and done <= end and items[:done] == self._settled:
            with contextlib.suppress(StartOver):
                return self._extend(self._base, items, end, prefill)
        empty = Draft(rules)
        self._base, self._settled = empty, []
        try:
            return self._extend(empty, items, end, prefill)
        except StartOver:
            self._base = None
            return empty.finished(items, prefill)

    def _extend(self, base: Draft, items: list[Item], end: int, prefill: bool) -> Draft:
        if end > len(self._settled) and (longer := base.settled(items[len(self._settled) : end])):
            base = self._base = longer
            self._settled = items[:end]
        return base.finished(items[len(self._settled) :], prefill)
