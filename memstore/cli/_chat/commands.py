"""The slash commands. Each takes the rest of its line."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from memstore import InvalidArgument
from memstore._internal import SessionAdmin
from memstore._messages.text import text_of
from memstore.cli._chat import turns
from memstore.cli._chat.background import describe_compaction
from memstore.cli._chat.feed import describe_run
from memstore.cli._chat.screen import preview
from memstore.cli._chat.state import Chat
from memstore.cli._output import counted, moment

_COMMAND = re.compile(r"(/[A-Za-z-]+)(?:\s+(.*))?", re.DOTALL)
_LISTED = 20
_HITS, _HIT_LENGTH = 10, 140
_KEYS = (
    "Enter sends, and Alt-Enter starts a new line. A paste is one message. Up recalls, Ctrl-R searches.",
    "Ctrl-C stops a reply and rolls its turn back. exit, quit, выход and Ctrl-D leave.",
    "To send a message that looks like a command, start it with a space.",
)


@dataclass(frozen=True)
class Command:
    run: Callable[[Chat, str], None]
    arguments: str
    purpose: str


def dispatch(chat: Chat, line: str) -> bool:
    """Run the line if it is a command. One that starts with a path, such as /etc/hosts, is not."""
    if not (found := _COMMAND.fullmatch(line.rstrip())):
        return False
    name, rest = found[1].lower(), found[2] or ""
    if name not in COMMANDS:
        guess = "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(name, COMMANDS, 1))
        raise InvalidArgument(
            f"there is no command {name}{guess}; /help lists them, and a space before it sends it as text"
        )
    command = COMMANDS[name]
    required = command.arguments.partition("[")[0].split()
    if len(rest.split()) < len(required) or (rest and not command.arguments):
        raise InvalidArgument(f"write it as: {name} {command.arguments}".rstrip())
    command.run(chat, rest)
    return True


def _resume(chat: Chat, session_id: str) -> None:
    chat.resume(session_id or None)


def _new(chat: Chat, _: str) -> None:
    chat.join(None)


def _sessions(chat: Chat, _: str) -> None:
    sessions = list(islice(chat.store.sessions(), _LISTED + 1))
    for session in sessions[:_LISTED]:
        status, first = session.status(), next(session.history(), None)
        chat.screen.say(
            f"{'*' if session.id == chat.session.id else ' '} {session.id}  "
            f"{moment(status.updated_at or 0)}  "
            f"{counted(status.messages, 'message')}  {preview(text_of(first.message), 30) if first else ''}"
        )
    if len(sessions) > _LISTED:
        chat.screen.say("`memstore sessions` lists the older ones.")
    saved = [
        id for id in chat.snapshots.session_ids()[:_LISTED] if not chat.store.session(id).status().exists
    ]
    chat.screen.say(*(f"  {id}  (snapshot only)" for id in saved))
    if not sessions and not saved:
        chat.screen.say("There are no sessions yet. This one starts with your first message.")


def _compact(chat: Chat, _: str) -> None:
    chat.screen.note("[compacting; Ctrl-C gives up]")
    chat.screen.say(describe_compaction(chat.session.compact(chat.summarizer)))


def _auto_compact(chat: Chat, _: str) -> None:
    status = chat.session.status()
    policy = status.policy
    chat.screen.say(
        f"policy    {'on' if policy.enabled else 'off'}{', dry run' if policy.dry_run else ''}; "
        f"at {policy.compact_at_tokens:,} of {policy.context_tokens:,} tokens; "
        f"keeps the last {counted(policy.keep_recent, 'message')}",
        f"now       {status.reason}",
        f"counters  attempts {status.attempts}, compacted {status.compacted}, "
        f"retries {status.retries}, failures {status.failures}",
        f"cost      {status.summary_input_tokens:,} tokens in, {status.summary_output_tokens:,} out",
        f"cooldown  {status.cooldown_left:.0f} s left "
        f"({policy.cooldown:g} s after a compaction, {policy.fail_cooldown:g} s after a failure)",
    )
    if status.last_error:
        chat.screen.say(f"error     {status.last_error.code}: {status.last_error.message}")


def _context(chat: Chat, _: str) -> None:
    # The next prompt will end it, so it needs no made-up user message.
    context = chat.session.context(system=chat.options.system, tools=chat.tools, prefill=True)
    chat.screen.say(
        f"{turns.meter(context)} {counted(len(context.messages), 'message')}, {context.omitted} left out"
    )
    if "system" in context:
        chat.screen.say(f"{'system':<10}{preview(text_of({'content': context['system']}))}")
    if "tools" in context:
        chat.screen.say(f"{'tools':<10}{', '.join(tool['name'] for tool in context['tools'])}")
    chat.screen.say(
        *(f"{message['role']:<10}{preview(text_of(message))}" for message in context.messages),
        *(f"{'repair':<10}#{repair.seq}: {repair.detail}" for repair in context.repairs),
    )


def _search(chat: Chat, query: str) -> None:
    hits = SessionAdmin(chat.session).find(query, _HITS, _HIT_LENGTH)
    for hit in hits:
        near = "" if hit.matches else "[near a match] "
        chat.screen.say(f"#{hit.seq:<4} {near}{' '.join(hit.passage.text.split())}")
    if not hits:
        chat.screen.say("Nothing in this session matches.")


def _pin(chat: Chat, rest: str) -> None:
    if not rest:
        pins = chat.session.pins().items()
        chat.screen.say(*[f"{name}: {text}" for name, text in pins] or ["Nothing is pinned."])
        return
    name, *text = rest.split(maxsplit=1)
    if not text:
        raise InvalidArgument("a pin needs a name and a text; write it as: /pin NAME TEXT")
    chat.session.pin(name, text[0])
    chat.screen.say(f"Pinned as {name}: {preview(text[0])}")


def _unpin(chat: Chat, name: str) -> None:
    if not chat.session.unpin(name):
        raise InvalidArgument(f"there is no pin named {name!r}; /pin lists them")
    chat.screen.say(f"Unpinned {name}.")


def _remind(chat: Chat, text: str) -> None:
    if not text:
        chat.screen.say(chat.session.reminder() or "There is no reminder.")
    elif text == "off":
        chat.session.remind(None)
        chat.screen.say("The reminder is cleared.")
    else:
        chat.session.remind(text)
        chat.screen.say("The reminder is set.")


def _undo(chat: Chat, _: str) -> None:
    undone = turns.undo(chat)
    chat.screen.say(f"Undid {describe_run(undone)}." if undone else "There is nothing to undo.")


def _send(chat: Chat, rest: str) -> None:
    to, body = rest.split(maxsplit=1)
    mailbox, own = chat.session.mailbox, chat.session.agent
    others = [name for name in mailbox.agents() if name != own]
    if to != "*":
        mailbox.send(to, body)
        is_new = to not in (*others, own)
        chat.screen.say(f"Sent to {to}." + " No such agent has joined yet, so the mail waits." * is_new)
    elif others:
        mailbox.broadcast(body)
        chat.screen.say(f"Sent to {', '.join(others)}.")
    else:
        raise InvalidArgument("no other agent has joined this session; name one, and the mail will wait")


def _save(chat: Chat, _: str) -> None:
    if chat.session.status().exists:
        chat.screen.say(f"Saved {chat.snapshots.save(chat.session)}")
    else:
        chat.screen.say("There is nothing to save yet.")


def _help(chat: Chat, _: str) -> None:
    chat.screen.say(
        *(f"{f'{name} {command.arguments}':<22}{command.purpose}" for name, command in COMMANDS.items()),
        *_KEYS,
    )


COMMANDS = {
    "/resume": Command(_resume, "[ID]", "Switch to that session, or to the latest other one"),
    "/new": Command(_new, "", "Start a new session"),
    "/sessions": Command(_sessions, "", "List the sessions, newest first"),
    "/compact": Command(_compact, "", "Summarise the older messages now"),
    "/auto-compact": Command(_auto_compact, "", "Show the compaction policy, counters and cooldown"),
    "/context": Command(_context, "", "Show what the model would be sent"),
    "/search": Command(_search, "WORDS", "Search the whole history"),
    "/pin": Command(_pin, "[NAME TEXT]", "Keep a text in every context, or list the pins"),
    "/unpin": Command(_unpin, "NAME", "Remove a pin"),
    "/remind": Command(_remind, "[TEXT | off]", "Set, show or clear the reminder"),
    "/undo": Command(_undo, "", "Take back the last turn"),
    "/send": Command(_send, "AGENT TEXT", "Mail an agent of this session, or * for all"),
    "/save": Command(_save, "", "Save a snapshot"),
    "/help": Command(_help, "", "Show this"),
}
