"""What the command and the workers may do beyond the public API. Only this reaches inside a store."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from memstore._admin import (
    approvals,
    check_server,
    check_session,
    check_storage,
    misplaced,
    overview,
    queue,
    rekey,
    salvage,
    turns,
)
from memstore._admin.findings import Finding, Mendable
from memstore._clients.blocking import MemStore, Owner, Session, Turn
from memstore._clients.model_calls import BlockingSteps
from memstore._compaction import job
from memstore._compaction.pauses import Pauses
from memstore._errors import MemStoreError
from memstore._mail.stored import START, stored_mail
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._search import find, indexing
from memstore._search.index import embedder_of
from memstore._sessions import archiving, litter, log, sweep, undo
from memstore._transcripts import exporting, importing
from memstore._transcripts.files import Progress
from memstore._turns.tool_loop import Plan, ToolLoop
from memstore._types import File, Form
from memstore._values import Answer, Compaction, Context, Event, Mail, Summary
from memstore._watch.watcher import Watcher
from memstore.summarizers import Summarizer

if TYPE_CHECKING:
    from memstore._settings import Settings

_PATIENCE = 4  # Seconds between looks that nothing has asked for, as for a watcher.


class StoreAdmin:
    def __init__(self, store: MemStore) -> None:
        self._store, self._backend, self._driver = store, store._backend, store._driver
        self.settings: Settings = self._backend.settings
        self.address = self._backend.redis.address
        self._pauses = Pauses(self._backend)

    def explain(self, error: Exception) -> MemStoreError:
        """An error of redis-py's, with its cause and its fix."""
        return self._backend.redis.explain(error)

    def recent_ids(self, limit: int) -> list[str]:
        return self._driver.run(overview.recent_ids(self._backend, limit))

    def stored_ids(self) -> Iterator[str]:
        return self._driver.iterate(check_session.stored_ids(self._backend))

    def session_lines(self, limit: int | None) -> Iterator[overview.SessionLine]:
        return self._driver.iterate(overview.session_lines(self._backend, limit))

    def overview(self) -> "overview.Overview":
        return self._driver.run(overview.overview(self._backend))

    def check_server(self, *, config: bool = True) -> list[Finding]:
        return self._driver.run(check_server.check_server(self._backend, config=config))

    def check_shared(self) -> list[Finding]:
        return self._driver.run(misplaced.check_shared(self._backend.redis))

    def mend(self, finding: Mendable) -> None:
        self._driver.run(finding.mend())

    def import_session(
        self,
        file: File,
        id: str | None,
        conversation: int | None,
        warn: Callable[[str], object],
        show: Progress,
    ) -> importing.Imported:
        return self._driver.run(importing.import_session(self._backend, file, id, conversation, warn, show))

    def read_queue(self) -> queue.QueueState:
        return self._driver.run(queue.read_queue(self._backend.redis))

    def backlog(self) -> scripts.Backlog:
        return self._driver.run(scripts.read_backlog(self._backend.shared))

    def claim_due(self, limit: int, seconds: float) -> list[str]:
        return self._driver.run(scripts.claim_due(self._backend.shared, limit=limit, seconds=seconds))

    def sweep(self, cursor: int) -> int:
        return self._driver.run(sweep.sweep(self._backend, cursor))

    def find_for(self, owner: Owner, query: str, limit: int) -> list[find.Found]:
        return self._driver.run(find.find(owner._scope, query, limit))

    def claim_reindex(self, limit: int) -> list[str]:
        return self._driver.run(scripts.claim_reindex(self._backend.shared, limit=limit))

    def reindex(self, mark: str, stopping: Callable[[], bool]) -> bool:
        """Says whether that search index is now up to date."""
        return self._driver.run(indexing.update_marked(self._backend, mark, stopping))

    def check_archive(self, *, thoroughly: bool) -> list[Finding]:
        return self._driver.run(check_storage.check_archive(self._backend, thoroughly=thoroughly))

    def rekey(self) -> "Iterator[rekey.Rekeyed]":
        return self._driver.iterate(rekey.rekey_all(self._backend))

    def claim_archivable(self, limit: int) -> list[str]:
        return self._driver.run(scripts.claim_archivable(self._backend.shared, limit=limit))

    def check_in(self, *, beating: bool = False, making: bool = False) -> str | None:
        return self._driver.run(litter.check_in(self._backend, beating=beating, making=making))

    def archive(self, id: str, store_id: str, stopping: Callable[[], bool]) -> int:
        return self._driver.run(
            archiving.archive(self._store.session(id)._handle, store_id, stopping=stopping)
        )

    def tidy_archive(self, stopping: Callable[[], bool]) -> int:
        return self._driver.run(litter.tidy(self._backend, stopping))

    def due_litter(self) -> int:
        return self._driver.run(scripts.read_litter(self._backend.shared, limit=0)).length

    def embedder_tag(self) -> str | None:
        embedder = embedder_of(self._backend, strict=True)
        return embedder.tag if embedder else None

    def pauses(self) -> dict[str, scripts.Pause]:
        return self._driver.run(self._pauses.read())

    def work(
        self,
        id: str,
        summarizer: Summarizer,
        stopping: Callable[[], bool],
        scope: str,
        others_wait: Callable[[], bool],
    ) -> job.Report:
        """One worker's job."""
        shift = job.Shift(self._pauses, scope, others_wait)
        return self._driver.run(job.work(self._store.session(id)._handle, summarizer, stopping, shift))


class MailboxLine(NamedTuple):
    agent: str
    joined: bool
    """False if it has been sent mail, and has never read or sent any."""
    waiting: int
    taken: int
    """Handed to a reader, and not yet acknowledged."""


class SessionAdmin:
    def __init__(self, session: Session) -> None:
        self._handle, self._mail, self._driver = session._handle, session._mail, session._driver
        self._scope = session._scope

    def snapshot(self) -> scripts.Snapshot | None:
        return self._driver.run(scripts.status(self._handle))

    def line(self) -> overview.SessionLine | None:
        return self._driver.run(overview.session_line(self._handle))

    def held_turn(self) -> turns.HeldTurn | None:
        return self._driver.run(turns.held_turn(self._handle))

    def sizes_at(self, times: list[float]) -> list[int]:
        """The session's size at each of the rising `times`."""
        return self._driver.run(scripts.inspect_sizes(self._handle, times=times[::-1]))[::-1]

    def check(self) -> list[Finding] | None:
        return self._driver.run(check_session.check_session(self._handle))

    def find(self, query: str, limit: int, length: int = find.HIT_LENGTH) -> list[find.Found]:
        return self._driver.run(find.find(self._scope, query, limit, length))

    def newest_summary(self) -> Summary | None:
        return self._driver.run(log.read_summary(self._handle))

    def summaries(self) -> Iterator[tuple[Summary, int]]:
        """Oldest first and a page at a time, each with the size of all that it stands in for."""
        for summary, stored in self._driver.iterate(log.summary_pages(self._handle)):
            yield summary, self._handle.backend.codec.covered_tokens(stored)

    def held_calls(self) -> list[approvals.HeldCall]:
        return self._driver.run(approvals.read_held(self._handle))

    def span_of_last(self, wanted: int) -> range:
        """The seqs from the first of the last `wanted` live entries to the end of the log."""
        if (page := self._driver.run(log.read_runs(self._handle, 0, log.END))) is None:
            return range(0)
        start = page.count
        for run in reversed(page.runs):
            if start - run.end >= wanted:
                break
            start, wanted = run.start, wanted - (start - run.end)
        return range(max(0, start - wanted), page.count)

    def watch_in_steps(self, after: str | int) -> Callable[[], Iterator[Event]]:
        """One `watch` that any thread can take up. Each call gives the events so far, and does not wait."""
        watcher = Watcher(self._handle, after, 0)
        return lambda: self._driver.stream(watcher.events(), watcher.begin())

    def export(self, file: File, form: Form, show: Progress) -> int:
        return self._driver.run(exporting.export(self._handle, file, form, show))

    def salvage(self, file: File) -> tuple[int, int]:
        return self._driver.run(salvage.salvage(self._handle, file))

    def retract(self, seqs: set[int]) -> None:
        self._driver.run(undo.retract(self._handle, min(seqs), max(seqs) + 1, lambda row: row.seq in seqs))

    def compact_if_due(self, summarizer: Summarizer, stopping: Callable[[], bool]) -> Compaction:
        return self._driver.run(job.compact(self._handle, lambda: summarizer, stopping=stopping))

    def mailboxes(self) -> tuple[list[MailboxLine], int]:
        """With the number of dead letters."""
        boxes, dead = self._driver.run(scripts.mail_count(self._handle))
        return [
            MailboxLine(agent, joined, all - taken, taken) for agent, joined, all, taken in sorted(boxes)
        ], dead

    def stored_mail(self, *, agent: str | None = None, stream: str | None = None) -> Iterator[Mail]:
        return self._driver.iterate(stored_mail(self._handle, agent=agent, stream=stream))

    def clear_dead_letters(self) -> None:
        self._driver.run(self._handle.redis.send(("UNLINK", self._handle.keys["dead"])))

    def leave(self) -> None:
        """Give up this agent's mailbox, if it is empty."""
        self._driver.run(scripts.mail_leave(self._handle, agent=self._handle.agent))

    def pass_over_mail(self, up_to: str | None) -> None:
        """This handle will never move mail up to that id into the log."""
        self._mail.floor = up_to or START

    def move_mail_to_log(self) -> None:
        """As `deliver`, but any shutdowns are left for that to find."""
        self._driver.run(self._mail.move_to_log())

    def run_rounds(self, turn: Turn, plan: Plan, on_event: Callable[[Event], object]) -> Answer:
        """As `Session.run`, in an open turn to which a prompt has been appended."""
        turn._state.has_new_prompt = True
        return self._driver.run(
            ToolLoop(plan, turn._state, self._mail, BlockingSteps(self._driver)).show(on_event)
        )


class Doorbell:
    """Rings at each change to a session that is watched, those too for which `watch` has no event."""

    def __init__(self, session: Session) -> None:
        self._handle, self._driver = session._handle, session._driver
        self._waiter, self._is_closed = self._handle.waiter("changed", patience=_PATIENCE), False

    def rings(self) -> Iterator[None]:
        """One comes at once, and one every few seconds anyway, until `close`."""
        with self._waiter:
            while not self._is_closed:
                yield
                self._driver.run(self._wait())

    def _wait(self) -> Op[None]:
        yield self._handle.wait(self._waiter, _PATIENCE)

    def ring(self) -> None:
        """From any thread, as is `close`."""
        self._waiter.wake()

    def close(self) -> None:
        self._is_closed = True
        self.ring()


def budget_of(context: Context) -> int:
    return context._receipt.budget


def cut_of(context: Context) -> int:
    """The `seq` from which it has the log itself."""
    return context._receipt.gauge.cut if context._receipt.gauge else 0
