"""How far a watcher has come, as text that a browser can keep."""

import re
from typing import NamedTuple
from zlib import crc32

from memstore._errors import InvalidArgument

NOT_YET, GONE = 0, 1
"""As `created`."""
STALE = 16**12 - 1
"""As `live` or `pending_changes`. It equals nothing stored, so the next look tells of that anew."""
_FORM = re.compile(r"([0-9a-f]{1,12}-){10}[0-9a-f]{1,12}")


def mark(text: str) -> int:
    """Enough to tell that something has changed."""
    return crc32(text.encode()) + 2


class Cursor(NamedTuple):
    position: int = 0
    """The seq of the next entry."""
    created: int = NOT_YET
    head: int = 0
    """The mark of the entry before, which a failover may have lost."""
    retracted: int = 0
    """How many entries it knows to be retracted."""
    erasures_base: int = 0
    erasures: int = 0
    summaries: int = 0
    pending_changes: int = 0
    live: int = 0
    """The id of the live text of which it has had some `pieces`, with that many `characters`."""
    pieces: int = 0
    characters: int = 0

    def __str__(self) -> str:
        return "-".join([f"{number:x}" for number in self])


def parse(given: object) -> Cursor:
    if not (isinstance(given, str) and _FORM.fullmatch(given)):
        raise InvalidArgument(f"after must be the cursor of an Event, or a seq, not {given!r:.80}")
    return Cursor(*(int(number, 16) for number in given.split("-")))
