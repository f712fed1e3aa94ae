"""What a check of the server or of a session has to say."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from memstore._redis.effects import Op

Level = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    level: Level
    """A problem loses data or stops work now. A warning may, or could not be checked."""
    check: str
    message: str
    fix: str | None = None
    session: str | None = None


@dataclass(frozen=True, kw_only=True)
class Mendable(Finding):
    """A finding that `memstore repair` can mend."""

    remedy: str
    """What that does, such as "ends it"."""
    mend: Callable[[], Op[object]] = field(compare=False)


def mendable(
    level: Level,
    check: str,
    message: str,
    session_id: str | None,
    remedy: str,
    mend: Callable[[], Op[object]],
) -> Mendable:
    repair = command("memstore", "repair") if session_id is None else memstore_command("repair", session_id)
    return Mendable(level, check, message, f"{repair} {remedy}", session_id, remedy=remedy, mend=mend)


def command(*words: str) -> str:
    """A command to paste into a shell, whatever the ids in it hold."""
    return f"`{shlex.join(words)}`"


def memstore_command(name: str, session_id: str, *options: str) -> str:
    return command("memstore", name, *options, *["--"] * session_id.startswith("-"), session_id)
