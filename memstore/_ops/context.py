"""Building a context from the store's cached view of a session."""

from operator import attrgetter
from typing import Any

from memstore._context.frame import Rendering
from memstore._context.order import NUDGE
from memstore._context.preamble import encode_arguments
from memstore._context.result import Context, Receipt, request_from
from memstore._ops.handle import Handle
from memstore._ops.planner import Planner
from memstore._ops.receipts import Receipts
from memstore._ops.search import check_query
from memstore._ops.view import Vanished, View
from memstore._store.effects import Op


def build_context(
    handle: Handle,
    system: Any,
    tools: Any,
    recall: str | None,
    prefill: bool,
    receipts: Receipts | None = None,
    seqs: list[int] | None = None,
) -> Op[Context]:
    """`seqs`, if given, is filled with the entry that each message came from."""
    arguments = encode_arguments(system, tools)
    recall = None if recall is None else check_query(recall)
    cache, key = handle.backend.cache, handle.view_key
    view: View = cache.take(key) or View(handle)
    while True:
        try:
            yield from view.refresh(handle)
            frame = view.frame_for(arguments, prefill)
            planner = Planner(handle, view, frame, recall)
            rendering = yield from planner.plan()
            break
        except Vanished:
            view = View(handle)

    # What is in every context but not among the unsummarised messages counts toward the threshold too.
    overhead = frame.preamble.given_tokens + frame.notes
    if planner.checkpoint.item:
        overhead += sum(
            [item.tokens for item in (*rendering.preamble.leading, rendering.head.opening) if item]
        )
    handle.overhead = overhead
    context = _as_context(handle.id, view, rendering, planner.checkpoint.number)
    (receipts or handle.receipts).add(context._receipt)
    if seqs is not None:
        seqs[:] = [item.seq for item in rendering.draft.items]
    cache.put(key, view, view.size)
    return context


def _as_context(session_id: str, view: View, rendering: Rendering, summaries: int) -> Context:
    preamble, head, draft = rendering
    repairs = draft.repairs.copy()
    for item in preamble.leading:
        repairs += item.repairs
    for row in view.window.unseen:
        if row.seq >= head.end:
            repairs += row.repairs
    request = request_from(preamble, draft, view.copier, repairs)
    receipt = Receipt(
        session=session_id,
        fingerprint=draft.hash.hex(),
        as_stored=draft.as_stored,
        nudged=bool(draft.items) and draft.items[-1] is NUDGE,
        summaries=summaries,
        estimate=preamble.tokens + draft.tokens,
        budget=view.policy.context_tokens,
    )
    return Context(
        request,
        receipt,
        tokens=int(receipt.estimate * view.scale),
        omitted=head.omitted,
        repairs=repairs and sorted(dict.fromkeys(repairs), key=attrgetter("seq")),
        last_seq=view.last_seq,
    )
