"""Hands the steps to the agents in order, while the workers compact the session behind them."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict

from memstore import MemStoreError, Policy, Session
from memstore._internal import SessionAdmin
from memstore._redis.scripts import Snapshot
from memstore.cli._demo.checks import Measured, Reports
from memstore.cli._demo.children import Children
from memstore.cli._demo.plan import Step
from memstore.cli._demo.screen import Screen

_POLL_SECONDS = 0.02
_TOO_FULL = 0.8  # Of the budget. From here on, compaction does not wait for the turn to end.


class Replay:
    def __init__(
        self, session: Session, policy: Policy, children: Children, screen: Screen, patience: float
    ) -> None:
        self._session, self._policy, self._children, self._screen = session, policy, children, screen
        self._patience = patience
        self._started = self._stored = 0
        self._heard_at = time.monotonic()
        self.reports = Reports()

    def start(self, agents: int, workers: int, summarizer: str) -> None:
        self._agents = [f"agent {number}" for number in range(1, agents + 1)]
        policy = json.dumps(asdict(self._policy))
        for name in self._agents:
            self._children.start(name, "memstore.cli._demo.agent", self._session.id, policy)
        for number in range(1, workers + 1):
            self._children.start(
                f"worker {number}", "memstore.cli._demo.worker", f"--summarizer={summarizer}"
            )
        self._wait_until(lambda: self._started == agents + workers, "its processes to start")

    def run(self, steps: list[Step], pause: float) -> None:
        shown_turns = {step.turn for step in steps if step.shown}
        for seq, step in enumerate(steps):
            if step.opens and step.turn in shown_turns:
                self._listen_for(pause)  # As for a user's typing: no turn is open, so workers may start.
            # A replay can outrun any summariser, which a real model's replies would not.
            if seq and (step.opens or step.asks) and self._is_too_full():
                self._wait_for_workers()
            agent = self._agents[(step.turn - 1) % len(self._agents)]
            self._store(agent, step)
            self._screen.step(agent, step, self.reports.contexts[-1] if step.shown else None)
        self._wait_for_workers()
        self._children.dismiss()
        self._wait_until(lambda: not self._children.running, "its processes to stop")

    def _store(self, agent: str, step: Step) -> None:
        before = self._stored
        self._children.send(agent, {"message": step.message, "asks": step.asks, "closes": step.closes})
        self._wait_until(lambda: self._stored > before, agent)

    def _snapshot(self) -> Snapshot:
        if (snapshot := SessionAdmin(self._session).snapshot()) is None:
            raise MemStoreError("the demo's session has been deleted")
        return snapshot

    def _is_too_full(self) -> bool:
        return self._snapshot().size >= _TOO_FULL * self._policy.context_tokens

    def _wait_for_workers(self) -> None:
        """Until the session is not due, or a job has tried: one with an open call can stay due."""
        attempts = self._snapshot().state.attempts

        def settled() -> bool:
            now = self._snapshot()
            backing_off = now.state.cooldown_kind == "backoff" and now.verdict in ("cooldown", "due")
            if now.lock or backing_off:
                return False
            return now.verdict != "due" or now.state.attempts > attempts

        self._wait_until(settled, "a worker")

    def _wait_until(self, done: Callable[[], bool], what: str) -> None:
        self._heard_at = time.monotonic()
        while not done():
            if time.monotonic() - self._heard_at > self._patience:
                raise MemStoreError(f"the demo gave up waiting for {what} after {self._patience:g} s")
            self._listen(_POLL_SECONDS)

    def _listen_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._listen(left)

    def _listen(self, seconds: float) -> None:
        if (event := self._children.next_event(seconds)) is None:
            return
        child, action, fields = event
        if action == "started":
            self._started += 1
        elif action == "stored":
            if fields["context"]:
                self.reports.contexts.append(Measured(self._stored, **fields["context"]))
            self._stored += 1
        elif action == "compacted":
            self.reports.ranges.append((fields["start"], fields["end"]))
            self._screen.summary(child, fields["start"], fields["end"])
        elif action == "failed":
            self.reports.failures.append(fields["reason"])
            self._screen.trouble(child, f"failed: {fields['reason']}")
        elif action == "backoff":
            self._screen.trouble(child, f"will try again in {fields['seconds']:g} s: {fields['reason']}")
        else:
            return  # Not progress: a worker that cannot reach Redis says so every second.
        self._heard_at = time.monotonic()
