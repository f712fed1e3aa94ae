"""One run: start everything, follow the seeded schedule of faults, let it settle, and check."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from functools import partial

from chaos import aftermath, chat, stock
from chaos.cast import Cast
from chaos.check import check, stock_summaries
from chaos.check_live import ended_cleanly
from chaos.faults import FAULTS, rotate_key, wipe_queue_and_due_set
from chaos.history import Recorder, read_calls
from chaos.patience import soon
from chaos.stored import read_session
from chaos.watcher import read_notes

_CATCH_UP_SECONDS = 60
_LONGEST_RUN = 7200


@dataclass
class Report:
    violations: list
    outcomes: Counter
    """Calls, by outcome."""
    errors: Counter
    faults: Counter
    """Those that hit something, by kind."""
    messages: int
    checkpoints: int
    contexts: int
    mails: int
    lost_replies: int
    model_calls: int
    stock_summaries: int
    stock_restarts: int
    live: Counter
    """How much of each kind the checks of live turns had to judge."""
    storage: Counter
    """The same for the archive and the keys."""

    @property
    def rules_broken(self):
        return Counter(violation.partition(":")[0] for violation in self.violations)


class _Schedule:
    """The seed fixes each lane's faults and their lengths, but not how they fall among the calls."""

    def __init__(self, cast):
        self._cast, self._plan = cast, cast.plan
        self._hits, self._stopping = [], threading.Event()
        self._calls, self._read_to = 0, Counter()

    def follow(self):
        recorder = Recorder(self._cast.directory / "faults.jsonl")
        names = sorted({FAULTS[name].lane for name in self._plan.faults})
        deadline = time.monotonic() + _LONGEST_RUN
        with contextlib.closing(recorder), ThreadPoolExecutor(len(names)) as pool:
            running = [pool.submit(self._lane, name, recorder) for name in names]
            try:
                while running and self._none_has_crashed():
                    assert time.monotonic() < deadline, f"the run is stuck, after {Counter(self._hits)}"
                    ended, running = wait(running, timeout=0.1)
                    for lane in ended:
                        lane.result()
                    self._count_calls()
                    if self._cast.stock:
                        self._cast.stock.restart_if_ended()
            finally:
                self._stopping.set()

    def _none_has_crashed(self):
        cast = self._cast
        processes = cast.agents + cast.talkers + cast.watchers + cast.archivers
        return not cast.complaints and all(process.poll() in (None, -9) for process in processes)

    def _count_calls(self):
        for path in self._cast.histories():
            with path.open("rb") as file:
                file.seek(self._read_to[path])
                self._calls += file.read().count(b'"began"')
                self._read_to[path] = file.tell()

    def _lane(self, lane, recorder):
        """Gaps are counted in calls, so that a slow machine does as much work between faults."""
        plan, dice = self._plan, random.Random(f"{self._plan.seed}:{lane}")
        deck = [name for name in plan.faults if FAULTS[name].lane == lane]

        def is_done():
            hits = list(self._hits)
            return self._calls >= plan.calls and len(hits) >= plan.least_faults and {*deck} <= {*hits}

        while True:
            for name in dice.sample(deck, len(deck)):
                due = self._calls + dice.uniform(0.2, 1.8) * plan.round_calls / len(deck)
                while not (over := self._stopping.wait(0.05) or is_done()) and self._calls < due:
                    pass
                if over:
                    return
                with recorder.call(name) as recorded:
                    recorded.value = bool(FAULTS[name](self._cast, random.Random(dice.random())))
                self._hits += [name] * recorded.value


def _stop_watchers(cast, sessions):
    """Once no lease is left, and so no live text."""
    for id in sessions if cast.watchers else ():
        soon(lambda id=id: not cast.store.session(id).status().turn_holder)
    cast.stop(cast.watchers)
    for id, stored in sessions.items():
        for watcher in cast.watchers if id in cast.plan.session_ids else ():
            stored.watched[watcher.api] = read_notes(cast.directory / f"watched-{id}-{watcher.api}.jsonl")


def _read_usage(cast, sessions):
    """Notes each session's, and gives the owner's."""

    def plain(usage):
        return {model: asdict(counts) for model, counts in usage.items()}

    for id in sessions.keys() & chat.SESSIONS.keys():
        session = chat.open_session(cast.store, id)
        if cast.plan.topology == "cluster":  # There the totals may lag until a session's next write.
            session.update(title="Over")
        sessions[id].usage = plain(session.status().usage)
    return plain(cast.store.owner(chat.OWNER).usage()) if cast.talkers else {}


def _live_figures(calls, faults, sessions, settings):
    streams = [call for call in calls if call.kind == "stream" and ended_cleanly(call, faults, settings)]
    figures = Counter(f"streams {call.value['stop_reason'] or call.args['ending']}" for call in streams)
    figures["refunds"] = sum(call.kind == "refund" for call in calls)
    decisions = [call for call in calls if call.kind in ("approve", "deny")]
    figures["decisions"] = sum(call.value is True for call in decisions)
    figures["contrary decisions"] = sum(call.error.startswith("Conflict") for call in decisions)
    for stored in sessions.values():
        figures.update(f"watched {note['kind']}" for notes in stored.watched.values() for note in notes)
    return +figures


def _storage_figures(cast, calls, sessions):
    done = [call for call in calls if call.outcome == "ok"]
    figures = Counter(call.kind for call in done if call.kind in ("archive", "undo", "redact", "history"))
    figures["objects"] = sum(len(stored.objects + stored.summary_objects) for stored in sessions.values())
    figures["refused in an outage"] = sum("the archive at" in call.error for call in calls)
    for job, _ in cast.steps():
        figures["races" if job == "race" else f"kills in a {job}"] += 1
    return +figures


def judge(cast):
    """With the agents and talkers stopped: let the others catch up, stop them, and check everything."""
    calls = read_calls(cast.histories())
    faults = read_calls(cast.directory.glob("faults.jsonl"))
    ids = sorted({call.session for call in calls})
    # Without a safeguard the stored totals go wrong, and there is no catching up to wait for.
    settings = cast.settings | {"enabled": bool(cast.workers) and not cast.plan.without}
    settings["stock_worker"] = cast.plan.stock_worker
    storage, found = cast.storage, []
    with cast.stage.client() as client:
        behind = set(ids if settings["enabled"] else ())
        read = partial(read_session, client, storage=storage)

        def caught_up():
            threshold = settings["compact_at_tokens"]
            behind.difference_update([i for i in behind if not read(i).is_behind(threshold)])
            return not behind or time.sleep(0.5)

        soon(caught_up, _CATCH_UP_SECONDS)
        if storage.keys:
            rotate_key(cast, None)
        if storage.has_archive and cast.workers:
            found += aftermath.let_the_litter_go(cast, client, ids)
        if storage.settings:
            found += aftermath.ask_the_doctor(cast)
        cast.stop(cast.workers)
        if cast.stock:
            cast.stock.stop()
        sessions = {id: read(id) for id in ids}
    _stop_watchers(cast, sessions)
    totals = _read_usage(cast, sessions)
    if storage.has_archive:
        found += aftermath.left_over(cast, sessions)
        found += aftermath.harm_objects(cast, sessions)
        found += aftermath.mislead_workers(cast)
    lost = cast.directory / "lost"
    done = Counter(call.kind for call in calls if call.outcome == "ok")
    return Report(
        violations=check(calls + cast.model.calls + cast.chat.calls, faults, sessions, settings, totals)
        + found
        + [f"refused context: a talker's: {refusal}" for refusal in cast.chat.refusals]
        + [f"process: {complaint}" for complaint in cast.complaints],
        outcomes=Counter(call.outcome for call in calls),
        errors=Counter(call.error.partition(":")[0] for call in calls if call.error),
        faults=Counter(fault.kind for fault in faults if fault.value),
        messages=sum(len(stored.rows) for stored in sessions.values()),
        checkpoints=sum(len(stored.summaries) for stored in sessions.values()),
        contexts=done["context"],
        mails=len({call.args["tag"] for call in calls if call.kind == "send" and call.outcome == "ok"}),
        lost_replies=lost.stat().st_size if lost.exists() else 0,
        model_calls=len(cast.model.calls),
        stock_summaries=stock_summaries(sessions),
        stock_restarts=cast.stock.restarts if cast.stock else 0,
        live=_live_figures(calls, faults, sessions, settings),
        storage=_storage_figures(cast, calls, sessions),
    )


def _give_the_stock_worker_a_chance(cast):
    """It starts a process for each job, so on a busy machine the other workers are always there first."""
    sessions = list(map(cast.store.session, cast.plan.session_ids))

    def has_committed():
        cast.stock.restart_if_ended()
        return any(summary.model == stock.NAME for session in sessions for summary in session.summaries())

    if not has_committed():
        with cast.only_the_stock_worker():
            soon(lambda: has_committed() or time.sleep(0.5), _CATCH_UP_SECONDS)


def run(plan, directory):
    with Cast(plan, directory) as cast:
        _Schedule(cast).follow()
        if cast.stock:
            _give_the_stock_worker_a_chance(cast)
        cast.stop(cast.agents + cast.talkers + cast.archivers)
        cast.finish_the_rounds()
        if "wipe_queue_and_due_set" in plan.faults:  # With no write to come, only the sweep can mend it.
            wipe_queue_and_due_set(cast, None)
        return judge(cast)
