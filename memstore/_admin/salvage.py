"""Saves what can still be read of a damaged session's log. It trusts neither the state nor any other key."""

from contextlib import suppress

from memstore._errors import IncompatibleData
from memstore._messages.validate import encode
from memstore._redis import scripts
from memstore._redis.effects import Op
from memstore._sessions.handle import Handle
from memstore._sessions.log import unchecked
from memstore._transcripts.files import writing
from memstore._types import File


def salvage(handle: Handle, file: File) -> Op[tuple[int, int]]:
    """Writes bare messages, undone ones too. Gives how many, and how many entries could not be read."""
    _, keys, _, _ = yield from scripts.inspect_keys(handle)
    count = next((key.length for key in keys if key.name == "messages"), 0)
    if not count:
        raise handle.not_found()
    pages, saved = unchecked(handle, "messages", count), 0
    with writing(file) as write:
        while page := (yield from pages()):
            for stored in page:
                with suppress(IncompatibleData):
                    write(encode(handle.backend.codec.row(stored).message) + b"\n")
                    saved += 1
    return saved, count - saved
