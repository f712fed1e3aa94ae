"""Carrying on after decisions: running what was approved, and telling the model each outcome."""

from functools import partial
from itertools import takewhile

import msgspec

from memstore._context.repair.tool_calls import UNKNOWN_OUTCOME
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Block, blocks_of_type, calls_in, text_block
from memstore._messages.text import block_text, json_text, quoted, reply_text
from memstore._messages.validate import prepare
from memstore._redis import scripts
from memstore._redis.effects import Call, Emit, Op
from memstore._redis.rows import Row
from memstore._sessions.calls import Held, held_calls
from memstore._sessions.log import Scan, read_one
from memstore._sessions.undo import change_row
from memstore._turns.asking import StopButton, emit_stored
from memstore._turns.tools import MOST_THREADS, Steps, Toolkit
from memstore._turns.turn import GOES_ON, TurnState, copied, result_block
from memstore._values import Answer, Event

_DENIED = "This call did not run, and nothing was done. A person denied it."
_OUTCOME_OF = "outcome_of"
_LOOK_BACK = 512  # Entries.
_LONGEST_INPUT = 2000  # Characters.


class Approvals:
    """One turn's work on the calls that earlier turns held back."""

    def __init__(self, turn: TurnState, toolkit: Toolkit, steps: Steps, stop: StopButton) -> None:
        self._turn, self._handle, self._toolkit, self._steps = turn, turn.handle, toolkit, steps
        self._stop = stop

    def carry_on(self) -> Op[Answer | None]:
        """Gives the turn's answer, or None if the model is to be asked."""
        turn, agent = self._turn, self._handle.agent
        held, found = yield from held_calls(self._handle)
        held = [each for each in held if agent is None or each.row.agent in (None, agent)]
        if not (held or found.carried):
            return None
        tail = yield from self._tail(found.now - turn.waited)
        newest = next((row for row in tail if not _is_results(row)), None)
        last = newest.seq if newest and newest.seq >= found.folded else None
        waiting = [each for each in held if each.stage == "waiting"]

        is_due = any(each.row.seq == turn.reply_seq and each.stage != "waiting" for each in held)
        if newest and not is_due and (answer := (yield from self._earlier_answer(newest, found.carried))):
            return answer
        if decided := self._to_settle(held):
            turn.is_kept, turn.finish = True, self._steps.finish
            if newest and any(each.row.seq == last for each in decided):
                turn.take_up(newest)
            jobs = [
                self._settle(each, each.row.seq == last and _has_its_own_id(each), place >= MOST_THREADS)
                for place, each in enumerate(decided)
            ]
            results = yield Call(partial(self._steps.run_to_the_end, jobs), inline=True)
            for each, result in zip(decided, results, strict=True):
                if result:
                    yield Emit(
                        Event(kind="result", call=each.shown, result=result | {"tool_use_id": each.id})
                    )
            waiting = [each for each in waiting if any(each.row.seq == other.row.seq for other in decided)]
            return _answer(waiting[-1].row, "pending") if waiting and not turn.has_new_prompt else None
        if turn.has_new_prompt or not newest:
            return None
        is_asked = tail[0].message["role"] == "user" and not _is_outcome(tail[0])
        if not is_asked and (reply := _carried_reply(tail, found.carried, found.now - turn.waited)):
            yield from emit_stored(reply.message)
            return _answer(reply, reply.stop_reason)
        is_at_rest = not is_asked or any(each.row.seq == newest.seq for each in waiting)
        return _answer(waiting[-1].row, "pending") if waiting and is_at_rest else None

    def _earlier_answer(self, newest: Row, last_carrier: str) -> Op[Answer | None]:
        """For a reopened turn that held calls back, once the conversation has gone past it."""
        seq = self._turn.reply_seq
        if not 0 <= seq < newest.seq:
            return None
        scan = Scan(self._handle, seq, seq + _LOOK_BACK)
        rows: list[Row] = []
        while (page := (yield from scan.live_rows())) is not None:
            rows += page
        if not rows or rows[0].seq != seq:
            return None
        own, *later = rows
        carriers = [row.turn for row in takewhile(_is_results, later) if row.turn not in (None, own.turn)]
        carrier = carriers[-1] if carriers else None
        if not (own.held or carrier) or newest.turn == (carrier or last_carrier):
            return None
        replies = [
            row for row in later if carrier and row.turn == carrier and row.message["role"] == "assistant"
        ]
        if not replies or replies[-1].stop_reason in GOES_ON:
            return _answer(own, "pending")
        yield from emit_stored(replies[-1].message)
        return _answer(replies[-1], replies[-1].stop_reason)

    def _tail(self, since: float) -> Op[list[Row]]:
        """The live rows, newest first, back to one from before `since` that is no result."""
        scan = Scan(self._handle, length=4, backward=True)
        rows: list[Row] = []
        while len(rows) < _LOOK_BACK and (page := (yield from scan.live_rows())) is not None:
            rows += reversed(page)
            if any(row.at <= since and not _is_results(row) for row in page):
                break
        return rows

    def _to_settle(self, held: list[Held]) -> list[Held]:
        lacking = [each for each in held if each.stage == "approved" and not self._toolkit.can_run(each.call)]
        if lacking and not self._turn.has_new_prompt:
            name = lacking[0].call["name"]
            raise InvalidArgument(
                f"a call of {name!r} has been approved, so tools must have that tool to carry on"
            )
        return [each for each in held if each.stage != "waiting" and each not in lacking]

    def _settle(self, held: Held, in_place: bool, is_queued: bool) -> Op[Block]:
        """Gives the result, or nothing if the call has been undone, or is left for the next turn."""
        if is_queued and (yield from self._stop.is_pressed()):
            return {}
        call = held.call
        if held.stage == "denied":
            news, reason = "", f" Their reason: {held.reason}" * bool(held.reason)
            result = result_block(call, _DENIED + reason, True)
        elif held.stage == "started":  # Whoever started it has died, or has lost the turn.
            news, result = "It was approved and started. ", result_block(call, UNKNOWN_OUTCOME, True)
        elif (yield from self._start(held)):
            news, result = (
                "It was approved, and has now run. ",
                (yield from self._toolkit.result_of(call, self._steps)),
            )
        else:
            return {}
        blocks, labels = (
            ([result], {}) if in_place else (_note(call, news, result), {"meta": {_OUTCOME_OF: held.id}})
        )
        yield from self._turn.store([prepare(blocks, "user", "the outcome")], labels, settles=held.id)
        if held.stage == "approved" and not in_place:  # In its old place, it had not run.
            yield from change_row(self._handle, held.row.seq, partial(_with_held, call["id"], True))
        return result

    def _start(self, held: Held) -> Op[bool]:
        while True:
            page = yield from read_one(self._handle, held.row.seq)
            (row,) = page.rows()
            stored = page.codec.stored_row(_with_held(held.call["id"], False, row), page.last_head)
            fence = self._turn.fence()
            outcome = yield from scripts.call_start(
                self._handle, stored, call=held.id, stamp=page.stamp, turn=fence
            )
            if outcome != "changed":
                return outcome == "ok"


def _with_held(call_id: str, is_held: bool, row: Row) -> Row:
    others = [each for each in row.held or () if each != call_id]
    return msgspec.structs.replace(row, held=others + [call_id] * is_held or None)


def _is_results(row: Row) -> bool:
    return row.message["role"] == "user" and bool(blocks_of_type(row.message, "tool_result"))


def _is_outcome(row: Row) -> bool:
    return isinstance(row.meta, dict) and _OUTCOME_OF in row.meta


def _has_its_own_id(held: Held) -> bool:
    return sum(call["id"] == held.call["id"] for call in calls_in(held.row.message)) == 1


def _carried_reply(tail: list[Row], turn: str, since: float) -> Row | None:
    """The answer of the turn that carried on last, if nothing has followed it, or it came after `since`."""
    for row in tail:
        if row.turn == turn and row.message["role"] == "assistant":
            is_final = row.stop_reason not in GOES_ON
            return row if is_final and (row is tail[0] or row.at >= since - 0.001) else None
    return None


def _answer(reply: Row, stop_reason: str) -> Answer:
    return Answer(text=reply_text(reply.message), message=copied(reply.message), stop_reason=stop_reason)


def _note(call: Block, news: str, result: Block) -> list[Block]:
    """The outcome of a call that the conversation has gone past, as a user's message."""
    parts = result["content"] if isinstance(result["content"], list) else []
    media = [part for part in parts if part["type"] in ("image", "document")]
    said = block_text(
        result | {"content": [part for part in parts if part not in media]} if media else result
    )
    asked = f"You called {call['name']} earlier, with the input {json_text(call['input'])[:_LONGEST_INPUT]}. "
    return [
        text_block(quoted("tool_outcome", f"{asked}{news}\n{said}", name=call["name"], id=call["id"])),
        *media,
    ]
