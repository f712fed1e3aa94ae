"""The steps of `context()`."""

from operator import attrgetter
from typing import Any

from memstore._checks import check_name
from memstore._context.cache import SessionCache, Vanished
from memstore._context.fit.budget import Rendering
from memstore._context.items import UNSTORED
from memstore._context.plan import Planner
from memstore._context.preamble import encode_arguments
from memstore._context.repair.roles import NUDGE
from memstore._context.request import request_from
from memstore._messages.validate import decode
from memstore._redis.effects import Op
from memstore._search.find import check_query
from memstore._sessions.handle import Handle
from memstore._sessions.receipts import Receipts
from memstore._values import Context, Receipt


def build_context(
    handle: Handle,
    system: Any,
    tools: Any,
    recall: str | None,
    prefill: bool,
    native: str | None,
    receipts: Receipts,
) -> Op[Context]:
    arguments = encode_arguments(system, tools)
    recall = None if recall is None else check_query(recall)
    cache, key = handle.backend.cache, handle.cache_key
    if native is not None:
        key += check_name("native", native)
    cached: SessionCache = cache.take(key) or SessionCache(handle, native)
    while True:
        try:
            yield from cached.refresh(handle)
            budget = cached.budget_for(arguments, prefill)
            planner = Planner(handle, cached, budget, recall)
            rendering = yield from planner.plan()
            break
        except Vanished:
            cached = SessionCache(handle, native)

    # What is in every context but not among the unsummarised messages counts toward the threshold too.
    overhead = budget.preamble.given_tokens + budget.notes
    if planner.start.item:
        overhead += sum(
            [item.tokens for item in (*rendering.preamble.leading, rendering.head.opening) if item]
        )
    handle.overhead = overhead
    context = _as_context(handle, cached, rendering, planner.start.number)
    if native is None:
        receipts.add(context._receipt)
    cache.put(key, cached, cached.size)
    return context


def _as_context(handle: Handle, cached: SessionCache, rendering: Rendering, summaries: int) -> Context:
    preamble, head, draft = rendering
    repairs = draft.repairs.copy()
    for item in preamble.leading:
        repairs += item.repairs
    for row in cached.window.unseen:
        if row.seq >= head.end:
            repairs += row.repairs
    items = preamble.leading + draft.items if preamble.in_place else draft.items
    request = request_from(preamble, draft, items, cached.copier, repairs)
    receipt = Receipt(
        session=handle.id,
        fingerprint=draft.hash.hex(),
        as_stored=draft.as_stored,
        nudged=bool(items) and items[-1] is NUDGE,
        summaries=summaries,
        estimate=preamble.tokens + draft.tokens,
        budget=cached.policy.context_tokens,
        overhead=handle.overhead,
    )
    return Context(
        request,
        receipt,
        tokens=int(receipt.estimate * cached.scale),
        omitted=head.omitted,
        repairs=repairs and sorted(dict.fromkeys(repairs), key=attrgetter("seq")),
        last_seq=cached.last_seq,
        seqs=[None if item.seq == UNSTORED else item.seq for item in items],
        natives=[decode(item.native) if item.native else None for item in items]
        if cached.native
        else [None] * len(items),
    )
