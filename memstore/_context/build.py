"""The steps of `context()`."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import to_builtins

from memstore._checks import check_name
from memstore._context.cache import SessionCache, Vanished
from memstore._context.fit.budget import Budget, Rendering
from memstore._context.items import UNSTORED, Item
from memstore._context.markers import marker_for, place_markers
from memstore._context.plan import Planner
from memstore._context.preamble import Preamble, encode_arguments
from memstore._context.repair.roles import NUDGE
from memstore._context.runs import Unfold, messages_of, places_of
from memstore._errors import InvalidArgument
from memstore._formats.chat_request import Said, chat_request
from memstore._messages.blocks import Message, blocks_of
from memstore._messages.models import model_name
from memstore._messages.stand_ins import Aside
from memstore._messages.validate import Prepared, decode
from memstore._redis.effects import Op
from memstore._redis.rows import Row
from memstore._redis.stubs import Rider
from memstore._search.find import check_query
from memstore._sessions.append import prepare_all
from memstore._sessions.handle import Handle
from memstore._sessions.log import changes_rider
from memstore._sessions.receipts import Receipts
from memstore._values import Context, Gauge, Receipt, Repair


class Wanted(NamedTuple):
    """The arguments of `context()`, and what `run` knows of the rest of the request."""

    system: Any
    tools: Any
    recall: str | None = None
    prefill: bool = False
    native: str | None = None
    cache: object = False
    model: str | None = None
    recall_from: object = "session"
    top_level_marker: Any = None
    has_mcp_servers: bool = False
    unsaved: Sequence[Any] = ()


class Sent(NamedTuple):
    """What lies behind a `Context`."""

    preamble: Preamble
    rendered: list[Item]
    rows: tuple[Row, ...]
    asking: int
    """The seq of the prompt that waits for its answer."""
    receipts: Receipts
    created: str
    aside: Aside

    def request(self) -> dict[str, Any]:
        return {"messages": messages_of(self.rendered, self.rows), **self.preamble.request()}

    def chat_request(self, model: str | None, spare: int) -> dict[str, Any]:
        if self.preamble.in_place:
            raise InvalidArgument("to_openai() needs a context that was built without native=")
        request = self.request()
        said = [_said(*each, model) for each in zip(request["messages"], self.items, strict=True)]
        tools = decode(self.preamble.arguments)[1] or []
        copied: dict[str, Any] = to_builtins(chat_request(request.get("system"), tools, said, model, spare))
        return copied

    @property
    def seqs(self) -> list[int | None]:
        return [None if item.seq == UNSTORED else item.seq for item in self.items]

    @property
    def items(self) -> list[Item]:
        """One for each message."""
        return places_of(self.rendered, self.rows) if self.rows else self.rendered


def _said(message: Message, item: Item, model: str | None) -> Said:
    stored = item.extras.stored if item.extras else {}
    if stored and item.role == "user":
        message = stored
    elif item.label and (blocks := blocks_of(message))[0].get("text") == item.label:
        message = message | {"content": blocks[1:]}
    return Said(message, item.speaker, stored, model in item.models if model and item.models else None)


def build_context(
    handle: Handle, wanted: Wanted, receipts: Receipts, ahead: Rider | None = None
) -> Op[Context]:
    arguments, native = encode_arguments(wanted.system, wanted.tools), wanted.native
    recall = None if wanted.recall is None else check_query(wanted.recall)
    from_owner = wanted.recall_from != "session" and is_from_owner(wanted.recall_from)
    model = None if wanted.model is None else _checked_model(wanted.model)
    marker = None if wanted.cache is False else marker_for(wanted.cache)
    cache, key = handle.backend.cache, handle.cache_key
    if native is not None:
        key += check_name("native", native)
    unsaved = [] if wanted.unsaved == () else _checked_unsaved(wanted.unsaved)
    cached: SessionCache = (None if unsaved else cache.take(key)) or SessionCache(handle, native)
    while True:
        try:
            yield from cached.refresh(handle, ahead, may_fold=recall is None and not unsaved)
            if unsaved:
                yield from cached.add_unsaved(handle, unsaved)
            budget = cached.budget_for(handle, arguments, wanted.prefill, model)
            owner = _owner_to_recall(handle, cached) if recall and from_owner else None
            try:
                planner = Planner(handle, cached, budget, recall, owner)
                rendering, sent, request, repairs = yield from _write(
                    planner, cached, wanted, marker, receipts
                )
            except Unfold:
                cached.unfold()
                planner = Planner(handle, cached, budget, recall, owner)
                rendering, sent, request, repairs = yield from _write(
                    planner, cached, wanted, marker, receipts
                )
            break
        except Vanished:
            cached, ahead = SessionCache(handle, native), None

    # What is in every context but not among the unsummarised messages counts toward the threshold too.
    preamble, head, draft, tokens = rendering
    overhead = budget.preamble.given_tokens + budget.notes
    if planner.start.item:
        overhead += sum([item.tokens for item in (*preamble.leading, head.opening) if item])
    handle.overhead = overhead

    receipt = Receipt(
        handle.id,
        draft.hash.hex(),
        draft.as_stored,
        bool(sent.rendered) and sent.rendered[-1] is NUDGE,
        planner.start.number,
        preamble.tokens + draft.tokens,
        cached.policy.context_tokens,
        overhead,
        cached.last_seq,
        draft.turn_thinks,
        model,
        None
        if native or unsaved or (wanted.has_mcp_servers and not preamble.has_connector)
        else _gauge(cached, budget, rendering),
    )
    if native is None:
        receipts.add(receipt)
    if cached.is_folded:
        cached.let_go()
    if not unsaved:
        cache.put(key, cached, cached.size)
    return Context(
        request,
        receipt,
        sent,
        tokens=tokens,
        omitted=head.omitted,
        repairs=repairs and sorted(dict.fromkeys(repairs), key=attrgetter("seq")),
        last_seq=cached.last_seq,
    )


def _write(
    planner: Planner, cached: SessionCache, wanted: Wanted, marker: Any, receipts: Receipts
) -> Op[tuple[Rendering, Sent, dict[str, Any] | None, list[Repair]]]:
    """All that looks at the messages, and so may raise `Unfold`."""
    preamble, head, draft, _ = rendering = yield from planner.plan()
    items = preamble.leading + draft.items if preamble.in_place else draft.items
    created = cached.settings.created if cached.settings else ""
    sent = Sent(preamble, items, draft.rows, head.asking, receipts, created, cached.aside)
    request, repairs = None if wanted.native else sent.request(), _repairs(cached, planner, rendering)
    if request and (marker or preamble.markers + draft.markers + bool(wanted.top_level_marker) > 1):
        moving = draft.moving and draft.moving[0]
        place_markers(request, items, moving, marker, wanted.top_level_marker, repairs)
    return rendering, sent, request, repairs


def read_ahead(handle: Handle) -> Rider:
    """The read that this handle's next context will make, to go along with a write."""
    cached: SessionCache = handle.backend.cache.peek(handle.cache_key) or SessionCache(handle, None)
    return changes_rider(cached.question)


def is_from_owner(recall_from: object) -> bool:
    if recall_from not in ("session", "owner"):
        raise InvalidArgument(f"recall_from must be 'session' or 'owner', not {recall_from!r:.80}")
    return recall_from == "owner"


def _owner_to_recall(handle: Handle, cached: SessionCache) -> str | None:
    if cached.settings and not cached.owner:
        raise InvalidArgument(
            f"session {handle.id!r} has no owner to recall from; open it through an owner, or adopt it"
        )
    return cached.owner


def _checked_unsaved(messages: object) -> list[Prepared]:
    if not isinstance(messages, list | tuple):
        raise InvalidArgument(f"unsaved must be a list of messages, not a {type(messages).__name__}")
    return prepare_all(messages, None) if messages else []


def _checked_model(model: object) -> str:
    if not isinstance(model, str) or not 0 < len(model) <= 2048:
        raise InvalidArgument(f"model must be a model's name, not {model!r:.80}")
    return model_name(model)


def _repairs(cached: SessionCache, planner: Planner, rendering: Rendering) -> list[Repair]:
    repairs = rendering.draft.repairs.copy()
    for item in rendering.preamble.leading:
        repairs += item.repairs
    for row in cached.window.unseen:
        if row.seq >= rendering.head.end:
            repairs += row.repairs
    if planner.has_lost_recall:
        repairs.append(Repair(UNSTORED, "recall", "the newest round leaves no room for recalled passages"))
    return repairs


def _gauge(cached: SessionCache, budget: Budget, rendering: Rendering) -> Gauge:
    draft, last = rendering.draft, cached.window.measured
    return Gauge(
        rendering.head.end,
        budget.unscaled_room,
        cached.scale,
        draft.tokens,
        draft.moving[1].hex() if draft.moving else "",
        draft.moving_tokens,
        bool(draft.unseen_files or rendering.preamble.has_connector),
        bool(last and last.measured and last.measured.high),
    )
