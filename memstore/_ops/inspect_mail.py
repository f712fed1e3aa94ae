"""Looking at mail. Unlike a reader, an onlooker takes nothing and joins nothing."""

from dataclasses import dataclass

from memstore._ops.handle import Handle
from memstore._ops.mail import _mail
from memstore._ops.sessions import as_dict
from memstore._store.effects import Op, Pager
from memstore._values import Mail

_PAGE = 20  # A body may be 1 MiB.


@dataclass(frozen=True)
class MailboxLine:
    agent: str
    joined: bool
    """False if it has been sent mail, and has never read or sent any."""
    waiting: int
    taken: int
    """Handed to a reader, and not yet acknowledged."""


def mailboxes(handle: Handle) -> Op[tuple[list[MailboxLine], int]]:
    """With the number of dead letters."""
    _, boxes, dead = yield from handle.script("inspect_mailboxes", {})
    return [
        MailboxLine(agent.decode(), bool(joined), length - taken, taken)
        for agent, joined, length, taken in sorted(boxes)
    ], dead


def stored_mail(handle: Handle, *, agent: str | None = None, stream: str | None = None) -> Pager[Mail]:
    """What is in `agent`'s mailbox, or else in the stream "dead" or "shutdowns"."""
    args = {"agent": agent, "stream": stream, "after": "0-0", "limit": _PAGE}

    def page() -> Op[list[Mail] | None]:
        _, entries = yield from handle.script("inspect_mail", args)
        mails = []
        for entry_id, flat, tries in entries:
            args["after"], fields = entry_id.decode(), as_dict(flat)
            if stream == "dead":
                mails.append(_mail(fields["id"].encode(), fields, fields["mailbox"], int(fields["tries"])))
            else:
                mails.append(_mail(entry_id, fields, agent or fields["to"], tries))
        return mails or None

    return page


def leave(handle: Handle) -> Op[None]:
    yield from handle.script("inspect_leave", {"agent": handle.agent})
