"""Taking the turn: to answer a prompt, all or nothing, or to undo the last one."""

import contextlib
import signal
from collections.abc import Iterator

from memstore import Context, Entry, Event, MemStoreError, Session, Turn, TurnBusy
from memstore._internal import SessionAdmin, budget_of
from memstore._messages.blocks import is_prompt
from memstore._messages.text import block_text
from memstore._turns.tool_loop import Plan
from memstore._turns.tools import Toolkit
from memstore.cli._chat.model import ModelError, explain
from memstore.cli._chat.screen import WARNING, preview
from memstore.cli._chat.state import Chat

_WARN_ABOVE = 0.9
_MOST_ROUNDS = 25
_LONGEST_WAIT_S = 86_400
_ENDINGS = {
    "max_tokens": "[the reply was cut off; --max-tokens allows longer ones]",
    "model_context_window_exceeded": "[the reply was cut off at the model's window; lower --context-tokens]",
    "interrupted": "[the reply was interrupted from elsewhere; what it had said is kept]",
    "max_rounds": f"[stopped after {_MOST_ROUNDS} rounds of tool calls]",
}


def meter(context: Context) -> str:
    return f"[tokens: {context.tokens}/{budget_of(context)} = {context.fill:.0%}]"


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """People press Ctrl-C twice, and the second must not stop the first one's rollback."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextlib.contextmanager
def _own_turn(chat: Chat) -> Iterator[Turn]:
    """Wait for the turn, and show what was said meanwhile."""
    with chat.feed.lock, contextlib.ExitStack() as held:
        try:
            turn = held.enter_context(chat.session.turn(wait=0))
        except TurnBusy:
            holder = chat.session.status().turn_holder or "another writer"
            chat.screen.note(f"[waiting for the turn of {holder} to end; Ctrl-C gives up]")
            turn = held.enter_context(chat.session.turn(wait=_LONGEST_WAIT_S))
        try:
            SessionAdmin(chat.session).move_mail_to_log()
            chat.feed.catch_up()
            chat.screen.show_waiting()
            yield turn
        finally:
            with _uninterrupted():
                with contextlib.suppress(MemStoreError):
                    chat.feed.catch_up(own_turn=True)
                held.close()


def answer(chat: Chat, prompt: str) -> None:
    with _own_turn(chat) as turn:
        try:
            turn.append(prompt, role="user")
            ending = _run_rounds(chat, turn)
        except BaseException as error:
            with _uninterrupted():
                if isinstance(error, KeyboardInterrupt):
                    chat.screen.stream("\n")  # The terminal has echoed ^C.
                _roll_back(chat, turn)
            raise
    chat.screen.end_line()
    if ending in _ENDINGS:
        chat.screen.note(_ENDINGS[ending], WARNING)
    chat.history_changed()


def _roll_back(chat: Chat, turn: Turn) -> None:
    try:
        turn.rollback()
    except MemStoreError:
        chat.screen.later("[the turn could not be rolled back; /undo takes back what was stored]", WARNING)
    else:
        chat.screen.later("[the turn was rolled back]", WARNING)


def _run_rounds(chat: Chat, turn: Turn) -> str:
    options = chat.options
    request = {"model": options.model, "max_tokens": options.max_tokens}

    def before_request(context: Context) -> None:
        chat.feed.catch_up(own_turn=True)
        chat.screen.show_waiting()
        _show_fill(chat, context)

    def show(event: Event) -> None:
        if event.kind == "text":
            chat.screen.stream(event.text)
        elif event.kind == "call" and event.call:
            chat.screen.note(preview(block_text(event.call)))

    toolkit = Toolkit(chat.tools)
    plan = Plan(
        chat.client, toolkit, options.system, None, _MOST_ROUNDS, request, before_request=before_request
    )
    try:
        ending = SessionAdmin(chat.session).run_rounds(turn, plan, show).stop_reason
    except (BrokenPipeError, MemStoreError):  # The SDK has errors of its own for its sockets.
        raise
    except Exception as error:
        raise explain(error) from error
    if ending == "refusal":  # Left in the history, it would draw more refusals.
        raise ModelError("the model refused to answer")
    return ending


def _show_fill(chat: Chat, context: Context) -> None:
    chat.screen.note(meter(context))
    if context.fill > _WARN_ABOVE:
        chat.screen.note(
            f"[warning: the context is over {_WARN_ABOVE:.0%} full; /compact makes room]", WARNING
        )
    if context.omitted:
        chat.screen.note(f"[older messages left out until they are summarised: {context.omitted}]", WARNING)


def undo(chat: Chat) -> list[Entry]:
    """Retract this assistant's last prompt and its answer. Mail and other agents' messages stay."""
    session = chat.session
    if not session.status().exists:
        return []
    with _own_turn(chat):
        own = (entry for entry in session.history(reverse=True) if _is_own(session, entry))
        if (prompt := next((entry for entry in own if is_prompt(entry.message)), None)) is None:
            return []
        later = session.history(start=prompt.seq)
        undone = [entry for entry in later if _is_own(session, entry) and entry.turn == prompt.turn]
        SessionAdmin(session).retract({entry.seq for entry in undone})
    chat.history_changed()
    return undone


def _is_own(session: Session, entry: Entry) -> bool:
    return not entry.mail and entry.agent in (None, session.agent)
