"""A conversation."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Unpack

from memstore._clients.base import SessionBase
from memstore._clients.blocking.mailbox import Mailbox
from memstore._clients.blocking.turn import Turn
from memstore._clients.model_calls import BlockingSteps, check_client
from memstore._compaction.job import compact_now
from memstore._compaction.mending import set_summary
from memstore._context.build import Wanted, build_context
from memstore._context.recover import recover
from memstore._redis import scripts
from memstore._redis.drivers import Driver
from memstore._search import find, indexing, recall_tool
from memstore._sessions import about, append, archiving, calls, copying, listing, log, notes, status, undo
from memstore._sessions.about import UNCHANGED, Unchanged
from memstore._sessions.handle import Handle
from memstore._transcripts import exporting
from memstore._turns.tool_loop import Plan, ToolLoop
from memstore._turns.tools import Toolkit
from memstore._turns.turn import TurnState
from memstore._types import (
    Cache,
    File,
    Form,
    Gate,
    Json,
    MessageInput,
    ModelClient,
    PolicyFields,
    RecallFrom,
    Role,
    System,
    Tools,
)
from memstore._values import Answer, Compaction, Context, Entry, Event, Hit, SessionInfo, Status, Summary
from memstore._watch.watcher import Watcher
from memstore.summarizers import Summarizer


class Session(SessionBase):
    """One conversation, as one agent sees it. Get it from `MemStore.session`."""

    mailbox: Mailbox

    def __init__(self, handle: Handle, driver: Driver) -> None:
        super().__init__(handle)
        self._driver = driver
        self.mailbox = Mailbox(handle, self._mail, driver)

    def append(
        self,
        *messages: MessageInput,
        role: Role | None = None,
        key: str | None = None,
        after: int | None = None,
        context: Context | Mapping[str, Any] | None = None,
        when: datetime | None = None,
        speaker: str | None = None,
        meta: Json = None,
    ) -> int:
        """Store messages, all or none, and return the last one's `seq`. It never waits for a lock.

        A message is a dict or an SDK's response, in Anthropic's format or Chat Completions', or a string,
        which is the user's unless `role` says otherwise. A repeat of `key` stores nothing. `after` is the
        `seq` that must still be last, or `Conflict` is raised. `context`, or its `receipt`, names the request
        that a reply answers; it is needed only if this thread has built several since its last reply.

        Each entry keeps `when` it was said, its `speaker`, and `meta`, your own JSON, which no model sees.
        """
        prepared, handle = append.prepare_all(messages, role), self._handle
        labels = append.labels(when, speaker, meta, len(prepared))
        return self._driver.run(append.append(handle, prepared, labels, key, after, context, handle.receipts))

    def context(
        self,
        *,
        system: System | None = None,
        tools: Tools | None = None,
        recall: str | None = None,
        recall_from: RecallFrom = "session",
        prefill: bool = False,
        cache: Cache = False,
        model: str | None = None,
        native: str | None = None,
        unsaved: Sequence[MessageInput] = (),
    ) -> Context:
        """The request arguments for the next call to Claude: valid, and within the budget.

        `cache=True`, or "1h", places the markers of the prompt cache. `recall` adds the earlier passages that
        best match it. With `recall_from="owner"` they come from all the owner's sessions. `model` leaves out
        other models' thinking. With `prefill`, a history that ends on the assistant is left so.
        Raises `ContextTooLarge` if `system`, `tools`, the pins or a document in the
        newest prompt cannot fit.

        An adapter that sends its framework's own items gives their format as `native`. They are then in
        `Context.natives`, and the messages keep their order and ids, without the repairs for Claude.
        `unsaved` messages are treated as if they had been appended, but are not stored.
        """
        wanted = Wanted(system, tools, recall, prefill, native, cache, model, recall_from, unsaved=unsaved)
        return self._driver.run(build_context(self._handle, wanted, self._handle.receipts))

    def recover(self, error: BaseException, context: Context) -> bool:
        """If the API's `error` names a stored block of `context`, set that aside, and say whether it did.

        Then build a new context and ask again. It is False for a block in the newest prompt, whose sender
        must be told. An error that depends on the tools, the model or the provider affects only this handle.
        """
        return self._driver.run(recover(self._handle, error, context))

    def restore(self, seq: int) -> bool:
        """Bring back what was set aside of the entry at `seq`, and say whether there was any."""
        return self._driver.run(undo.restore(self._handle, seq))

    def history(
        self,
        *,
        start: int = 0,
        retracted: bool = False,
        before: int | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> Iterator[Entry]:
        """The entries from `start` and before `before`, as appended, whether summarised or not.

        `limit` counts the entries given, so `history(reverse=True, limit=20)` is the last 20, newest first.
        """
        return self._driver.iterate(log.history(self._handle, start, retracted, before, limit, reverse))

    def entry(self, seq: int) -> Entry:
        """The entry at `seq`, even if it was retracted. Raises `InvalidArgument` if the log is shorter."""
        return self._driver.run(log.entry(self._handle, seq))

    def configure(self, **fields: Unpack[PolicyFields]) -> None:
        """Change these fields of the stored policy now. The others stay, and derived defaults follow."""
        self._driver.run(self._handle.configure(fields))

    def turn(self, prompt: MessageInput | None = None, *, key: str | None = None, wait: float = 30) -> Turn:
        """Take the session's turn for a `with` block, waiting up to `wait` seconds, and store `prompt`.

        If the block raises before any reply is stored, the prompt is retracted. A repeated `key`
        reopens its turn, with no second prompt.
        """
        return Turn(TurnState(self._handle, prompt, key, wait), self._driver)

    def run(
        self,
        client: ModelClient,
        prompt: MessageInput | None = None,
        *,
        tools: Tools = (),
        system: System | None = None,
        recall: str | None = None,
        recall_from: RecallFrom = "session",
        cache: Cache = True,
        on_text: Callable[[str], object] | None = None,
        max_rounds: int = 100,
        key: str | None = None,
        wait: float = 30,
        live: bool = False,
        needs_approval: Gate | None = None,
        **request: Any,
    ) -> Answer:
        """Run one turn to its end with an anthropic client, running the tools that the model calls.

        `tools` are the SDK's (`@beta_tool`); parallel calls run in threads, and each result is stored
        as it finishes. Mail is delivered between rounds. With `on_text`, replies are streamed to it.
        `request` goes to `messages.create`, and must have `model` and `max_tokens`. It places cache
        markers unless `request` has a `cache_control`, and it calls `recover` when the API refuses a block.

        With `live`, watchers get the text as it is written. A call that `needs_approval`, by its tool's name
        or by a function of its block, is held back, and the turn ends as "pending". After a decision, run
        again with no prompt.
        """
        check_client(client, is_async=False)
        plan = Plan(
            client,
            Toolkit(tools, needs_approval),
            system,
            recall,
            max_rounds,
            request,
            cache,
            live,
            recall_from,
        )
        with self.turn(prompt, key=key, wait=wait) as turn:
            loop = ToolLoop(plan, turn._state, self._mail, BlockingSteps(self._driver))
            try:
                return self._driver.run(loop.run(on_text))
            except BaseException as error:
                if live:  # People have read it.
                    self._driver.clean_up(loop.keep_what_was_shown(error))
                raise

    def stream(
        self,
        client: ModelClient,
        prompt: MessageInput | None = None,
        *,
        tools: Tools = (),
        system: System | None = None,
        recall: str | None = None,
        recall_from: RecallFrom = "session",
        cache: Cache = True,
        max_rounds: int = 100,
        key: str | None = None,
        wait: float = 30,
        live: bool = False,
        needs_approval: Gate | None = None,
        **request: Any,
    ) -> Generator[Event, None, None]:
        """`run` as events: "text", "thinking", "call", "result", and last "done".

        It starts at the first read. If it is closed or cancelled, the prompt and the text that it has given
        stay in the history.
        """
        check_client(client, is_async=False)
        plan = Plan(
            client,
            Toolkit(tools, needs_approval),
            system,
            recall,
            max_rounds,
            request,
            cache,
            live,
            recall_from,
        )
        turn = TurnState(self._handle, prompt, key, wait)
        return self._driver.stream(ToolLoop(plan, turn, self._mail, BlockingSteps(self._driver)).stream())

    def interrupt(self) -> bool:
        """Ask the running `run` or `stream`, in any process, to stop. Says whether a turn was open."""
        return self._driver.run(scripts.interrupt(self._handle))

    def watch(
        self, after: str | int | None = None, timeout: float | None = None
    ) -> Generator[Event, None, None]:
        """What any process does to the session: from now on, or `after` an event's `cursor` or a `seq`.

        It ends when the session is deleted, or after `timeout` quiet seconds.
        """
        watcher = Watcher(self._handle, after, timeout)
        return self._driver.stream(watcher.events(), watcher.begin())

    def pending_calls(self) -> list[dict[str, Any]]:
        """The `tool_use` blocks that wait for approval, oldest first, each with a unique id."""
        return self._driver.run(calls.pending_calls(self._handle))

    def approve(self, call_id: str) -> bool:
        """Let a pending call run at the next `run` or `stream`. Says whether this was the first decision.

        The first stands, and a contrary one raises `Conflict`.
        """
        return self._driver.run(calls.decide(self._handle, call_id, "approved"))

    def deny(self, call_id: str, reason: str = "") -> bool:
        """As `approve`, but the call never runs. The model is told so, with the `reason`."""
        return self._driver.run(calls.decide(self._handle, call_id, "denied", reason))

    def end_turn(self) -> bool:
        """Take the turn from a holder that hangs, who gets `TurnLost`. Says whether there was one."""
        return self._driver.run(scripts.turn_take_away(self._handle))

    def compact(
        self, summarizer: str | Summarizer | None = None, *, dry_run: bool = False, rebuild: bool = False
    ) -> Compaction:
        """Summarise all but the recent messages now, in this process, whatever the threshold or cooldown.

        `summarizer` is a function, "anthropic", "openai", "extractive" or "module:object".
        By default it is the setting.
        With `rebuild` it starts from the first message, and the old summary serves until it is done.
        """
        return self._driver.run(compact_now(self._handle, summarizer, dry_run, rebuild))

    def set_summary(
        self, text: str, *, replacing: Summary | None = None, identifiers: Iterable[str] | None = None
    ) -> Summary:
        """Replace the text of the current summary. Contexts and later summaries go on from it.

        Give the summary that you read as `replacing`, to get `Conflict` if it has changed since. Its
        `identifiers` stay unless you give others.
        """
        return self._driver.run(set_summary(self._handle, text, replacing, identifiers))

    def summaries(self) -> list[Summary]:
        """The summaries in force, oldest first."""
        return self._driver.run(log.summaries(self._handle))

    def search(self, query: str, limit: int = 10) -> list[Hit]:
        """The messages that best match `query`, from the whole history, best first."""
        return self._driver.run(find.search(self._scope, query, limit))

    def recall_tool(self) -> Any:
        """An SDK tool with which the model searches this session, and reads a message by its `seq`."""
        from anthropic import beta_tool

        def recall(query: str | None = None, seq: int | None = None, offset: int = 0) -> str:
            return self._driver.run(recall_tool.recall(self._scope, query, seq, offset))

        return beta_tool(recall, **recall_tool.DEFINITION)

    def pin(self, name: str, text: str) -> None:
        """Keep `text` word for word in every context, in place of any pin of that name."""
        self._driver.run(notes.pin(self._handle, name, text))

    def unpin(self, name: str) -> bool:
        """Remove a pin, and say whether there was one."""
        return self._driver.run(notes.unpin(self._handle, name))

    def pins(self) -> dict[str, str]:
        """The text of each pin, by its name."""
        stored = self._driver.run(notes.read_notes(self._handle))
        return notes.pins_in(stored)

    def remind(self, text: str | None) -> None:
        """Set the one reminder, which follows the newest prompt in every context. None clears it."""
        self._driver.run(notes.set_note(self._handle, None, text))

    def reminder(self) -> str | None:
        """The reminder's text, if there is one."""
        stored = self._driver.run(notes.read_notes(self._handle))
        return notes.reminder_in(stored)

    def rewind(self, seq: int, *, before: int | None = None) -> int:
        """Retract every message from `seq` on, or up to `before`, and say how many. They stay in the log."""
        return self._driver.run(undo.rewind(self._handle, seq, before))

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Session":
        """A separate copy of the messages before `at`, with their summaries, the pins and the policy."""
        target = self._fork_target(id)
        self._driver.run(copying.fork(self._handle, target, at))
        return Session(target, self._driver)

    def export(self, file: File, *, form: Form = "full") -> int:
        """Write the session as it is now to a path (atomically) or an open file. Says how many messages.

        `import_session` restores the "full" form whole. "messages" is one bare message a line, and
        "markdown" is for reading; both leave out what was retracted.
        """
        return self._driver.run(exporting.export(self._handle, file, form))

    def archive(self) -> int:
        """Move all its messages to the archive now, and say how many left Redis. It works as before."""
        return self._driver.run(archiving.archive_now(self._handle))

    def redact(self, seq: int) -> None:
        """Erase one message for good, with its mail copies and every summary that ends after it."""
        self._driver.run(indexing.redact(self._handle, seq))

    def delete(self) -> bool:
        """Erase the whole session, and say whether it existed."""
        return self._driver.run(indexing.delete(self._handle))

    def update(
        self, *, title: str | Unchanged | None = UNCHANGED, meta: Json | Unchanged = UNCHANGED
    ) -> None:
        """Set the title, or `meta`, your own JSON, which no model sees. None removes either."""
        self._driver.run(about.update(self._handle, title, meta))

    def info(self) -> SessionInfo:
        """The session's title and `meta`, as a list of sessions has them, or `SessionNotFound`."""
        return self._driver.run(about.info(self._handle))

    def status(self) -> Status:
        """The session's figures, and why it is or is not being compacted."""
        return self._driver.run(status.status(self._handle))

    def join(self, group: str, name: str) -> None:
        """List this session in `group` under `name`, for `members` of its store or owner.

        A listing drops a session that does not exist, so join after the first write.
        """
        self._driver.run(listing.join(self._handle, group, name))

    def memo(self) -> Any:
        """What `set_memo` stored, or None if the log has changed since."""
        return self._driver.run(notes.read_memo(self._handle))

    def set_memo(self, value: Json, status: Status) -> None:
        """Keep a JSON value that was worked out from the log as it was at `status`.

        It spares other processes the reading, and holds up to 1 MiB. `redact` erases it.
        """
        self._driver.run(notes.set_memo(self._handle, value, status))
