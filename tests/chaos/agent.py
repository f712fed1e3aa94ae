"""An agent process: a few clients that share one store, and make random calls until SIGTERM."""

import asyncio
import contextlib
import faulthandler
import itertools
import json
import os
import random
import signal
import time

from chaos.apis import done, run_clients, run_unsuspended
from chaos.copies import AT_REST, WAYS, Copier
from chaos.history import TAG, Recorder, checksum, tag_in
from chaos.model import tally
from chaos.patience import PATIENCE
from memstore import AsyncMemStore, MemStoreError, Unavailable
from memstore.testing import check_request
from memstore.testing._signing import Prefix
from memstore.testing._usage import request_tokens
from support.messages import FILLER, assistant, call, result, text, thinking, user

_PAST_THE_TALKERS = 200  # As new sessions are made, none may get the id of a talker's.
NAMES = ("ann", "bob", "cy")
WEIGHTS = {
    "append": 24,
    "append_keyed": 10,
    "append_after": 3,
    "turn": 14,
    "context": 8,
    "send": 14,
    "receive": 5,
    "deliver": 6,
    "search": 0.5,
    "compact": 0.3,
}
_WITH_STORAGE = {"undo": 1, "redact": 1, "history": 2}
_ACTIONS_OF_A_COPY = 25
_NEWEST_TAGS = 5  # How many of a context's tags are recorded.
_SYSTEM = "You track crates for a warehouse."
_TOOLS = [{"name": "look", "description": "Look a crate up.", "input_schema": {"type": "object"}}]


class _Abandoned(Exception):
    """The application's own error, inside a turn."""


def _summarise(request):
    return tally(TAG.findall(request.transcript()), request.previous)


class Client:
    def __init__(self, store, recorder, copier, options, number):
        self._store, self._copier, self._options = store, copier, options
        self._name = NAMES[(options.number + number) % len(NAMES)]
        self._become(f"{options.number}c{number}", recorder)
        self._is_async = isinstance(store, AsyncMemStore)
        self._sleep = asyncio.sleep if self._is_async else time.sleep
        self._handles, self._appended = {}, {}

    def _become(self, id, recorder):
        self._id, self._recorder = id, recorder
        self._random = random.Random(f"{self._options.seed}:{id}")
        self._counter = itertools.count()
        self._newest = {}
        """For each session, the tag and seq of its last plain message that it has not redacted."""

    async def run(self, stopping):
        while not stopping.is_set():
            await self._rest_if_asked()
            if way := self._copier.take_request(*WAYS.keys() - {"in a turn"}):
                await self._copy(way, self._pick_session())
            await self._act()

    def perform(self, action, session):
        """With the blocking API."""
        run_unsuspended(getattr(self, "_" + action)(session))

    async def _act(self):
        weights = WEIGHTS if self._options.storage == "plain" else WEIGHTS | _WITH_STORAGE
        (action,) = self._random.choices(list(weights), weights.values())
        await self._try(getattr(self, "_" + action)(self._pick_session()))
        await done(self._sleep(self._random.uniform(0, 2 * self._options.pause)))

    async def _try(self, action):
        try:
            await action
        except (MemStoreError, _Abandoned):  # Recorded, for the checker to judge.
            await done(self._sleep(0.02))

    async def _wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition() and time.monotonic() < deadline:
            await done(self._sleep(0.02))

    async def _rest_if_asked(self):
        copier = self._copier
        while not copier.may_run.is_set():
            copier.resting.add(self)
            await done(self._sleep(0.02) if self._is_async else copier.may_run.wait())
        copier.resting.discard(self)

    async def _copy(self, way, session, turn_block=None):
        """Outside a turn, both processes then append to one session, as a server's new workers would."""
        copier, run = self._copier, asyncio.run if self._is_async else run_unsuspended
        id = f"{self._id}k{next(self._counter)}"
        try:
            if way in AT_REST:
                copier.may_run.clear()
                await self._wait_for(lambda: copier.is_at_rest(self._options.clients - 1))
                await done(self._sleep(0.02))  # For the last to rest to let go of the GIL.
            copier.copy(way, lambda: run(self._live_as_a_copy(id, session, turn_block)))
            if not turn_block:
                await self._try(self._append(session))
                await self._wait_for(lambda: copier.has("wrote"))
        finally:
            copier.may_run.set()

    async def _live_as_a_copy(self, id, session, turn_block):
        self._become(id, Recorder(self._options.directory / f"agent-{id}.jsonl"))
        if turn_block and self._chance(0.8):  # It leaves the block, at its end or by an error.
            error = self._random.choice((None, _Abandoned()))
            await turn_block.__aexit__(error and type(error), error, None)
        await self._try(self._append(session))
        self._copier.report("wrote")
        for _ in range(_ACTIONS_OF_A_COPY):
            await self._act()

    def _pick_session(self):
        options = self._options
        first = int((time.monotonic() - options.epoch) / options.new_session_every)
        first += _PAST_THE_TALKERS if first else 0
        self._handles = {n: handle for n, handle in self._handles.items() if n >= first}
        self._appended = {id: found for id, found in self._appended.items() if int(id[1:]) >= first}
        number = first + self._random.randrange(options.sessions)
        if number not in self._handles:
            self._handles[number] = self._store.session(f"s{number}", agent=self._name)
        return self._handles[number]

    def _chance(self, share):
        return self._random.random() < share

    def _words(self, session, fillers=1):
        return f"tag{session.id[1:]}x{self._id}n{next(self._counter)} {FILLER * fillers}".strip()

    async def _record(self, kind, session, function, report=lambda answer: answer, **args):
        with self._recorder.call(kind, session.id, **args) as recorded:
            answer = await done(function())
            recorded.value = report(answer)
        return answer

    async def _write(self, session, messages, function, **args):
        written = {tag_in(message): checksum(message) for message in messages}
        return await self._record("append", session, function, messages=written, **args)

    async def _append(self, session):
        roles = self._random.choices((user, assistant), k=self._random.choice((1, 1, 2, 3)))
        messages = [role(self._words(session)) for role in roles]
        seq = await self._write(session, messages, lambda: session.append(*messages))
        self._appended.setdefault(session.id, (tag_in(messages[-1]), seq))
        if self._options.storage != "plain":
            self._newest[session.id] = tag_in(messages[-1]), seq

    async def _undo(self, session):
        if session.id in self._newest:
            tag, seq = self._newest[session.id]
            await self._record("undo", session, lambda: session.rewind(seq, before=seq + 1), tag=tag)

    async def _redact(self, session):
        if session.id in self._newest:
            tag, seq = self._newest.pop(session.id)
            await self._record("redact", session, lambda: session.redact(seq), tag=tag, seq=seq)

    async def _history(self, session):
        """Some of the entries that are known to be stored, however old."""

        async def read():
            entries = session.history(retracted=True, **span)
            entries = [entry async for entry in entries] if self._is_async else entries
            return {"tags": [tag_in(entry.message) for entry in entries]}

        if session.id in self._newest:
            before = self._random.randint(0, self._newest[session.id][1]) + 1
            span = {"start": max(0, before - 20), "before": before}
            await self._record("history", session, read, **span)

    async def _append_keyed(self, session):
        """Keys come from the clock, so processes race for them and repeat those of the dead."""
        key = f"tag{session.id[1:]}xk{int(time.monotonic() * 2) - self._random.randrange(8)}"
        await self._write(session, [user(key)], lambda: session.append(key, key=key), key=key)

    async def _append_after(self, session):
        after, message = (await self._context(session)).last_seq, user(self._words(session))
        await self._write(session, [message], lambda: session.append(message, after=after), after=after)

    async def _context(self, session, turn=None, **about):
        def judge(context):
            request = dict(context)
            errors = (check_request(request) or Prefix(request).errors) if context.last_seq >= 0 else []
            tokens = max(context.tokens, request_tokens(request))
            tags = TAG.findall(json.dumps(request["messages"]))[-_NEWEST_TAGS:]
            return {"errors": errors[:1], "tokens": tokens, "last_seq": context.last_seq, "tags": tags}

        build = (turn or session).context
        return await self._record(
            "context", session, lambda: build(system=_SYSTEM, tools=_TOOLS), judge, **about
        )

    async def _turn(self, session):
        prompt = user(self._words(session))
        about = {"turn": tag_in(prompt)}
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context if self._is_async else stack.enter_context
            turn = session.turn(prompt, wait=self._random.choice((0, 0.2, 1)))
            await self._record(
                "turn",
                session,
                lambda: enter(turn),
                lambda _: None,
                messages={tag_in(prompt): checksum(prompt)},
                **about,
            )
            if way := self._copier.take_request("in a turn"):
                await self._copy(way, session, stack)
            try:
                await self._rounds(session, turn, about)
            except (MemStoreError, _Abandoned):
                await self._record("abandon", session, lambda: None, **about)
                raise

    async def _rounds(self, session, turn, about):
        for number, calls in enumerate([*self._random.choices((1, 2), k=self._random.randrange(3)), 0]):
            context = await self._context(session, turn, **({} if number else {"first_of": about["turn"]}))
            if self._chance(0.04):
                raise _Abandoned
            ids = [f"toolu_{self._id}_{next(self._counter)}" for _ in range(calls)]
            blocks = [thinking(), text(self._words(session)), *map(call, ids)]
            Prefix(dict(context)).sign(blocks)
            reply = assistant(*blocks)
            await self._write(session, [reply], lambda reply=reply: turn.append(reply), **about)
            for id in ids:
                await self._run_tool(session, turn, id, about)
        if self._chance(0.05):
            await self._record("rollback", session, turn.rollback, **about)

    async def _run_tool(self, session, turn, id, about):
        with contextlib.suppress(FileNotFoundError):  # The harness asks for one tool to freeze its process.
            (self._options.directory / "stall").rename(
                self._options.directory / f"stalled-{os.getpid()}-{session.id}"
            )
            os.kill(os.getpid(), signal.SIGSTOP)
        await done(self._sleep(self._random.uniform(0, 0.005)))
        found = self._words(session, 45 if self._chance(0.02) else 2)  # The larger is clipped in contexts.
        await self._write(session, [user(result(id, found))], lambda: turn.add_result(id, found), **about)

    async def _send(self, session):
        body, mailbox = self._words(session), session.mailbox
        key = tag_in(body) if self._chance(0.3) else None
        if self._chance(0.15):  # It reaches those who are known by now, at least.
            known = await self._record("agents", session, mailbox.agents)
            to, send = set(known) - {self._name}, lambda: mailbox.broadcast(body, key=key)
        else:
            name = self._random.choice([name for name in NAMES if name != self._name])
            to, send = {name}, lambda: mailbox.send(name, body, key=key)
        for _ in range(2 if key else 1):
            with contextlib.suppress(MemStoreError):
                await self._record("send", session, send, tag=tag_in(body), to=sorted(to))

    async def _take_mail(self, kind, session, function):
        def report(mails):
            return [[tag_in(mail.body), mail.id] for mail in mails]

        return await self._record(kind, session, function, report, agent=self._name)

    async def _receive(self, session):
        mailbox, wait = session.mailbox, self._random.choice((0, 0, 0.02))
        mails = await self._take_mail("receive", session, lambda: mailbox.receive(wait=wait, limit=3))
        if mails and self._chance(0.9):
            tags = [tag_in(mail.body) for mail in mails]
            await self._record("ack", session, lambda: mailbox.ack(*mails), agent=self._name, tags=tags)

    async def _deliver(self, session):
        await self._take_mail("deliver", session, session.mailbox.deliver)

    async def _search(self, session):
        """For the first message since the last search, which has usually been summarised by now."""
        if session.id in self._appended:
            tag, seq = self._appended.pop(session.id)
            await self._record(
                "search", session, lambda: session.search(tag), lambda hits: [h.seq for h in hits], seq=seq
            )

    async def _compact(self, session):
        def report(compaction):
            if compaction.error and compaction.error.code == "persistence":
                raise Unavailable(compaction.error.message)
            return compaction.outcome

        await self._record("compact", session, lambda: session.compact(_summarise), report)


def main(options):
    copier = Copier(options.directory)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody waits for a copy.
    faulthandler.enable()  # A copy that hangs gets SIGABRT.
    recorder = Recorder(options.directory / f"agent-{options.number}.jsonl")

    def make_clients(store):
        return [Client(store, recorder, copier, options, number) for number in range(options.clients)]

    run_clients(options, make_clients)
