"""What a check of the server or of a session has to say."""

import shlex
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    """A problem loses data or stops work now. A warning may, or could not be checked."""
    check: str
    message: str
    fix: str | None = None
    session: str | None = None


def command(*words: str | bytes) -> str:
    """A command to paste into a shell, whatever the ids in it hold."""
    return f"`{shlex.join(word.decode() if isinstance(word, bytes) else word for word in words)}`"


def memstore_command(name: str, session_id: str, *options: str) -> str:
    return command("memstore", name, *options, *["--"] * session_id.startswith("-"), session_id)
