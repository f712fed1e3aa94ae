"""Looking at mail. Unlike a reader, an onlooker takes nothing and joins nothing."""

from dataclasses import dataclass

from memstore._ops.handle import Handle
from memstore._store.effects import Op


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


def leave(handle: Handle) -> Op[None]:
    yield from handle.script("inspect_leave", {"agent": handle.agent})
