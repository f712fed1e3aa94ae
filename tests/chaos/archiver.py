"""Archives by hand: steadily until SIGTERM, or with a `job`, which is interrupted at each of its steps.

A step is a place in memstore's archiving code that waits for Redis or for the archive. Steps are found as
they come, so a new one needs no change here. Each try is a process of its own, which works on a session that
others use or on a quiet one. It stops at the first step that no earlier try stopped at. The file
`steps-JOB.jsonl` lists those, and gets a number in its name once the round is complete.
"""

import contextlib
import gc
import json
import os
import random
import signal
import time
import traceback
from collections import Counter
from pathlib import Path

from chaos import chat
from chaos.agent import Client
from chaos.apis import run_clients
from chaos.history import Recorder
from memstore import MemStore, MemStoreError

QUIET_SESSION = "s99"
JOBS = {
    "swap": ("archive_now", "archive_swap"),
    "rewrite": ("erase_redacted", "archive_swap"),
    "wake-up": ("wake", "archive_wake"),
    "race": ("archive", "archive_swap"),
}
"""The function whose steps count, and a script without which a try has not been all the way."""
_MODULES = ("archiving", "litter", "waking")


def _frames(operation):
    while frame := getattr(operation, "gi_frame", None):
        yield frame
        operation = operation.gi_yieldfrom


@contextlib.contextmanager
def stepping(store, before_step):
    """Calls `before_step` with the step's name, the functions and script that it is in, and the effect."""
    driver, run = store._driver, store._driver.run

    def watched(operation):
        resume, answer = operation.send, None
        while True:
            try:
                effect = resume(answer)
            except StopIteration as end:
                return end.value
            frames = list(_frames(operation))
            own = [frame for frame in frames if Path(frame.f_code.co_filename).stem in _MODULES]
            within = {frame.f_code.co_name for frame in own}
            within |= {Path(f.f_locals["contract"].path).stem for f in frames if "contract" in f.f_locals}
            before_step(" ".join(f"{f.f_code.co_name}:{f.f_lineno}" for f in own), within, effect)
            try:
                resume, answer = operation.send, (yield effect)
            except Exception as error:
                resume, answer = operation.throw, error

    driver.run = lambda operation: run(watched(operation))
    try:
        yield
    finally:
        del driver.run


def _archive(recorder, session):
    with recorder.call("archive", session.id) as call:
        call.value = session.archive()


class _Try:
    def __init__(self, options, number, session_id):
        self._options, self._job = options, options.job
        self._path = options.directory / f"steps-{self._job}.jsonl"
        self._done, self._passed = set(read_steps([self._path])), Counter()
        self._has_stopped = self._went_all_the_way = False
        self._recorder = Recorder(options.directory / f"agent-{options.number}.jsonl", first=100 * number)
        self._store, other = MemStore(), MemStore()
        self._session, self._rival = self._store.session(session_id), other.session(session_id)
        self._client = Client(other, self._recorder, None, options, number)

    def run(self):
        """Says whether no step is left."""
        client, session = self._client, self._session
        client.perform("append", self._rival)
        if self._job in ("rewrite", "wake-up"):
            _archive(self._recorder, self._rival)
        with stepping(self._store, self._before_step):
            if self._job == "rewrite":
                client.perform("redact", session)
            elif self._job == "wake-up":
                client.perform("append", session)
            else:
                _archive(self._recorder, session)
        return self._went_all_the_way and not self._has_stopped

    def _is_new(self, step):
        if self._has_stopped or (self._job, step) in self._done:
            return False
        with self._path.open("a") as file:
            print(json.dumps([self._job, step]), file=file)
        self._has_stopped = True
        return True

    def _before_step(self, step, within, effect):
        function, script = JOBS[self._job]
        if function not in within:
            return
        self._went_all_the_way |= script in within
        self._passed[step] += 1
        if self._job == "race":
            for change in ("redact", "undo", "append"):
                if self._is_new(f"{step} {change}"):
                    with contextlib.suppress(MemStoreError):
                        self._client.perform(change, self._rival)
            return
        if self._is_new(step + " again" * (self._passed[step] > 1)):
            os.kill(os.getpid(), signal.SIGKILL)
        call, archive = getattr(effect, "function", None), self._session._handle.redis.archive
        if getattr(call, "func", None) == archive.write and self._is_new(f"{step} halfway"):
            path, data = call.args
            with contextlib.suppress(MemStoreError):
                archive.write(path, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)


def read_steps(paths):
    return [
        tuple(json.loads(line)) for path in paths if path.exists() for line in path.read_text().splitlines()
    ]


def _warm_up(options):
    """So that each try need not import modules and read scripts for itself."""
    recorder = Recorder(options.directory / f"agent-{options.number}.jsonl")
    with MemStore() as store, contextlib.suppress(MemStoreError):
        client, session = Client(store, recorder, None, options, 0), store.session(QUIET_SESSION)
        client.perform("append", session)
        _archive(recorder, session)
        for action in ("redact", "append", "undo"):
            client.perform(action, session)
    gc.freeze()


def _go_round(options):
    """Only a try on the quiet session can show that no step is left."""
    dice = random.Random(f"{options.seed}:{options.number}")
    shared = [id for id in options.watched if id not in chat.SESSIONS]
    _warm_up(options)
    for number in range(1, options.tries + 1):
        session_id = dice.choice(shared) if shared and dice.random() < 0.5 else QUIET_SESSION
        if not (pid := os.fork()):
            is_over = False
            try:
                is_over = _Try(options, number, session_id).run()
            except MemStoreError:  # Recorded, for the checker to judge.
                time.sleep(0.2)
            except BaseException:
                traceback.print_exc()
            os._exit(0 if is_over else 1)
        if os.waitpid(pid, 0)[1] == 0 and session_id == QUIET_SESSION:
            steps = options.directory / f"steps-{options.job}.jsonl"
            steps.rename(steps.with_stem(f"{steps.stem}-{options.number}"))
            return


class _Steady:
    def __init__(self, store, options):
        self._sessions = [chat.open_session(store, id) for id in options.watched]
        self._recorder = Recorder(options.directory / f"agent-{options.number}.jsonl")
        self._random = random.Random(f"{options.seed}:{options.number}")

    async def run(self, stopping):
        while not stopping.wait(self._random.uniform(0, 0.2)):
            with contextlib.suppress(MemStoreError):
                _archive(self._recorder, self._random.choice(self._sessions))


def main(options):
    if options.job:
        _go_round(options)
    else:
        run_clients(options, lambda store: [_Steady(store, options)])
