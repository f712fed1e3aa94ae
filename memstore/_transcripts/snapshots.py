"""A folder of snapshots, for keeping conversations where Redis is not."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from memstore._checks import check_count, check_name
from memstore._errors import InvalidArgument
from memstore._messages.blocks import Message
from memstore._messages.validate import prepare
from memstore._transcripts.files import SNAPSHOT_NAME, writing
from memstore._transcripts.lines import json_line
from memstore._transcripts.reading import read_messages

_TIME = "%Y%m%dT%H%M%S%fZ"
_ESCAPED = re.compile(r"^[.-]|[^\w.@+-]")
_LONGEST_NAME = 255  # Bytes, on the common file systems.


@dataclass(frozen=True, slots=True)
class SavedTranscript:
    """One snapshot. It can be given wherever a path can."""

    session_id: str
    path: Path
    saved_at: datetime

    def __fspath__(self) -> str:
        return str(self.path)


class TranscriptManager:
    """Snapshots of message lists, as `{session_id}_{timestamp}.jsonl` in `directory`. It needs no Redis.

    With `keep`, saving a session removes all but that many of its newest snapshots.
    """

    def __init__(
        self, directory: str | os.PathLike[str] = ".transcripts", *, keep: int | None = None
    ) -> None:
        self.directory = Path(directory)
        self._keep = None if keep is None else check_count("keep", keep, 1)

    def save(self, messages: Iterable[Any], session_id: str) -> Path:
        """Write a new snapshot, whole or not at all. A message is anything that `Session.append` takes."""
        earlier = self._snapshots(check_name("the session id", session_id))
        # The newest name must be the newest snapshot, even if the clock steps back.
        now = max([datetime.now(UTC), *(last.saved_at + timedelta(microseconds=1) for last in earlier[:1])])
        stem = _ESCAPED.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), session_id)
        path = self.directory / f"{stem}_{now.strftime(_TIME)}.jsonl"
        if len(path.name.encode()) > _LONGEST_NAME:
            raise InvalidArgument("the session id is too long for a file's name; use a shorter one")
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with writing(path) as write:
            for number, message in enumerate(messages, 1):
                write(json_line(prepare(message, None, f"message {number}").message))
        for old in earlier[self._keep - 1 :] if self._keep else ():
            old.path.unlink(missing_ok=True)
        return path

    def load(self, path: str | os.PathLike[str]) -> list[Message]:
        """The messages of a snapshot, or of any other file that `import_session` reads."""
        return list(read_messages(path))

    def list_sessions(self) -> list[SavedTranscript]:
        """The newest snapshot of each session, newest first."""
        newest: dict[str, SavedTranscript] = {}
        for snapshot in self._snapshots(None):
            newest.setdefault(snapshot.session_id, snapshot)
        return list(newest.values())

    def get_latest_session(self) -> SavedTranscript | None:
        """The newest snapshot of all, if there is one."""
        return next(iter(self._snapshots(None)), None)

    def resume(self, session_id: str | None = None) -> list[Message]:
        """Load the session's newest snapshot, or the newest of all. Raises `FileNotFoundError`."""
        if not (snapshots := self._snapshots(session_id)):
            raise FileNotFoundError("No saved transcripts found.")
        return self.load(snapshots[0])

    def _snapshots(self, session_id: str | None) -> list[SavedTranscript]:
        found = []
        for path in self.directory.glob("*.jsonl"):
            if (name := SNAPSHOT_NAME.fullmatch(path.name)) and session_id in (None, unquote(name[1])):
                with contextlib.suppress(ValueError):  # Not a date, so not a snapshot.
                    saved_at = datetime.strptime(name[2], _TIME).replace(tzinfo=UTC)
                    found.append(SavedTranscript(unquote(name[1]), path, saved_at))
        return sorted(found, key=lambda snapshot: snapshot.saved_at, reverse=True)
