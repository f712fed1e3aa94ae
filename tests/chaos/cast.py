"""One run's servers and processes."""

import contextlib
import itertools
import json
import signal
import subprocess
import time
from dataclasses import dataclass, field
from functools import partial

from chaos import chat, model, stock
from chaos.archiver import read_steps
from chaos.stages import STAGES
from chaos.storage import Storage
from memstore import MemStore
from support.processes import Processes
from support.waiting import wait_until

_START_SECONDS, _EXIT_SECONDS, _ROUND_SECONDS = 300, 60, 1800
_MOST_TRIES = 200
_APIS = ("blocking", "asyncio")
SETTINGS = {
    "context_tokens": 3000,
    "compact_at_tokens": 1800,
    "cooldown": 0.2,
    "fail_cooldown": 1,
    "max_retries": 2,
    "lock_ttl": 1.5,
    "turn_ttl": 1.5,
    "mail_ttl": 1,
    "retry_for": 60,
    "summary_timeout": model.TIMEOUT,
    "concurrency": 4,
}


@dataclass(frozen=True)
class Plan:
    """A run ends once it has had each of its `faults`, `least_faults` in all, and `calls` calls."""

    topology: str = "standalone"
    storage: str = "plain"
    """One of `storage.STORAGES`. With any other than this, agents also undo, redact and read the history."""
    seed: int = 1
    faults: tuple = ()
    calls: int = 0
    least_faults: int = 0
    agents: int = 4
    clients: int = 2
    """In each agent process."""
    talkers: int = 0
    watchers: int = 0
    """At most one for each API."""
    workers: int = 2
    stock_worker: bool = False
    """Whether a stock `rq worker` runs beside them."""
    sessions: int = 4
    new_session_every: float = 1e9
    """Seconds after which the oldest session goes out of use, and a new one comes in."""
    pause: float = 0.01
    """A client's mean pause between actions, in seconds."""
    round_calls: int = 100
    """About how many calls get through between two faults of the same kind."""
    settings: dict = field(default_factory=dict)
    without: str | None = None
    """A safeguard to take out, from `sabotage.MUTATIONS`."""

    @property
    def session_ids(self):
        """Those that are in use at the start."""
        of_agents = [f"s{number}" for number in range(self.sessions if self.agents else 0)]
        return of_agents + list(chat.SESSIONS if self.talkers else ())


def _wait_for_start(processes):
    def have_started():
        assert all(process.poll() is None for process in processes), [p.output for p in processes]
        return all(f"{process.role} started" in process.output for process in processes)

    wait_until(have_started, "the processes to start", _START_SECONDS)


class Cast(contextlib.ExitStack):
    def __init__(self, plan, directory):
        super().__init__()
        self.plan, self.directory = plan, directory
        self.agents, self.workers, self.stock = [], [], None
        self.talkers, self.watchers, self.archivers = [], [], []
        self.complaints = []
        """About processes that ended badly."""
        self.slowest_exit = 0
        """The most seconds that a process took to end after SIGTERM."""
        self._numbers, self._epoch = itertools.count(), time.monotonic()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            (self.directory / "redis").mkdir(parents=True)
            self.stage = STAGES[self.plan.topology](self.directory / "redis", stack)
            self.storage = Storage(self.plan.storage, self.directory)
            self.settings = SETTINGS | self.stage.settings | self.storage.settings | self.plan.settings
            self.model = stack.enter_context(model.Model())
            self.chat = stack.enter_context(chat.Chat(self.plan.seed))
            self.store = stack.enter_context(MemStore(self.stage.url, **self.settings))
            self._processes = stack.enter_context(Processes(self.stage.url, self.directory))
            self.workers += [self._start("worker") for _ in range(self.plan.workers)]
            if self.plan.stock_worker:
                self.stock = stock.StockWorker(partial(self._python, stock.NAME), self.stage)
                stack.callback(self.stock.stop)  # A kill would leave its job's process behind.
            _wait_for_start(self.workers)
            self.agents += [self._start("agent", _APIS[n % 2]) for n in range(self.plan.agents)]
            self.talkers += [self._start("talker", _APIS[n % 2]) for n in range(self.plan.talkers)]
            self.watchers += [self._start("watcher", api) for api in _APIS[: self.plan.watchers]]
            self.archivers += [self._start("archiver")] if self.storage.has_archive else []
            _wait_for_start(self.agents + self.talkers + self.watchers + self.archivers)
            self.push(stack.pop_all())
        return self

    def _start(self, role, api=None, job=None, tries=0):
        plan, number = self.plan, next(self._numbers)
        options = {"role": role, "api": api, "number": number, "directory": str(self.directory)}
        options |= {"epoch": self._epoch, "lossy": "lose_replies" in plan.faults}
        options |= {"chat_url": self.chat.url, "watched": plan.session_ids, "job": job, "tries": tries}
        for name in ("seed", "clients", "sessions", "new_session_every", "pause", "without", "storage"):
            options[name] = getattr(plan, name)
        name = f"{api or role}-{number}"
        process = self._python(name, "-m", "chaos.child", json.dumps(options))
        process.role, process.api, process.name = role, api, name
        return process

    def _python(self, name, *arguments, **settings):
        # A worker asks for a model of its own name, which tells the stand-in who is calling.
        env = {
            f"MEMSTORE_{key.upper()}": json.dumps(value) if isinstance(value, list) else value
            for key, value in (self.settings | settings).items()
        }
        return self._processes.python(*arguments, **env, **self.model.env, MEMSTORE_SUMMARY_MODEL=name)

    def command(self, *arguments, **settings):
        """Run a `memstore` command to its end."""
        process = self._python(arguments[0], "-m", "memstore", *arguments, **settings)
        process.wait(_START_SECONDS)
        return process

    def go_round(self, job, tries=None):
        """Interrupt one of `archiver.JOBS` at its next few steps. Says at how many."""
        before = len(self.steps())
        process = self._start("archiver", job=job, tries=tries or max(2, self.plan.round_calls // 400))
        self._note_end(process, 0, _ROUND_SECONDS)
        return len(self.steps()) - before

    def finish_the_rounds(self):
        """So that even a short run has been through every step."""
        for job in sorted({job for job, _ in self.steps()}):
            rounds = partial(self.directory.glob, f"steps-{job}-*.jsonl")
            if not any(rounds()):
                self.go_round(job, _MOST_TRIES)
            if not any(rounds()):
                self.complaints.append(f"the archiver never got through a {job}")

    def steps(self):
        return read_steps(self.directory.glob("steps-*.jsonl"))

    @contextlib.contextmanager
    def only_the_stock_worker(self):
        """Meanwhile a dispatcher takes the other workers' place."""
        self.stop(self.workers)
        dispatcher = self._python("dispatcher", "-m", "memstore", "dispatch")
        try:
            yield
        finally:
            dispatcher.kill()
            self.workers[:] = [self._start("worker") for _ in self.workers]
            _wait_for_start(self.workers)

    def worker_named(self, name):
        return next((worker for worker in self.workers if worker.name == name), None)

    def replace(self, process):
        """Kill a process with SIGKILL, and wait until another has taken its place."""
        process.kill()
        self._note_end(process, -9)
        peers = getattr(self, process.role + "s")
        peers[peers.index(process)] = new = self._start(process.role, process.api)
        _wait_for_start([new])

    def stop(self, processes):
        """Send SIGTERM, and wait for them to exit."""
        began = time.monotonic()
        for process in processes:
            if process.poll() is not None:
                self.complaints.append(f"{process.name} ended by itself; see {process.log}")
            process.send_signal(signal.SIGCONT)  # One that freezes itself may do so after it was woken.
            process.terminate()
        for process in processes:
            self._note_end(process, 0)
        self.slowest_exit = max(self.slowest_exit, time.monotonic() - began)

    def _note_end(self, process, expected, seconds=_EXIT_SECONDS):
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.complaints.append(f"{process.name} hung at exit; see {process.log}")
            return
        if code != expected or "Traceback" in process.output:
            self.complaints.append(f"{process.name} ended with {code}: {process.output[-1500:]}")

    def histories(self):
        return sorted(self.directory.glob("agent-*.jsonl"))
