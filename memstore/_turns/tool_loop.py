"""Runs a turn to its end: ask the model, store its reply, run its tools, and again.

The loop emits an `Event` for all that happens. `stream` hands those on, and `run` shows only the text.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from memstore._checks import check_count
from memstore._context.build import Wanted
from memstore._context.markers import marker_for
from memstore._context.recover import recover, set_aside_exchange
from memstore._context.repair.server_tools import has_unanswered_call
from memstore._errors import InvalidArgument, MemStoreError
from memstore._mail.mailbox import MailboxState
from memstore._messages.blocks import Block, blocks_of, calling_code, calls_in, is_blank
from memstore._messages.text import reply_text
from memstore._messages.validate import Prepared, prepare
from memstore._redis.effects import Call, Emit, Op, handling
from memstore._sessions.append import count_unstored
from memstore._sessions.calls import new_id
from memstore._turns.approvals import Approvals
from memstore._turns.asking import Request, StopButton, emit_stored
from memstore._turns.tools import MOST_THREADS, Steps, Toolkit
from memstore._turns.turn import TurnState, copied, result_block
from memstore._turns.unread import UnreadGuard
from memstore._values import Answer, Context, Event

_MOST_RECOVERIES = 8  # For one request.
_PATIENCE = 2


@dataclass
class Plan:
    """The arguments of `run` and `stream`."""

    client: Any
    toolkit: Toolkit
    system: Any
    recall: str | None
    max_rounds: int
    request: dict[str, Any]
    """The other arguments of `messages.create`."""
    cache: object = True
    live: bool = False
    recall_from: object = "session"
    before_request: Callable[[Context], object] | None = None

    def __post_init__(self) -> None:
        check_count("max_rounds", self.max_rounds, 1)
        marker_for(self.cache)
        if clash := self.request.keys() & {"messages", "stream"}:
            raise InvalidArgument(
                f"the request takes no `{clash.pop()}`: memstore builds the messages, "
                "and streams through stream() or run(on_text=...)"
            )
        if "on_text" in self.request:
            raise InvalidArgument('stream() takes no `on_text`; read its "text" events')
        if missing := sorted({"model", "max_tokens"} - self.request.keys()):
            raise InvalidArgument(f"the request needs {' and '.join(missing)}, to pass to messages.create")

    @property
    def messages(self) -> Any:
        return self.client.beta.messages if "betas" in self.request else self.client.messages

    @property
    def wanted(self) -> Wanted:
        top_level = self.request.get("cache_control") or None  # The SDK's `omit` is false.
        return Wanted(
            self.system,
            self.toolkit.tools,
            self.recall,
            cache=not top_level and self.cache,
            model=self.request["model"],
            recall_from=self.recall_from,
            top_level_marker=top_level,
            has_mcp_servers=bool(self.request.get("mcp_servers")),
        )


class ToolLoop:
    def __init__(self, plan: Plan, turn: TurnState, mailbox: MailboxState, steps: Steps) -> None:
        self._plan, self._turn, self._mailbox, self._steps = plan, turn, mailbox, steps
        self._stop = StopButton(turn, turn.handle.waiter("interrupt", patience=_PATIENCE))
        self._pieces: str | None = None
        """Which pieces of replies are streamed: "text", "all" or none."""
        self._request: Request | None = None
        """The last, until its reply is known to be stored."""
        self._unstarted: list[Block] = []

    def run(self, on_text: Callable[[str], object] | None) -> Op[Answer]:
        """In a turn that is open."""

        def show(event: Event) -> object:
            return on_text(event.text) if on_text and event.kind == "text" else None

        return self.show(show, "text" if on_text or self._plan.live else None)

    def show(self, on_event: Callable[[Event], object] | None, pieces: str | None = "text") -> Op[Answer]:
        self._pieces = pieces
        return handling(self._rounds(), on_event)

    def stream(self) -> Op[None]:
        """Takes the turn itself, and gives it up before its last event."""
        answer = yield from UnreadGuard(self._in_own_turn(), self._turn).run()
        yield Emit(Event(kind="done", answer=answer or self._answer("interrupted")))

    def _in_own_turn(self) -> Op[Answer]:
        turn, self._pieces = self._turn, "all"
        entering = turn.begin()
        try:
            yield from entering
            try:
                answer = yield from self._rounds()
            except GeneratorExit:
                raise
            except BaseException as error:
                yield from self.keep_what_was_shown(error)
                raise
            turn.is_kept = True
            yield from turn.end(failed=False)
        except GeneratorExit:  # Nothing can be sent any more. The lease runs out.
            raise
        except BaseException:
            yield from turn.end(failed=True)
            raise
        return answer

    def keep_what_was_shown(self, error: BaseException) -> Op[None]:
        """After the loop was cut short. The error is the caller's to see, whatever becomes of this."""
        turn, request, has_failed = self._turn, self._request, isinstance(error, Exception)
        turn.is_kept |= not has_failed
        with contextlib.suppress(MemStoreError):
            if request:
                yield from turn.catch_up()
                if turn.reply_seq == request.follows:
                    yield from self._store_part(request, "failed" if has_failed else "interrupted")
            unstarted = [call for call in self._unstarted if call in turn.open_calls]
            yield from self._pass_over(unstarted, "it was stopped")

    def _rounds(self) -> Op[Answer]:
        """Calls that were open when a turn was reopened are not run again: they may have taken effect."""
        turn = self._turn
        if turn.reply is not None:
            yield from emit_stored(turn.reply)
            return self._answer()
        with self._stop.waiter:
            if turn.has_held_calls or not turn.has_new_prompt:
                answer = yield from Approvals(turn, self._plan.toolkit, self._steps, self._stop).carry_on()
                if turn.is_kept and (yield from self._stop.is_pressed()):
                    return Answer(text="", message=None, stop_reason="interrupted")
                if answer:
                    return answer
            for _ in range(self._plan.max_rounds):
                if answer := (yield from self._round()):
                    return answer
        return self._answer("max_rounds")

    def _round(self) -> Op[Answer | None]:
        turn = self._turn
        if turn.handle.agent and not _server_is_busy(turn):
            yield from self._mailbox.move_to_log()
        request, reply = yield from self._ask()
        if reply is None:
            has_text = yield from self._store_part(request, "interrupted")
            return self._answer() if has_text else Answer(text="", message=None, stop_reason="interrupted")
        prepared = prepare(reply, None, "the message")
        if reply.stop_reason == "schema_enforcement_failed":  # The API says to discard it.
            self._request = None
            yield from count_unstored(turn.handle, prepared)
            if turn.last_reply is None and not turn.is_kept:
                yield from turn.rollback()
            return Answer(text="", message=None, stop_reason=reply.stop_reason)
        if reply.stop_reason == "refusal":  # Left in the history, what drew it would draw more.
            yield from set_aside_exchange(turn.handle, request.context)

        calls = [] if reply.stop_reason == "refusal" else copied(calls_in(prepared.message))
        held = yield from self._store(request, prepared, calls if reply.stop_reason == "tool_use" else [])
        if turn.stop_reason != "tool_use":
            yield from self._pass_over(calls, f"the reply ended with {reply.stop_reason}")
            return None if turn.reply is None else self._answer()
        for place, call in enumerate(calls):
            yield Emit(Event(kind="call", call=copied(call) | {"id": held.get(place, call["id"])}))
        if (yield from self._stop.is_pressed()):
            yield from self._pass_over(self._unstarted, "it was stopped")
            return self._answer("interrupted")
        yield from self._run_calls()
        if (yield from self._stop.is_pressed()):
            return self._answer("interrupted")
        return self._answer("pending") if held else None

    def _ask(self) -> Op[tuple[Request, Any]]:
        """If the API refuses a stored block, that is set aside and the request is made again."""
        plan, turn, recoveries = self._plan, self._turn, 0
        while True:
            context = yield from turn.context(plan.wanted)
            if plan.before_request:
                yield Call(partial(plan.before_request, context), inline=True)
            request = self._request = Request(turn, context, self._stop, live=plan.live)
            ask = partial(self._steps.ask, plan.messages, {**self._arguments(), **context}, self._pieces)
            try:
                return request, (yield from request.make(ask))
            except Exception as error:
                recoveries += 1
                if not (yield from recover(turn.handle, error, context)) or recoveries > _MOST_RECOVERIES:
                    raise

    def _arguments(self) -> dict[str, Any]:
        """Code that the server has started goes on in the same container."""
        request, known = self._plan.request, self._turn.container
        if known is None:
            return request
        given = request.get("container")
        return request | {"container": given | {"id": known} if isinstance(given, dict) else known}

    def _store(self, request: Request, reply: Prepared, calls: list[Block]) -> Op[dict[int, str]]:
        """Calls are held back in the same write, so that none is ever taken to have run. Gives their ids."""
        held = {place: new_id(calls[place]) for place in (yield from self._plan.toolkit.to_hold(calls))}
        labels = request.labels | ({"held": [calls[place]["id"] for place in held]} if held else {})
        self._unstarted = [call for place, call in enumerate(calls) if place not in held]
        records = [(id, place) for place, id in held.items()]
        yield from self._turn.store([reply], labels, context=request.context, calls=records or None)
        self._request = None
        return held

    def _store_part(self, request: Request, stop_reason: str) -> Op[bool]:
        """Says whether there was any text."""
        part = request.so_far(stop_reason)
        if has_text := not is_blank(reply_text(part.message)):
            yield from self._store(request, part, [])
        else:
            self._request = None
            yield from count_unstored(self._turn.handle, part)
        return has_text

    def _run_calls(self) -> Op[None]:
        def job(place: int, call: Block) -> Op[Block]:
            if place >= MOST_THREADS and (yield from self._stop.is_pressed()):
                result = _not_run(call, "it was stopped")
            else:
                result = yield from self._plan.toolkit.result_of(call, self._steps)
            yield from self._turn.append([[result]], "user", {})
            return result

        calls, self._unstarted = self._unstarted, []
        jobs = [job(place, call) for place, call in enumerate(calls)]
        # Only their order tells apart the results of calls that share an id.
        share_an_id = len({str(call.get("id")) for call in calls}) < len(calls)
        results: list[Block] = []
        for together in [[each] for each in jobs] if share_an_id else [jobs]:
            results += yield Call(partial(self._steps.run_all, together), inline=True)
        for call, result in zip(calls, results, strict=True):
            yield Emit(Event(kind="result", call=call, result=result))

    def _pass_over(self, calls: list[Block], why: str) -> Op[None]:
        for call in calls:
            yield from self._turn.append([[_not_run(call, why)]], "user", {})
        self._unstarted = []

    def _answer(self, stop_reason: str | None = None) -> Answer:
        reply = self._turn.last_reply
        reason = stop_reason or str(self._turn.stop_reason)
        return Answer(text=reply_text(reply or {}), message=copied(reply), stop_reason=reason)


def _not_run(call: Block, why: str) -> Block:
    return result_block(call, f"Not run: {why}.", True)


def _server_is_busy(turn: TurnState) -> bool:
    """Whether the last reply left the server's own tools at work, so that only results may follow it."""
    blocks = blocks_of(turn.last_reply or {})
    by_server_code = any(map(calling_code, blocks))
    return turn.stop_reason == "pause_turn" or by_server_code or has_unanswered_call(blocks)
