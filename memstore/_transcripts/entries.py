"""An entry for another program's message, with the time and the speaker that the file gives."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from memstore._checks import check_name
from memstore._errors import InvalidArgument, InvalidMessage
from memstore._formats.responses import from_responses
from memstore._messages.validate import Translated, prepare, to_json
from memstore._transcripts.lines import EntryLine
from memstore._transcripts.records import Record


def entry_for(message: Any, where: str, when: datetime | None, speaker: str | None = None) -> EntryLine:
    """`message` is anything that `append` takes."""
    ready = prepare(message, None, where)
    return EntryLine(
        message=ready.message, reply=ready.reply, native=ready.native, when=when, speaker=speaker
    )


def item_entry(record: Record, when: datetime | None, speaker: str | None = None) -> EntryLine:
    """For a Responses item. The API would refuse a timestamp in it."""
    where, value = record
    item, _ = to_json({name: field for name, field in value.items() if name != "timestamp"}, where)
    try:
        translated = Translated(*from_responses(item))
    except InvalidMessage as error:
        raise InvalidMessage(f"{where} cannot be used: {error}") from None
    return entry_for(translated, where, when, speaker)


def aware(moment: datetime) -> datetime:
    """A file may come from anywhere, so a time with no zone is taken as UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def time_in(message: dict[str, Any]) -> datetime | None:
    """ISO 8601, or Unix seconds or milliseconds. Anything else stays only in the message."""
    for given in map(message.get, ("when", "timestamp", "created_at", "create_time")):
        with suppress(TypeError, ValueError, OverflowError, OSError):
            if isinstance(given, str):
                return aware(datetime.fromisoformat(given.strip()))
            if isinstance(given, int | float) and not isinstance(given, bool):
                return datetime.fromtimestamp(given / 1000 if given > 1e11 else given, UTC)
    return None


def speaker_in(message: dict[str, Any]) -> str | None:
    """The `name` of a tool's result is its function's."""
    with suppress(InvalidArgument):
        if not is_a_result(message):
            return check_name("the speaker", message.get("speaker") or message.get("name"))
    return None


def is_a_result(message: dict[str, Any]) -> bool:
    return str(message.get("role")).strip().lower() in ("tool", "function")
