"""A talker process: clients that stream replies, stop them, and decide on held calls, until SIGTERM."""

import asyncio
import contextlib
import itertools
import math
import os
import random
import signal
import time
from collections import deque

import anthropic

from chaos import chat
from chaos.apis import close, done, next_of, run_clients
from chaos.history import Recorder
from memstore import MemStoreError
from support.messages import FILLER

WEIGHTS = {"ask": 8, "carry_on": 3, "decide": 8, "decide_again": 2, "interrupt": 1}
ENDINGS = {"read": 10, "close": 3, "cancel": 3, "interrupt": 2, "drop": 1}


class _Cancelled(BaseException):
    """As Ctrl-C is, in blocking code."""


class Talker:
    def __init__(self, store, recorder, options, number):
        self._recorder, self._options, self._id = recorder, options, f"{options.number}c{number}"
        self._random, self._counter = random.Random(f"{options.seed}:{self._id}"), itertools.count()
        self._is_async = options.api == "asyncio"
        self._sleep = asyncio.sleep if self._is_async else time.sleep
        kind = anthropic.AsyncAnthropic if self._is_async else anthropic.Anthropic
        self._client = kind(base_url=options.chat_url, max_retries=0)
        self._sessions = [chat.open_session(store, id) for id in chat.SESSIONS]
        self._tools = {id: self._tools_for(id) for id in chat.SESSIONS}
        self._seen = {id: deque(maxlen=3) for id in chat.SESSIONS}

    def _tools_for(self, session_id):
        directory = self._options.directory

        @anthropic.beta_tool
        def refund(order: str) -> str:
            """Pay an order back."""
            with self._recorder.call("refund", session_id, order=order):
                with contextlib.suppress(FileNotFoundError):  # The harness asks for one to freeze.
                    (directory / "stall-refund").rename(directory / f"refunding-{os.getpid()}-{session_id}")
                    os.kill(os.getpid(), signal.SIGSTOP)
                time.sleep(0.005)
            return f"Paid {order}."

        @anthropic.beta_tool
        def look() -> str:
            """Look the crates up."""
            return FILLER

        return [refund, look]

    async def run(self, stopping):
        while not stopping.is_set():
            with contextlib.suppress(MemStoreError):  # Recorded, for the checker to judge.
                await getattr(self, "_" + self._pick(WEIGHTS))(self._random.choice(self._sessions))
            await done(self._sleep(self._random.uniform(0, 2 * self._options.pause)))
        await done(self._client.close())

    def _pick(self, weights):
        return self._random.choices(list(weights), weights.values())[0]

    async def _carry_on(self, session):
        if self._seen[session.id]:  # So the session is not empty.
            await self._ask(session, has_prompt=False)

    async def _ask(self, session, has_prompt=True):
        dice, name, ending = self._random, f"{self._id}n{next(self._counter)}", self._pick(ENDINGS)
        tag, live = f"tag{session.id[1:]}x{name}" if has_prompt else None, dice.random() < 0.6
        events = session.stream(
            self._client,
            tag and f"{tag} {FILLER}",
            tools=self._tools[session.id],
            needs_approval=["refund"],
            live=live,
            wait=dice.choice((0, 0.3, 1)),
            model=chat.NAME,
            max_tokens=999,
            metadata={"user_id": f"{session.id} {name} {'drop' * (ending == 'drop')}"},
        )
        with self._recorder.call("stream", session.id, name=name, tag=tag, ending=ending, live=live) as call:
            call.value = {"text": "", "events": 0, "stop_reason": None}
            await self._end(ending, session, events, call.value)

    async def _end(self, ending, session, events, given):
        if ending == "cancel" and self._is_async:  # At any await.
            reading = asyncio.create_task(_read(events, given))
            await asyncio.wait([reading], timeout=self._random.uniform(0, 0.2))
            reading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await reading
        elif ending == "drop":
            try:
                await _read(events, given)
            except MemStoreError:
                raise
            except Exception:  # Its kind depends on the SDK's HTTP library.
                given["stop_reason"] = "failed"
        else:
            await _read(events, given, math.inf if ending == "read" else self._random.randint(1, 15))
            if ending == "interrupt" and not given["stop_reason"]:
                with contextlib.suppress(MemStoreError):
                    await self._interrupt(session)
                await _read(events, given)
            elif ending == "cancel":
                with contextlib.suppress(_Cancelled):
                    events.throw(_Cancelled())
        await close(events)

    async def _interrupt(self, session):
        with self._recorder.call("interrupt", session.id) as call:
            call.value = await done(session.interrupt())

    async def _decide(self, session):
        """Everybody goes for the oldest, after a moment's thought."""
        with self._recorder.call("pending", session.id):
            calls = await done(session.pending_calls())
        if calls:
            self._seen[session.id].append(calls[0])
            await done(self._sleep(self._random.uniform(0, 0.05)))
            await self._give_a_decision(session, calls[0])
            if self._random.random() < 0.5:
                await self._carry_on(session)

    async def _decide_again(self, session):
        if seen := self._seen[session.id]:
            await self._give_a_decision(session, self._random.choice(seen))

    async def _give_a_decision(self, session, held):
        kind, order = self._pick({"approve": 2, "deny": 1}), held["input"]["order"]
        reason = [f"Refused {order}."] if kind == "deny" else []
        with self._recorder.call(kind, session.id, order=order) as call:
            call.value = await done(getattr(session, kind)(held["id"], *reason))


async def _read(events, given, most=math.inf):
    while given["events"] < most and (event := await next_of(events)):
        given["events"] += 1
        if event.kind == "text":
            given["text"] += event.text
        elif event.kind == "done":
            given["stop_reason"] = event.answer.stop_reason


def main(options):
    recorder = Recorder(options.directory / f"agent-{options.number}.jsonl")
    run_clients(options, lambda store: [Talker(store, recorder, options, number) for number in range(2)])
